"""Draws from tables of log weights. Argument 6 is the least value, and 7 the number of values.

A draw only asks on which side of a uniform number some sums of exponentials fall. Single precision, whose
vectors are twice as wide, settles that for nearly all sites, and a close call is done again in full.
"""

from typing import Any

import numpy as np

from pymc_dobrushin.backend.maths import INF, ROUGH_ERROR, exp, maximum, minimum, rough_exp
from pymc_dobrushin.backend.native import address, floats, helper, inlined, scratch, select, shifted, singles
from pymc_dobrushin.backend.random import key_of, refined_uniform, rough_uniforms
from pymc_dobrushin.kernels.common import IMPOSSIBLE, UNDEFINED, accumulate, failure, pick, row

TILE = 256
_ZERO, _ONE, _ERROR = np.array([0, 1, ROUGH_ERROR], np.float32)


@inlined
def draw_binary(a: Any, lo: int, hi: int) -> int:
    """Row 0 holds the log odds."""
    key, logit, draws, least = key_of(a[1], a[2]), row(a, 0), floats(a[5]), float(a[6])
    rough, memory = singles(address(scratch(TILE))), scratch(TILE)
    for start in range(lo, hi, TILE):
        n, close_calls = min(TILE, hi - start), np.int32(0)
        u = rough_uniforms(memory, key, start, n)
        for s in range(n):
            rough[s] = -logit[start + s]
        for s in range(n):
            total = _ONE + rough_exp(rough[s])
            rough[s] = u[s] * total - _ONE
            close_calls = np.int32(close_calls + np.int32(not abs(rough[s]) > _ERROR * total))
        for s in range(n):
            draws[start + s] = select(rough[s] < _ZERO, least + 1.0, least)
        for s in range(start, start + n if close_calls else start):
            if logit[s] != logit[s]:
                return failure(UNDEFINED, s)
            draws[s] = least + (refined_uniform(key, s) * (1.0 + exp(-logit[s])) < 1.0)
    return 0


@helper
def _one_by_one(a: Any, lo: int, hi: int) -> int:
    key, stride, count, totals = key_of(a[1], a[2]), a[4], a[7], floats(a[8])
    for s in range(lo, hi):
        top = accumulate(shifted(floats(a[3]), s), stride, count, totals)
        if totals[count - 1] != totals[count - 1]:
            return failure(IMPOSSIBLE if top == -INF else UNDEFINED, s)
        floats(a[5])[s] = a[6] + pick(totals, count, refined_uniform(key, s))
    return 0


@inlined
def draw_categorical(a: Any, lo: int, hi: int) -> int:
    """Row k holds the log weight of the k-th value. Argument 8 is working memory for a tile of them."""
    key, least, count, work = key_of(a[1], a[2]), float(a[6]), a[7], singles(a[8])
    top, memory, total = scratch(TILE), scratch(TILE), singles(address(scratch(TILE)))
    gap = singles(address(scratch(TILE)))
    chosen, tolerance = shifted(gap, TILE), np.float32(ROUGH_ERROR + 2e-7 * count)
    if hi - lo < 8:
        return _one_by_one(a, lo, hi)
    for start in range(lo, hi, TILE):
        n, close_calls = min(TILE, hi - start), np.int32(0)
        threshold = rough_uniforms(memory, key, start, n)
        for s in range(n):
            top[s] = -INF
        for s in range(n):
            total[s], chosen[s], gap[s] = _ZERO, _ZERO, np.float32(INF)
        for k in range(count):
            weight = shifted(row(a, k), start)
            for s in range(n):
                top[s] = maximum(weight[s], top[s])
        for k in range(count):
            weight, running = shifted(row(a, k), start), shifted(work, k * n)
            for s in range(n):
                running[s] = weight[s] - top[s]
            for s in range(n):
                total[s] += rough_exp(running[s])
                running[s] = total[s]
        for s in range(n):
            threshold[s] *= total[s]
        for k in range(count - 1):
            running = shifted(work, k * n)
            for s in range(n):
                chosen[s] += select(running[s] < threshold[s], _ONE, _ZERO)
                gap[s] = minimum(gap[s], abs(running[s] - threshold[s]))
        for s in range(n):
            close_calls = np.int32(close_calls + np.int32(not gap[s] > tolerance * total[s]))
        for s in range(n):
            floats(a[5])[start + s] = least + chosen[s]
        for s in range(n if close_calls else 0):
            code = 0 if gap[s] > tolerance * total[s] else _one_by_one(a, start + s, start + s + 1)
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
