"""Exact draws of integers whose range is large, unbounded, or set by other sites.

Argument 14 says whether the log weights are known to be concave. Argument 17 is zero, or a table with
the log weights of each site's lowest `WINDOW` values and of a bound on the rest, from which the draws
have already been made.
"""

import math
from typing import Any

from pymc_dobrushin.backend.maths import INF, NAN, exp, log, maximum, minimum
from pymc_dobrushin.backend.native import floats, helper, inlined, invoke, select, shifted
from pymc_dobrushin.backend.random import exponential, uniform
from pymc_dobrushin.kernels.common import HUGE, IMPOSSIBLE, UNDEFINED, row
from pymc_dobrushin.kernels.density import failed, log_density, over_sites
from pymc_dobrushin.kernels.inversion import invert

WINDOW = 16
_TOO_NARROW, _LEAST_FALL = -1, -0.01


@inlined
def _tail(is_open: bool, edge: float, inner: float, top: float) -> float:
    """The mass of the geometric tail that bounds a concave sequence beyond its edge."""
    if not is_open or edge == -INF:
        return 0.0
    ratio = exp(edge - inner)
    return exp(edge - top) * ratio / (1.0 - ratio) if ratio < 1.0 else INF


@inlined
def _from_tail(
    a: Any, site: int, stream: Any, last: float, bound: float, way: float, edge: float, slope: float
) -> float:
    """One try beyond a window's `last` value, under a geometric bound. NaN is a rejection."""
    steps = 1.0 + math.floor(exponential(stream) / -slope)
    t = last + way * steps
    is_kept = way * t <= way * bound and log_density(a, site, t) > edge + slope * steps - exponential(stream)
    return t if is_kept else NAN


@helper
def _from_window(
    a: Any, site: int, stream: Any, lower: float, upper: float, first: float, count: int
) -> tuple[int, float]:
    """Enumerate a window of values, and reach those outside it by rejection."""
    points, f = floats(a[7]), floats(a[8])
    while True:
        for k in range(count):
            points[k] = first + k
        invoke(a[6], site, count)
        top, total, last = -INF, 0.0, first + count - 1
        for k in range(count):
            top = maximum(f[k], top)
        for k in range(count):
            points[k] = exp(f[k] - top)
        for k in range(count):
            total += points[k]
        if total != total:
            return failed(IMPOSSIBLE if top == -INF and f[0] == top else UNDEFINED)
        below, above = (
            _tail(first > lower, f[0], f[1], top),
            _tail(last < upper, f[count - 1], f[count - 2], top),
        )
        if not below + above < 0.5 * total:
            return failed(_TOO_NARROW)
        pick = (below + total + above) * uniform(stream)
        if pick <= total:
            k = 0
            while k < count - 1 and pick > points[k]:
                pick, k = pick - points[k], k + 1
            return 0, first + k
        if pick <= total + below:
            t = _from_tail(a, site, stream, first, lower, -1.0, f[0], f[0] - f[1])
        else:
            t = _from_tail(a, site, stream, last, upper, 1.0, f[count - 1], f[count - 1] - f[count - 2])
        if t == t:
            return 0, t


@inlined
def weigh_tails(a: Any, lo: int, hi: int) -> int:
    """Where the weights are not yet falling, the tail outweighs them all."""
    inner, edge, tail = row(a, WINDOW - 2), row(a, WINDOW - 1), row(a, WINDOW)
    for s in range(lo, hi):
        slope = edge[s] - inner[s]
        tail[s] = select(slope < _LEAST_FALL, edge[s] + slope - log(1.0 - exp(slope)), HUGE)
    return 0


@helper
def _draw_alone(
    a: Any, site: int, stream: Any, lower: float, upper: float, start: float
) -> tuple[int, float]:
    if a[17]:
        edge, last = shifted(floats(a[17]), (WINDOW - 1) * a[4] + site), lower + WINDOW - 1
        slope = edge[0] - edge[-a[4]]
        if slope < _LEAST_FALL:
            t = _from_tail(a, site, stream, last, upper, 1.0, log_density(a, site, last), slope)
            if t == t:
                return 0, t
    values = upper - lower + 1.0
    for width in (8.0, 32.0, 128.0) if a[14] else (float(a[9]), 0.0, 0.0):
        if a[14] or values <= width:
            count = minimum(width, values)
            first = minimum(maximum(start - count // 2.0, lower), upper - count + 1.0)
            flaw, t = _from_window(a, site, stream, lower, upper, first, int(count))
            if flaw != _TOO_NARROW:
                return flaw, t
    return invert(a, site, stream, lower, upper, start, start == start)


@inlined
def _draw(a: Any, site: int, stream: Any, lower: float, upper: float, start: float) -> tuple[int, float]:
    if a[17] and floats(a[5])[site] < WINDOW:
        return 0, lower + floats(a[5])[site]
    return _draw_alone(a, site, stream, lower, upper, start)


draw_integer = over_sites(_draw, is_continuous=False)
