"""How fast two coupled Gibbs chains approach each other."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from pymc_dobrushin.theory.coefficients import Influence
from pymc_dobrushin.theory.resolvent import ROUNDING


def coupled_distances(influence: Influence, distance: np.ndarray) -> Iterator[np.ndarray]:
    """Yield G^k distance for k = 0, 1, ...: each site's distance after k sweeps, in its own units."""
    order = np.argsort(influence.rank)
    current = (influence.resolvent.matrix - influence.lagged)[order][:, order]
    lagged = influence.lagged[order]
    triangle = (sparse.eye_array(len(order)) - current).tocsc()
    forward = linalg.splu(triangle, permc_spec="NATURAL", diag_pivot_thresh=0)
    unitless = distance / influence.units
    while True:
        yield unitless * influence.units
        unitless[order] = (1 + ROUNDING) * forward.solve(lagged @ unitless)
