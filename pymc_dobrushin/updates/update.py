"""What every kind of update produces."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pymc_dobrushin.backend.program import Stage
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.sources import Variable


class DoesNotFit(Exception):
    """This kind of update cannot serve these sites, for the reason given."""


@dataclass(frozen=True)
class Sites:
    """Some elements of a variable, and the number of the site that each belongs to."""

    variable: Variable
    elements: np.ndarray
    site: np.ndarray


@dataclass(frozen=True, eq=False)
class Update:
    """The update of some sites, one class after another.

    Attributes
    ----------
    name
        The kind of update, as `step.plan` shows it.
    exact
        Whether each site is drawn from its conditional law, whatever its last value.
    members
        The elements that it moves. Elements with the same site number are drawn jointly, and sites
        are drawn in the order of their numbers.
    stages
        The kernels to run for each class.
    classes
        The number of classes. The sites of one class are conditionally independent.
    label
        The name of the site that a kernel's failure code refers to.
    maintains
        The derived sources that the stages keep up to date.
    collapsed
        Whether some other variable is summed out of the conditional.
    together
        Spans of classes that are conditionally independent of one another too.
    """

    name: str
    exact: bool
    members: tuple[Sites, ...]
    stages: tuple[Stage, ...]
    classes: int
    label: Callable[[int], str]
    maintains: frozenset[Source] = field(default_factory=frozenset)
    note: str = ""
    collapsed: bool = False
    together: tuple[tuple[int, int], ...] = ()

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(member.variable for member in self.members))

    @property
    def size(self) -> int:
        return max(int(member.site.max(initial=-1)) for member in self.members) + 1

    @property
    def compiled(self) -> bool:
        """Whether no Python runs per site."""
        return not any(stage.call.runs_python for stage in self.stages)

    @property
    def reads(self) -> list[Source]:
        return list(dict.fromkeys(source for stage in self.stages for source in stage.call.sources))
