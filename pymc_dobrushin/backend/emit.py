"""Write expressions as Numba source.

Names, sizes and constants never appear in the source: they arrive in the argument table. So a user's
text cannot become code, and new data compiles nothing. Each value is computed in the outermost
loop that knows its operands.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from pymc_dobrushin.backend.maths import GAMMALN_TABLE
from pymc_dobrushin.backend.program import Call, Machine, buffer
from pymc_dobrushin.graph.evaluate import call_with_changes
from pymc_dobrushin.graph.expr import Expr, call, factors_of, terms_of
from pymc_dobrushin.graph.functions import REDUCTIONS
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.sources import Variable

_HEADER = """import math

import numpy as np

from pymc_dobrushin.backend.maths import INF, NAN, exp, log, log1mexp, log1p, logaddexp, maximum, minimum
from pymc_dobrushin.backend.maths import gammaln_of_integer, scipy_function, sigmoid, softplus, trigamma
from pymc_dobrushin.backend.native import add_freely, as_float, floats, ints, invoke, select, shifted
"""

_TESTS = {
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "not": "not {}",
}
_FORMS = {
    "max": "maximum({}, {})",
    "min": "minimum({}, {})",
    "divide": "{} / {}",
    "mod": "{} % {}",
    "pow": "{} ** {}",
    "abs": "abs({})",
    "isnan": "select(math.isnan({}), 1.0, 0.0)",
    "gammaln": "math.lgamma({})",
    "logaddexp": "logaddexp({}, {})",
    "arctan2": "np.arctan2({}, {})",
    **{
        name: name + "({})" for name in ("exp", "log", "log1p", "log1mexp", "sigmoid", "softplus", "trigamma")
    },
    **{name: f"math.{name}({{}})" for name in ("erf", "erfc")},
    **{name: f"np.{name}({{}})" for name in ("sign", "floor", "ceil", "trunc", "rint", "expm1")},
    **{
        name: f"np.{name}({{}})"
        for root in ("sin", "cos", "tan")
        for name in (root, f"{root}h", f"arc{root}", f"arc{root}h")
    },
}
_POWERS = {1: "{0}", 2: "{0} * {0}", 3: "{0} * {0} * {0}", 0.5: "math.sqrt({0})"}
COMBINE = {
    "sum": "add_freely({}, {})",
    "prod": "{} * {}",
    "max": "maximum({}, {})",
    "min": "minimum({}, {})",
    "logaddexp": "logaddexp({}, {})",
    "veto": "select({1} != 0.0, {0}, -INF)",
    "set": "{1}",
}


@dataclass(eq=False)
class Scope:
    """A block of source. A nested block is written out when it is closed."""

    header: str
    parent: "Scope | None" = None
    lines: list[str] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return 0 if self.parent is None else self.parent.depth + 1

    def text(self) -> Iterator[str]:
        yield self.header
        yield from (f"    {line}" for line in self.lines or ["pass"])

    def close(self) -> None:
        assert self.parent is not None
        self.parent.lines += self.text()


@dataclass(frozen=True)
class Code:
    """A Numba expression of one of three types, and the scope from which on it can be used."""

    text: str
    scope: Scope
    kind: type = float

    def __format__(self, spec: str) -> str:
        """The text, converted to a float, an int or a bool by the format `f`, `i` or `b`."""
        if spec == "b" and self.kind is not bool:
            return f"({self.text} != 0)"
        if spec == "i" and self.kind is not int:
            return f"np.int64({self.text})"
        if spec in ("", "f") and self.kind is not float:
            return f"np.float64({self.text})"
        return self.text


class Writer:
    """One kernel's source and arguments."""

    def __init__(self) -> None:
        self.top = Scope("def kernel(a, lo, hi):")
        self._args: list[Any] = []
        self._pointers: dict[Source, Code] = {}
        self._linked: dict[str, str] = {}
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def let(self, text: str, *operands: Code | Scope, kind: type = float) -> Code:
        """Name a value, in the outermost scope that has all its operands."""
        scopes = [self.top, *(x.scope if isinstance(x, Code) else x for x in operands)]
        code = Code(self.name(), max(scopes, key=lambda scope: scope.depth), kind)
        code.scope.lines.append(f"{code.text} = {text}")
        return code

    def loop(self, parent: Scope, start: str, stop: str) -> Code:
        """Open a loop, and return its counter."""
        name = self.name()
        return Code(name, Scope(f"for {name} in range({start}, {stop}):", parent), int)

    def argument(self, value: Any) -> Code:
        """A number, or a pointer whose `kind` is that of its elements."""
        if isinstance(value, Source) and value in self._pointers:
            return self._pointers[value]
        if isinstance(value, np.ndarray):
            is_index = value.dtype.kind == "i"
            value = value.astype(np.int32) if is_index else value
            form, kind = ("ints({})", int) if is_index else ("floats({})", float)
        elif isinstance(value, Source):
            form, kind = "floats({})", float
        else:
            form, kind = ("as_float({})", float) if isinstance(value, float) else ("{}", int)
        self._args.append(value)
        code = self.let(form.format(f"a[{len(self._args)}]"), kind=kind)
        if isinstance(value, Source):
            self._pointers[value] = code
        return code

    def load(self, array: Any, index: Code) -> Code:
        pointer = self.argument(array)
        element = f"{pointer.text}[{index:i}]"
        return self.let(f"np.int64({element})" if pointer.kind is int else element, index, kind=pointer.kind)

    def scipy(self, name: str, arity: int) -> str:
        self._linked[name] = f'{name} = scipy_function("{name}", {arity})'
        return f"{name}({'{}, ' * arity}0)"

    def finish(self) -> Call:
        self.top.lines.append("return 0")
        return Call("\n".join([_HEADER, *self._linked.values(), "", *self.top.text(), ""]), tuple(self._args))


def _relation(new: np.ndarray, old: np.ndarray) -> tuple[float, int] | None:
    """A scale and a power, 1 or 2, that turn one column into another, to rounding."""
    pivot = np.argmax(np.abs(old))
    with np.errstate(all="ignore"):
        for power in (1, 2):
            scale = new[pivot] / old[pivot] ** power
            parts = (slice(None, None, len(new) // 16 + 1), slice(None))
            if all(np.allclose(scale * old[part] ** power, new[part], rtol=1e-15, atol=0) for part in parts):
                return float(scale), power
    return None


class Emitter:
    """Writes the expressions of one table of rows. `column` gives a constant's value in the present row."""

    def __init__(
        self, writer: Writer, column: Callable[[np.ndarray], Code], symbols: dict[str, Code]
    ) -> None:
        self._writer, self._column, self._symbols = writer, column, dict(symbols)
        self._done: dict[Expr, Code] = {}
        self._loaded: list[Expr] = []
        self._indices: list[Expr] = []
        # For a sum of columns times other values, those values.
        self.multipliers: dict[Expr, list[Code]] = {}
        self._derived: dict[Expr, tuple[Expr, float, int]] = {}

    def __call__(self, node: Expr) -> Code:
        if node.is_const and not node.shape:
            # Never shared, so that two constants which happen to be equal give the same source.
            return self._writer.argument(node.data.item())
        if node not in self._done:
            self._done[node] = self._emit(node)
        return self._done[node]

    def linear(self, node: Expr) -> Code:
        """As a call, but with the same source whether or not the node's scale is one."""
        return self(node) if node.op == "add" or node.is_const else self._sum(node)

    def _form(self, form: str, *operands: Code, kind: type = float) -> Code:
        return self._writer.let(form.format(*operands), *operands, kind=kind)

    def _basis_of(self, node: Expr) -> tuple[Expr, float, int]:
        """Algebra makes many multiples of one data column. Reading it once spares the memory bus."""
        if node not in self._derived:
            self._derived[node] = node, 1.0, 1
            for old in self._loaded if node.data.size > 16 else ():
                if found := _relation(node.data, old.data):
                    self._derived[node] = old, *found
                    break
            else:
                self._loaded.append(node)
        return self._derived[node]

    def _positions(self, node: Expr) -> Code:
        """On a lattice, neighbours lie at fixed distances from one another, so one column serves for all."""
        for old in self._indices if node.data.size > 16 else ():
            gap = node.data[0] - old.data[0]
            if node.data[-1] - old.data[-1] == gap and (node.data - old.data == gap).all():
                return self._form("{:i} + {:i}", self(old), self._writer.argument(int(gap)), kind=int)
        self._indices.append(node)
        return self._column(node.data)

    def _constant(self, node: Expr) -> Code:
        if node.data.dtype.kind == "i":
            return self._positions(node)
        if (found := self._basis_of(node))[0] is node:
            return self._column(node.data)
        return self._form(f"{{1}} * ({_POWERS[found[2]]})", self(found[0]), self._writer.argument(found[1]))

    def _sum(self, node: Expr) -> Code:
        offset, terms = terms_of(node)
        groups: dict[tuple[Expr, int], list[tuple[float, Expr]]] = {}
        parts = [] if offset.equals(0) else [self(offset)]
        for c, term in terms:
            if c.shape:
                column, scale, power = self._basis_of(c)
                groups.setdefault((column, power), []).append((scale, term))
            else:
                parts.append(self._form("{} * {}", self(c), self(term)))
        is_weighted, multipliers = not parts, []
        for (column, power), members in groups.items():
            scaled = [self._form("{} * {}", self._writer.argument(scale), self(e)) for scale, e in members]
            multipliers.append(self._chain("{} + {}", scaled))
            parts.append(self._form(f"{_POWERS[power]} * {{1}}", self(column), multipliers[-1]))
        if is_weighted:
            self.multipliers[node] = multipliers
        return self._chain("{} + {}", parts)

    def _chain(self, form: str, parts: list[Code]) -> Code:
        result, *rest = sorted(parts, key=lambda part: part.scope.depth)
        for part in rest:
            result = self._form(form, result, part)
        return result

    def _product(self, node: Expr) -> Code:
        above: list[Code] = []
        below: list[Code] = []
        for base, power in factors_of(node):
            form = _POWERS.get(abs(power))
            size = [] if form else [self._writer.argument(abs(power))]
            code = self._form(form or "{} ** {}", self(base), *size)
            (above if power > 0 else below).append(code)
        if not below:
            return self._chain("{} * {}", above)
        divisor = self._chain("{} * {}", below)
        is_exact = all(base.facts.integer for base in node.args)
        if above and (is_exact or divisor.scope.depth >= max(code.scope.depth for code in above)):
            return self._form("{} / {}", self._chain("{} * {}", above), divisor)
        return self._chain("{} * {}", [*above, self._form("1.0 / {}", divisor)])

    def index(self, node: Expr, span: int) -> Code:
        """An integer in [0, span), clamped unless that is certain."""
        code = self(node)
        is_certain = code.kind is not float or all(isinstance(s, Variable) for s in node.sources)
        if node.is_const or node.op == "lookup" or (is_certain and node.lo >= 0 and node.hi < span):
            return code if code.kind is int else self._form("{:i}", code, kind=int)
        last = self._writer.argument(span - 1.0)
        return self._form("np.int64(minimum(maximum({}, 0.0), {}))", code, last, kind=int)

    def _lookup(self, node: Expr) -> Code:
        (table, span), (base, k) = node.data, node.args
        place = self._form("{:i} + {:i}", self(base), self.index(k, span), kind=int)
        if table.data.dtype.kind == "i" and (np.diff(table.data) == 1).all():
            return self._form("{:i} + {:i}", self._writer.argument(int(table.data[0])), place, kind=int)
        return self._writer.load(table.data, place)

    def _fold(self, node: Expr) -> Code:
        (kind, name), (start, stop, body, *skipped) = node.data, node.args
        writer = self._writer
        inputs = [self(arg) for arg in (start, stop, *skipped)] + list(map(self, _free_of(body, name)))
        result = writer.let(f"{writer.argument(REDUCTIONS[kind][1])}", *inputs)
        counter = writer.loop(result.scope, f"{inputs[0]:i}", f"{inputs[1]:i}")
        outer, self._done = self._done, dict(self._done)
        self._symbols[name] = counter
        step = COMBINE[kind].format(result.text, f"{self(body)}")
        for skip in inputs[2 : 2 + len(skipped)]:
            step = f"select({counter:i} == {skip:i}, {result.text}, {step})"
        counter.scope.lines.append(f"{result.text} = {step}")
        counter.scope.close()
        self._done = outer
        return result

    def _call(self, node: Expr) -> Code:
        operands, exchange = [self(arg) for arg in node.args], buffer(len(node.args) + 1)
        pointer = self._writer.argument(exchange).text
        table = self._writer.argument(Call(partial(_answer, node, exchange)))
        stores = [f"{pointer}[{k}] = {code}" for k, code in enumerate(operands, 1)]
        self._writer.let("NAN; " + "; ".join(stores), *operands)
        return self._writer.let(f"NAN if invoke({table:i}, 0, 1) else {pointer}[0]", *operands)

    def _emit(self, node: Expr) -> Code:
        match node.op:
            case "const":
                return self._constant(node)
            case "symbol":
                return self._symbols[node.data[0]]
            case "read":
                return self._writer.load(node.data, self.index(node.args[0], node.data.size))
            case "lookup":
                return self._lookup(node)
            case "add":
                return self._sum(node)
            case "mul":
                return self._product(node)
            case "fold":
                return self._fold(node)
            case "call":
                return self._call(node)
            case "log_ndtr_difference":
                upper, lower = node.args
                near, far = (
                    call("log_ndtr", call("min", a, -b)) for a, b in ((upper, lower), (lower, upper))
                )
                return self(near + call("log1mexp", far - near))
        if node.op == "sigmoid" and (mirrored := self._done.get(-node.args[0])):
            # Seeing the same operand, the compiler computes one exponential for both.
            return self._form("sigmoid(-{})", mirrored)
        operands = list(map(self, node.args))
        if node.op == "where":
            return self._form("select({:b}, {}, {})", *operands)
        if node.op == "gammaln" and node.args[0].facts.integer:
            return self._form(
                "gammaln_of_integer({}, {.text})", *operands, self._writer.argument(GAMMALN_TABLE)
            )
        if node.op in _TESTS:
            spec = (
                "{:b}"
                if node.op in ("and", "or", "not")
                else "{:i}"
                if all(x.kind is int for x in operands)
                else "{}"
            )
            return self._form(_TESTS[node.op].replace("{}", spec), *operands, kind=bool)
        return self._form(_FORMS.get(node.op) or self._writer.scipy(node.op, len(operands)), *operands)


def _free_of(node: Expr, name: str) -> Iterator[Expr]:
    """The largest parts of a loop's body that use no counter of it or of a loop within it."""
    stack, seen = [(node, frozenset([name]))], set()
    while stack:
        part, counters = item = stack.pop()
        if item in seen:
            continue
        seen.add(item)
        if part.symbols & counters:
            inner = counters | {part.data[1]} if part.op == "fold" else counters
            stack += [(arg, inner) for arg in part.args]
        elif part.shape or not part.is_const:
            yield part


def _answer(node: Expr, exchange: Source, machine: Machine) -> None:
    values = {variable: machine[variable] for variable in node.data[0].inputs}
    machine[exchange][0] = call_with_changes(node, values, machine[exchange][1:])
