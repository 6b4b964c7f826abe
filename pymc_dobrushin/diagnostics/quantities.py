"""The quantities whose means are bounded, and their Lipschitz constants."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph.evaluate import Values, enclose, evaluate
from pymc_dobrushin.graph.expr import Expr
from pymc_dobrushin.proofs.record import Constants
from pymc_dobrushin.proofs.scan import Scan
from pymc_dobrushin.proofs.slopes import Differences, Slopes
from pymc_dobrushin.theory import inequalities


@dataclass(frozen=True)
class Observable:
    """A function of your own, whose posterior mean is to be bounded.

    Parameters
    ----------
    f : callable
        Takes one draw, as a dict of arrays by variable name, and returns a number.
    lipschitz : float
        A constant with ``abs(f(x) - f(y)) <= lipschitz * norm(x - y)``. It is taken on trust.
    norm : {"l2", "l1"}
        The norm, over all elements of the variables that `f` is given.
    var_names : sequence of str, optional
        Those variables; by default the model's free ones. Naming fewer narrows the bound.
    """

    f: Callable[[Mapping[str, np.ndarray]], Any]
    lipschitz: float
    norm: str = "l2"
    var_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise TypeError("f must be a function of one draw")
        if not 0 < self.lipschitz < np.inf:
            raise ValueError(f"lipschitz must be a positive number, not {self.lipschitz!r}")
        if self.norm not in ("l1", "l2"):
            raise ValueError(f"norm must be 'l1' or 'l2', not {self.norm!r}")


@dataclass(frozen=True)
class Part:
    """The rows of some expressions; or, with an `observable`, one row that is its function of them."""

    exprs: Sequence[tuple[Expr, int]]
    observable: Observable | None = None


@dataclass(frozen=True)
class Sensitivity:
    """How the rows depend on the sites, and the parts of their bounds that no draw affects.

    `weights` holds the gradients, which are valid in the `linear` rows.
    """

    lipschitz: sparse.csr_array
    bounded: np.ndarray
    weights: sparse.csr_array
    linear: np.ndarray
    alpha: np.ndarray
    resolvent: np.ndarray
    remark33: np.ndarray


class Quantities:
    """Scalar functions of the state, one a row, each between `low` and `high`."""

    def __init__(self, scan: Scan, parts: Sequence[Part]) -> None:
        self._scan, self._parts, self._known = scan, parts, dict[Constants, Sensitivity]()
        box, ends = dict(scan.layout.graph.bounds), [np.zeros((2, 0))]
        for part in parts:
            if part.observable:
                ends.append(np.array([[-np.inf], [np.inf]]))
            else:
                ends += [
                    np.array([np.broadcast_to(end, n) for end in enclose(e, box)]) for e, n in part.exprs
                ]
        self.low, self.high = np.hstack(ends)
        self.size = len(self.low)

    def at(self, values: Values) -> np.ndarray:
        """The rows' values at a state, and NaN for an observable."""
        found = [
            np.full(1, np.nan)
            if part.observable
            else np.concatenate([np.broadcast_to(evaluate(e, values), n) for e, n in part.exprs])
            for part in self._parts
        ]
        return np.concatenate(found)

    def under(self, constants: Constants) -> Sensitivity:
        if constants not in self._known:
            self._known = dict(list(self._known.items())[:2]) | {constants: self._sensitivity(constants)}
        return self._known[constants]

    def _sensitivity(self, constants: Constants) -> Sensitivity:
        scan, units = self._scan, constants.second.units
        differences = Differences(scan, constants.box)
        blocks = []
        for part in self._parts:
            slopes = Slopes(
                sparse.vstack([_slopes(differences, scan, *e).packed for e in part.exprs], format="csr")
            )
            sizes = constants.metric.gather(slopes)
            if (observable := part.observable) is None:
                blocks.append((sizes, slopes.low, slopes.is_exact, np.full(sizes.shape[0], np.inf)))
                continue
            sizes, power = sizes * observable.lipschitz, 2 if observable.norm == "l2" else 1
            row = sparse.csr_array(sizes.power(power).sum(axis=0)[None] ** (1 / power))
            # An operator norm is at most the root of the largest row sum times the largest column sum.
            operator = (
                np.sqrt((sizes @ units).max() * (sizes.sum(axis=0) * units).max()) if power == 2 else np.inf
            )
            blocks.append(
                (row, sparse.csr_array((1, scan.layout.size)), np.array([False]), np.array([operator]))
            )
        lipschitz, weights = (sparse.vstack([block[k] for block in blocks], format="csr") for k in (0, 1))
        linear, operator = (np.concatenate([block[k] for block in blocks]) for k in (2, 3))
        bounded = np.isfinite(lipschitz.sum(axis=1))
        lipschitz.data[~np.isfinite(lipschitz.data)] = 1.0
        alpha = np.minimum(np.sqrt(lipschitz.power(2) @ units**2), operator)
        variances = (
            f(constants.first, lipschitz)
            for f in (inequalities.resolvent_variance, inequalities.remark33_variance)
        )
        return Sensitivity(lipschitz, bounded, weights, linear & bounded, alpha, *variances)


def _slopes(differences: Differences, scan: Scan, expr: Expr, size: int) -> Slopes:
    try:
        return differences.of(expr, size)
    except UnsupportedModelError:  # too many pairs to hold
        return Slopes.of(np.arange(size), np.zeros(size, int), (-np.inf, np.inf), (size, scan.layout.size))
