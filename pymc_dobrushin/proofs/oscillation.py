"""Proved influences on finite sites whose neighbours are too many to list, or are continuous."""

import numpy as np
from scipy import sparse

from pymc_dobrushin.graph.algebra import CURRENT, separate, varying_part
from pymc_dobrushin.graph.expr import ONE, Expr, at, total
from pymc_dobrushin.graph.focus import focus
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.proofs.scan import Scan
from pymc_dobrushin.proofs.slopes import Differences, Slopes

_VALUES_TRIED = 16


def oscillation(scan: Scan, scalars: np.ndarray) -> sparse.csr_array:
    """Bound the total variation by which each coordinate moves these unconstrained finite scalars.

    Returns an array (scalars of the state, coordinates), with empty rows for the other scalars.
    """
    layout = scan.layout
    differences = Differences(scan, dict(layout.graph.bounds))
    result = sparse.csr_array((layout.size, layout.size))
    for variable, places in layout.places.items():
        if not len(elements := np.flatnonzero(np.isin(places, scalars))):
            continue
        move = single_sites(layout.graph, variable, elements)
        found, owners = focus(layout.graph, move), places[elements]
        terms = [(_moving_part(e.expr), e.size, owners[e.site]) for e in map(found.unguarded, found.edges)]
        first, last = move.lower.min(), move.upper.max()
        nothing = Slopes.zeros(result.shape)
        if last - first == 1:
            odds = (
                differences.of(at(e, last) - at(e, first), n).collect(to, layout.size) for e, n, to in terms
            )
            result += sum(odds, nothing).magnitude
            continue
        cuts = np.unique(np.linspace(first, last + 1, _VALUES_TRIED + 1).round())
        lowest = highest = nothing.low
        for start, stop in zip(cuts[:-1], cuts[1:] - 1, strict=True):
            parts = (differences.of(e, n, x=(start, stop)).collect(to, layout.size) for e, n, to in terms)
            change = sum(parts, nothing)
            lowest, highest = lowest.minimum(change.low), highest.maximum(change.high)
        result += highest - lowest
    row, column = (entries := result.tocoo()).coords
    distance = np.where(layout.finite[column], np.tanh(entries.data / 4), entries.data / 4)
    return sparse.csr_array(
        (distance[row != column], (row[row != column], column[row != column])), result.shape
    )


def _moving_part(term: Expr) -> Expr:
    """Drop what is free of the site's value, inside squares too: intervals would not see it cancel."""
    expansion = separate(term)
    if expansion is None or any(CURRENT.symbols <= basis.symbols for basis in expansion):
        return varying_part(term)
    return total(basis * coefficient for basis, coefficient in expansion.items() if basis is not ONE)
