"""Draws from any density on the line or the integers, by inverting a tabulated envelope.

The table is refined wherever it has mass or a peak, and extended until its tails vanish. A draw from
the envelope is then accepted or rejected against the density itself, so the table's coarseness
leaves no error. The draw is exact unless a peak hides between knots without bending their heights.

Even then the conditional law is kept. The table does not depend on the site's present value, so the
draw is a Gibbs update within the set where the envelope holds, and a value outside that set stays
put. A local move follows, which joins the two sets.

Arguments: 13 working memory for three arrays of `KNOTS` floats; 14 a table of places where a peak
may be, with as many rows as 15 says.
"""

import math
from typing import Any

from pymc_dobrushin.backend.maths import INF, exp, maximum, minimum
from pymc_dobrushin.backend.native import floats, helper, inlined, invoke, merged, shifted
from pymc_dobrushin.backend.random import exponential, uniform
from pymc_dobrushin.kernels.common import HUGE, IMPOSSIBLE, IMPROPER, UNDEFINED, UNRESOLVED
from pymc_dobrushin.kernels.density import (
    LOG,
    failed,
    is_endless,
    is_overflow,
    is_wild,
    log_density,
    over_sites,
    to_line,
)
from pymc_dobrushin.kernels.slice import slice_step

KNOTS = 4096
_MARGIN = 0.15
_LOST_MASS = 1e-14


@helper
def _add_knots(a: Any, site: int, n: int, count: int, lower: float, upper: float, whole: bool) -> int:
    """Evaluate the first `count` points and merge the new ones into the n knots."""
    x, f, points, results = floats(a[13]), shifted(floats(a[13]), KNOTS), floats(a[7]), floats(a[8])
    kept = 0
    for i in range(count):
        t = minimum(maximum(math.floor(points[i]) if whole else points[i], lower), upper)
        place = kept
        while place > 0 and points[place - 1] > t:
            place -= 1
        if place == 0 or points[place - 1] != t:
            for j in range(kept, place, -1):
                points[j] = points[j - 1]
            points[place] = t
            kept += 1
    invoke(a[6], site, kept)
    old, new = n - 1, kept - 1
    for place in range(n + kept - 1, -1, -1):
        if new < 0:
            break
        if old >= 0 and x[old] > points[new]:
            x[place], f[place] = x[old], f[old]
            old -= 1
        else:
            x[place], f[place] = points[new], results[new]
            new -= 1
    distinct = 1
    for i in range(1, n + kept):
        x[distinct], f[distinct] = x[i], f[i]
        distinct += x[i] > x[distinct - 1]
    return distinct


@inlined
def _ceiling(x: Any, f: Any, n: int, i: int, whole: bool) -> float:
    """A bound on the cell after knot i if the density there is monotone, or concave in its logarithm."""
    if i == n - 1 or (whole and x[i + 1] - x[i] == 1.0):
        return f[i] if whole else -INF
    width = x[i + 1] - x[i]
    from_left = f[i] + (f[i] - f[i - 1]) * width / (x[i] - x[i - 1]) if i > 0 else INF
    from_right = f[i + 1] + (f[i + 1] - f[i + 2]) * width / (x[i + 2] - x[i + 1]) if i < n - 2 else INF
    ends, peak = maximum(f[i], f[i + 1]), minimum(from_left, from_right)
    return maximum(peak if peak < INF else ends + 3.0, ends) + _MARGIN


@inlined
def _first_points(a: Any, site: int, lower: float, upper: float, centre: float, whole: bool) -> int:
    points, count = floats(a[7]), 0
    for k in range(a[15]):
        place = to_line(a, floats(a[14])[k * a[4] + site])
        points[count] = place + 0.5 * whole
        count += abs(place) < 1e15
    for k in range(5):
        points[count], points[count + 1] = centre - 2.0 ** (k - 1), centre + 2.0 ** (k - 1)
        count += 2
    cells = 64 if whole else 16
    for k in range(cells if upper - lower < INF or (whole and lower > -INF) else 0):
        points[count] = lower + (k * (upper - lower) / cells if upper < INF else k)
        count += 1
    points[count] = centre
    points[count + 1] = lower if lower > -INF else centre
    points[count + 2] = upper if upper < INF else centre
    return count + 3


@inlined
def _is_covered(a: Any, site: int, n: int, t: float, top: float, whole: bool) -> bool:
    """Whether the envelope holds at t, or the density there is too small to matter."""
    x, f, i = floats(a[13]), shifted(floats(a[13]), KNOTS), 0
    while i < n - 1 and x[i + 1] <= t:
        i += 1
    ceiling = _ceiling(x, f, n, i, whole) if x[0] <= t <= x[n - 1] else -INF
    return not log_density(a, site, t) > maximum(ceiling, top - 30.0) + 1e-9 * (1.0 + abs(top))


@inlined
def _has_vanished(x: Any, f: Any, end: int, inner: int, top: float, mass: float) -> bool:
    return f[end] <= f[inner] and abs(x[end] - x[inner]) * exp(f[end] - top) <= _LOST_MASS * mass


@helper
def _from_table(
    a: Any, site: int, stream: Any, lower: float, upper: float, centre: float, start: float, whole: bool
) -> tuple[int, float]:
    x, points = floats(a[13]), floats(a[7])
    f, mass = shifted(x, KNOTS), shifted(x, 2 * KNOTS)
    if not whole:
        inward = 1e-13 * minimum(upper - lower, 1.0 + minimum(abs(lower), abs(upper)))
        lower, upper = (lower + inward, upper - inward) if inward < INF else (lower, upper)
    n, count = 0, _first_points(a, site, lower, upper, minimum(maximum(centre, lower), upper), whole)
    top, best, floor = -INF, start, 0.0
    for _ in range(2000):
        if n + count > KNOTS:
            break
        first, last = (x[0], x[n - 1]) if n else (-INF, INF)
        n = _add_knots(a, site, n, count, lower, upper, whole)
        # Beyond where a tail has vanished, terms may cancel and leave noise that looks like mass.
        for way in (1, -1):
            is_beyond = False
            for i in range(1, n) if way > 0 else range(n - 2, -1, -1):
                if x[i] > last if way > 0 else x[i] < first:
                    is_noise = is_wild(f[i], top) and is_overflow(a, site, best, x[i], top)
                    f[i] = -INF if is_beyond or is_noise else f[i]
                    is_beyond |= _has_vanished(x, f, i, i - way, top, floor)
        for i in range(n):
            if f[i] > top:
                top, best = f[i], x[i]
        if not abs(top) < INF:
            return failed(IMPROPER if top > 0.0 else IMPOSSIBLE)
        for i in range(n):
            if f[i] != f[i]:
                if not is_overflow(a, site, best, x[i], top):
                    return failed(IMPROPER if is_endless(a, x[i]) else UNDEFINED)
                f[i] = -INF
        floor, total = 0.0, 0.0
        for i in range(n):
            width = x[i + 1] - x[i] if i < n - 1 else 1.0
            mass[i] = width * exp(minimum(_ceiling(x, f, n, i, whole) - top, 50.0))
            total += mass[i]
            floor += width * exp(minimum(f[i], f[i + 1]) - top) if i < n - 1 else 0.0
        count = 0
        for end, inner, bound in ((0, min(1, n - 1), lower), (n - 1, max(n - 2, 0), upper)):
            span = x[end] - x[inner]
            if x[end] != bound and not _has_vanished(x, f, end, inner, top, floor):
                if abs(x[end]) > (2.0**52 if whole else 1e-10 * HUGE):
                    if f[end] + math.log(abs(x[end])) > top - 10.0:
                        return failed(IMPROPER)
                    continue
                for k in range(1, 4):
                    points[count] = x[end] + minimum(span * 3.0**k, 5.0 * k if a[10] == LOG else INF)
                    count += 1
        for i in range(n - 1):
            middle = 0.5 * (x[i] + x[i + 1])
            if x[i] < (math.floor(middle) if whole else middle) < x[i + 1] and count < KNOTS // 4:
                k = i + (f[i + 1] > f[i])
                is_peak = (k == 0 or f[k] > f[k - 1]) and (k == n - 1 or f[k] > f[k + 1])
                # However low a peak looks, its heavy flanks may hide its height.
                is_steep = abs(f[i + 1] - f[i]) > 0.5 + 1e-9 * abs(f[k])
                is_inner = 0 < k < n - 1 or f[k] > top - 50.0
                is_unresolved = is_peak and is_steep and is_inner and x[i + 1] - x[i] > 1e-9 * floor
                is_loose = _ceiling(x, f, n, i, whole) - minimum(f[i], f[i + 1]) > 1.0
                if is_unresolved or mass[i] > (0.05 if is_loose else 0.3) * floor + 1e-3 * total:
                    points[count] = middle
                    count += 1
        # Rejections add knots, so that a loose envelope tightens.
        while count == 0:
            pick, i = total * uniform(stream), 0
            while i < n - 1 and pick > mass[i]:
                pick, i = pick - mass[i], i + 1
            t = x[i] + (x[i + 1] - x[i]) * uniform(stream) if i < n - 1 else x[i]
            t = math.floor(t) if whole else t
            excess = log_density(a, site, t) - _ceiling(x, f, n, i, whole)
            if -exponential(stream) < excess <= 1e-9 * (1.0 + abs(top)):
                return 0, t if _is_covered(a, site, n, start, top, whole) else start
            if not -2.0 < excess <= 0.0:
                points[0], count = t, 1
    return failed(UNRESOLVED)


@merged
def invert(
    a: Any, site: int, stream: Any, lower: float, upper: float, start: float, whole: bool
) -> tuple[int, float]:
    flaw, t = _from_table(a, site, stream, lower, upper, 0.0, start, whole)
    if flaw == IMPOSSIBLE:
        # No knot fell in the support, and only the present value says where that is.
        flaw, t = _from_table(a, site, stream, lower, upper, start, start, whole)
    if flaw == UNRESOLVED:
        flaw, t = 0, start
    if flaw:
        return failed(flaw)
    if not whole:
        return slice_step(a, site, stream, lower, upper, t)
    other, level = t + (1.0 if uniform(stream) < 0.5 else -1.0), log_density(a, site, t) - exponential(stream)
    return 0, other if lower <= other <= upper and log_density(a, site, other) > level else t


@merged
def _draw(a: Any, site: int, stream: Any, lower: float, upper: float, start: float) -> tuple[int, float]:
    return invert(a, site, stream, lower, upper, start, start != start)


draw_by_inversion = over_sites(_draw)
