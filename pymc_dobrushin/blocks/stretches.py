"""Move a scale together with the effects that it governs, which would otherwise hold it in place.

Centred effects pin their scale when the data are weak, and non-centred ones when they are strong. A stretch
is the scale's update in the other form. It draws from a group of maps, which keeps the posterior.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np
from scipy import sparse

from pymc_dobrushin.backend.loops import Store, assign, row_loop
from pymc_dobrushin.backend.program import buffer
from pymc_dobrushin.blocks import geometry
from pymc_dobrushin.blocks.directions import displacing
from pymc_dobrushin.blocks.linear import is_entangled, is_unconstrained
from pymc_dobrushin.graph import families, rows, tensors
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import ZERO, Expr, call, factors_of, positions, read, terms_of
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.nodes import Facts, Source, walk
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.tensors import Tensor
from pymc_dobrushin.graph.whitening import Whitening
from pymc_dobrushin.updates.update import Sites, Update

MIN_EFFECTS = 3
# A stretch is added if the density bends this many times less along it than along the scale alone.
MIN_GAIN = 2.5


@dataclass(frozen=True, eq=False)
class Stretch:
    """For t > 0, `scale` becomes `scale * t**power`, and `effect - centre` is multiplied by `t**way`.

    Each element of the scale has its own t, and `owner` says which one each element of the effect takes.
    """

    graph: FactorGraph
    scale: Variable
    power: float
    effect: Variable
    way: float
    owner: np.ndarray
    centre: Expr = ZERO

    @cached_property
    def growth(self) -> Variable:
        """t - 1, so that zero changes nothing."""
        size, facts = self.scale.size, Facts(-1, atomless=True, nonzero=True)
        return Variable(name="stretch", size=size, serial=-4, shape=(size,), facts=facts)

    @cached_property
    def images(self) -> dict[Source, Expr]:
        spread = (self.effect.elements - self.centre) * (read(self.growth, self.owner) + 1) ** self.way
        scale = self.scale.elements * (self.growth.elements + 1) ** self.power
        return {self.scale: scale, self.effect: self.centre + spread}

    def _bend(self, state: geometry.State, moved: Sequence[Variable]) -> float:
        heights = []
        # Downward, where the scale has no bound in the way.
        for step in np.array([0, -0.02, -0.04]) / self.power:
            values = Values({**state, self.growth: np.full(self.growth.size, np.expm1(step))})
            new = {v: np.broadcast_to(evaluate(self.images[v], values), v.size) for v in moved}
            heights.append(self.graph.log_density({**state, **new}))
        return 2 * heights[1] - heights[0] - heights[2]

    def pays(self, states: Sequence[geometry.State]) -> bool:
        with np.errstate(all="ignore"):
            alone, both = (
                sum(self._bend(state, moved) for state in states)
                for moved in ([self.scale], [self.scale, self.effect])
            )
        return alone > MIN_GAIN * abs(both)

    def _along(self, aliases: Mapping[Source, Expr]) -> list[families.Family]:
        """The density of t: that of its image, times the Jacobian and the invariant measure dt / t."""
        factor, size = self.growth.elements + 1, self.growth.size
        exponent = self.power + self.way * np.bincount(self.owner, minlength=size) - 1
        terms = [Tensor(exponent * call("log", factor), (size,))] + [
            Tensor(tensors.with_values(tensors.with_values(f.expr, self.images), aliases), (f.size,))
            for f in self.graph.families
            if not f.expr.upstream.isdisjoint(self.images)
        ]
        found = [family for term in terms for family in families.split(term, self.scale.name)]
        if np.isfinite(upper := self.graph.bounds[self.scale][1]).any():
            found += families.require(
                Tensor(call("le", self.images[self.scale], upper), (size,)), self.scale.name
            )
        return found

    def update(self, graph: FactorGraph, whitenings: Sequence[Whitening], exact: bool) -> Update:
        """`graph` is in the coordinates that the whitenings give."""
        aliases: dict[Source, Expr] = {v: w.value(v) for w in whitenings for v in w.originals}
        change = tensors.with_values(self.images[self.effect] - self.effect.elements, aliases)
        held, target, entries = (
            buffer(self.effect.size),
            self.effect,
            sparse.eye_array(self.effect.size).tocoo(),
        )
        for whitening in (w for w in whitenings if self.effect in w.originals):
            entries, target = whitening.displacement(self.effect).tocoo(), whitening.sites
        moves = [
            assign(held, change),
            row_loop(
                [Store(target, 0, entries.data * read(held, entries.col))],
                positions(entries.row),
                entries.row,
                np.array([0, target.size]),
            ),
            assign(self.scale, self.images[self.scale]),
        ]
        members = (
            Sites(v, e, np.zeros(len(e), int))
            for v, e in [(self.scale, np.arange(self.scale.size)), (target, np.unique(entries.row))]
        )
        update = displacing(graph, self.growth, self._along(aliases), moves, exact)
        return replace(
            update,
            name=f"{update.name} stretch",
            members=tuple(members),
            label=lambda _: f"the common scale of {self.scale.name} and {self.effect.name}",
            note="rescales the effects with their scale, which they would hold in place",
        )


def _owners(scale: Expr, effect: Expr, size: int) -> np.ndarray:
    owner = np.zeros(size, int)
    if scale.shape and effect.shape:
        owner[effect.args[0].data] = scale.args[0].data
    return owner


def _is_fixed_read(node: Expr) -> bool:
    return node.op == "read" and node.args[0].is_const


def _non_centred(graph: FactorGraph, scale: Expr, other: Expr) -> Iterator[Stretch]:
    """In `scale * other`, where the other factor reads one variable, or a sum of it."""
    inputs = [source for source in other.upstream if isinstance(source, Variable)]
    if _is_fixed_read(other) and len(inputs) == 1 and (other.data is inputs[0] or not scale.shape):
        yield Stretch(graph, scale.data, 1, inputs[0], -1, _owners(scale, other, inputs[0].size))


def _centred(graph: FactorGraph, scale: Expr, power: float, base: Expr) -> Iterator[Stretch]:
    """In `scale**power * base**2`, where each row of the base has one element of a variable."""
    for c, term in terms_of(base)[1]:
        if _is_fixed_read(term) and isinstance(effect := term.data, Variable) and c.facts.nonzero:
            elements, rest = term.args[0].data.ravel(), base - c * term
            order = np.argsort(elements)
            is_once_each = np.array_equal(elements[order], np.arange(effect.size))
            if is_once_each and rest.upstream.isdisjoint([effect, scale.data]):
                owner, centre = _owners(scale, term, effect.size), rows.take(-rest / c, order)
                yield Stretch(graph, scale.data, -2 / power, effect, 1, owner, centre)


def find(graph: FactorGraph, variables: Sequence[Variable]) -> list[Stretch]:
    """Those that leave some product as it is: at most one for each scale and effect."""
    positive = (v for v in variables if not (v.discrete or v.simplex or graph.bounds[v][0].any()))
    scales = {v for v in positive if not is_entangled(graph, v)}
    effects = {v for v in variables if v.size >= MIN_EFFECTS and is_unconstrained(graph, v)}
    found: list[Stretch] = []
    for node in walk(graph.expressions) if scales and effects else ():
        for (scale, power), (other, own_power) in permutations(factors_of(node), 2):
            if _is_fixed_read(scale) and scale.data in scales:
                found += _non_centred(graph, scale, other) if power == own_power == 1 else ()
                found += (
                    _centred(graph, scale, power, other) if own_power == 2 and power in (-2, -1, 1) else ()
                )
    fitting = (s for s in found if s.effect in effects and s.effect.size >= MIN_EFFECTS * s.scale.size)
    return list({(s.scale, s.effect): s for s in fitting}.values())
