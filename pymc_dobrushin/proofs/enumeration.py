"""Exact constants of finite sites, by listing every state of their neighbours, feasible or not."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import Expr, combine, const, substitute, symbol, transform, where
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.functions import REDUCTIONS
from pymc_dobrushin.graph.nodes import walk
from pymc_dobrushin.graph.sources import Reduction, Variable
from pymc_dobrushin.proofs.scan import Scan
from pymc_dobrushin.theory.transport import binary_constant

_MAX_TABLE = 2**21  # entries held at once
_MAX_WORK = 2e9  # entries visited in all
_MAX_INLINED = 20


class _TooWide(Exception):
    """A factor reads too many sites, or reads them in a way that cannot be spelled out."""


@dataclass(frozen=True)
class _Factors:
    """A family in symbols. Row k of `scalars` is what symbol k reads; `site[e]` is in factor `row[e]`."""

    expr: Expr
    is_constraint: bool
    scalars: np.ndarray
    site: np.ndarray
    row: np.ndarray


class Enumeration:
    """Total variation distances and T_1 constants of the finite sites that are small enough.

    Attributes
    ----------
    done, undefined : bool arrays (sites,)
        The sites enumerated, and those of them that some state of their neighbours leaves no law.
    matrix : sparse array (sites, scalars)
    constants : array (sites,)
    """

    def __init__(self, scan: Scan) -> None:
        self._scan, self._layout = scan, scan.layout
        self.done, self.undefined = scan.finite.copy(), np.zeros(scan.size, bool)
        self.constants = np.full(scan.size, 0.25)
        self._factors: list[_Factors] = []
        for family in self._layout.families:
            if any(isinstance(s, Variable) and s.discrete for s in family.expr.upstream):
                self._register(family)
        keys = [self._key(f.site, read[f.row]) for f in self._factors for read in f.scalars]
        self._keys = np.unique(np.concatenate([self._key(scan.site, np.arange(self._layout.size)), *keys]))
        self._starts = np.searchsorted(self._keys, 2 * self._layout.size * np.arange(scan.size + 1))
        self._slots = self._keys % self._layout.size
        self.done &= np.logical_and.reduceat(self._layout.finite[self._slots], self._starts[:-1])
        self._distances = np.zeros(len(self._keys))
        self._enumerate()
        shape = (scan.size, self._layout.size)
        self.matrix = sparse.csr_array((self._distances, self._slots, self._starts), shape=shape)

    def _key(self, site: np.ndarray, scalar: np.ndarray) -> np.ndarray:
        """Sort a site's own scalars before its neighbours."""
        return (2 * site.astype(np.int64) + (self._scan.site[scalar] != site)) * self._layout.size + scalar

    def _register(self, family: Family) -> None:
        try:
            if not all(s.discrete for s in family.expr.upstream if isinstance(s, Variable)):
                raise _TooWide
            parts = list(rows.partition(family.expr, family.size))
            parts = [(chosen, _inlined(part, len(chosen))) for chosen, part in parts]
        except _TooWide:
            self.done[self._scan.scope(family).indices] = False
            return
        for chosen, part in parts:
            size, reads = len(chosen), [node for node in walk([part]) if node.op == "read"]
            if reads:
                scalars = np.stack([self._layout.places[r.data][rows.column(r.args[0], size)] for r in reads])
                site, row = np.divmod(np.unique(self._scan.site[scalars] * size + np.arange(size)), size)
                letters = {r: symbol(f"value{k}", r.lo, r.hi, integer=True) for k, r in enumerate(reads)}
                self._factors.append(
                    _Factors(substitute(part, letters), family.is_constraint, scalars, site, row)
                )

    def _enumerate(self) -> None:
        counts = np.where(self._layout.finite, self._layout.upper - self._layout.lower + 1, 1).astype(int)
        values = np.maximum.reduceat(counts[self._slots], self._starts[:-1])
        slots, own = np.diff(self._starts), np.diff(self._scan.members.indptr)
        self.done &= slots * np.log(np.maximum(values, 2)) <= np.log(_MAX_TABLE)
        group, examples = rows.group_rows([values, slots, own], self._scan.size)
        budget = _MAX_WORK
        for example in sorted(examples, key=lambda site: slots[site] * np.log(values[site])):
            sites = np.flatnonzero((group == group[example]) & self.done)
            shape = (int(values[example]),) * int(slots[example])
            table = int(np.prod(shape)) if len(sites) else 1
            if (work := len(sites) * table * len(shape) * shape[0]) > budget:
                self.done[sites] = False
                continue
            budget -= work
            for start in range(0, len(sites), step := max(_MAX_TABLE // (table * len(shape)), 1)):
                self._compare(sites[start : start + step], shape, int(own[example]))

    def _log_weights(self, sites: np.ndarray, shape: tuple[int, ...], own: int) -> np.ndarray:
        """Return an array (states of the slots, sites)."""
        low, high = self._layout.lower, self._layout.upper
        digits = np.indices(shape, np.int16).reshape(len(shape), -1).T
        weights, feasible = np.zeros((len(digits), len(sites))), np.ones((len(digits), len(sites)), bool)
        for slot in range(own):
            feasible &= digits[:, [slot]] <= (high - low)[self._slots[self._starts[sites] + slot]]
        for factors in self._factors:
            first, last = (np.searchsorted(factors.site, sites, side=side) for side in ("left", "right"))
            if not len(present := np.flatnonzero(last > first)):
                continue
            chosen = rows.ranges(first, last - first)[1]
            site, row, letters = factors.site[chosen], factors.row[chosen], {}
            for k, scalar in enumerate(factors.scalars[:, row]):
                slot = np.searchsorted(self._keys, self._key(site, scalar)) - self._starts[site]
                letters[f"value{k}"] = np.minimum(low[scalar] + digits[:, slot], high[scalar])
            found = evaluate(rows.take(factors.expr, row), Values(), **letters)
            found = np.broadcast_to(found, (len(digits), len(row)))
            starts = np.searchsorted(site, sites[present])
            if factors.is_constraint:
                feasible[:, present] &= np.logical_and.reduceat(found, starts, axis=1)
            else:
                weights[:, present] += np.add.reduceat(found, starts, axis=1)
        return np.where(feasible, weights, -np.inf)

    def _compare(self, sites: np.ndarray, shape: tuple[int, ...], own: int) -> None:
        with np.errstate(all="ignore"):
            weights = self._log_weights(sites, shape, own).reshape(-1, *shape[own:], len(sites))
            laws = np.exp(weights - weights.max(axis=0))
            laws /= laws.sum(axis=0)
            if own == 1 and len(laws) == 2:
                log_odds = np.abs(weights[1] - weights[0]).reshape(-1, len(sites)).min(axis=0)
                self.constants[sites] = binary_constant(log_odds)
        self.undefined[sites] = np.isnan(laws).reshape(-1, len(sites)).any(axis=0)
        for slot in range(own, len(shape)):
            places = self._starts[sites] + slot
            for one, other in combinations(np.moveaxis(laws, slot - own + 1, 0), 2):
                distance = np.abs(one - other).sum(axis=0).reshape(-1, len(sites)).max(axis=0) / 2
                self._distances[places] = np.fmax(self._distances[places], distance)


def _inlined(expr: Expr, size: int) -> Expr:
    """Spell out short reductions, so that the expression reads only fixed elements of variables."""

    def spell(node: Expr) -> Expr | None:
        if node.op != "read":
            return None
        source, index = node.data, node.args[0]
        if not index.is_const or not isinstance(source, Variable | Reduction):
            raise _TooWide
        if isinstance(source, Variable):
            return node
        elements = rows.column(index, size)
        first, counts = source.starts[elements], np.diff(source.starts)[elements]
        if counts.max() > _MAX_INLINED:
            raise _TooWide
        result = nothing = const(REDUCTIONS[source.kind][1])
        for k in range(counts.max()):
            term = rows.take(
                source.term, np.where(k < counts, first + k, np.minimum(first, len(source.target) - 1))
            )
            result = combine(source.kind, result, where(k < counts, _inlined(term, size), nothing))
        return result

    return transform(expr, spell)
