"""Constants that are proved over the whole space: each site by the argument that fits it."""

import numpy as np
from scipy import sparse

from pymc_dobrushin.diagnostics.constants import record
from pymc_dobrushin.diagnostics.constants.enumeration import Enumeration
from pymc_dobrushin.diagnostics.constants.hessian import Hessian
from pymc_dobrushin.diagnostics.constants.oscillation import oscillation
from pymc_dobrushin.diagnostics.scan import Scan
from pymc_dobrushin.diagnostics.theory.resolvent import keep_rows
from pymc_dobrushin.graph.sources import Callback

_UNPROVED = (
    "no constant can be proved over the whole space, as is usual with an unknown scale, a kink or a "
    "conditional that is not log-concave. Try evidence='estimated'"
)
_OPAQUE = (
    "the density has a part that cannot be analysed. Write it with elementwise operations, sums and products"
)


def certify(scan: Scan, hessian: Hessian) -> record.Constants:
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

    concave = scan.continuous & ~hessian.rough & (hessian.curvature[first] > 0)
    if concave.any():
        matrix += keep_rows(hessian.ratios()[first], concave)
        constants[:, concave], proved = 1 / hessian.curvature[first[concave]], proved | concave

    matrix = scan.gather(matrix)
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

    causes, left = {}, ~proved
    for why, at in [
        (record.CONSTRAINED, scan.constrained),
        (record.BLOCK, ~scan.single),
        (_OPAQUE, opaque),
        (_UNPROVED, left),
    ]:
        causes[why], left = left & at, left & ~at

    def steps(states: np.ndarray) -> np.ndarray:
        variance = np.where(concave, constants[1], 1.0)[:, None]
        pull = variance * np.abs([hessian.gradient(state)[first] for state in states]).T
        general = pull / 2 + np.sqrt(pull**2 / 4 + variance)
        size = np.where(hessian.is_normal[first, None], np.sqrt(pull**2 + variance), general)
        return np.stack([np.fmin(np.where(concave[:, None], size, np.inf), scan.diameter[:, None])] * 2)

    matrices = matrix, record.second_order(scan, matrix)
    one, two = record.assemble(scan, "certified", matrices, constants, causes)
    return record.Constants(scan, one, two, steps, dict(layout.graph.bounds))
