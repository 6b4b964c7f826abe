"""The exact law of the Gibbs sampler's sweeps."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist

from pymc_dobrushin.finite.distances import relative_entropy, total_variation
from pymc_dobrushin.finite.law import FiniteLaw
from pymc_dobrushin.plan import Plan, make_plan
from pymc_dobrushin.settings import Settings, whole_number

# Past 2 to this power, rounding would decide the mixing time.
_MAX_DOUBLINGS = 36


@dataclass(frozen=True)
class _Draw:
    """Redraw the state within its group. `weights`, groups by states, holds the conditional laws."""

    group: np.ndarray
    weights: sparse.csr_array

    @property
    def members(self) -> sparse.csr_array:
        count = len(self.group)
        return sparse.csr_array((np.ones(count), (np.arange(count), self.group)))

    def average(self, functions: np.ndarray) -> np.ndarray:
        return (self.weights @ functions)[self.group]


def _check_eps(eps: float) -> None:
    if not 0 < eps < 1:
        raise ValueError(f"`eps` must be between 0 and 1, not {eps}.")


class FiniteChain(FiniteLaw):
    """The Markov chain that `SystematicGibbs` runs on a small discrete model, as matrices.

    Time is in sweeps, whatever the step's `sweeps`. The states, the limits on their number, and the
    functionals are those of `FiniteLaw`.

    Parameters
    ----------
    model : Model, optional
        The model, if not the step's or that of the ``with`` block.
    step : SystematicGibbs, optional
        Its order, blocks and joint moves are followed. By default, those of ``SystematicGibbs()``.
    single_site : bool, default False
        Analyse the textbook sweep instead: one site at a time in the order of `sites`, even where
        hard constraints freeze it.

    Examples
    --------
    >>> with pm.Model():
    ...     spins.Ising("s", spins.lattice((3, 3)), beta=0.3)
    ...     FiniteChain().mixing_time(0.01)
    """

    def __init__(self, model: Any = None, step: Any = None, *, single_site: bool = False) -> None:
        if step is not None and single_site:
            raise ValueError("Pass `step` or `single_site`, not both.")
        if step is not None and not hasattr(step, "current_plan"):
            raise TypeError(f"`step` must be a SystematicGibbs, not {step!r}.")
        if step is not None and model is not None and model.root is not step.model.root:
            raise ValueError("`step` was built for another model.")
        super().__init__(model if step is None else step.model)
        if single_site:
            blocks = list(np.flatnonzero(self._layout.lower < self._layout.upper)[:, None])
        else:
            blocks = list(self._blocks(step.current_plan() if step else self._default_plan()))
        every = np.arange(len(self.sites))
        self._draws = []
        for block in blocks or [every]:
            group, weight = self._given(np.delete(every, block))
            self._draws.append(_Draw(group, sparse.csr_array((weight, (group, np.arange(len(group)))))))
        self._is_random = False

    def _default_plan(self) -> Plan:
        return make_plan(self._lowered, Settings.parse(self._lowered.model))

    def _blocks(self, plan: Plan) -> Iterator[np.ndarray]:
        """The sites of each draw in turn. A pair's move is a joint draw too: its constraint does the rest."""
        offset = {variable.name: start for variable, start in self._layout.offset.items()}
        if left := [name for name in offset if name not in plan.settings.names]:
            raise ValueError(f"`step` leaves out {', '.join(left)}, so it is not the whole chain.")
        for update, classes in plan.schedule:
            sites = np.concatenate([m.elements + offset[m.variable.name] for m in update.members])
            number = np.concatenate([m.site for m in update.members])
            is_whole = classes.indices(update.classes)[:2] == (0, update.classes)
            for site in range(update.size) if is_whole else range(update.size)[classes]:
                yield sites[number == site]

    def random_scan(self) -> "FiniteChain":
        """The chain whose sweep makes as many updates as this one's, each chosen uniformly at random."""
        chain = copy.copy(self)
        chain.__dict__ = {k: v for k, v in vars(self).items() if not hasattr(FiniteChain, k)}
        chain._is_random = True
        return chain

    def _average(self, functions: np.ndarray, backwards: bool = False) -> np.ndarray:
        """P times the columns of a matrix."""
        if self._is_random:
            update = sum(draw.members @ draw.weights for draw in self._draws) / len(self._draws)
            for _ in self._draws:
                functions = update @ functions
            return functions
        for draw in self._draws if backwards else self._draws[::-1]:
            functions = draw.average(functions)
        return functions

    @cached_property
    def transition_matrix(self) -> np.ndarray:
        """P: row i is the law after one sweep from ``states[i]``."""
        return self._average(np.eye(len(self.states)))

    @cached_property
    def adjoint(self) -> np.ndarray:
        """P*, the adjoint of P in L2(stationary), which is the sweep in reverse order."""
        return self._average(np.eye(len(self.states)), backwards=True)

    @cached_property
    def _lumped(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """P between groups of states, which keeps every distance and is several times smaller.

        A sweep forgets its start but for the first draw's group, and leaves the last draw's group
        stationary. Returns the chain of first groups, a sweep from those to last groups, and the
        stationary law of each.
        """
        if self._is_random:
            return self.transition_matrix, self.transition_matrix, self.stationary, self.stationary
        first, last = self._draws[0], self._draws[-1]
        examples = np.unique(first.group, return_index=True)[1]
        onward, out = (self._average(draw.members.toarray())[examples] for draw in (first, last))
        return onward, out, self.stationary @ first.members, self.stationary @ last.members

    @cached_property
    def closed_classes(self) -> list[np.ndarray]:
        """The sets of states that the chain never leaves, as row numbers of `states`."""
        members = sparse.hstack([draw.members for draw in self._draws], format="csr")
        links = sparse.block_array([[None, members], [members.T, None]])
        label = connected_components(links, directed=False)[1][: len(self.states)]
        return np.split(np.argsort(label, kind="stable"), np.cumsum(np.bincount(label))[:-1])

    @property
    def is_ergodic(self) -> bool:
        """Whether every state can be reached from every other. No Gibbs sweep is periodic."""
        return len(self.closed_classes) == 1

    def _require_ergodic(self) -> None:
        if not self.is_ergodic:
            classes = self.closed_classes
            named = [f"{len(c)} with {self.states[c[0]].tolist()}" for c in classes[:4]]
            raise ValueError(
                f"The chain is not ergodic, so it never mixes. Its states fall into {len(classes)} "
                f"`closed_classes`: {', '.join(named)}{', ...' if len(classes) > 4 else ''}."
            )

    def mixing_time(self, eps: float = 0.25) -> int:
        """The fewest sweeps that bring every start within `eps` of stationarity, in total variation."""
        _check_eps(eps)
        self._require_ergodic()
        onward, laws, _, target = self._lumped
        if 1 - self.stationary.min() <= eps:
            return 0
        if total_variation(laws, target).max() <= eps:
            return 1
        # `laws` is always the law after `sweeps` sweeps, and too far. powers[k] makes 2^k sweeps.
        sweeps, powers = 1, [onward]
        while total_variation(later := powers[-1] @ laws, target).max() > eps:
            if len(powers) > _MAX_DOUBLINGS:
                raise ValueError(
                    f"The mixing time exceeds {sweeps:.0e} sweeps, or `eps` is below rounding error."
                )
            laws, sweeps, square = later, 2 * sweeps, powers[-1] @ powers[-1]
            powers.append(square / square.sum(1, keepdims=True))
        for k in reversed(range(len(powers) - 1)):
            if total_variation(later := powers[k] @ laws, target).max() > eps:
                laws, sweeps = later, sweeps + 2**k
        return sweeps + 1

    def _curve(self, distance: Callable[..., Any], worst: float, sweeps: int, start: Any) -> np.ndarray:
        whole_number("sweeps", sweeps, 0)
        if start is not None:
            laws = [np.asarray(start, float)]
            distance(laws[0], self.stationary)
            for _ in range(sweeps):
                laws.append(laws[-1] @ self.transition_matrix)
            return distance(laws, self.stationary)
        curve, (onward, now, _, target) = [worst], self._lumped
        for sweep in range(sweeps):
            now = onward @ now if sweep else now
            curve.append(distance(now, target).max())
        return np.array(curve)

    def total_variation(self, sweeps: int, start: ArrayLike | None = None) -> np.ndarray:
        """The distance from stationarity after 0 to `sweeps` sweeps: from the law `start`, or the worst."""
        return self._curve(total_variation, 1 - self.stationary.min(), sweeps, start)

    def relative_entropy(self, sweeps: int, start: ArrayLike | None = None) -> np.ndarray:
        """H(law | stationary) after 0 to `sweeps` sweeps: from the law `start`, or the worst."""
        return self._curve(relative_entropy, -self._log_stationary.min(), sweeps, start)

    @cached_property
    def spectral_gap(self) -> float:
        """One minus the second largest modulus of an eigenvalue of P, which sets the final rate of decay."""
        onward, _, law, _ = self._lumped
        return max(0.0, 1 - float(np.abs(linalg.eigvals(onward - law)).max())) if self.is_ergodic else 0.0

    @cached_property
    def _contraction(self) -> float:
        """One minus the largest total variation between two rows of P."""
        largest = float(pdist(self._lumped[1], "cityblock").max(initial=0)) / 2
        return 1 - largest if largest < 1 - 1e-12 else 0.0

    @cached_property
    def entropy_decay_rate(self) -> tuple[float, float]:
        """Bounds on the largest delta with H(nu P | mu) <= (1 - delta) H(nu | mu) for every law nu.

        They are one minus the largest total variation between rows of P, and one minus the square of
        its second singular value in L2(stationary). Only the lower one proves a mixing time.
        """
        if not self.is_ergodic:
            return 0.0, 0.0
        _, out, before, after = self._lumped
        scaled = np.sqrt(before)[:, None] * (out - after) / np.sqrt(np.fmax(after, 1e-300))
        return self._contraction, max(self._contraction, 1 - float(linalg.svdvals(scaled)[0]) ** 2)

    def entropy_mixing_time(self, eps: float = 0.25) -> float:
        """The bound on `mixing_time` from entropy decay (Caputo's Lemma 1.2), at the proved rate delta.

        It is 1 + (log(1 / (2 eps^2)) + log log(1 / least probability)) / delta, or infinity if delta is 0.
        """
        _check_eps(eps)
        self._require_ergodic()
        ratio = -self._log_stationary.min() / (2 * eps**2)
        if ratio <= 1:
            return 0.0
        return 1 + math.log(ratio) / self._contraction if self._contraction else math.inf
