"""Random numbers that depend only on the seed, the sweep, the update and the site.

They come from SplitMix64 (Steele, Lea and Flood, 2014), whose n-th output is a function of n. So a
loop over sites vectorises, a chain resumes from two integers, and the order of work changes nothing.
"""

import math
from typing import Any

import numpy as np

from pymc_dobrushin.backend.maths import log_of_uniform, minimum, sine_of_acute
from pymc_dobrushin.backend.native import address, as_bits, as_float, inlined, ints, longs, shifted, singles

_STEP, _FIRST, _SECOND = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


@inlined
def output(key: int, n: int) -> int:
    z = np.uint64(key) + np.uint64(n + 1) * _STEP
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@inlined
def key_of(clock: int, salt: int) -> int:
    """The key of one update in this sweep. `clock` is the address of the seed and the sweep's number."""
    return output(output(longs(clock)[0], longs(clock)[1]), salt)


@inlined
def uniform_at(key: int, n: int) -> float:
    """Strictly between zero and one."""
    return as_float(((output(key, n) >> 12) & (2**52 - 1)) | (1023 << 52)) - (1.0 - 2.0**-53)


@inlined
def refined_uniform(key: int, n: int) -> float:
    """Strictly between zero and one. Its leading 32 bits are half of one output, which saves work."""
    leading = (output(key, n >> 1) >> (32 * (n & 1))) & (2**32 - 1)
    return minimum(((leading ^ 2**31) + uniform_at(~key, n)) * 2.0**-32, 1.0 - 2.0**-53)


@inlined
def rough_uniforms(memory: Any, key: int, first: int, count: int) -> Any:
    """`refined_uniform` from `first` on, in single precision. `memory` holds at least `count` floats."""
    for i in range(count // 2 + 1):
        memory[i] = as_float(output(key, (first >> 1) + i))
    leading, rough = shifted(ints(address(memory)), first & 1), shifted(singles(address(memory)), first & 1)
    for i in range(count):
        rough[i] = np.float32(leading[i]) * np.float32(2.0**-32) + np.float32(0.5)
    return rough


@inlined
def normal_at(key: int, n: int) -> float:
    radius = math.sqrt(-2.0 * log_of_uniform(uniform_at(key, 2 * n)))
    return radius * sine_of_acute(math.pi * (uniform_at(key, 2 * n + 1) - 0.5))


@inlined
def restart(stream: Any, key: int, site: int) -> None:
    """Point a stream, which is `scratch(2)`, at a site's own sequence."""
    stream[0], stream[1] = as_float(output(key, site)), 0.0


@inlined
def uniform(stream: Any) -> float:
    stream[1] += 2.0
    return uniform_at(as_bits(stream[0]), int(stream[1]))


@inlined
def normal(stream: Any) -> float:
    stream[1] += 2.0
    return normal_at(as_bits(stream[0]), int(stream[1]) >> 1)


@inlined
def exponential(stream: Any) -> float:
    return -log_of_uniform(uniform(stream))
