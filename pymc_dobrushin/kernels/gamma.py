"""Gamma, Beta and Dirichlet draws. They are made in log space, since small shapes underflow."""

import math
from typing import Any

from pymc_dobrushin.backend.maths import INF, exp, log, maximum, sigmoid
from pymc_dobrushin.backend.native import as_float, floats, helper, inlined, scratch
from pymc_dobrushin.backend.random import exponential, key_of, normal, restart
from pymc_dobrushin.kernels.common import IMPROPER, UNDEFINED, failure, interior, row


@helper
def log_gamma_variate(stream: Any, shape: float) -> float:
    """By the method of Marsaglia and Tsang (2000)."""
    boost = -exponential(stream) / shape if shape < 1.0 else 0.0
    d = shape + (2 / 3 if shape < 1.0 else -1 / 3)
    c = 1.0 / math.sqrt(9.0 * d)
    while True:
        z = normal(stream)
        t = c * z
        if t > -1.0:
            log_cube = 3.0 * log(1.0 + t)
            # For a huge shape the exact test cancels to noise, and its leading term is enough.
            excess = 0.75 * d * t**4 if d > 1e9 else d * (t * (3.0 + t * (3.0 + t)) - log_cube) - 0.5 * z * z
            if excess < exponential(stream):
                return log(d) + log_cube + boost


@inlined
def _flaw(first: float, second: float) -> int:
    if not (abs(first) < INF and abs(second) < INF):
        return UNDEFINED
    return 0 if first > 0.0 and second > 0.0 else IMPROPER


@inlined
def draw_gamma(a: Any, lo: int, hi: int) -> int:
    """From `x^b exp(c x^p)`, with b in row 0, c in row 1, and p as argument 6."""
    key, draws, power, stream = key_of(a[1], a[2]), floats(a[5]), as_float(a[6]), scratch(2)
    for s in range(lo, hi):
        shape, rate = (row(a, 0)[s] + 1.0) / power, -row(a, 1)[s]
        if _flaw(shape, rate):
            return failure(_flaw(shape, rate), s)
        restart(stream, key, s)
        draws[s] = interior(exp((log_gamma_variate(stream, shape) - log(rate)) / power), 0.0, INF)
    return 0


@inlined
def draw_beta(a: Any, lo: int, hi: int) -> int:
    """From `x^b (1 - x)^c`, with b in row 0 and c in row 1."""
    key, draws, stream = key_of(a[1], a[2]), floats(a[5]), scratch(2)
    for s in range(lo, hi):
        first, second = row(a, 0)[s] + 1.0, row(a, 1)[s] + 1.0
        if _flaw(first, second):
            return failure(_flaw(first, second), s)
        restart(stream, key, s)
        draws[s] = interior(
            sigmoid(log_gamma_variate(stream, first) - log_gamma_variate(stream, second)), 0.0, 1.0
        )
    return 0


@inlined
def draw_dirichlet(a: Any, lo: int, hi: int) -> int:
    """Row 0 holds the powers. Each run of as many sites as argument 6 is one simplex."""
    key, draws, length, stream = key_of(a[1], a[2]), floats(a[5]), a[6], scratch(2)
    for start in range(lo, hi, length):
        top, total = -INF, 0.0
        for s in range(start, start + length):
            shape = row(a, 0)[s] + 1.0
            if _flaw(shape, 1.0):
                return failure(_flaw(shape, 1.0), s)
            restart(stream, key, s)
            draws[s] = log_gamma_variate(stream, shape)
            top = maximum(top, draws[s])
        for s in range(start, start + length):
            draws[s] = exp(draws[s] - top)
            total += draws[s]
        for s in range(start, start + length):
            draws[s] = interior(draws[s] / total, 0.0, 1.0)
    return 0
