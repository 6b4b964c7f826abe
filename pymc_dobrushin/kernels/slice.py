"""Slice updates with the doubling procedure (Neal, 2003), which needs no tuning."""

from typing import Any

from pymc_dobrushin.backend.maths import INF
from pymc_dobrushin.backend.native import helper
from pymc_dobrushin.backend.random import exponential, uniform
from pymc_dobrushin.kernels.common import HUGE, IMPOSSIBLE, IMPROPER, UNDEFINED
from pymc_dobrushin.kernels.density import (
    failed,
    is_endless,
    is_overflow,
    is_wild,
    log_density,
    over_sites,
)

WIDTH = 3.0


@helper
def _height(a: Any, site: int, t: float, lower: float, upper: float) -> float:
    return log_density(a, site, t) if lower < t < upper else -INF


@helper
def _is_reversible(
    a: Any,
    site: int,
    old: float,
    new: float,
    level: float,
    left: float,
    right: float,
    lower: float,
    upper: float,
) -> bool:
    """Whether doubling from the new point could have given the same interval."""
    parted = False
    while right - left > 1.1 * WIDTH:
        middle = 0.5 * (left + right)
        if not left < middle < right:
            break
        parted |= (old < middle) != (new < middle)
        left, right = (left, middle) if new < middle else (middle, right)
        if parted and not (
            _height(a, site, left, lower, upper) > level or _height(a, site, right, lower, upper) > level
        ):
            return False
    return True


@helper
def slice_step(a: Any, site: int, stream: Any, lower: float, upper: float, start: float) -> tuple[int, float]:
    top = log_density(a, site, start)
    if not abs(top) < INF:
        return failed(IMPOSSIBLE if top == -INF else UNDEFINED)
    level = top - exponential(stream)
    left = start - WIDTH * uniform(stream)
    right = left + WIDTH
    at_left, at_right = _height(a, site, left, lower, upper), _height(a, site, right, lower, upper)
    while at_left > level or at_right > level:
        width = max(right - left, WIDTH, 1e-15 * abs(start))
        if uniform(stream) < 0.5:
            left -= width
            at_left = _height(a, site, left, lower, upper)
        else:
            right += width
            at_right = _height(a, site, right, lower, upper)
        if width > HUGE:
            return failed(IMPROPER)
    near, far = left, right
    while True:
        t = near + (far - near) * uniform(stream)
        if not near < t < far or t == start:
            return 0, start
        height = _height(a, site, t, lower, upper)
        if is_wild(height, top) and is_overflow(a, site, start, t, top):
            height = -INF
        if height != height:
            return failed(UNDEFINED)
        if height > level and _is_reversible(a, site, start, t, level, left, right, lower, upper):
            return failed(IMPROPER) if height == INF or is_endless(a, t) else (0, t)
        near, far = (t, far) if t < start else (near, t)


draw_by_slice = over_sites(slice_step)
