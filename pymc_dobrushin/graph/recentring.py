"""Change variables in a factor graph, from non-centred effects to their product with their scale."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_dobrushin.graph import families, tensors
from pymc_dobrushin.graph.expr import Expr, call, read
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Recentring:
    """`sites` equal `original * scale[owner]`, and take the original's name and place."""

    original: Variable
    scale: Variable
    owner: np.ndarray

    @cached_property
    def sites(self) -> Variable:
        return replace(self.original)

    @property
    def value(self) -> Expr:
        return self.sites.elements / read(self.scale, self.owner)

    def applied_to(self, graph: FactorGraph) -> FactorGraph:
        found = families.split(
            Tensor(-call("log", read(self.scale, self.owner)), self.owner.shape), self.sites.name
        )
        for family in graph.families:
            expr = tensors.with_values(family.expr, {self.original: self.value})
            found += (
                [family]
                if expr is family.expr
                else families.split(Tensor(expr, (family.size,)), family.origin)
            )
        renamed = {v: self.sites if v is self.original else v for v in graph.variables}
        bounds: dict[Source, Any] = {new: graph.bounds[old] for old, new in renamed.items()}
        return replace(graph, variables=tuple(renamed.values()), bounds=bounds, families=tuple(found))
