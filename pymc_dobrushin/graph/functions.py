"""The scalar functions that expressions may call: their NumPy forms and their interval rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

type Interval = tuple[Any, Any]

INF = np.inf
REALS = (-INF, INF)
POSITIVE = (0.0, INF)
UNIT = (0.0, 1.0)


@dataclass(frozen=True)
class Function:
    """`slope` is +1 or -1 if strictly monotone on `domain`; `bend` is +1 if convex, -1 if concave."""

    numpy: Callable[..., Any]
    slope: int = 0
    bend: int = 0
    domain: Interval = REALS
    image: Interval = REALS
    integer: bool = False


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _log_ndtr_difference(upper: Any, lower: Any) -> Any:
    near, far = special.log_ndtr(np.minimum(upper, -lower)), special.log_ndtr(np.minimum(lower, -upper))
    return near + _log1mexp(far - near)


def _test(function: Callable[..., Any]) -> Function:
    return Function(function, image=UNIT, integer=True)


FUNCTIONS: dict[str, Function] = {
    "lt": _test(np.less),
    "le": _test(np.less_equal),
    "eq": _test(np.equal),
    "and": _test(np.logical_and),
    "or": _test(np.logical_or),
    "not": _test(np.logical_not),
    "isnan": _test(np.isnan),
    "where": Function(np.where),
    "max": Function(np.maximum),
    "min": Function(np.minimum),
    "divide": Function(np.divide),
    "mod": Function(np.mod),
    "pow": Function(np.power),
    "logaddexp": Function(np.logaddexp),
    "abs": Function(np.abs, bend=1, image=POSITIVE),
    "sign": Function(np.sign, image=(-1.0, 1.0), integer=True),
    "floor": Function(np.floor, integer=True),
    "ceil": Function(np.ceil, integer=True),
    "trunc": Function(np.trunc, integer=True),
    "rint": Function(np.rint, integer=True),
    "exp": Function(np.exp, 1, 1),
    "expm1": Function(np.expm1, 1, 1),
    "log": Function(np.log, 1, -1, POSITIVE),
    "log1p": Function(np.log1p, 1, -1, (-1.0, INF)),
    "log1mexp": Function(_log1mexp, -1, -1, (-INF, 0.0)),
    "sigmoid": Function(special.expit, 1),
    "softplus": Function(lambda x: -special.log_expit(-x), 1, 1),
    "sin": Function(np.sin, image=(-1.0, 1.0)),
    "cos": Function(np.cos, image=(-1.0, 1.0)),
    "tan": Function(np.tan),
    "arcsin": Function(np.arcsin, 1, domain=(-1.0, 1.0)),
    "arccos": Function(np.arccos, -1, domain=(-1.0, 1.0)),
    "arctan": Function(np.arctan, 1),
    "arctan2": Function(np.arctan2, image=(-np.pi, np.pi)),
    "sinh": Function(np.sinh, 1),
    "cosh": Function(np.cosh, bend=1, image=(1.0, INF)),
    "tanh": Function(np.tanh, 1),
    "arcsinh": Function(np.arcsinh, 1),
    "arccosh": Function(np.arccosh, 1, -1, (1.0, INF)),
    "arctanh": Function(np.arctanh, 1, domain=(-1.0, 1.0)),
    "gammaln": Function(special.gammaln),
    "erf": Function(special.erf, 1),
    "erfc": Function(special.erfc, -1),
    "erfcx": Function(special.erfcx, -1, 1),
    "erfinv": Function(special.erfinv, 1, domain=(-1.0, 1.0)),
    "erfcinv": Function(special.erfcinv, -1, domain=(0.0, 2.0)),
    "log_ndtr": Function(special.log_ndtr, 1, -1),
    "log_ndtr_difference": Function(_log_ndtr_difference, image=(-INF, 0.0)),
    "ndtri_exp": Function(special.ndtri_exp, 1, domain=(-INF, 0.0)),
    "gamma": Function(special.gamma),
    "psi": Function(special.psi),
    "trigamma": Function(lambda x: special.polygamma(1, x), image=POSITIVE),
    "owens_t": Function(special.owens_t),
    "gammainc": Function(special.gammainc, image=UNIT),
    "gammaincc": Function(special.gammaincc, image=UNIT),
    "gammaincinv": Function(special.gammaincinv, image=POSITIVE),
    "gammainccinv": Function(special.gammainccinv, image=POSITIVE),
    "betainc": Function(special.betainc, image=UNIT),
    "betaincinv": Function(special.betaincinv, image=UNIT),
    "hyp2f1": Function(special.hyp2f1),
    "i0": Function(special.i0, bend=1, image=(1.0, INF)),
    "i0e": Function(special.i0e, image=UNIT),
    "i1e": Function(special.i1e, image=(-1.0, 1.0)),
    "i1": Function(special.i1, 1),
    "j0": Function(special.j0),
    "j1": Function(special.j1),
    "jv": Function(special.jv),
    "ive": Function(special.ive),
    "kve": Function(special.kve),
}

# Each kind of reduction: its ufunc, and its value over no terms.
REDUCTIONS: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0.0),
    "prod": (np.multiply, 1.0),
    "max": (np.maximum, -INF),
    "min": (np.minimum, INF),
    "logaddexp": (np.logaddexp, -INF),
}

_NONDECREASING = {"max", "min", "logaddexp", "floor", "ceil", "trunc", "rint", "sign"}


def times(a: Interval, b: Interval) -> Interval:
    corners = [np.where((x == 0) | (y == 0), 0.0, x * y) for x in a for y in b]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _magnitude(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0.0), np.maximum(-a[0], a[1])


def _power(a: Interval, exponent: float) -> Interval:
    if exponent % 2 == 0:
        a = _magnitude(a)
    elif exponent % 1:
        a = np.maximum(a[0], 0.0), np.maximum(a[1], 0.0)
    low, high = np.power(a[0] + 0.0, exponent), np.power(a[1] + 0.0, exponent)
    if exponent > 0:
        return low, high
    pole = (a[0] < 0) & (a[1] >= 0)
    return np.where(pole, -INF, high), np.where(pole, INF, low)


def _interval(op: str, data: Any, args: Sequence[Interval]) -> Interval:
    if op == "add":
        terms = [args[0], *map(times, args[1::2], args[2::2])]
        return sum(term[0] for term in terms), sum(term[1] for term in terms)
    if op == "mul":
        return reduce(times, map(_power, args, data))
    function = FUNCTIONS[op]
    lows, highs = zip(*args, strict=True)
    if function.slope:
        ends = [function.numpy(np.clip(end, *function.domain)) for end in args[0]]
        return (ends[0], ends[1]) if function.slope > 0 else (ends[1], ends[0])
    if op in _NONDECREASING or op in ("and", "or"):
        return function.numpy(*lows), function.numpy(*highs)
    match op:
        case "lt" | "le":
            return function.numpy(highs[0], lows[1]), function.numpy(lows[0], highs[1])
        case "eq":
            surely = (lows[0] == highs[1]) & (highs[0] == lows[1])
            return surely, (lows[0] <= highs[1]) & (lows[1] <= highs[0])
        case "not":
            return 1 - highs[0], 1 - lows[0]
        case "where":
            either = np.minimum(lows[1], lows[2]), np.maximum(highs[1], highs[2])
            low, high = (
                np.where(lows[0] > 0, yes, np.where(highs[0] > 0, both, no))
                for yes, no, both in zip(args[1], args[2], either, strict=True)
            )
            return low, high
        case "abs":
            return _magnitude(args[0])
        case "divide":
            corners = [x / y for x in args[0] for y in args[1]]
            pole = (lows[1] <= 0) & (highs[1] >= 0)
            low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
            return np.where(pole, -INF, low), np.where(pole, INF, high)
        case "mod":
            return np.minimum(lows[1], 0.0), np.maximum(highs[1], 0.0)
        case "pow":
            fraction = (lows[0] >= 0) & (highs[0] <= 1) & (lows[1] >= 0)
            return np.where(lows[0] >= 0, 0.0, -INF), np.where(fraction, 1.0, INF)
    return function.image


def interval(op: str, data: Any, args: Sequence[Interval]) -> Interval:
    """Bounds on an operation's value, wherever it is defined, from bounds on its operands."""
    with np.errstate(all="ignore"):
        low, high = _interval(op, data, args)
    return np.fmax(low, -INF), np.fmin(high, INF)


def apply(op: str, data: Any, args: Sequence[Any]) -> Any:
    """An operation's value on arrays. Truth values are 0.0 and 1.0."""
    with np.errstate(all="ignore"):
        if op == "add":
            return sum(map(np.multiply, args[1::2], args[2::2]), args[0])
        if op == "mul":
            factors = [(np.asarray(arg, float), power) for arg, power in zip(args, data, strict=True)]
            above = reduce(np.multiply, [arg**power for arg, power in factors if power > 0] or [1.0])
            below = [arg**-power for arg, power in factors if power < 0]
            return above / reduce(np.multiply, below) if below else above
        return np.asarray(FUNCTIONS[op].numpy(*(np.asarray(arg, float) for arg in args)), float)
