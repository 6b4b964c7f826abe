"""Constants that are proved over the whole space: each site by the argument that fits it."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.sources import Callback, Variable
from pymc_dobrushin.proofs import record
from pymc_dobrushin.proofs.energy import Energy
from pymc_dobrushin.proofs.enumeration import Enumeration
from pymc_dobrushin.proofs.metric import Metric, NormalBlock
from pymc_dobrushin.proofs.oscillation import oscillation
from pymc_dobrushin.proofs.scan import Scalars, Scan
from pymc_dobrushin.proofs.slopes import Slopes
from pymc_dobrushin.theory.resolvent import keep_rows

_UNPROVED = (
    "no constant can be proved over the whole space, as is usual with an unknown scale, a kink or a "
    "conditional that is not log-concave. Try evidence='estimated'"
)
_OPAQUE = (
    "the density has a part that cannot be analysed. Write it with elementwise operations, sums and products"
)


def certify(scan: Scan, energy: Energy, metric: Metric) -> record.Constants:
    layout, first = scan.layout, scan.first
    matrix = sparse.csr_array((scan.size, layout.size))
    constants, proved = np.full((2, scan.size), np.inf), np.zeros(scan.size, bool)

    opaque = np.zeros(scan.size, bool)
    for family in layout.graph.families:
        if any(isinstance(source, Callback) for source in family.expr.upstream):
            opaque[scan.scope(family).indices] = True

    if scan.finite.any():
        listed = Enumeration(scan)
        proved = listed.done & ~listed.undefined
        matrix += keep_rows(listed.matrix, proved)
        constants[0, proved] = listed.constants[proved]
        wide = scan.finite & scan.single & ~listed.done & ~scan.constrained & ~opaque
        if wide.any():
            matrix += oscillation(scan, first[wide])[first]
            constants[0, wide], proved = 0.25, proved | wide

    concave = scan.continuous & scan.single & ~energy.rough & (energy.curvature[first] > 0)
    if concave.any():
        matrix += keep_rows(energy.ratios()[first], concave)
        constants[:, concave], proved = 1 / energy.curvature[first[concave]], proved | concave

    if not scan.single.all():
        fixed = scan.normal & ~(
            scan.members @ ~(energy.is_normal & energy.base.only(scan.normal[scan.site]).is_exact)
        )
        matrix = _between_blocks(scan, energy, metric, matrix, fixed)
        for site in np.flatnonzero(fixed):
            constants[:, site], proved[site] = _largest_variance(energy, metric.blocks[int(site)]), True
        matrix.data *= np.repeat(np.where(fixed, constants[0], 1.0), np.diff(matrix.indptr))
    matrix.data = np.where(
        np.repeat(scan.finite, np.diff(matrix.indptr)) & scan.finite[matrix.indices],
        np.minimum(matrix.data, 1.0),
        matrix.data,
    )
    if not (proved & scan.finite).all():
        # Hoeffding's lemma, for a site that is drawn afresh each sweep.
        alone = scan.isolated & np.isfinite(scan.diameter)
        constants[0, alone], proved = np.minimum(constants[0], scan.diameter**2 / 4)[alone], proved | alone
        matrix += scan.neighbours(~proved)

    causes = record.structural_causes(scan, ~proved)
    left = ~proved & ~np.logical_or.reduce(list(causes.values()))
    causes |= {_OPAQUE: left & opaque, _UNPROVED: left & ~opaque}

    def steps(states: np.ndarray) -> np.ndarray:
        gradients = sparse.csr_array([energy.gradient(state) for state in states])
        slopes = metric.gather(Slopes.between(gradients, gradients)).toarray().T
        variance = np.where(scan.continuous & np.isfinite(constants[1]), constants[1], np.nan)[:, None]
        pull, axes = variance * slopes, np.diff(scan.members.indptr)[:, None]
        general = pull / 2 + np.sqrt(pull**2 / 4 + variance)
        size = np.where(energy.is_normal[first, None], np.sqrt(pull**2 + axes * variance), general)
        return np.fmin(size, scan.diameter[:, None])

    matrices = matrix, record.second_order(scan, matrix)
    one, two = record.assemble(scan, "certified", matrices, constants, causes)
    return record.Constants(scan, metric, one, two, steps, dict(layout.graph.bounds))


def has_bound_by_single_sites(graph: FactorGraph, variables: Sequence[Variable]) -> bool:
    """Whether, with each scalar its own site, any element of these variables has a certified bound."""
    if any(variable.simplex for variable in graph.neighbours(variables).union(variables)):
        return False
    scan = Scan.of_scalars(layout := Scalars(graph))
    try:
        constants = certify(scan, Energy(scan), Metric(scan, np.zeros(layout.size)))
    except UnsupportedModelError:
        return False
    return bool(constants.first.resolvent.usable[layout.mask(variables)].any())


def _largest_variance(energy: Energy, block: NormalBlock) -> float:
    precision = energy.base.low[block.scalars][:, block.scalars].toarray()
    least = np.linalg.eigvalsh(block.root.T @ precision @ block.root)[0]
    return 1 / least if least > 0 else np.inf


def _between_blocks(
    scan: Scan, energy: Energy, metric: Metric, bounds: sparse.csr_array, fixed: np.ndarray
) -> sparse.csr_array:
    """Return sites by sites, from `bounds` by scalars.

    The Gaussian blocks of `fixed` precision get rows too, which are yet to be multiplied by their variance.
    Signs are kept until the norms are taken, wherever a conditional mean is linear.
    """
    linear = scan.single & energy.is_normal[scan.first]
    variance = 1 / np.where(linear, energy.curvature[scan.first], np.inf)
    signed = energy.base.take(scan.first).scaled((variance, variance))
    unsigned = keep_rows(bounds, ~linear)
    matrix = metric.gather(signed + Slopes.between(-unsigned, unsigned))
    along_axes = energy.base.premultiplied(keep_rows(sparse.csr_array(metric.axes.T), fixed[scan.site]))
    entries = (matrix + metric.lengths(metric.gather(along_axes).T).T).tocoo()
    apart = entries.row != entries.col
    return sparse.csr_array((entries.data[apart], (entries.row[apart], entries.col[apart])), entries.shape)
