"""The sites of a sweep, as the theory sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph.dependence import Dependence, pattern
from pymc_dobrushin.graph.evaluate import Values
from pymc_dobrushin.graph.expr import Expr, coefficient_of, factors_of, product, terms_of
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.layout import Layout
from pymc_dobrushin.graph.sources import Variable

MAX_VALUES = 1024  # an integer site with more is measured by absolute difference
_MAX_LINKS = 200_000_000


def _multiplied_out(family: Family) -> list[Family]:
    """Split s (a + b) into s a and s b, so that a and b do not count as neighbours."""
    scale, term = coefficient_of(family.expr)
    factors = factors_of(term)
    sums = [pair for pair in factors if pair[1] == 1 and len(terms_of(pair[0])[1]) > 1]
    if family.is_constraint or len(sums) != 1 or not np.isfinite([term.lo, term.hi]).all():
        return [family]
    rest, (offset, terms) = product(pair for pair in factors if pair not in sums), terms_of(sums[0][0])
    parts = [scale * offset * rest, *(scale * c * product([(rest, 1), (e, 1)]) for c, e in terms)]
    return [replace(family, expr=part) for part in parts if not part.is_const]


class Scalars(Layout):
    """The scalars of a flat state, and the factors that link them."""

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph)
        self.graph, self.places = graph, self.split(np.arange(self.size))
        self.families = [part for family in graph.families for part in _multiplied_out(family)]
        self.finite = self.discrete & (self.upper - self.lower < MAX_VALUES)

    def values(self, state: np.ndarray) -> Values:
        return Values(self.split(state))

    def box(self, lower: np.ndarray, upper: np.ndarray) -> dict:
        return {variable: (lower[places], upper[places]) for variable, places in self.places.items()}

    def locate(self, scalar: int) -> tuple[Variable, int]:
        variable = self.variables[self.owner(scalar)]
        return variable, int(scalar - self.offset[variable])


@dataclass(frozen=True, eq=False)
class Scan:
    """A site is one scalar, or a block of them that is drawn jointly.

    Attributes
    ----------
    site
        Each scalar's site.
    rank
        Each site's position in the sweep.
    normal
        Whether each site is a block with a Gaussian conditional.
    aliases
        `Coordinates.derived`: the variables that a change of coordinates replaced.
    coords
        For a variable with named dimensions, the labels along each.
    """

    layout: Scalars
    site: np.ndarray
    rank: np.ndarray
    normal: np.ndarray
    aliases: Mapping[Variable, Expr] = field(default_factory=dict)
    coords: Mapping[str, list] = field(default_factory=dict)

    @classmethod
    def of_scalars(cls, layout: Scalars) -> "Scan":
        return cls(layout, np.arange(layout.size), np.arange(layout.size), np.zeros(layout.size, bool))

    @property
    def size(self) -> int:
        return len(self.rank)

    @cached_property
    def members(self) -> sparse.csr_array:
        """Sites by scalars."""
        return pattern(self.site, np.arange(len(self.site)), (self.size, len(self.site)))

    @cached_property
    def first(self) -> np.ndarray:
        """Each site's first scalar."""
        return self.members.indices[self.members.indptr[:-1]]

    @cached_property
    def single(self) -> np.ndarray:
        return np.diff(self.members.indptr) == 1

    @cached_property
    def finite(self) -> np.ndarray:
        return ~(self.members @ ~self.layout.finite)

    @cached_property
    def continuous(self) -> np.ndarray:
        """Sites with a Euclidean metric and a density."""
        return (self.single & ~self.layout.discrete[self.first]) | self.normal

    @cached_property
    def switching(self) -> np.ndarray:
        """Sites with the 0/1 metric."""
        return self.finite | ~(self.single | self.normal)

    @cached_property
    def diameter(self) -> np.ndarray:
        span = (self.layout.upper - self.layout.lower)[self.first]
        return np.where(self.switching, 1.0, span)

    def label(self, site: int) -> str:
        variable, element = self.layout.locate(self.first[site])
        name = variable.label(element)
        if variable.name in self.coords and not variable.transformed:
            index = zip(self.coords[variable.name], np.unravel_index(element, variable.shape), strict=True)
            name = f"{variable.name}[{', '.join(str(labels[i] if labels else i) for labels, i in index)}]"
        return name if self.single[site] else f"block of {self.members[[site]].nnz} from {name}"

    def scope(self, family: Family) -> sparse.csr_array:
        """Which sites each of a family's factors depends on."""
        return self._dependence.of(family.expr, family.size)

    @cached_property
    def scopes(self) -> sparse.csr_array:
        """Factors by sites. Each row of a simplex counts as a factor."""
        found = [self.scope(family) for family in self.layout.families]
        return sparse.vstack([*found, self._simplex_rows], format="csr")

    @cached_property
    def constrained(self) -> np.ndarray:
        """Sites whose support is not simply an interval of their own."""
        found = [self.scope(family) for family in self.layout.families if family.is_constraint]
        return sparse.vstack([*found, self._simplex_rows], format="csr").sum(axis=0) > 0

    @cached_property
    def isolated(self) -> np.ndarray:
        return self.scopes[np.diff(self.scopes.indptr) > 1].sum(axis=0) == 0

    def connected(self, marked: np.ndarray) -> np.ndarray:
        """The scalars that may depend on the marked ones."""
        if not marked.any():
            return marked
        graph = sparse.block_array([[None, self.scopes.T], [self.scopes, None]])
        component = csgraph.connected_components(graph, directed=False)[1][self.site]
        return np.isin(component, component[marked])

    def neighbours(self, chosen: np.ndarray) -> sparse.csr_array:
        """Sites by sites: a one where a chosen site shares a factor with another site."""
        mine = self.scopes[:, np.flatnonzero(chosen)]
        if np.diff(self.scopes.indptr) @ mine.sum(axis=1) > _MAX_LINKS:
            raise UnsupportedModelError(f"its factors link more than {_MAX_LINKS:,} pairs of sites")
        place, other = (mine.T @ self.scopes).nonzero()
        site = np.flatnonzero(chosen)[place]
        return pattern(site[site != other], other[site != other], (self.size, self.size)).astype(float)

    @cached_property
    def _dependence(self) -> Dependence:
        owners = sparse.csr_array(self.members.T)
        return Dependence(
            {variable: owners[places] for variable, places in self.layout.places.items()}, self.size
        )

    @cached_property
    def _simplex_rows(self) -> sparse.csr_array:
        found = [sparse.csr_array((0, self.size), dtype=bool)]
        for variable, places in self.layout.places.items():
            if variable.simplex and variable.size:
                row = np.arange(variable.size) // variable.shape[-1]
                found.append(pattern(row, self.site[places], (row[-1] + 1, self.size)))
        return sparse.vstack(found, format="csr")
