"""Scalar functions for kernels. The common ones have no branch and no library call, so loops vectorise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic
from numpy.polynomial import Chebyshev, Polynomial
from scipy import LowLevelCallable, special
from scipy.special import cython_special

from pymc_dobrushin.backend.native import as_bits, as_float, inlined, select

INF, NAN = math.inf, math.nan
# log(2) in two parts, the first short enough that its products with small integers are exact.
_LOG2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)
_LOG2_LOW = 1.9082149292705877e-10 - (_LOG2_HIGH - 0.6931471803691238)
# Adding this to a small number rounds it to an integer, left in the low bits.
_ROUNDER = 1.5 * 2.0**52
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _polynomial(coefficients: list[float]) -> Any:
    """Evaluate by Estrin's scheme, whose short chains suit both scalar and vector code."""

    @intrinsic
    def evaluate(_: Any, x: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            power, flags = args[0], ("contract",)
            parts = [ir.Constant(power.type, c) for c in coefficients]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=False)
                joined = [builder.fadd(a, builder.fmul(b, power, flags=flags), flags=flags) for a, b in pairs]
                parts, power = joined + parts[2 * len(joined) :], builder.fmul(power, power)
            return parts[0]

        return x(x), build

    return evaluate


_exp_series = _polynomial([1 / math.factorial(k) for k in range(2, 14)])
_rough_series = _polynomial(
    list(Chebyshev.interpolate(np.exp2, 4, [-0.5, 0.5]).convert(kind=Polynomial).coef)
)
ROUGH_ERROR = 1e-5
_atanh_series = _polynomial([2 / k for k in range(3, 23, 2)])
_sine_series = _polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(11)])


@inlined
def maximum(a: float, b: float) -> float:
    return select(a > b, a, b)


@inlined
def minimum(a: float, b: float) -> float:
    return select(a < b, a, b)


@inlined
def exp(x: float) -> float:
    """Accurate to two units in the last place. Results below 1e-307 are zero."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    r = x - k * _LOG2_HIGH - k * _LOG2_LOW
    value = (2.0 + 2.0 * (r + r * r * _exp_series(r))) * as_float((as_bits(rounded) + 1022) << 52)
    return select(x < -707.0, 0.0, select(x > 709.78, INF, value))


@inlined
def rough_exp(x: Any) -> Any:
    """`exp` of a single-precision number, which is held between -80 and 80."""
    limit, rounder = np.float32(80), np.float32(1.5 * 2**23 + 127)
    power = select(x < -limit, -limit, select(x > limit, limit, x)) * np.float32(1 / math.log(2))
    rounded = np.float32(power + rounder)
    return _rough_series(power - (rounded - rounder)) * np.int32(rounded.view(np.int32) << 23).view(
        np.float32
    )


@inlined
def _log_of_normal_number(x: float) -> float:
    k = (as_bits(x) - _SQRT_HALF_BITS) >> 52
    m = as_float(as_bits(x) - (k << 52))
    s = (m - 1.0) / (m + 1.0)
    return k * _LOG2_HIGH + (2.0 * s + (s * s * s * _atanh_series(s * s) + k * _LOG2_LOW))


@inlined
def log(x: float) -> float:
    is_tiny = x < 1e-300
    value = _log_of_normal_number(select(is_tiny, x * 2.0**128, x)) - select(is_tiny, 128 * math.log(2), 0.0)
    return select(x > 0.0, select(x < INF, value, INF), select(x == 0.0, -INF, NAN))


@inlined
def log_of_uniform(u: float) -> float:
    """`log` for a positive number that is neither subnormal nor infinite."""
    return _log_of_normal_number(u)


@inlined
def log1p(x: float) -> float:
    u = 1.0 + x
    return log(u) + select((u > 0.5) & (u < 2.0), (x - (u - 1.0)) / u, 0.0)


@inlined
def log1p_of_fraction(x: float) -> float:
    """`log1p` on [0, 1]."""
    is_large = x > math.sqrt(2) - 1
    s = select(is_large, x - 1.0, x) / (x + select(is_large, 3.0, 2.0))
    return select(is_large, math.log(2), 0.0) + (2.0 * s + s * s * s * _atanh_series(s * s))


@inlined
def sine_of_acute(x: float) -> float:
    """`sin` on [-pi/2, pi/2]."""
    return x * _sine_series(x * x)


@inlined
def sigmoid(x: float) -> float:
    small = exp(-abs(x))
    return select(x > 0.0, 1.0, small) * (1.0 / (1.0 + small))


@inlined
def softplus(x: float) -> float:
    return maximum(x, 0.0) + log1p_of_fraction(exp(-abs(x)))


@inlined
def logaddexp(a: float, b: float) -> float:
    return maximum(a, b) + log1p_of_fraction(exp(select(a == b, 0.0, -abs(a - b))))


@inlined
def log1mexp(x: float) -> float:
    return log1p(-exp(x)) if x < -math.log(2) else log(-math.expm1(x))


GAMMALN_TABLE = special.gammaln(np.arange(4096))


@inlined
def gammaln_of_integer(x: float, table: Any) -> float:
    return table[int(x)] if 0.0 <= x < 4096.0 else math.lgamma(x)


@inlined
def trigamma(x: float) -> float:
    """Six digits at positive arguments, which is enough to choose a step size."""
    y = x + 4.0
    tail = (1.0 + (0.5 + (1 / 6 - 1 / (30 * y * y)) / y) / y) / y
    return tail + 1.0 / x**2 + 1.0 / (x + 1.0) ** 2 + 1.0 / (x + 2.0) ** 2 + 1.0 / (x + 3.0) ** 2


def scipy_function(name: str, arity: int) -> Callable[..., float]:
    """SciPy's compiled function of floats, linked by name so that cached kernels find it again."""
    wanted = f"double ({'double, ' * arity}int __pyx_skip_dispatch)"
    capsules = cython_special.__pyx_capi__
    exported = next(
        key
        for key in (name, *(f"__pyx_fuse_{k}{name}" for k in range(4)))
        if key in capsules and LowLevelCallable(capsules[key]).signature == wanted
    )
    binding.add_symbol(f"dobrushin_{name}", get_cython_function_address(cython_special.__name__, exported))
    return types.ExternalFunction(f"dobrushin_{name}", types.float64(*[types.float64] * arity, types.intc))
