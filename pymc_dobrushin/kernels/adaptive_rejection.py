"""Exact draws from a log-concave density, under the hull of its tangents (Gilks and Wild, 1992)."""

import math
from typing import Any

from pymc_dobrushin.backend.maths import INF, NAN, exp, maximum, minimum
from pymc_dobrushin.backend.native import floats, helper, inlined, invoke, scratch, shifted
from pymc_dobrushin.backend.random import exponential, uniform
from pymc_dobrushin.kernels.common import HUGE, IMPOSSIBLE, IMPROPER, UNDEFINED, UNRESOLVED, row
from pymc_dobrushin.kernels.density import LOG, NEGLIGIBLE, failed, is_overflow, log_density, over_sites
from pymc_dobrushin.kernels.normal import decay_mass, decay_quantile

CAPACITY = 64
_FLOATS = 4 * CAPACITY + 4
# Each tangent is four floats: where it touches, the height and slope there, and the local scale.
X, HEIGHT, SLOPE, SCALE = 0, 1, 2, 3


@inlined
def _insert(tangents: Any, n: int, t: float, height: float, slope: float, scale: float) -> None:
    place = 4 * n
    while place > 0 and tangents[place - 4] > t:
        for k in range(4):
            tangents[place + k] = tangents[place + k - 4]
        place -= 4
    tangents[place], tangents[place + 1], tangents[place + 2], tangents[place + 3] = t, height, slope, scale


@inlined
def _remove(tangents: Any, n: int, which: int) -> int:
    for k in range(4 * which, 4 * n - 4):
        tangents[k] = tangents[k + 4]
    return n - 1


@helper
def _propose(stream: Any, tangents: Any, n: int, lower: float, upper: float) -> tuple[float, float, float]:
    """A draw from the hull, with the hull's height there and that of the chord beneath the density."""
    edges, weights = scratch(_FLOATS), scratch(_FLOATS)
    edges[0], edges[n], top = lower, upper, -INF
    for i in range(n):
        p, q = shifted(tangents, 4 * i), shifted(tangents, 4 * i + 4)
        if i < n - 1:
            gap = q[X] - p[X]
            crossing = (q[HEIGHT] - p[HEIGHT] - q[SLOPE] * gap) / (p[SLOPE] - q[SLOPE])
            edges[i + 1] = p[X] + minimum(maximum(crossing, 0.0), gap)
        weights[i] = p[HEIGHT] + p[SLOPE] * (edges[i + (p[SLOPE] > 0.0)] - p[X])
        top = maximum(top, weights[i])
    total = 0.0
    for i in range(n):
        total += exp(weights[i] - top) * decay_mass(abs(tangents[4 * i + SLOPE]), edges[i + 1] - edges[i])
        weights[i] = total
    total, i = total * uniform(stream), 0
    while i < n - 1 and weights[i] < total:
        i += 1
    p = shifted(tangents, 4 * i)
    distance = decay_quantile(abs(p[SLOPE]), edges[i + 1] - edges[i], uniform(stream))
    t = edges[i + 1] - distance if p[SLOPE] > 0.0 else edges[i] + distance
    other, chord = i + (1 if t > p[X] else -1), -INF
    if 0 <= other < n:
        q = shifted(tangents, 4 * other)
        chord = p[HEIGHT] + (q[HEIGHT] - p[HEIGHT]) * (t - p[X]) / (q[X] - p[X])
    return t, p[HEIGHT] + p[SLOPE] * (t - p[X]), chord


@inlined
def _step_outward(end: Any, direction: float, bound: float, least: float, reach: float) -> float:
    """How far past an end tangent to look for one that falls steeply enough, or zero if it does."""
    scale = minimum(end[SCALE], reach)
    fall = -direction * end[SLOPE] * scale
    step = maximum(minimum((1.1 - fall) * scale, reach), maximum(least, 4e-16 * abs(end[X])))
    return step if fall < 0.3 and abs(bound - end[X]) > 2.0 * step else 0.0


@inlined
def _ceiling(d: float, slope: float, bend: float, jerk: float) -> tuple[float, float]:
    """The height and slope of the highest concave function with this slope and bend at zero.

    Its bend can fall by at most `jerk` for each unit of distance.
    """
    curved = minimum(abs(d), bend / jerk)
    turn = curved * (bend - 0.5 * jerk * curved)
    fall = curved * curved * (0.5 * bend - jerk * curved / 6.0) + turn * (abs(d) - curved)
    return slope * d - fall, slope - math.copysign(turn, d)


@helper
def _from_one_point(a: Any, site: int, stream: Any, lower: float, upper: float, start: float) -> float:
    """Where the third derivative is bounded, the evaluation at the start is usually all that is needed.

    Rows `a[13]` and the next bound it relative to the second derivative, and absolutely. Argument 14
    is the density's kernel, or one that gives only its derivatives. Returns NaN if the bounds are too
    loose, or after a few rejections.
    """
    results, relative, absolute = floats(a[8]), row(a, a[13])[site], row(a, a[13] + 1)[site]
    if relative == INF and absolute == INF:
        return NAN
    floats(a[7])[0] = start
    invoke(a[14], site, 1)
    height, slope, bend = results[0] if a[14] == a[6] else NAN, results[a[9]], -results[2 * a[9]]
    jerk = minimum(relative * bend, absolute)
    mode, sd = slope / bend, 1.0 / math.sqrt(bend)
    if not (jerk * (abs(mode) + sd) < 0.6 * bend and sd > 1e-13 * abs(start)):
        return NAN
    mode *= 1.0 + 0.6 * jerk * abs(mode) / bend
    left, rise = _ceiling(mode - sd, slope, bend, jerk)
    right, fall = _ceiling(mode + sd, slope, bend, jerk)
    apex = mode + (right - left - (rise + fall) * sd) / (rise - fall)
    top = left + rise * (apex - mode + sd)
    for _ in range(12 if rise > 0.0 > fall else 0):
        drop = exponential(stream)
        d = apex - drop / (rise if uniform(stream) * (rise - fall) < -fall else fall)
        needed, z, t = top - drop - exponential(stream), relative * abs(d), start + d
        stiffening = minimum(relative * bend * (1.0 + 0.72 * z) if z < 1.0 else INF, absolute)
        if lower < t < upper and needed < _ceiling(d, slope, bend, jerk)[0]:
            floor = d * (slope - d * (0.5 * bend + stiffening * abs(d) / 6.0))
            if needed >= floor and height != height:
                height = log_density(a, site, start)
            if needed < floor or needed < log_density(a, site, t) - height:
                return t
    return NAN


@helper
def _draw(a: Any, site: int, stream: Any, lower: float, upper: float, t: float) -> tuple[int, float]:
    quick = _from_one_point(a, site, stream, lower, upper, t)
    if quick == quick:
        return 0, quick
    tangents, results = scratch(_FLOATS), floats(a[8])
    n, best, top = 0, t, -INF
    needed, reach, last_left, last_right = NAN, 8.0 * (1.0 + abs(t)), 0.0, 0.0
    for attempt in range(10_000):
        height = log_density(a, site, t)
        if height >= needed:
            return 0, t
        slope, bend = results[a[9]], results[2 * a[9]]
        if abs(height) < INF and abs(slope) < INF:
            _insert(tangents, n, t, height, slope, 1.0 / math.sqrt(-bend) if -INF < bend < 0.0 else INF)
            n += 1
            if height > top:
                best, top = t, height
        elif n == 0:
            # The last draw may sit where its neighbours' new values overflow.
            if attempt > 40:
                return failed(UNDEFINED if height != -INF else IMPOSSIBLE)
            t = 0.5 * (t + minimum(maximum(0.0, lower), upper))
            continue
        elif height == INF or (a[10] == LOG and t > 700.0 and tangents[4 * n - 4 + SLOPE] >= 0.0):
            return failed(IMPROPER)
        elif height != height and not is_overflow(a, site, best, t, top):
            return failed(UNDEFINED)
        elif t < tangents[X]:
            lower = t
        elif t > tangents[4 * n - 4]:
            upper = t
        # Tangents far down are too steep to intersect accurately, and nothing lies beyond them.
        while tangents[4 * n - 4 + HEIGHT] < top - NEGLIGIBLE:
            n, upper = n - 1, tangents[4 * n - 4]
        while tangents[HEIGHT] < top - NEGLIGIBLE:
            lower = tangents[X]
            n = _remove(tangents, n, 0)
        if n == CAPACITY:
            # Any subset of the tangents bounds the density.
            n = _remove(tangents, n, n // 2 + (tangents[4 * (n // 2)] == best))
        left = _step_outward(tangents, -1.0, lower, 2.0 * last_left, reach)
        right = _step_outward(shifted(tangents, 4 * n - 4), 1.0, upper, 2.0 * last_right, reach)
        if needed == needed and not height > needed - 8.0:
            t, needed = 0.5 * (t + best), NAN
        elif left > 0.0 or right > 0.0:
            if left > right:
                t, last_left = tangents[X] - left, left
            else:
                t, last_right = tangents[4 * n - 4] + right, right
            needed, reach = NAN, maximum(reach, 8.0 * maximum(left, right))
            if not abs(t) < HUGE:
                return failed(IMPROPER)
        else:
            t, hull, chord = _propose(stream, tangents, n, lower, upper)
            needed = hull - exponential(stream)
            if chord >= needed:
                return 0, t
    return failed(UNRESOLVED)


draw_log_concave = over_sites(_draw)
