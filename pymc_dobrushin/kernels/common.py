"""What the drawing kernels share.

Their arguments begin alike: 1 the clock, 2 the salt, 3 a table with a column for each site, 4 its
stride, 5 where the draws go. `lo` and `hi` are a range of sites.
"""

from typing import Any

from pymc_dobrushin.backend.maths import maximum, minimum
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
