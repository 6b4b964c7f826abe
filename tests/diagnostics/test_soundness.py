"""On random models, nothing found by brute force exceeds what was certified."""

import os

import numpy as np
import pytest
from scipy import special

from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.proofs.certify import certify
from pymc_dobrushin.proofs.energy import Energy
from pymc_dobrushin.proofs.metric import Metric
from pymc_dobrushin.proofs.scan import Scalars, Scan
from pymc_dobrushin.proofs.slopes import Differences
from pymc_dobrushin.theory import transport
from pymc_dobrushin.theory.grids import Grid
from tests.random_models import random_model

SEEDS = range(int(os.environ.get("SOUNDNESS_MODELS", 25)))


def pairs_of_states(layout, rng):
    """For each scalar, two states that differ in it alone, the second being higher; and their distance."""
    for scalar in range(layout.size):
        pair = layout.typical(2, rng, 2.0)
        values = np.sort(pair[:, scalar])
        pair[1] = pair[0]
        pair[:, scalar] = values
        if values[1] > values[0]:
            yield scalar, pair, 1.0 if layout.finite[scalar] else values[1] - values[0]


def law_at(layout, state, scalar):
    """Masses or quantiles, from the whole density. Factors that the scalar cannot change are left out."""
    scan, (low, high) = Scan.of_scalars(layout), (layout.lower[[scalar]], layout.upper[[scalar]])
    mine = [
        f.take(rows) for f in layout.graph.families if len(rows := scan.scope(f)[:, [scalar]].nonzero()[0])
    ]

    def log_density(points):
        batch = layout.batch(np.where(np.arange(layout.size) == scalar, points.T, state))
        parts = (np.log(batch.of(f)) if f.is_constraint else batch.of(f) for f in mine)
        return sum((part.sum(axis=1) for part in parts), 0 * points)

    if layout.finite[scalar]:
        return special.softmax(np.fmax(log_density(np.arange(low[0], high[0] + 1)[None]), -np.inf))
    grid = Grid.continuous(log_density, state[[scalar]], low, high, 401)
    return grid.quantiles(log_density(grid.values))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_certified_bounds_hold_at_random_states(seed):
    layout, rng = Scalars(LoweredModel(random_model(seed)).graph), np.random.default_rng(seed)
    scan, pairs = Scan.of_scalars(layout), list(pairs_of_states(layout, rng))

    differences = Differences(scan, layout.graph.bounds)
    for family in layout.graph.families:
        slopes = differences.of(family.expr, family.size)
        low, high = slopes.low.toarray(), slopes.high.toarray()
        for scalar, pair, distance in pairs:
            change = np.diff(layout.batch(pair).of(family), axis=0)[0] / distance
            slack = 1e-7 * (1 + np.abs(change))
            assert not ((change < low[:, scalar] - slack) | (change > high[:, scalar] + slack)).any(), family

    found = certify(scan, Energy(scan), Metric(scan, np.zeros(layout.size)))
    matrix = found.first.matrix.toarray()
    for site in np.flatnonzero(np.isfinite(found.first.constants)):
        for scalar, pair, distance in pairs:
            if scalar == site or np.isinf(matrix[site, scalar]):
                continue
            one, other = (law_at(layout, state, site) for state in pair)
            if layout.finite[site]:
                assert not np.abs(one - other).sum() / 2 > matrix[site, scalar] * distance + 1e-9
                continue
            spread = np.sqrt(transport.variance(one)[0])
            assert (
                transport.wasserstein(one, other, 2)[0]
                <= 1.002 * matrix[site, scalar] * distance + 1e-3 * spread
            )
            assert transport.t2_constant(one)[0] <= 1.01 * found.second.constants[site]
            reach = np.sqrt((one[0] - pair[0, site]) ** 2 @ transport.WEIGHTS)
            assert reach <= 1.002 * found.steps(pair[:1])[site, 0]
