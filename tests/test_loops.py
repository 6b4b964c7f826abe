"""Compiled loops over rows, against NumPy."""

import numpy as np
import pytest

from pymc_dobrushin.backend.loops import Store, row_loop
from pymc_dobrushin.backend.program import Machine, Program, Run, buffer
from pymc_dobrushin.graph.expr import positions, read


@pytest.mark.parametrize("seed", range(10))
def test_a_copy_to_every_second_element_touches_nothing_else(seed):
    rng = np.random.default_rng(seed)
    steps = [[rng.integers(3, 6), *[2] * length] for length in rng.permutation(20)]
    to = np.concatenate(steps).cumsum()
    every, offset = np.arange(len(to)), int(rng.integers(4))
    values, places = buffer(len(to)), buffer(offset + to[-1] + 9)
    cut = rng.integers(1, len(to))
    store = Store(places, offset, read(values, every), "set")
    stage = row_loop([store], positions(to), every, np.array([0, cut, len(to)]))
    assert "copy_to_alternate" in stage.call.kernel

    machine = Machine()
    machine[values][:], machine[places][:] = rng.normal(size=values.size), rng.normal(size=places.size)
    expected = machine[places].copy()
    for number, part in enumerate([slice(cut), slice(cut, None)]):
        assert machine.runner(Program.of([Run([stage], slice(number, number + 1))]))() == 0
        expected[offset + to[part]] = machine[values][part]
        np.testing.assert_array_equal(machine[places], expected)
