"""Forward filtering and backward sampling on a forest of finite sites, parents numbered first.

Row k of the table holds each site's own log weight for its k-th value. Further arguments: 6 the number
of values K; 7 each site's parent, or -1; 8 the pair tables, in which entry `(j K + k) * count + t` is
table t's log weight for the parent at j and the child at k; 9 that count; 10 each site's table;
11 whether any site has more than two children; 12 working memory for the larger of K and the sites.
"""

from typing import Any

from pymc_dobrushin.backend.maths import INF, exp, log, maximum, minimum
from pymc_dobrushin.backend.native import floats, helper, inlined, ints, scratch, select, shifted
from pymc_dobrushin.backend.random import key_of, uniform_at
from pymc_dobrushin.kernels.common import IMPOSSIBLE, UNDEFINED, failure, pick, row

# With pair weights within this many nats of each other, no message can underflow and still matter.
_SAFE_RANGE = 130.0


@inlined
def _up_and_down(a: Any, n: int, count: int, work: Any) -> int:
    """The table holds weights, and the draws hold uniform numbers."""
    own, stride, draws = floats(a[3]), a[4], floats(a[5])
    parents, pairs, tables, table_of = ints(a[7]), floats(a[8]), a[9], ints(a[10])
    for i in range(n - 1, -1, -1):
        parent, pair, total = parents[i], shifted(pairs, table_of[i]), 0.0
        for k in range(count):
            work[k] = own[k * stride + i]
            total += work[k]
        if not 1e-20 < total < 1e20:
            if not total > 0.0:
                return failure(UNDEFINED, i)
            for k in range(count):
                work[k] /= total
                own[k * stride + i] = work[k]
        if parent >= 0:
            for j in range(count):
                message = 0.0
                for k in range(count):
                    message += pair[(j * count + k) * tables] * work[k]
                own[j * stride + parent] *= message
    chosen = 0
    for i in range(n):
        parent, given = parents[i], chosen
        if parent != i - 1:
            given = int(draws[parent]) if parent >= 0 else 0
        # With few values, picking for each of the parent's is quicker than waiting to learn it.
        for j in range(count) if count <= 3 else range(given, given + 1):
            pair, total = shifted(pairs, table_of[i] + j * count * tables), 0.0
            for k in range(count):
                total += own[k * stride + i] * select(parent >= 0, pair[k * tables], 1.0)
                work[k] = total
            chosen = select(j == given, pick(work, count, draws[i]), chosen)
        draws[i] = chosen
    return 0


@helper
def _by_products(a: Any, n: int) -> int:
    count, work, key = a[6], floats(a[12]), key_of(a[1], a[2])
    for i in range(n):
        floats(a[5])[i] = uniform_at(key, i)
    for i in range(n):
        work[i] = -INF
    for k in range(count):
        weight = row(a, k)
        for i in range(n):
            work[i] = maximum(weight[i], work[i])
    for k in range(count):
        weight = row(a, k)
        for i in range(n):
            weight[i] = exp(weight[i] - work[i])
    # A constant count lets the compiler unroll the loops over values, which triples the speed.
    if count == 2:
        return _up_and_down(a, n, 2, scratch(2))
    if count == 3:
        return _up_and_down(a, n, 3, scratch(3))
    if count == 4:
        return _up_and_down(a, n, 4, scratch(4))
    return _up_and_down(a, n, count, work)


@helper
def _given_parent(a: Any, i: int, j: int) -> float:
    """Fill the working memory with running totals of site i's weights, and return the log of the last."""
    own, stride, count, work, top = floats(a[3]), a[4], a[6], floats(a[12]), -INF
    pair = shifted(floats(a[8]), ints(a[10])[i] + j * count * a[9])
    for k in range(count):
        work[k] = own[k * stride + i]
        work[k] += pair[k * a[9]] if j >= 0 and work[k] != -INF else 0.0
        top = maximum(work[k], top)
    total = 0.0
    for k in range(count):
        total += exp(work[k] - top) if work[k] != -INF else 0.0
        work[k] = total
    return top + log(total)


@helper
def _by_logarithms(a: Any, n: int) -> int:
    own, stride, draws, count, parents, key = (
        floats(a[3]),
        a[4],
        floats(a[5]),
        a[6],
        ints(a[7]),
        key_of(a[1], a[2]),
    )
    for i in range(n - 1, -1, -1):
        for j in range(count if parents[i] >= 0 else 0):
            if own[j * stride + parents[i]] != -INF:
                own[j * stride + parents[i]] += _given_parent(a, i, j)
    for i in range(n):
        mass = _given_parent(a, i, int(draws[parents[i]]) if parents[i] >= 0 else -1)
        if not abs(mass) < INF:
            return failure(IMPOSSIBLE if mass == -INF else UNDEFINED, i)
        draws[i] = pick(floats(a[12]), count, uniform_at(key, i))
    return 0


@inlined
def draw_forest(a: Any, lo: int, hi: int) -> int:
    pairs, entries, tables = floats(a[8]), a[6] * a[6], a[9]
    is_safe = not a[11]
    for t in range(tables):
        top, bottom = -INF, INF
        for e in range(entries):
            top, bottom = maximum(top, pairs[e * tables + t]), minimum(bottom, pairs[e * tables + t])
            is_safe &= abs(pairs[e * tables + t]) < INF
        is_safe &= top - bottom < _SAFE_RANGE
        for e in range(entries if abs(top) < INF else 0):
            pairs[e * tables + t] -= top
    if not is_safe:
        return _by_logarithms(a, hi)
    for e in range(entries * tables):
        pairs[e] = exp(pairs[e])
    return _by_products(a, hi)
