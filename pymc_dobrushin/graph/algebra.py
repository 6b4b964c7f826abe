"""Algebra in a site's coordinate: derivatives, and sums of coefficient times basis function."""

from collections.abc import Callable, Iterator

import numpy as np

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import (
    ONE,
    ZERO,
    Expr,
    at,
    call,
    factors_of,
    product,
    symbol,
    terms_of,
    total,
    where,
)
from pymc_dobrushin.graph.nodes import SITE, walk

# The site's value before its update. Centring on it keeps an exponential basis from overflowing.
CURRENT = symbol("current")
MAX_BASES = 16

type Expansion = dict[Expr, Expr]


class NotSmooth(Exception):
    """An expression has no derivative that is known here."""


def _normal_hazard(u: Expr) -> Expr:
    return call("erfcx", u * -np.sqrt(0.5)) ** -1 * np.sqrt(2 / np.pi)


_DERIVATIVES: dict[str, Callable[[Expr], Expr]] = {
    "exp": lambda u: call("exp", u),
    "expm1": lambda u: call("exp", u),
    "log": lambda u: u**-1,
    "log1p": lambda u: (u + 1) ** -1,
    "log1mexp": lambda u: -(call("expm1", -u) ** -1),
    "sigmoid": lambda u: call("sigmoid", u) * call("sigmoid", -u),
    "softplus": lambda u: call("sigmoid", u),
    "sin": lambda u: call("cos", u),
    "cos": lambda u: -call("sin", u),
    "sinh": lambda u: call("cosh", u),
    "cosh": lambda u: call("sinh", u),
    "tanh": lambda u: 1 - call("tanh", u) ** 2,
    "arctan": lambda u: (u**2 + 1) ** -1,
    "erf": lambda u: call("exp", -(u**2)) * (2 / np.sqrt(np.pi)),
    "erfc": lambda u: call("exp", -(u**2)) * (-2 / np.sqrt(np.pi)),
    "erfcx": lambda u: 2 * u * call("erfcx", u) - 2 / np.sqrt(np.pi),
    "log_ndtr": _normal_hazard,
    "gammaln": lambda u: call("psi", u),
    "psi": lambda u: call("trigamma", u),
}


def derivative(expr: Expr, name: str = SITE, kinks: bool = False) -> Expr:
    """The derivative in a symbol.

    Raises `NotSmooth` at a switch or kink that depends on the symbol, since the formula would hide
    it. With `kinks`, `abs`, `max` and `min` get a one-sided derivative.
    """
    slopes: dict[Expr, Expr] = {}
    for node in walk([expr]):
        slopes[node] = (
            _chain(node, [slopes[arg] for arg in node.args], kinks) if name in node.symbols else ZERO
        )
    return slopes[expr]


def _chain(node: Expr, slopes: list[Expr], kinks: bool) -> Expr:
    args = node.args
    match node.op:
        case "symbol":
            return ONE
        case "add":
            return total(c * slope for c, slope in zip(args[1::2], slopes[2::2], strict=True))
        case "mul":
            factors = factors_of(node)
            return total(
                product([*factors[:k], (base, power - 1), *factors[k + 1 :], (slopes[k], 1)]) * power
                for k, (base, power) in enumerate(factors)
            )
        case "where":
            return where(args[0], slopes[1], slopes[2])
        case "divide":
            return slopes[0] / args[1]
        case "logaddexp":
            return total(call("sigmoid", args[k] - args[1 - k]) * slopes[k] for k in (0, 1))
        case "log_ndtr_difference":
            upper, lower = (call("exp", -0.5 * arg**2 - node) / np.sqrt(2 * np.pi) for arg in args)
            return upper * slopes[0] - lower * slopes[1]
        case "abs" if kinks:
            return call("sign", args[0]) * slopes[0]
        case "max" | "min" if kinks:
            return where(call("lt", *(args if node.op == "min" else args[::-1])), *slopes)
        case "sign" | "lt" if kinks:
            return ZERO
    if node.op not in _DERIVATIVES:
        raise NotSmooth(node.op)
    return _DERIVATIVES[node.op](args[0]) * slopes[0]


def _multiply(left: Expansion, right: Expansion) -> Expansion:
    result: Expansion = {}
    for a, first in left.items():
        for b, second in right.items():
            result[a * b] = result.get(a * b, ZERO) + first * second
    return result


def _separate(node: Expr, done: dict[Expr, Expansion | None]) -> Expansion | None:
    if not node.has_x:
        return {ONE: node}
    is_pure = not node.shape and not node.sources
    parts = [done[arg] for arg in node.args]
    known = [part for part in parts if part is not None]
    if node.op == "add" and len(known) == len(parts):
        result: Expansion = {ONE: node.args[0]}
        for c, part in zip(node.args[1::2], known[2::2], strict=True):
            for basis, coefficient in part.items():
                result[basis] = result.get(basis, ZERO) + c * coefficient
        return result
    if node.op == "mul":
        result = {ONE: ONE}
        for (base, power), found in zip(factors_of(node), parts, strict=True):
            if not base.has_x:
                result = _multiply(result, {ONE: base**power})
            elif found is not None and (power in (1, 2)):
                for _ in range(int(power)):
                    result = _multiply(result, found)
            elif not base.shape and not base.sources:
                result = _multiply(result, {base**power: ONE})
            else:
                return None
        return result if len(result) <= MAX_BASES else None
    if node.op == "where" and not node.args[0].has_x and len(known) == 3:
        return {
            b: where(node.args[0], *(part.get(b, ZERO) for part in known[1:])) for b in known[1] | known[2]
        }
    if node.op == "divide" and known and parts[0] is not None:
        return {basis: coefficient / node.args[1] for basis, coefficient in parts[0].items()}
    if is_pure:
        return {node: ONE}
    if node.op == "exp" and parts[0] is not None:
        moving = {basis: c for basis, c in parts[0].items() if basis is not ONE}
        if all(c.is_const and not c.shape for c in moving.values()):
            exponent = total(basis * c for basis, c in moving.items())
            if CURRENT.symbols.isdisjoint(exponent.symbols):
                centred = call("exp", exponent - at(exponent, CURRENT))
                return {centred: call("exp", parts[0].get(ONE, ZERO) + at(exponent, CURRENT))}
    return None


def separate(expr: Expr) -> Expansion | None:
    """Write the expression as a sum of coefficient times basis, or return None.

    A basis is a scalar function of the site's coordinate (and `CURRENT`) alone, or `ONE`. No
    coefficient depends on the coordinate.
    """
    done: dict[Expr, Expansion | None] = {}
    for node in walk([expr]):
        done[node] = _separate(node, done)
    found = done[expr]
    return None if found is None else {basis: c for basis, c in found.items() if not c.equals(0)}


def line(expr: Expr) -> tuple[Expr, Expr] | None:
    """The slope and intercept, if the expression is affine in the site's coordinate."""
    found = separate(expr)
    if found is None or any(basis is not ONE and basis.op != "symbol" for basis in found):
        return None
    return total(c for basis, c in found.items() if basis is not ONE), found.get(ONE, ZERO)


def centres(expr: Expr) -> Iterator[Expr]:
    """The coordinates at which a square or an absolute value vanishes, as at the middle of a bump."""
    for node in walk([expr]):
        powers = factors_of(node) if node.op == "mul" else [(node.args[0], 2.0)] if node.op == "abs" else []
        for base in (base for base, power in powers if power == 2 and base.symbols == {SITE}):
            parts = dict(separate(base) or {})
            intercept = parts.pop(ONE, ZERO)
            for basis, slope in parts.items() if len(parts) == 1 else ():
                if basis.op == "symbol":
                    yield -intercept / slope
                elif basis.op == "log" and basis.args[0].op == "symbol":
                    yield call("exp", -intercept / slope)


def varying_part(expr: Expr) -> Expr:
    """The expression without its added terms that are free of the site's coordinate."""
    if not expr.has_x:
        return ZERO
    if expr.op == "add":
        return total(c * varying_part(term) for c, term in terms_of(expr)[1])
    if expr.op == "where" and not expr.args[0].has_x:
        return where(expr.args[0], *map(varying_part, expr.args[1:]))
    return expr


def by_cases(expr: Expr, is_simple: Callable[[Expr], bool], depth: int = 3) -> Expr | None:
    """The same log conditional, split on the outcomes of other sites' tests until each case is simple."""
    expr = varying_part(expr)
    if is_simple(expr):
        return expr
    for node in reversed(list(walk([expr]))) if depth else ():
        for operand in node.args if node.has_x else ():
            # Fixing `z` settles `1 - z` too, but not the other way round.
            test = operand.args[2] if operand.op == "add" and len(operand.args) == 3 else operand
            if test.is_boolean and not test.has_x and not test.is_const and not test.symbols:
                yes = by_cases(rows.fix(expr, test, True), is_simple, depth - 1)
                no = yes and by_cases(rows.fix(expr, test, False), is_simple, depth - 1)
                return no and where(test, yes, no)
    return None
