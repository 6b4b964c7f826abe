"""Fixed directions along which the sites of a group barely interact."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from pymc_dobrushin.backend.loops import assign
from pymc_dobrushin.backend.program import Stage
from pymc_dobrushin.blocks import geometry
from pymc_dobrushin.graph import tensors
from pymc_dobrushin.graph.affine import Affine, Group
from pymc_dobrushin.graph.compress import compress
from pymc_dobrushin.graph.evaluate import Values
from pymc_dobrushin.graph.expr import ZERO, Expr, coefficient_of, read, total
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.hessian import Hessian
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.whitening import Whitening, clean_product, free_variable, rewritten
from pymc_dobrushin.updates.choice import best_update
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.update import Sites, Update


def elements_of(group: Group, variables: Sequence[Variable]) -> np.ndarray:
    every = np.arange(group.size)
    return np.concatenate([every[:0], *(every[group.spans[variable]] for variable in variables)])


def by_weight(hessian: Hessian) -> list[list[object]] | None:
    """The precision's terms, grouped by the scalar that multiplies them, if each has one."""
    groups: dict[Expr, list[object]] = {}
    for bend in hessian.bends:
        groups.setdefault(coefficient_of(bend[1])[1], []).append(bend)
    return None if any(weight.shape for weight in groups) else list(groups.values())


def marginal_precision(precision: sparse.csr_array, dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some elements' precision with the others integrated out, and how the others' mean follows them."""
    others = np.setdiff1d(np.arange(precision.shape[0]), dense)
    following = np.zeros((precision.shape[0], len(dense)))
    following[dense] = np.eye(len(dense))
    if len(others):
        following[others] = -geometry.solve(
            precision[others][:, others], precision[others][:, dense].toarray()
        )
    return following.T @ (precision @ following), following


def whiten(hessian: Hessian, state: geometry.State, dense: Sequence[Variable]) -> Whitening:
    """Uncorrelated directions for the `dense` variables, which carry the group's others along.

    Those others keep their own axes. Raises `LinAlgError` unless the curvature at the state is positive.
    """
    group, values = hessian.group, Values(state)
    elements = elements_of(group, dense)
    marginal, following = marginal_precision(hessian.precision(values), elements)
    unit, sd = geometry.standardised(sparse.csr_array(marginal))
    spread, axes = linalg.eigh(unit.toarray())
    if not spread[0] > 1e-14:
        raise linalg.LinAlgError
    # The symmetric root stays as near to the user's own axes as a whitening can.
    directions = following * sd @ (axes / np.sqrt(spread) @ axes.T)
    parts = by_weight(hessian) if hessian.is_gaussian and len(elements) == group.size else None
    if parts is not None and len(parts) == 2:
        # Two matrices have common axes, so the sites are independent whatever the scales are.
        shares = [directions.T @ (hessian.precision(values, part) @ directions) for part in parts]
        directions = directions @ linalg.eigh(min(shares, key=np.trace))[1]
    others = [variable for variable in group.variables if variable not in dense]
    own_axes = sparse.eye_array(group.size, format="csc")[:, elements_of(group, others)]
    name = ", ".join(variable.name for variable in group.variables)
    nearest = elements_of(group, [*dense, *others])
    sites = replace(
        free_variable(f"whitened({name})", group.size, group.variables[0].serial),
        namer=lambda site: ("whitened " if site < len(elements) else "") + group.label(nearest[site]),
    )
    return Whitening(
        originals=group.variables,
        sites=sites,
        shift=np.concatenate([state[variable] for variable in group.variables]),
        matrix=sparse.csr_array(sparse.hstack([sparse.csr_array(directions), own_axes])),
        cuts=tuple(map(int, np.cumsum([0, len(elements), *(variable.size for variable in others)]))),
    )


def unseen_shifts(hessian: Hessian, variables: Sequence[Variable]) -> np.ndarray:
    """Columns that add a constant to each of some variables, and change no predictor that joins two sites.

    Crossed effects have one, rows up and columns down, and so have skills that are seen through their
    differences. Only priors resist it, so single sites take very long to travel along it.
    """
    levels = np.zeros((hessian.group.size, len(variables)))
    for k, variable in enumerate(variables):
        levels[hessian.group.spans[variable], k] = 1
    shared = [m for _, _, m, _ in hessian.bends if ((m != 0) @ levels.sum(axis=1) > 1).any()]
    if not shared:
        return levels[:, :0]
    used = np.any([(abs(matrix) @ levels).any(axis=0) for matrix in shared], axis=0)
    effects = np.concatenate([matrix @ levels[:, used] for matrix in shared])
    return levels[:, used] @ linalg.null_space(linalg.qr(effects, mode="r")[0][: used.sum()], rcond=1e-12)


def displacing(
    graph: FactorGraph, distance: Variable, families: Sequence[Family], moves: Sequence[Stage], exact: bool
) -> Update:
    """Draw `distance` under these families, then run the moves that apply it, and set it back to zero."""
    ends = np.full(distance.size, distance.facts.lo), np.full(distance.size, np.inf)
    line = replace(
        graph,
        variables=(*graph.variables, distance),
        bounds={**graph.bounds, distance: ends},
        families=tuple(family for family in families if distance in family.expr.upstream),
    )
    update = best_update(Conditional(line := compress(line), single_sites(line, distance)), exact)
    is_last = np.arange(update.classes) == update.classes - 1
    after = [Stage(s.call, s.lo * is_last, s.hi * is_last) for s in (*moves, assign(distance, ZERO))]
    return replace(update, stages=(*update.stages, *after), maintains=frozenset(), together=())


def shift_update(graph: FactorGraph, group: Group, direction: np.ndarray, exact: bool) -> Update:
    """Draw how far the group moves along one direction."""
    distance = free_variable("shift", 1, -3)
    column = sparse.csr_array(direction[:, None])

    def change(node: Expr, form: Affine) -> Expr:
        return node + total(
            m * tensors.matrix_times(clean_product(matrix, column), distance)
            for m, matrix in form.matrices.items()
        )

    moving = {v: direction[span] for v, span in group.spans.items() if direction[span].any()}
    moves = [assign(v, v.elements + read(distance, 0) * steps) for v, steps in moving.items()]
    update = displacing(graph, distance, rewritten(graph, group, change), moves, exact)
    return replace(
        update,
        name=f"{update.name} shift",
        members=tuple(
            Sites(v, np.flatnonzero(steps), np.zeros(np.count_nonzero(steps), int))
            for v, steps in moving.items()
        ),
        label=lambda _: "the level of " + " and ".join(variable.name for variable in moving),
        note="moves the level of these effects, which their differences do not pin down",
    )
