"""Draws of integers with many values, whose log weights may have any shape."""

from typing import Any

from pymc_dobrushin.backend.maths import INF
from pymc_dobrushin.backend.native import floats, helper, invoke, merged
from pymc_dobrushin.backend.random import uniform
from pymc_dobrushin.kernels.common import IMPOSSIBLE, UNDEFINED, accumulate, pick
from pymc_dobrushin.kernels.density import failed, over_sites
from pymc_dobrushin.kernels.inversion import invert


@helper
def _listed(a: Any, site: int, stream: Any, lower: float, upper: float, start: float) -> tuple[int, float]:
    points, f, count = floats(a[7]), floats(a[8]), int(upper - lower) + 1
    for k in range(count):
        points[k] = lower + k
    invoke(a[6], site, count)
    top = accumulate(f, 1, count, points)
    if points[count - 1] != points[count - 1]:
        return failed(IMPOSSIBLE if top == -INF and f[0] == top else UNDEFINED)
    return 0, lower + pick(points, count, uniform(stream))


@merged
def _draw(a: Any, site: int, stream: Any, lower: float, upper: float, start: float) -> tuple[int, float]:
    if upper - lower < a[9]:
        return _listed(a, site, stream, lower, upper, start)
    return invert(a, site, stream, lower, upper, start, start == start)


draw_listed, draw_integer = (over_sites(draw, is_continuous=False) for draw in (_listed, _draw))
