"""Build expressions in a canonical form, which is what lets algebra recognise conditionals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pymc_dobrushin.graph import functions
from pymc_dobrushin.graph.functions import FUNCTIONS, INF
from pymc_dobrushin.graph.nodes import SITE, Node, Source, intern, intern_array


class Expr(Node):
    __slots__ = ()
    __array_ufunc__ = None
    args: tuple[Expr, ...]

    def __add__(self, other: Any) -> Expr:
        return total([self, as_expr(other)])

    def __mul__(self, other: Any) -> Expr:
        return product([(self, 1), (as_expr(other), 1)])

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Any) -> Expr:
        return self + -as_expr(other)

    def __rsub__(self, other: Any) -> Expr:
        return -self + other

    def __truediv__(self, other: Any) -> Expr:
        return product([(self, 1), (as_expr(other), -1)])

    def __pow__(self, exponent: float) -> Expr:
        return product([(self, exponent)])


def const(value: Any) -> Expr:
    return intern_array(Expr, value, np.float64)


def positions(value: Any) -> Expr:
    """A constant that serves as an index."""
    return intern_array(Expr, value, np.int64)


def like(template: Expr, value: Any) -> Expr:
    return intern_array(Expr, value, template.data.dtype.type)


def as_expr(value: Any) -> Expr:
    return value if isinstance(value, Expr) else const(value)


ZERO, ONE, IMPOSSIBLE = const(0), const(1), const(-INF)


def symbol(name: str = SITE, lo: float = -INF, hi: float = INF, integer: bool = False) -> Expr:
    return intern(Expr, "symbol", (), (name, float(lo), float(hi), bool(integer)))


def read(source: Source, index: Any) -> Expr:
    if not isinstance(index, Expr):
        index = positions(index)
    elif index.is_const:
        index = positions(index.data)
    return intern(Expr, "read", (index,), source)


def lookup(table: Expr, base: Expr, k: Expr, span: int) -> Expr:
    """`table[base + k]`, for a flat constant table and k in [0, span)."""
    if not table.shape:
        return table
    if base.is_const and k.is_const:
        return like(table, table.data[(base.data + np.clip(k.data, 0, span - 1)).astype(int)])
    return intern(Expr, "lookup", (base, k), (table, span))


def terms_of(expr: Expr) -> tuple[Expr, list[tuple[Expr, Expr]]]:
    """The constant offset, and each (constant coefficient, term)."""
    if expr.is_const:
        return expr, []
    if expr.op == "add":
        return expr.args[0], list(zip(expr.args[1::2], expr.args[2::2], strict=True))
    return ZERO, [(ONE, expr)]


def factors_of(expr: Expr) -> list[tuple[Expr, float]]:
    return list(zip(expr.args, expr.data, strict=True)) if expr.op == "mul" else [(expr, 1.0)]


def summands(expr: Expr) -> list[Expr]:
    """The expressions whose exponentials add up to that of this one."""
    if expr.op == "softplus":
        return [ZERO, *summands(expr.args[0])]
    return [part for arg in expr.args for part in summands(arg)] if expr.op == "logaddexp" else [expr]


def coefficient_of(expr: Expr) -> tuple[Expr, Expr]:
    """A constant and an expression whose product this is."""
    offset, terms = terms_of(expr)
    if not terms:
        return offset, ONE
    return terms[0] if len(terms) == 1 and offset.equals(0) else (ONE, expr)


def _fold(op: str, args: Sequence[Expr], data: Any = None) -> Expr:
    return const(functions.apply(op, data, [arg.data for arg in args]))


def _plus(a: Expr, b: Expr) -> Expr:
    return b if a is ZERO else a if b is ZERO else _fold("add", (a, ONE, b))


def _times(a: Expr, b: Expr) -> Expr:
    return b if a is ONE else a if b is ONE else _fold("mul", (a, b), (1, 1))


def _linear(offset: Expr, terms: Iterable[tuple[Expr, Expr]]) -> Expr:
    merged: dict[Expr, Expr] = {}
    for coefficient, term in terms:
        merged[term] = _plus(merged.get(term, ZERO), coefficient)
    kept = sorted(((c, e) for e, c in merged.items() if not c.equals(0)), key=lambda pair: pair[1].key)
    if not kept:
        return offset
    if len(kept) == 1:
        coefficient, term = kept[0]
        if offset.equals(0) and coefficient.equals(1):
            return term
        # Complements of probabilities, which would otherwise round to zero in the tails.
        if term.op in ("sigmoid", "erf", "erfc") and not offset.equals(0):
            ratio = _fold("divide", (offset, coefficient))
            if ratio.equals(-2 if term.op == "erfc" else -1):
                flipped = call("erfc", *term.args) if term.op == "erf" else call(term.op, -term.args[0])
                return -coefficient * flipped
            if term.op == "erf" and ratio.equals(1):
                return coefficient * call("erfc", -term.args[0])
    return intern(Expr, "add", (offset, *(part for pair in kept for part in pair)))


def total(exprs: Iterable[Expr]) -> Expr:
    offset, terms = ZERO, []
    for expr in exprs:
        constant, more = terms_of(expr)
        offset = _plus(offset, constant)
        terms += more
    return _linear(offset, terms)


def _scaled(coefficient: Expr, expr: Expr) -> Expr:
    if coefficient.equals(1):
        return expr
    # A sum of integers stays whole, so that it is still exactly zero where it should be.
    if expr.op == "add" and expr.facts.integer and not coefficient.facts.integer:
        return _linear(ZERO, [(coefficient, expr)])
    offset, terms = terms_of(expr)
    offset = offset if offset.equals(0) else _times(coefficient, offset)
    return _linear(offset, [(_times(coefficient, c), e) for c, e in terms])


def _are_exclusive(tests: Sequence[Expr]) -> bool:
    """Whether two of the tests give one expression different values."""
    values: dict[Expr, Expr] = {}
    for test in tests:
        is_equality = test.op == "eq" and test.args[1].is_const and not test.args[1].shape
        subject, value = (
            test.args if is_equality else (test.args[0], ZERO) if test.op == "not" else (test, ONE)
        )
        if not values.setdefault(subject, value).equals(value.lo):
            return True
    return False


def product(powers: Iterable[tuple[Expr, float]]) -> Expr:
    coefficient = ONE
    merged: dict[Expr, float] = {}
    pending = list(powers)[::-1]
    while pending:
        base, exponent = pending.pop()
        scale, rest = coefficient_of(base)
        whole = exponent % 1 == 0
        if base.is_const:
            coefficient = _times(coefficient, base if exponent == 1 else _fold("mul", (base,), (exponent,)))
        elif rest is not base and (whole or scale.lo >= 0):
            pending += [(rest, exponent), (scale, exponent)]
        elif base.op == "mul" and (whole or all(factor.lo >= 0 for factor in base.args)):
            pending += [(factor, power * exponent) for factor, power in factors_of(base)[::-1]]
        else:
            merged[base] = merged.get(base, 0.0) + exponent
    factors = []
    for base, exponent in merged.items():
        if base.op == "exp" and exponent not in (0, 1):
            factors.append((call("exp", base.args[0] * exponent), 1.0))
        elif exponent:
            factors.append((base, 1.0 if base.is_boolean and exponent > 0 else float(exponent)))
    if not factors or coefficient.equals(0):
        return coefficient
    if _are_exclusive([base for base, power in factors if power == 1 and base.is_boolean]):
        return ZERO
    if len(factors) == 1 and factors[0][1] == 1:
        return _scaled(coefficient, factors[0][0])
    bases, exponents = zip(*sorted(factors, key=lambda pair: pair[0].key), strict=True)
    return _scaled(coefficient, intern(Expr, "mul", bases, exponents))


def truth(expr: Expr) -> Expr:
    return expr if expr.is_boolean else call("not", call("eq", expr, ZERO))


def unify(exprs: Sequence[Expr], combine: Callable[[Sequence[Expr]], Expr]) -> Expr | None:
    """One expression for several with the same formula, whose constants `combine` joins."""
    done: dict[tuple[Expr, ...], Expr | None] = {}

    def visit(nodes: tuple[Expr, ...]) -> Expr | None:
        if nodes not in done:
            first = nodes[0]
            if any(node.key != first.key for node in nodes):
                return None
            if first.is_const:
                done[nodes] = combine(nodes)
            elif any(node.data != first.data for node in nodes):
                return None
            else:
                args = [visit(group) for group in zip(*(node.args for node in nodes), strict=True)]
                found = [arg for arg in args if arg is not None]
                done[nodes] = rebuild(first, found) if len(found) == len(args) else None
        return done[nodes]

    return visit(tuple(exprs))


def _where(test: Expr, yes: Expr, no: Expr) -> Expr | None:
    if test.lo > 0 or test.facts.nonzero or yes is no:
        return yes
    if test.hi <= 0:
        return no
    if test.op == "not":
        return where(test.args[0], no, yes)
    if not test.is_const:
        return None

    def choose(pair: Sequence[Expr]) -> Expr:
        chosen = np.where(test.data, pair[0].data, pair[1].data)
        return intern_array(Expr, chosen, chosen.dtype.type)

    if (merged := unify([yes, no], choose)) is not None:
        return merged
    first, second = ({e: c for c, e in terms_of(branch)[1]} for branch in (yes, no))
    if not (shared := [term for term in first if term in second]):
        return None
    rest = [
        _linear(terms_of(branch)[0], [(c, e) for e, c in terms.items() if e not in shared])
        for branch, terms in ((yes, first), (no, second))
    ]
    return _linear(ZERO, [(choose([first[e], second[e]]), e) for e in shared]) + where(test, *rest)


def where(test: Any, yes: Any, no: Any) -> Expr:
    return call("where", truth(as_expr(test)), yes, no)


def _has_separate_logs(x: Expr) -> bool:
    signed = [power for factor, power in factors_of(x) if factor.lo < 0]
    is_nonzero = all(factor.facts.nonzero for factor in x.args if factor.lo >= 0)
    return not signed or (len(signed) == 1 and signed[0] % 2 != 0 and is_nonzero)


def _difference(x: Expr) -> tuple[str, Expr, Expr, Expr] | None:
    """If this is `scale * (f(a) - f(b))`, with f monotone on the line and scale > 0: f, scale, a and b."""
    offset, terms = terms_of(x)
    if len(terms) != 2 or not offset.equals(0):
        return None
    (c, first), (d, second) = terms if terms[0][0].lo > 0 else terms[::-1]
    function = FUNCTIONS.get(first.op)
    is_monotone = function is not None and function.slope and function.domain == functions.REALS
    if is_monotone and first.op == second.op and c.lo > 0 and _plus(c, d).equals(0):
        return first.op, c, first.args[0], second.args[0]
    return None


def _log(x: Expr) -> Expr | None:
    scale, rest = coefficient_of(x)
    offset, terms = terms_of(x)
    if rest is not x and scale.lo >= 0:
        return call("log", scale) + call("log", rest)
    if x.op == "mul" and _has_separate_logs(x):
        return total(call("log", factor) * power for factor, power in factors_of(x))
    if x.op == "add" and offset.equals(1):
        return call("log1p", x - 1)
    if len(terms) == 1 and offset.lo > 0 and _plus(offset, terms[0][0]).equals(0):
        return call("log", offset) + call("log1p", -terms[0][1])
    match _difference(x):
        case ("sigmoid", scale, a, b):
            tails = call("softplus", -a) + call("softplus", b)
            return call("log", scale) + call("log1mexp", b - a) - tails
        case ("erf", scale, a, b):
            return call("log", 2 * scale) + call("log_ndtr_difference", a * np.sqrt(2), b * np.sqrt(2))
        case ("erfc", scale, a, b):
            return call("log", 2 * scale) + call("log_ndtr_difference", a * -np.sqrt(2), b * -np.sqrt(2))
    match x.op:
        case "exp":
            return x.args[0]
        case "sigmoid":
            return -call("softplus", -x.args[0])
        case "erfc":
            return call("log_ndtr", x.args[0] * -np.sqrt(2)) + np.log(2)
    return None


def _log1p(x: Expr) -> Expr | None:
    scale, rest = coefficient_of(x)
    if rest.op == "exp" and scale.lo > 0:
        return call("softplus", rest.args[0] + call("log", scale))
    if rest.op == "exp" and scale.equals(-1):
        return call("log1mexp", rest.args[0])
    shifted = x + 1
    return None if terms_of(shifted)[0].equals(1) else call("log", shifted)


def _log1mexp(x: Expr) -> Expr | None:
    """The log of a probability's complement, as a survival function is made from a CDF."""
    scale, rest = coefficient_of(x)
    if rest.op == "softplus" and scale.equals(-1):
        return -call("softplus", -rest.args[0])
    return x.args[0] if x.op == "log1mexp" else call(x.op, -x.args[0]) if x.op == "log_ndtr" else None


def _less(a: Expr, b: Expr) -> Expr | None:
    touching = a.facts.atomless or b.facts.atomless or (b.lo == 0 and (a.facts.nonzero or b.facts.nonzero))
    return ONE if a.hi <= b.lo and touching else ZERO if a is b else None


def _without_common_scale(x: Expr) -> Expr:
    """A sum divided by the positive factors that all its terms share."""
    offset, terms = terms_of(x)
    if len(terms) < 2 or not offset.equals(0):
        return x
    shared = [
        (base, -power)
        for base, power in factors_of(terms[0][1])
        if base.lo >= 0 and base.facts.nonzero and all((base, power) in factors_of(e) for _, e in terms)
    ]
    return total(product([(c, 1), (e, 1), *shared]) for c, e in terms) if shared else x


def _at_most(a: Expr, b: Expr) -> Expr | None:
    if a.equals(0) and (reduced := _without_common_scale(b)) is not b:
        return call("le", ZERO, reduced)
    if a.equals(0) and (found := _difference(b)):
        return call("le", ZERO, (found[2] - found[3]) * FUNCTIONS[found[0]].slope)
    return ZERO if _less(b, a) is ONE else ONE if a is b else None


def _equal(a: Expr, b: Expr) -> Expr | None:
    if a.is_const:
        return call("eq", b, a)
    if a is b:
        return ONE
    if not b.is_const:
        return None
    if a.facts.atomless or (b.equals(0) and a.facts.nonzero):
        return ZERO
    if a.is_boolean and b.is_boolean:
        return where(b, a, call("not", a))
    scale, rest = coefficient_of(a)
    if b.equals(0) and rest is not a:
        return call("or", call("eq", scale, ZERO), call("eq", rest, ZERO))
    if b.equals(0) and a.op == "mul":
        return any_of(call("eq", factor, ZERO) for factor, power in factors_of(a) if power > 0)
    if b is IMPOSSIBLE:
        return _is_minus_infinity(a)
    return None


def _is_minus_infinity(a: Expr) -> Expr | None:
    offset, terms = terms_of(a)
    if a.op in ("log", "log1p"):
        return call("eq", a.args[0] + (a.op == "log1p"), ZERO)
    if a.op == "add":
        tests = [call("eq", offset, IMPOSSIBLE)]
        for c, term in terms:
            if c.lo > 0:
                tests.append(call("eq", term, IMPOSSIBLE))
            elif not _is_finite(term):
                return None
        return any_of(tests)
    return ZERO if _is_finite(a) else None


def _is_finite(a: Expr) -> bool:
    if a.facts.atomless or np.isfinite([a.lo, a.hi]).all():
        return True
    if a.op == "read":
        return not a.data.upstream or (getattr(a.data, "kind", None) == "sum" and _is_finite(a.data.term))
    smooth = a.op in ("add", "softplus", "exp") or (a.op == "mul" and min(a.data) > 0)
    return a.op == "symbol" or (smooth and all(map(_is_finite, a.args)))


def _connective(absorbing: Expr) -> Callable[[Expr, Expr], Expr | None]:
    def rule(a: Expr, b: Expr) -> Expr | None:
        if b.is_const:
            a, b = b, a
        if a.is_const:
            return where(a, b, ZERO) if absorbing is ZERO else where(a, ONE, b)
        return a if a is b else None

    return rule


def _not(a: Expr) -> Expr | None:
    match a.op:
        case "not":
            return a.args[0]
        case "lt" | "le":
            return call("le" if a.op == "lt" else "lt", a.args[1], a.args[0])
        case "and" | "or":
            return call("or" if a.op == "and" else "and", *(call("not", arg) for arg in a.args))
    return None


def _pow(base: Expr, exponent: Expr) -> Expr | None:
    if exponent.is_const and not exponent.shape:
        return base ** float(exponent.data)
    if base.lo >= 0 and base.facts.nonzero:
        return call("exp", exponent * call("log", base))
    return None


def _divide(a: Expr, b: Expr) -> Expr | None:
    # Multiplying by a reciprocal would make 49 / 49 less than one.
    return None if a.facts.integer and b.is_const and b.facts.integer and not b.equals(1) else a / b


def _logaddexp(a: Expr, b: Expr) -> Expr | None:
    """Rows in which one side is impossible, as a point mass is in a mixture, are just the other side."""
    for side, other in ((a, b), (b, a)):
        offset, terms = terms_of(side)
        if (impossible := np.isneginf(offset.data)).all():
            return other
        if impossible.any():
            possible = _linear(const(np.where(impossible, offset.hi, offset.data)), terms)
            return where(impossible, other, call("logaddexp", possible, other))
    return None


def _is_nan(x: Expr) -> Expr | None:
    offset, terms = terms_of(x)
    if x.op == "log" and _is_finite(x.args[0]):
        return call("lt", x.args[0], ZERO)
    if x.op == "add" and len(terms) == 1 and terms[0][0].facts.nonzero and np.isfinite(offset.data).all():
        return call("isnan", terms[0][1]) if np.isfinite(terms[0][0].data).all() else None
    return ZERO if _is_finite(x) else None


_RULES: dict[str, Callable[..., Expr | None]] = {
    "where": _where,
    "log": _log,
    "log1p": _log1p,
    "log1mexp": _log1mexp,
    "lt": _less,
    "le": _at_most,
    "eq": _equal,
    "and": _connective(ZERO),
    "or": _connective(ONE),
    "not": _not,
    "pow": _pow,
    "divide": _divide,
    "exp": lambda x: x.args[0] if x.op == "log" else None,
    "abs": lambda x: x if x.lo >= 0 else -x if x.hi <= 0 else None,
    "sign": lambda x: ONE if x.lo >= 0 and x.facts.nonzero else None,
    "max": lambda a, b: a if a.lo >= b.hi else b if b.lo >= a.hi else None,
    "min": lambda a, b: a if a.hi <= b.lo else b if b.hi <= a.lo else None,
    "logaddexp": _logaddexp,
    "isnan": _is_nan,
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), lambda x: x if x.facts.integer else None),
}


def call(op: str, *operands: Any) -> Expr:
    """Apply one of `FUNCTIONS`."""
    args = tuple(map(as_expr, operands))
    if all(arg.is_const for arg in args) and op != "where":
        return _fold(op, args)
    if op in _RULES and (simpler := _RULES[op](*args)) is not None:
        return simpler
    node = intern(Expr, op, args)
    return const(node.lo) if FUNCTIONS[op].integer and node.lo == node.hi else node


def any_of(tests: Iterable[Expr]) -> Expr:
    result = ZERO
    for test in tests:
        result = call("or", result, test)
    return result


def clip(x: Expr, lower: Any, upper: Any) -> Expr:
    return call("min", call("max", x, lower), upper)


def combine(kind: str, a: Expr, b: Expr) -> Expr:
    """One step of a reduction."""
    return a + b if kind == "sum" else a * b if kind == "prod" else call(kind, a, b)


def rebuild(node: Expr, args: Sequence[Expr]) -> Expr:
    """The node's operation on other operands."""
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    match node.op:
        case "add":
            return total([args[0], *(c * e for c, e in zip(args[1::2], args[2::2], strict=True))])
        case "mul":
            return product(zip(args, node.data, strict=True))
        case "read":
            return read(node.data, args[0])
        case "lookup":
            return lookup(node.data[0], args[0], args[1], node.data[1])
        case "fold" | "call":
            return intern(Expr, node.op, tuple(args), node.data)
        case "where":
            return where(*args)
    return call(node.op, *args)


def transform(expr: Expr, replace: Callable[[Expr], Expr | None]) -> Expr:
    """Rebuild an expression. Where `replace` answers, its answer stands for that whole subtree."""
    done: dict[Expr, Expr] = {}
    stack = [(expr, False)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            done[node] = rebuild(node, [done[arg] for arg in node.args])
        elif node not in done:
            if (replacement := replace(node)) is not None:
                done[node] = replacement
            else:
                stack.append((node, True))
                stack.extend((arg, False) for arg in node.args)
    return done[expr]


def substitute(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return transform(expr, replacements.get)


def at(expr: Expr, value: Any, name: str = SITE) -> Expr:
    """The expression with a value in place of a symbol."""
    given = as_expr(value)
    return transform(expr, lambda e: e if name not in e.symbols else given if e.op == "symbol" else None)
