"""Draws from tables of log weights. Argument 6 is the least value, and 7 the number of values."""

from typing import Any

from pymc_dobrushin.backend.maths import INF, exp, maximum
from pymc_dobrushin.backend.native import floats, inlined, scratch, select, shifted
from pymc_dobrushin.backend.random import key_of, uniform_at
from pymc_dobrushin.kernels.common import IMPOSSIBLE, UNDEFINED, failure, row

TILE = 256


@inlined
def draw_binary(a: Any, lo: int, hi: int) -> int:
    """Row 0 holds the log odds."""
    key, logit, draws, least = key_of(a[1], a[2]), row(a, 0), floats(a[5]), float(a[6])
    undefined = 0
    for s in range(lo, hi):
        undefined += logit[s] != logit[s]
        draws[s] = least + select(uniform_at(key, s) * (1.0 + exp(-logit[s])) < 1.0, 1.0, 0.0)
    for s in range(lo, hi if undefined else lo):
        if logit[s] != logit[s]:
            return failure(UNDEFINED, s)
    return 0


@inlined
def draw_categorical(a: Any, lo: int, hi: int) -> int:
    """Row k holds the log weight of the k-th value, and is overwritten."""
    key, least, count = key_of(a[1], a[2]), float(a[6]), a[7]
    top, total = scratch(TILE), scratch(TILE)
    for start in range(lo, hi, TILE):
        n, draws = min(TILE, hi - start), shifted(floats(a[5]), start)
        for s in range(n):
            top[s], total[s], draws[s] = -INF, 0.0, least
        for k in range(count):
            weight = shifted(row(a, k), start)
            for s in range(n):
                top[s] = maximum(weight[s], top[s])
        for k in range(count):
            weight = shifted(row(a, k), start)
            for s in range(n):
                total[s] += exp(weight[s] - top[s])
                weight[s] = total[s]
        undefined = 0
        for s in range(n):
            undefined += total[s] != total[s]
        for s in range(n if undefined else 0):
            if total[s] != total[s]:
                return failure(IMPOSSIBLE if top[s] == -INF else UNDEFINED, start + s)
        for s in range(n):
            total[s] *= uniform_at(key, start + s)
        for k in range(count - 1):
            weight = shifted(row(a, k), start)
            for s in range(n):
                draws[s] += select(weight[s] < total[s], 1.0, 0.0)
    return 0


@inlined
def add_steps(a: Any, lo: int, hi: int) -> int:
    """Add to row k what was filed as holding from k on, and as holding up to k.

    Argument 1 is a second table: count + 2 rows of the first kind, numbered from -1, then as many
    of the second.
    """
    count, stride = a[7], a[4]
    onward, backward = shifted(floats(a[1]), stride), shifted(floats(a[1]), (count + 3) * stride)
    for s in range(lo, hi):
        running = onward[s - stride]
        for k in range(count):
            running += onward[k * stride + s]
            row(a, k)[s] += running
        running = backward[count * stride + s]
        for k in range(count - 1, -1, -1):
            running += backward[k * stride + s]
            row(a, k)[s] += running
    return 0
