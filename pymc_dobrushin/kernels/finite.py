"""Draws from tables of log weights. Argument 6 is the least value, and 7 the number of values.

A draw only asks on which side of a uniform number some sums of exponentials fall. Rough exponentials
settle that for nearly all sites, and a close call is done again in full precision.
"""

from typing import Any

from pymc_dobrushin.backend.maths import INF, ROUGH_ERROR, exp, maximum, minimum, rough_exp
from pymc_dobrushin.backend.native import floats, helper, inlined, scratch, select, shifted
from pymc_dobrushin.backend.random import key_of, uniform_at
from pymc_dobrushin.kernels.common import IMPOSSIBLE, UNDEFINED, failure, row

TILE = 256


@inlined
def draw_binary(a: Any, lo: int, hi: int) -> int:
    """Row 0 holds the log odds."""
    key, logit, draws, least = key_of(a[1], a[2]), row(a, 0), floats(a[5]), float(a[6])
    for start in range(lo, hi, TILE):
        stop, close_calls = min(start + TILE, hi), 0
        for s in range(start, stop):
            u = uniform_at(key, s)
            ratio = u + u * rough_exp(-logit[s])
            close_calls += not abs(ratio - 1.0) > ROUGH_ERROR
            draws[s] = select(ratio < 1.0, least + 1.0, least)
        for s in range(start, stop if close_calls else start):
            if logit[s] != logit[s]:
                return failure(UNDEFINED, s)
            draws[s] = least + (uniform_at(key, s) * (1.0 + exp(-logit[s])) < 1.0)
    return 0


@helper
def _one_by_one(a: Any, lo: int, hi: int) -> int:
    key, stride, count, totals = key_of(a[1], a[2]), a[4], a[7], floats(a[8])
    for s in range(lo, hi):
        weight, top, total, chosen = shifted(floats(a[3]), s), -INF, 0.0, a[6]
        for k in range(count):
            totals[k] = weight[k * stride]
            top = maximum(totals[k], top)
        for k in range(count):
            totals[k] = exp(totals[k] - top)
        for k in range(count):
            total += totals[k]
            totals[k] = total
        if total != total:
            return failure(IMPOSSIBLE if top == -INF else UNDEFINED, s)
        total *= uniform_at(key, s)
        for k in range(count - 1):
            chosen += totals[k] < total
        floats(a[5])[s] = chosen
    return 0


@inlined
def draw_categorical(a: Any, lo: int, hi: int) -> int:
    """Row k holds the log weight of the k-th value. Argument 8 is working memory for a tile of them."""
    key, least, count, work = key_of(a[1], a[2]), float(a[6]), a[7], floats(a[8])
    top, total, gap = scratch(TILE), scratch(TILE), scratch(TILE)
    if hi - lo < 8:
        return _one_by_one(a, lo, hi)
    for start in range(lo, hi, TILE):
        n, draws, close_calls = min(TILE, hi - start), shifted(floats(a[5]), start), 0
        for s in range(n):
            top[s], total[s], draws[s], gap[s] = -INF, 0.0, least, INF
        for k in range(count):
            weight = shifted(row(a, k), start)
            for s in range(n):
                top[s] = maximum(weight[s], top[s])
        for k in range(count):
            weight, running = shifted(row(a, k), start), shifted(work, k * n)
            for s in range(n):
                total[s] += rough_exp(weight[s] - top[s])
                running[s] = total[s]
        for s in range(n):
            top[s] = total[s] * uniform_at(key, start + s)
        for k in range(count - 1):
            running = shifted(work, k * n)
            for s in range(n):
                draws[s] += select(running[s] < top[s], 1.0, 0.0)
                gap[s] = minimum(gap[s], abs(running[s] - top[s]))
        for s in range(n):
            close_calls += not gap[s] > ROUGH_ERROR * total[s]
        for s in range(n if close_calls else 0):
            code = 0 if gap[s] > ROUGH_ERROR * total[s] else _one_by_one(a, start + s, start + s + 1)
            if code != 0:
                return code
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
