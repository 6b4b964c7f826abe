"""The loops that run a program, and that copy its results."""

from typing import Any

from pymc_dobrushin.backend.native import floats, inlined, invoke, longs, shifted, spread_four


@inlined
def run_instructions(instructions: Any, lo: int, hi: int, clock: Any) -> int:
    for i in range(lo, hi):
        code = invoke(instructions[3 * i], instructions[3 * i + 1], instructions[3 * i + 2])
        if code != 0:
            clock[2] = i
            return code
    return 0


@inlined
def run_range(a: Any, lo: int, hi: int) -> int:
    """Arguments: 1 the clock, 2 the instructions."""
    return run_instructions(longs(a[2]), lo, hi, longs(a[1]))


@inlined
def run_draws(a: Any, lo: int, hi: int) -> int:
    """For each draw, some sweeps and then one recording.

    Arguments: 1 the clock, 2 and 3 the sweep's instructions and their count, 4 the sweeps in a draw,
    5 and 6 the recording's instructions and their count.
    """
    clock = longs(a[1])
    for draw in range(lo, hi):
        for _ in range(a[4]):
            code = run_instructions(longs(a[2]), 0, a[3], clock)
            if code != 0:
                return code
            clock[1] += 1
        clock[3] = draw
        code = run_instructions(longs(a[5]), 0, a[6], clock)
        if code != 0:
            return code
    return 0


@inlined
def record(a: Any, lo: int, hi: int) -> int:
    """Copy argument 2 into this draw's row of argument 3, as integers if argument 4 says so."""
    values, start = floats(a[2]), longs(a[1])[3] * hi
    as_integers, as_floats = longs(a[3]), floats(a[3])
    if a[4]:
        for i in range(lo, hi):
            as_integers[start + i] = int(values[i])
    else:
        for i in range(lo, hi):
            as_floats[start + i] = values[i]
    return 0


@inlined
def copy_to_alternate(a: Any, lo: int, hi: int) -> int:
    """Copy runs of argument 2 to every second element of argument 1.

    Argument 3 has a row for each run: its start in the first, its start in the second, and its length.
    """
    for k in range(lo, hi):
        run = shifted(longs(a[3]), 3 * k)
        places, values, length = shifted(floats(a[1]), run[0]), shifted(floats(a[2]), run[1]), run[2]
        for four in range(length >> 2):
            spread_four(shifted(places, 8 * four), shifted(values, 4 * four))
        for i in range(length & ~3, length):
            places[2 * i] = values[i]
    return 0
