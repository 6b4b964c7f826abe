"""A joint Gaussian draw, by a sparse Cholesky factor whose pattern is fixed.

Arguments: 1 the clock; 2 the salt; 3 the lower triangle's values, by column, diagonal first; 4 and 5
its column starts and row numbers; 6 a vector. `hi` is the order of the matrix.
"""

import math
from typing import Any

from pymc_dobrushin.backend.maths import INF
from pymc_dobrushin.backend.native import floats, inlined, ints
from pymc_dobrushin.backend.random import key_of, normal_at
from pymc_dobrushin.kernels.common import IMPROPER, UNDEFINED, failure


@inlined
def factorise(a: Any, lo: int, hi: int) -> int:
    """In place, leaving the reciprocals on the diagonal. The vector is working memory.

    Arguments 7 to 9 list the entries left of the diagonal by row: starts, places, and their columns' ends.
    """
    values, starts, rows, work = floats(a[3]), ints(a[4]), ints(a[5]), floats(a[6])
    row_starts, places, ends = ints(a[7]), ints(a[8]), ints(a[9])
    for j in range(hi):
        for p in range(starts[j], starts[j + 1]):
            work[rows[p]] = values[p]
        pivot = work[j]
        for e in range(row_starts[j], row_starts[j + 1]):
            entry = values[places[e]]
            pivot -= entry * entry
            for p in range(places[e] + 1, ends[e]):
                work[rows[p]] -= entry * values[p]
        if not 0.0 < pivot < INF:
            return failure(IMPROPER if pivot <= 0.0 else UNDEFINED, j)
        values[starts[j]] = scale = 1.0 / math.sqrt(pivot)
        for p in range(starts[j] + 1, starts[j + 1]):
            values[p] = work[rows[p]] * scale
    return 0


@inlined
def draw_step(a: Any, lo: int, hi: int) -> int:
    """Turn the vector from the gradient at the state into the step from there to a fresh draw."""
    key, values, starts, rows, vector = key_of(a[1], a[2]), floats(a[3]), ints(a[4]), ints(a[5]), floats(a[6])
    for j in range(hi):
        vector[j] = solved = vector[j] * values[starts[j]]
        for p in range(starts[j] + 1, starts[j + 1]):
            vector[rows[p]] -= values[p] * solved
    for j in range(hi):
        vector[j] += normal_at(key, j)
    for j in range(hi - 1, -1, -1):
        solved = vector[j]
        for p in range(starts[j] + 1, starts[j + 1]):
            solved -= values[p] * vector[rows[p]]
        vector[j] = solved * values[starts[j]]
        if not abs(solved) < INF:
            return failure(UNDEFINED, j)
    return 0
