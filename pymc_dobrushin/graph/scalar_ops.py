"""PyTensor's scalar Ops as expressions."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pymc_dobrushin.graph import idioms
from pymc_dobrushin.graph.expr import ONE, Expr, call, clip, total, truth


class NoRule(Exception):
    """An Op has no lowering, so PyTensor computes its output."""


_SAME_NAME = (
    "Abs Sign Floor Ceil Trunc Exp Expm1 Log Log1p Log1mexp Sigmoid Softplus Sin Cos Tan ArcSin ArcCos "
    "ArcTan2 Sinh Cosh Tanh ArcSinh ArcCosh ArcTanh GammaLn Gamma Psi Erf Erfc Erfcx Erfinv Erfcinv Owens_t "
    "GammaInc GammaIncC GammaIncInv GammaIncCInv BetaInc BetaIncInv Hyp2F1 I0 I1 J0 J1 Jv Ive Kve Mod Pow "
    "ArcTan I0e I1e LT LE EQ IsNan"
)


def _chain(op: str) -> Callable[..., Expr]:
    return lambda *args: reduce(partial(call, op), args)


def _differ(a: Expr, b: Expr) -> Expr:
    return call("not", call("eq", a, b))


_RULES: dict[str, Callable[..., Expr]] = {
    **{name: partial(call, name.lower()) for name in _SAME_NAME.split()},
    "Add": lambda *args: total(args),
    "Mul": idioms.multiply,
    "Sub": idioms.subtract,
    "Neg": Expr.__neg__,
    "TrueDiv": idioms.divide,
    "IntDiv": lambda a, b: call("floor", call("divide", a, b)),
    "Reciprocal": partial(idioms.divide, ONE),
    "Sqr": lambda x: x**2,
    "Sqrt": lambda x: x**0.5,
    "Exp2": lambda x: call("exp", x * np.log(2)),
    "Log2": lambda x: call("log", x) / np.log(2),
    "Log10": lambda x: call("log", x) / np.log(10),
    "NdtriExp": partial(call, "ndtri_exp"),
    "RoundHalfToEven": partial(call, "rint"),
    "RoundHalfAwayFromZero": lambda x: call("sign", x) * call("floor", call("abs", x) + 0.5),
    "GT": lambda a, b: call("lt", b, a),
    "GE": lambda a, b: call("le", b, a),
    "NEQ": _differ,
    "IsInf": lambda x: call("eq", call("abs", x), np.inf),
    "Maximum": _chain("max"),
    "Minimum": _chain("min"),
    "Switch": idioms.switch,
    "Clip": clip,
    "Second": lambda _, x: x,
    "Identity": lambda x: x,
}
_LOGICAL: dict[str, Callable[..., Expr]] = {
    "AND": _chain("and"),
    "OR": _chain("or"),
    "XOR": lambda *args: reduce(_differ, args),
}


def lower_scalar(scalar_op: Any, dtype: str, *args: Expr) -> Expr:
    """`dtype` is the output's. Ops from outside PyTensor and PyMC have no rule, whatever their name."""
    name = type(scalar_op).__name__
    if not type(scalar_op).__module__.startswith(("pytensor.", "pymc.")):
        raise NoRule
    if name == "Cast":
        return truth(args[0]) if dtype == "bool" else call("trunc", args[0]) if "int" in dtype else args[0]
    if name in _LOGICAL and all(arg.is_boolean for arg in args):
        return _LOGICAL[name](*args)
    if name == "Invert":
        return call("not", args[0]) if dtype == "bool" else -args[0] - ONE
    if name == "Add" and dtype == "bool":
        return _LOGICAL["OR"](*args)
    if name not in _RULES:
        raise NoRule
    return _RULES[name](*args)
