"""What the samplers share that evaluate a site's log conditional at points of their choosing.

Rows 0 to 2 of their table are the site's lower bound, upper bound and present value. Further
arguments: 6 the density's kernel, which is called with the site and a number of points; 7 those
points; 8 its results, then first and second derivatives, each 9 apart; 10 the scale of the points;
11 and 12 the ends of the interval that the scale maps to the line.
"""

from typing import Any

from pymc_dobrushin.backend.maths import INF, NAN, exp, log, sigmoid
from pymc_dobrushin.backend.native import as_float, floats, helper, inlined, invoke, merged, scratch
from pymc_dobrushin.backend.random import key_of, restart
from pymc_dobrushin.kernels.common import failure, interior, row

LINEAR, LOG, LOGIT = 0, 1, 2
# This far below the top of a log density, what lies beyond cannot show in a float.
NEGLIGIBLE = 100.0
# A heavy tail may fall no further than this before an exponential overflows.
_VANISHED = 27.0


@inlined
def log_density(a: Any, site: int, t: float) -> float:
    floats(a[7])[0] = t
    invoke(a[6], site, 1)
    return floats(a[8])[0]


@inlined
def is_wild(height: float, top: float) -> bool:
    """Far out, terms overflow or cancel, and leave NaN, infinity or huge noise."""
    return not height < top + 1e9 + abs(top)


@inlined
def is_endless(a: Any, t: float) -> bool:
    """Mass that reaches where a square overflows has been cut off by nothing else."""
    return abs(t) > 1e150 or (a[10] == LOG and t > 345.0)


@helper
def is_overflow(a: Any, site: int, good: float, bad: float, top: float) -> bool:
    """Whether a wild height lies beyond a point where the density had already vanished."""
    for _ in range(30):
        middle = 0.5 * (good + bad)
        value = log_density(a, site, middle)
        if value < top - _VANISHED:
            return True
        good, bad = (good, middle) if is_wild(value, top) else (middle, bad)
    return False


@helper
def to_line(a: Any, x: float) -> float:
    lo, hi = as_float(a[11]), as_float(a[12])
    if a[10] == LINEAR:
        return x
    if x <= lo or x >= hi:
        return -INF if x <= lo else INF
    return log(x - lo) - (log(hi - x) if a[10] == LOGIT else 0.0)


@inlined
def _from_line(a: Any, t: float) -> float:
    lo, hi = as_float(a[11]), as_float(a[12])
    return t if a[10] == LINEAR else lo + (exp(t) if a[10] == LOG else (hi - lo) * sigmoid(t))


def over_sites(draw: Any, is_continuous: bool = True) -> Any:
    """The kernel for `draw(a, site, stream, lower, upper, start)`, which returns a flaw and a draw."""

    @merged
    def kernel(a: Any, lo: int, hi: int) -> int:
        key, stream = key_of(a[1], a[2]), scratch(2)
        for site in range(lo, hi):
            lower, upper, x = row(a, 0)[site], row(a, 1)[site], row(a, 2)[site]
            if lower < upper:
                restart(stream, key, site)
                start = to_line(a, interior(x, lower, upper) if is_continuous else x)
                flaw, t = draw(a, site, stream, to_line(a, lower), to_line(a, upper), start)
                if flaw:
                    return failure(flaw, site)
                x = interior(_from_line(a, t), lower, upper) if is_continuous else t
            floats(a[5])[site] = x
        return 0

    return kernel


@inlined
def failed(kind: int) -> tuple[int, float]:
    return kind, NAN
