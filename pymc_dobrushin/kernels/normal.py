"""Draws from `exp(b x + c x^2)`, with b in row 0 and c in row 1."""

import math
from typing import Any

from pymc_dobrushin.backend.maths import INF, exp, log1p, maximum, minimum
from pymc_dobrushin.backend.native import floats, helper, inlined, scratch, select
from pymc_dobrushin.backend.random import exponential, key_of, normal, normal_at, restart, uniform, uniform_at
from pymc_dobrushin.kernels.common import IMPROPER, UNDEFINED, failure, interior, row


@inlined
def draw_normal(a: Any, lo: int, hi: int) -> int:
    key, b, c, draws = key_of(a[1], a[2]), row(a, 0), row(a, 1), floats(a[5])
    failed = 0
    for s in range(lo, hi):
        variance = -0.5 / c[s]
        value = b[s] * variance + math.sqrt(variance) * normal_at(key, s)
        draws[s] = value
        failed += not abs(value) < INF
    for s in range(lo, hi if failed else lo):
        if not abs(draws[s]) < INF:
            return failure(IMPROPER if c[s] >= 0.0 else UNDEFINED, s)
    return 0


@inlined
def decay_mass(rate: float, width: float) -> float:
    """The integral of `exp(-rate d)` for d from 0 to `width`."""
    z = rate * width
    return width * (1.0 - z * (0.5 - z / 6.0)) if z < 1e-4 else (1.0 - exp(-z)) / rate


@inlined
def decay_quantile(rate: float, width: float, u: float) -> float:
    mass = u * decay_mass(rate, width)
    return mass if rate * width < 1e-16 else -log1p(-rate * mass) / rate


@helper
def _truncated(stream: Any, b: float, precision: float, lower: float, upper: float) -> float:
    """By rejection from the whole normal, or from a tangent as in Robert (1995)."""
    sd, width = 1.0 / math.sqrt(precision), upper - lower
    mode = b / precision if precision > 0.0 else math.copysign(INF, b)
    if lower - 0.3 * sd < mode < upper + 0.3 * sd and width > 2.5 * sd:
        while True:
            x = mode + sd * normal(stream)
            if lower < x < upper:
                return x
    from_below = b - precision * (lower + 0.5 * width) <= 0.0 if width < INF else lower > -INF
    edge, inward = (lower, 1.0) if from_below else (upper, -1.0)
    fall = inward * (precision * edge - b)
    touch = minimum(2.0 / (fall + math.sqrt(fall * fall + 4.0 * precision)), 0.5 * width)
    rate = maximum(fall + precision * touch, 0.0)
    if precision > 0.0 and rate == 0.0:
        touch = -fall / precision
    while True:
        distance = decay_quantile(rate, width, uniform(stream))
        if not 0.5 * precision * (distance - touch) ** 2 > exponential(stream):
            return edge + inward * distance


@inlined
def draw_truncated_normal(a: Any, lo: int, hi: int) -> int:
    """Rows 2 and 3 hold the bounds."""
    key, draws, stream = key_of(a[1], a[2]), floats(a[5]), scratch(2)
    for s in range(lo, hi):
        b, precision, lower, upper = row(a, 0)[s], -2.0 * row(a, 1)[s] + 0.0, row(a, 2)[s], row(a, 3)[s]
        if not (abs(b) < INF and abs(precision) < INF):
            return failure(UNDEFINED, s)
        is_open = (b >= 0.0 and upper == INF) or (b <= 0.0 and lower == -INF)
        if precision < 0.0 or (precision == 0.0 and is_open):
            return failure(IMPROPER, s)
        restart(stream, key, s)
        draws[s] = interior(
            _truncated(stream, b, precision, lower, upper) if lower < upper else lower, lower, upper
        )
    return 0


@inlined
def draw_indicator_and_normal(a: Any, lo: int, hi: int) -> int:
    """Rows 0 and 1 hold b and c for an indicator at zero, rows 2 and 3 at one, and row 4 its other log odds.

    The indicator is drawn with the normal integrated out, and goes to argument 6.
    """
    key, draws, indicators = key_of(a[1], a[2]), floats(a[5]), floats(a[6])
    for s in range(lo, hi):
        noise, u = normal_at(key, 2 * s), uniform_at(key, 4 * s + 2)
        b_off, b_on, var_off, var_on = row(a, 0)[s], row(a, 2)[s], -0.5 / row(a, 1)[s], -0.5 / row(a, 3)[s]
        if not (0.0 < var_off < INF and 0.0 < var_on < INF):
            return failure(UNDEFINED if var_off != var_off or var_on != var_on else IMPROPER, s)
        logit = row(a, 4)[s] + 0.5 * (b_on * b_on * var_on - b_off * b_off * var_off)
        if logit != logit:
            return failure(UNDEFINED, s)
        sd_off, sd_on = math.sqrt(var_off), math.sqrt(var_on)
        is_on = u * (sd_on + sd_off * exp(-logit)) < sd_on
        indicators[s] = select(is_on, 1.0, 0.0)
        draws[s] = select(is_on, b_on * var_on + sd_on * noise, b_off * var_off + sd_off * noise)
    return 0
