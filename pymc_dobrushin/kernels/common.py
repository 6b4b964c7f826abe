"""What the drawing kernels share.

Their arguments begin alike: 1 the clock, 2 the salt, 3 a table with a column for each site, 4 its
stride, 5 where the draws go. `lo` and `hi` are a range of sites.
"""

from typing import Any

from pymc_dobrushin.backend.maths import INF, exp, maximum, minimum
from pymc_dobrushin.backend.native import floats, inlined, shifted

UNDEFINED, IMPOSSIBLE, IMPROPER, UNRESOLVED = 1, 2, 3, 4
FAILURE_KINDS = 8
# Draws stay within these magnitudes, so that their logarithms and reciprocals are finite.
TINY, HUGE = 1e-300, 1e300


@inlined
def failure(kind: int, site: int) -> int:
    return kind + FAILURE_KINDS * site


@inlined
def row(a: Any, number: int) -> Any:
    return shifted(floats(a[3]), number * a[4])


@inlined
def interior(x: float, lower: float, upper: float) -> float:
    """The nearest number that is strictly between the bounds."""
    lower, upper = maximum(lower, -HUGE), minimum(upper, HUGE)
    least, most = lower + maximum(abs(lower) * 1.2e-16, TINY), upper - maximum(abs(upper) * 1.1e-16, TINY)
    return minimum(maximum(x, least), most) if least <= most else 0.5 * (lower + upper)


@inlined
def accumulate(log_weights: Any, stride: int, count: int, totals: Any) -> float:
    """Fill `totals` with running totals of the weights over the largest, and return its logarithm."""
    top, total = -INF, 0.0
    for k in range(count):
        totals[k] = log_weights[k * stride]
        top = maximum(totals[k], top)
    for k in range(count):
        totals[k] = exp(totals[k] - top)
    for k in range(count):
        total += totals[k]
        totals[k] = total
    return top


@inlined
def pick(totals: Any, count: int, u: float) -> int:
    """The value that a uniform number selects, given running totals of the weights."""
    threshold, k = u * totals[count - 1], 0
    for j in range(count - 1):
        k += totals[j] < threshold
    return k
