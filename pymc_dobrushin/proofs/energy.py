"""Proved constants of continuous sites, from bounds on the second derivatives of the energy."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.algebra import NotSmooth, derivative
from pymc_dobrushin.graph.evaluate import enclose, evaluate
from pymc_dobrushin.graph.expr import Expr, call, factors_of, product, substitute, symbol, total, transform
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.functions import FUNCTIONS
from pymc_dobrushin.graph.sources import Reduction, Variable
from pymc_dobrushin.proofs.scan import Scan
from pymc_dobrushin.proofs.slopes import Differences, Slopes, tight

_MAX_PAIRS = 10_000_000


@dataclass(frozen=True)
class _Pull:
    """The energy's derivative in one linear predictor of a family, and that predictor's coefficients."""

    force: Expr
    design: sparse.csr_array


class Energy:
    """Bounds on the derivatives of the energy V = -log density, over the whole space.

    The second derivative in continuous coordinate i and any coordinate j is an entry of `base`, plus
    d a_i a_j for each row a of a design in `swings`, where d lies between 0 and that row's swing.

    Attributes
    ----------
    rough : bool array (sites,)
        Sites in a factor that is not known to be smooth, which is left out of everything else.
    """

    def __init__(self, scan: Scan) -> None:
        self._scan, layout = scan, scan.layout
        self._differences = Differences(scan, dict(layout.graph.bounds))
        self.base = Slopes.zeros((layout.size, layout.size))
        self.swings: list[tuple[sparse.csr_array, np.ndarray]] = []
        self.rough = scan.constrained.copy()
        self._pulls: list[_Pull] = []
        for family in layout.graph.families:
            if not family.is_constraint and not _is_discrete(family.expr):
                for chosen, part in rows.partition(family.expr, family.size):
                    try:
                        self._add(part, len(chosen))
                    except NotSmooth:
                        self.rough[scan.scope(Family(part, len(chosen), family.origin)).indices] = True

    def _add(self, term: Expr, size: int) -> None:
        energy, predictors = _over_predictors(-term)
        moving = {name: node for name, node in predictors.items() if not _is_discrete(node)}
        forces = {name: derivative(energy, name.data[0]) for name in moving}
        continuous = ~self._scan.layout.discrete
        for name, node in moving.items():
            design = self._differences.of(node, size).only(continuous).low
            force = substitute(forces[name], predictors)
            change = self._differences.of(force, size)
            if len(moving) == 1 and np.square(np.diff(design.indptr), dtype=float).sum() <= _MAX_PAIRS:
                ranges = {s.data[0]: enclose(e, self._differences.box) for s, e in predictors.items()}
                bend = enclose(tight(derivative(forces[name], name.data[0])), {}, **ranges)
                least, most = (np.broadcast_to(end, size) for end in bend)
                if np.isfinite(least).all() and (most > least).any():
                    change = change.only(~continuous) + Slopes.between(design, design).scaled((least, least))
                    self.swings.append((design, most - least))
            self.base += change.premultiplied(sparse.csr_array(design.T))
            self._pulls.append(_Pull(force, design))

    @cached_property
    def curvature(self) -> np.ndarray:
        """The least second derivative in each coordinate."""
        return self.base.low.diagonal()

    @cached_property
    def is_normal(self) -> np.ndarray:
        """Coordinates whose conditional is Gaussian with a fixed variance."""
        layout = self._scan.layout
        fixed = self.curvature == self.base.high.diagonal()
        for design, swing in self.swings:
            fixed &= (design != 0).T @ (swing > 0) == 0
        unbounded = np.isneginf(layout.lower) & np.isposinf(layout.upper)
        return fixed & unbounded & ~layout.discrete & ~self.rough[self._scan.site] & (self.curvature > 0)

    @property
    def is_quadratic(self) -> bool:
        return bool(self.is_normal.all() and self.base.is_exact.all())

    def gradient(self, state: np.ndarray) -> np.ndarray:
        values, result = self._scan.layout.values(state), np.zeros(len(state))
        for pull in self._pulls:
            result += np.broadcast_to(evaluate(pull.force, values), pull.design.shape[:1]) @ pull.design
        return result

    def ratios(self) -> sparse.csr_array:
        """Bound |V_ij| / V_ii point by point, in the rows whose curvature is positive."""
        size = len(self.curvature)
        pairs = [_pairs(design, swing) for design, swing in self.swings]
        first, second, ends = self.base.entries
        keys = np.concatenate([first.astype(np.int64) * size + second, *(pair[0] for pair in pairs)])
        keys, edge = np.unique(keys, return_inverse=True)
        row, column = np.divmod(keys, size)
        own, cross, swing = (np.concatenate([np.zeros(0), *(pair[k] for pair in pairs)]) for k in (1, 2, 3))
        floor, ratio = np.where(self.curvature > 0, self.curvature, 1.0)[row], np.zeros(len(keys))
        for sign, end in zip((-1, 1), ends, strict=True):
            fixed = np.bincount(edge[: len(first)], sign * end, len(keys))
            found = _largest_ratio(fixed, floor, edge[len(first) :], sign * cross, own, swing)
            ratio = np.maximum(ratio, found)
        keep = (row != column) & (self.curvature[row] > 0)
        return sparse.csr_array((ratio[keep], (row[keep], column[keep])), shape=(size, size))


def _pairs(design: sparse.csr_array, swing: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each two coordinates i, j of each row: their key, a_i^2, a_i a_j and the row's swing."""
    entries = design.tocoo()
    left, right = rows.join(entries.row, entries.row, design.shape[0])
    keys = entries.col[left].astype(np.int64) * design.shape[1] + entries.col[right]
    return keys, entries.data[left] ** 2, entries.data[left] * entries.data[right], swing[entries.row[left]]


def _largest_ratio(
    above: np.ndarray,
    below: np.ndarray,
    edge: np.ndarray,
    cross: np.ndarray,
    own: np.ndarray,
    swing: np.ndarray,
) -> np.ndarray:
    """Bound (above + sum d cross) / (below + sum d own) on each edge, over 0 <= d <= swing."""
    ratio = np.maximum(above / below, 0.0)
    endless = np.isinf(swing)
    np.maximum.at(ratio, edge[endless], cross[endless] / own[endless])
    swing = np.where(endless, 0.0, swing)
    for _ in range(6):  # Dinkelbach's iteration, which rises to the maximum
        chosen = swing * (cross > ratio[edge] * own)
        top, bottom = (np.bincount(edge, chosen * part, len(ratio)) for part in (cross, own))
        ratio = np.maximum(ratio, (above + top) / (below + bottom))
    with np.errstate(invalid="ignore"):
        gain = np.bincount(edge, swing * np.maximum(cross - ratio[edge] * own, 0), len(ratio))
    return np.fmax(ratio, (above + gain) / below)


def _is_discrete(expr: Expr) -> bool:
    return all(source.discrete for source in expr.upstream if isinstance(source, Variable))


def _over_predictors(term: Expr) -> tuple[Expr, dict[Expr, Expr]]:
    """Write a term in symbols, each for a part with constant slopes in the continuous variables."""
    names: dict[Expr, Expr] = {}

    @cache
    def is_linear(node: Expr) -> bool:
        if _is_discrete(node):
            return True
        if node.op == "read" and node.args[0].is_const:
            source = node.data
            return isinstance(source, Variable) or (
                isinstance(source, Reduction) and source.kind == "sum" and is_linear(source.term)
            )
        return (node.op == "add" or (node.op == "where" and node.args[0].is_const)) and all(
            map(is_linear, node.args)
        )

    def name(node: Expr) -> Expr | None:
        if node.is_const:
            return node
        if is_linear(node):
            return names.setdefault(
                node, symbol(f"predictor{len(names)}", node.lo, node.hi, node.facts.integer)
            )
        if node.op in ("read", "lookup") or (node.op in FUNCTIONS and FUNCTIONS[node.op].integer):
            raise NotSmooth(node.op)
        return None

    energy = transform(transform(term, _one_exponential), name)
    return energy, {letter: node for node, letter in names.items()}


def _one_exponential(node: Expr) -> Expr | None:
    growing = [pair for pair in factors_of(node) if pair[0].op == "exp"]
    if len(growing) < 2:
        return None
    rest = product(pair for pair in factors_of(node) if pair not in growing)
    return rest * call("exp", total(base.args[0] * power for base, power in growing))
