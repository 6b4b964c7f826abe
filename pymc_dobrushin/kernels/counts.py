"""Exact draws of integers with concave log weights, by rejection from a flat top with geometric tails.

Argument 13 is zero, or a table with the log weights of each site's lowest `WINDOW` values and of a bound on
the rest. In that case the draws already hold a pick from the table.
"""

import math
from typing import Any

from pymc_dobrushin.backend.maths import INF, NAN, exp, log, maximum, minimum
from pymc_dobrushin.backend.native import floats, helper, inlined, merged, select, shifted
from pymc_dobrushin.backend.random import exponential, uniform
from pymc_dobrushin.kernels.common import HUGE, IMPOSSIBLE, IMPROPER, UNDEFINED, row
from pymc_dobrushin.kernels.density import failed, log_density, over_sites

WINDOW = 16
_LEAST_FALL, _LARGEST = -0.01, 2.0**52


@inlined
def weigh_tails(a: Any, lo: int, hi: int) -> int:
    """Where the weights are not yet falling, the tail outweighs them all."""
    inner, edge, tail = row(a, WINDOW - 2), row(a, WINDOW - 1), row(a, WINDOW)
    for s in range(lo, hi):
        slope = edge[s] - inner[s]
        tail[s] = select(slope < _LEAST_FALL, edge[s] + slope - log(1.0 - exp(slope)), HUGE)
    return 0


@helper
def _height(a: Any, site: int, k: float) -> float:
    return log_density(a, site, k) if row(a, 0)[site] <= k <= row(a, 1)[site] else -INF


@helper
def _from_tail(a: Any, site: int, stream: Any, last: float, way: float, level: float, slope: float) -> float:
    """One try beyond `last`, under the line that leaves it at this level and slope. NaN is a rejection."""
    steps = 1.0 + math.floor(exponential(stream) / -slope)
    k = last + way * steps
    return k if _height(a, site, k) > level + slope * steps - exponential(stream) else NAN


@helper
def _mode(a: Any, site: int, best: float, top: float) -> tuple[float, float]:
    """Widen a bracket until it holds the mode, then narrow it. Comparing far points resists rounding."""
    left, right, reach = -INF, INF, 1.0
    while right - left > 2.0 and abs(best) < _LARGEST:
        gap = right - best if right - best >= best - left else left - best
        k = best + math.copysign(reach if abs(gap) == INF else abs(gap) // 2.0, gap)
        height = _height(a, site, k)
        if height > top:
            left, right = (best, right) if gap > 0.0 else (left, best)
            best, top, reach = k, height, 2.0 * reach
        else:
            left, right = (left, k) if gap > 0.0 else (k, right)
    return best, top


@helper
def _flank(a: Any, site: int, mode: float, top: float, way: float) -> tuple[float, float, float]:
    """How many values on one side are under the flat top, and the slope and mass of the tail beyond."""
    distance, fall = 0.5, 0.0
    while fall > -1.0 and distance < _LARGEST:
        distance *= 2.0
        fall = _height(a, site, mode + way * distance) - top
    return distance - 1.0, fall / distance, exp(fall) / -math.expm1(fall / distance)


@merged
def _draw(a: Any, site: int, stream: Any, lower: float, upper: float, start: float) -> tuple[int, float]:
    if a[13] and floats(a[5])[site] < WINDOW:
        return 0, lower + floats(a[5])[site]
    return _draw_alone(a, site, stream, lower, minimum(maximum(start, lower), upper))


@helper
def _draw_alone(a: Any, site: int, stream: Any, lower: float, start: float) -> tuple[int, float]:
    k = NAN
    if a[13]:
        edge, last = shifted(floats(a[13]), (WINDOW - 1) * a[4] + site), lower + WINDOW - 1
        if edge[0] - edge[-a[4]] < _LEAST_FALL:
            k = _from_tail(a, site, stream, last, 1.0, _height(a, site, last), edge[0] - edge[-a[4]])
    if k == k:
        return 0, k
    top = _height(a, site, start)
    if not abs(top) < INF:
        return failed(IMPOSSIBLE if top == -INF else UNDEFINED)
    mode, top = _mode(a, site, start, top)
    before, rise, below = _flank(a, site, mode, top, -1.0)
    after, fall, above = _flank(a, site, mode, top, 1.0)
    flat = before + 1.0 + after
    if not (abs(mode) + flat < _LARGEST and below + above < INF):
        return failed(UNDEFINED if below + above != below + above else IMPROPER)
    while k != k:
        pick = (flat + below + above) * uniform(stream)
        if pick < flat:
            k = mode - before + math.floor(pick)
            k = k if _height(a, site, k) > top - exponential(stream) else NAN
        elif pick < flat + below:
            k = _from_tail(a, site, stream, mode - before, -1.0, top + rise * before, rise)
        else:
            k = _from_tail(a, site, stream, mode + after, 1.0, top + fall * after, fall)
    return 0, k


draw_count = over_sites(_draw, is_continuous=False)
