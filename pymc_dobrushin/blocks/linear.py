"""Decide how to move groups of real variables that share linear predictors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError

from pymc_dobrushin.blocks import directions, geometry
from pymc_dobrushin.blocks.gaussian import joint_draw
from pymc_dobrushin.graph.affine import Group, NotLinear
from pymc_dobrushin.graph.algebra import NotSmooth
from pymc_dobrushin.graph.evaluate import Values
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.hessian import Hessian, Predictors
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.whitening import Whitening
from pymc_dobrushin.proofs.certify import has_bound_by_single_sites
from pymc_dobrushin.updates.update import DoesNotFit, Update

SMALL_GROUP, MAX_WHITENED = 32, 1000
# A joint draw pays only if single sites need at least this many sweeps.
SLOW = 2.5
# Drawing a site takes about as long as evaluating this many terms.
SITE_COST = 100
CERTIFIED = "single sites meet Dobrushin's condition, which the error bounds need"


@dataclass(frozen=True)
class Choice:
    """For one group: a joint draw, or new sites, or neither; and extra moves."""

    hessian: Hessian
    note: str
    joint: Update | None = None
    whitening: Whitening | None = None
    shifts: list[np.ndarray] = field(default_factory=list)


def is_entangled(graph: FactorGraph, variable: Variable) -> bool:
    """Whether a hard constraint, or a factor left to PyTensor, reads it."""
    return any(
        variable in f.expr.upstream and (f.is_constraint or f.origin in graph.fallbacks)
        for f in graph.families
    )


def is_unconstrained(graph: FactorGraph, variable: Variable) -> bool:
    return not (
        variable.discrete or np.isfinite(graph.bounds[variable]).any() or is_entangled(graph, variable)
    )


def _predictor_counts(
    graph: FactorGraph, variables: Sequence[Variable], numbers: Sequence[int]
) -> dict[int, int]:
    group = Group(variables)
    return {k: len(Predictors.of(graph.families[k], group).forms) for k in numbers}


def find_groups(graph: FactorGraph, variables: Sequence[Variable]) -> list[Hessian]:
    """Join variables that occur in the same predictors, unless that makes a product of two predictors."""
    groups: list[tuple[list[Variable], dict[int, int]]] = []
    for variable in variables:
        numbers = [k for k, family in enumerate(graph.families) if variable in family.expr.upstream]
        if not variable.size or not numbers or not is_unconstrained(graph, variable):
            continue
        try:
            members, counts = [variable], _predictor_counts(graph, [variable], numbers)
        except NotLinear:
            continue
        for other in list(groups):
            shared = sorted(counts.keys() & other[1].keys())
            joined = _predictor_counts(graph, other[0] + members, shared)
            if shared and all(joined[k] <= max(counts[k], other[1][k]) for k in shared):
                groups.remove(other)
                members, counts = other[0] + members, other[1] | counts | joined
        groups.append((members, counts))
    found = []
    for members, _ in groups:
        with suppress(NotSmooth):
            if sum(v.size for v in members) > 1:
                found.append(Hessian(graph, sorted(members, key=lambda variable: variable.serial)))
    return [hessian for hessian in found if not hessian.is_diagonal]


def _dense_variables(hessian: Hessian) -> list[Variable]:
    """Those whose elements each reach many rows of some factor already, so that rotating is cheap."""
    group = hessian.group
    if group.size <= SMALL_GROUP:
        return list(group.variables)
    shares = np.zeros(len(group.variables))
    for size, _, matrix in hessian.slopes:
        filled = np.bincount(matrix.indices, minlength=group.size)
        if size >= SMALL_GROUP / 2:
            shares = np.maximum(shares, [filled[span].mean() / size for span in group.spans.values()])
    found = [v for v, share in zip(group.variables, shares, strict=True) if share > 0.2 or v.size <= 4]
    return found if sum(v.size for v in found) <= MAX_WHITENED else []


def _worth_whitening(hessian: Hessian, state: geometry.State, dense: list[Variable]) -> list[Variable]:
    """Leave out those that barely interact with the group, unless all are dense."""
    if len(dense) == len(hessian.group.variables) or not dense:
        return dense
    precision, elements = hessian.precision(Values(state)), directions.elements_of(hessian.group, dense)
    marginal = directions.marginal_precision(precision, elements)[0]
    inflation = np.zeros(hessian.group.size)
    inflation[elements] = np.diagonal(np.linalg.inv(marginal)) * precision.diagonal()[elements]
    return [variable for variable in dense if inflation[hessian.group.spans[variable]].max() > 1.5]


def _pays_to_fill_in(hessian: Hessian, precision: sparse.csr_array, dense: Sequence[Variable]) -> bool:
    """Whether the sparse variables are so slow that directions which reach every row are worth their cost."""
    size = hessian.group.size
    rest = np.setdiff1d(np.arange(size), directions.elements_of(hessian.group, dense))
    if size > MAX_WHITENED or len(rest) < 2:
        return False
    now = SITE_COST * size + sum(matrix.nnz for _, _, matrix in hessian.slopes)
    filled = size * (SITE_COST + sum(count for count, _, _ in hessian.slopes))
    # The gain is capped, since the scale of such effects is usually slow too.
    return min(geometry.slowness(precision[rest][:, rest]), 30) * now > 3 * filled


def _keeps_single_sites(hessian: Hessian, state: geometry.State) -> str:
    if geometry.meets_theorem(hessian.precision(Values(state))):
        return "single sites barely interact: they meet the condition of Theorem 3.1"
    # An isolated Gaussian has a certified bound in any sites; a random scale rules one out in all.
    is_isolated = hessian.is_gaussian and not hessian.outside([part.family.expr for part in hessian.parts])
    if (
        not is_isolated
        and all(scale.discrete for scale in hessian.scales)
        and geometry.least_dobrushin_radius(hessian, state) < 1
        and has_bound_by_single_sites(hessian.graph, hessian.group.variables)
    ):
        return CERTIFIED
    return ""


def _choose(hessian: Hessian, states: Sequence[geometry.State], is_forced: bool) -> Choice:
    group, state = hessian.group, geometry.conditional_mode(hessian, states[-1])
    if not is_forced and (reason := _keeps_single_sites(hessian, state)):
        return Choice(hessian, reason)
    # Far from the mode a curvature may be negative, so only Gaussians are judged at the pilot's states.
    sweeps = max(
        geometry.slowness(hessian.precision(Values(s))) for s in (states if hessian.is_gaussian else [state])
    )
    why = "`blocks` asks for it" if is_forced else f"single sites would need about {sweeps:.2g} sweeps"
    dense, weights = _dense_variables(hessian), directions.by_weight(hessian)
    has_fixed_axes = len(dense) == len(group.variables) and weights is not None and len(weights) <= 2
    if hessian.is_gaussian and (is_forced or (sweeps > SLOW and not has_fixed_axes)):
        work = sum(matrix.nnz for _, _, matrix in hessian.slopes)
        budget = 1e9 if is_forced else max(30_000, work * min(2 * sweeps, 30))
        with suppress(DoesNotFit):
            return Choice(hessian, why, joint=joint_draw(hessian, budget))
    # Unless they are slow, sites with scales of their own gain nothing from fixed directions.
    is_futile = hessian.is_gaussian and weights is None and sweeps <= SLOW
    dense = dense if is_forced else [] if is_futile else _worth_whitening(hessian, state, dense)
    precision = hessian.precision(Values(state))
    if _pays_to_fill_in(hessian, precision, dense):
        dense = list(group.variables)
    others = [variable for variable in group.variables if variable not in dense]
    candidates = directions.unseen_shifts(hessian, others).T if sweeps > SLOW and others else ()
    shifts = [d for d in candidates if d**2 @ precision.diagonal() > SLOW * d @ (precision @ d)]
    if not dense:
        note = "single sites mix well" if sweeps <= SLOW else f"{why}, but no block is cheap enough"
        return Choice(hessian, "" if shifts else note, shifts=shifts)
    return Choice(hessian, why, whitening=directions.whiten(hessian, state, dense), shifts=shifts)


def choose(
    hessian: Hessian,
    pilot: Callable[[], Sequence[geometry.State]],
    start: geometry.State,
    is_forced: bool = False,
) -> Choice:
    """`pilot` gives typical states. It is called only if the group's curvature depends on other variables."""
    exprs = [bend[1] for bend in hessian.bends]
    try:
        with np.errstate(all="ignore"):
            return _choose(hessian, pilot() if hessian.outside(exprs) else [start], is_forced)
    except LinAlgError:
        return Choice(hessian, "single sites, since the curvature at the mode is not positive definite")
