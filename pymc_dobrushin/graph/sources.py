"""The arrays that expressions read: free variables, and values derived from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_dobrushin.graph.expr import Expr, read
from pymc_dobrushin.graph.nodes import Source


@dataclass(eq=False, repr=False, kw_only=True)
class Variable(Source):
    """A free variable. Its elements, in C order, are sites.

    `simplex` marks a variable whose rows along the last axis sum to one. `transformed` marks one
    that is held in the unconstrained space of a transform that has no rule of its own here. `namer`
    names the elements of a variable that the model lacks.
    """

    shape: tuple[int, ...]
    simplex: bool = False
    transformed: bool = False
    namer: Callable[[int], str] | None = None

    @property
    def discrete(self) -> bool:
        return self.facts.integer

    @property
    def elements(self) -> Expr:
        return read(self, np.arange(self.size))

    def label(self, element: int) -> str:
        if self.namer:
            return self.namer(element)
        index = np.unravel_index(element, self.shape)
        return f"{self.name}[{', '.join(map(str, index))}]" if self.shape else self.name


@dataclass(eq=False, repr=False, kw_only=True)
class Reduction(Source):
    """Element k reduces `term` over the rows where `target`, which is sorted, equals k."""

    kind: str
    term: Expr
    target: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return np.searchsorted(self.target, np.arange(self.size + 1))


@dataclass(eq=False, repr=False, kw_only=True)
class Callback(Source):
    """An array that PyTensor computes, from the variables in `inputs`."""

    inputs: tuple[Variable, ...]
    compile: Callable[[], Callable[..., Any]]

    @cached_property
    def function(self) -> Callable[..., Any]:
        return self.compile()

    def __call__(self, values: list[np.ndarray]) -> np.ndarray:
        return np.ravel(self.function(*values)).astype(float)
