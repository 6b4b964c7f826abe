"""Everything that the inequalities need to know about a sweep."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_dobrushin.proofs.metric import Metric
from pymc_dobrushin.proofs.scan import Scan
from pymc_dobrushin.theory import inequalities
from pymc_dobrushin.theory.coefficients import Influence

CONSTRAINED = (
    "the support is not a fixed interval as far as can be proved: it may depend on other sites or have gaps. "
    "Reparameterise, for example by increments in place of ordered values, or `logit_p` in place of `p`"
)
SIMPLEX = "no constants are known for simplex weights that depend on other sites. Rely on mcse_mean and r_hat"
BLOCK = "a block of this kind has no known constants. Sample with blocks=None"


@dataclass(frozen=True, eq=False)
class Constants:
    """The influences for p = 1 and 2.

    `steps` maps states (chains, scalars) to an array (sites, chains): the root mean square distance that
    one update would move each site. `box` holds the bounds on variables within which all this holds.
    """

    scan: Scan
    metric: Metric
    first: Influence
    second: Influence
    steps: Callable[[np.ndarray], np.ndarray]
    box: dict

    @property
    def evidence(self) -> str:
        return self.first.evidence

    @cached_property
    def norm(self) -> float:
        """That of the standardized C^(2) where Theorem 3.1 applies, and otherwise NaN."""
        applies = np.isfinite(inequalities.theorem31_contraction(self.second))
        return self.second.standardized().norm if applies else np.nan

    def distances(self, starts: np.ndarray | None, margin: float = 0.0) -> list[np.ndarray]:
        """For p = 1 and 2, bound each site's standardized distance to the posterior, as (sites, chains).

        With no starts, the bound is for the worst one.
        """
        found = [(self.scan.diameter / influence.units)[:, None] for influence in (self.first, self.second)]
        if starts is None or self.scan.finite.all():
            return found
        steps = self.steps(starts)
        for k, influence in enumerate((self.first, self.second)):
            size = np.fmin(steps + margin * influence.units[:, None], 1e100)
            found[k] = np.minimum(inequalities.start_distance(influence, size), found[k])
        return found

    @cached_property
    def obstacle(self) -> str:
        """Why some sites have no bound."""
        first = self.first
        if causes := explained(first.causes, first.label):
            return causes
        if not np.isfinite(first.r_inf):
            sites = listed(np.flatnonzero(first.drive), first.label)
            return f"no finite bound was proved for the influence on {sites}. Try evidence='estimated'."
        driving = np.argsort(-first.drive, kind="stable")[
            : max(np.sum(first.drive > first.drive.max() / 10), 1)
        ]
        return (
            f"the sites interact too strongly: the {self.evidence} spectral radius is "
            f"{first.spectral_radius:.3g}, and must be below 1. It is driven by "
            f"{listed(driving, first.label)}. Block or reparameterise these, or rely on mcse_mean and r_hat."
        )


def explained(causes: Mapping[str, np.ndarray], label: Callable[[int], str]) -> str:
    found = [f"at {listed(np.flatnonzero(at), label)}, {why}." for why, at in causes.items() if at.any()]
    return " Also, ".join(found)


def listed(sites: np.ndarray, label: Callable[[int], str]) -> str:
    shown = ", ".join(label(int(site)) for site in sites[:3])
    return shown if len(sites) <= 3 else f"{shown} and {len(sites) - 3:,} more"


def structural_causes(scan: Scan, unknown: np.ndarray) -> dict[str, np.ndarray]:
    """Sort sites without constants by what in their support or their blocking stands in the way."""
    layout = scan.layout
    simplex = layout.mask([variable for variable in layout.variables if variable.simplex])[scan.first]
    return {
        SIMPLEX: unknown & simplex,
        CONSTRAINED: unknown & scan.constrained & ~simplex,
        BLOCK: unknown & ~scan.single & ~scan.normal & ~scan.constrained,
    }


def assemble(
    scan: Scan,
    evidence: str,
    matrices: tuple[sparse.csr_array, sparse.csr_array],
    constants: np.ndarray,
    causes: Mapping[str, np.ndarray],
    **details: Any,
) -> list[Influence]:
    """Return the two influences, with infinite rows and constants at the sites in `causes`."""
    unknown = np.logical_or.reduce([np.zeros(scan.size, bool), *causes.values()])
    found = []
    for p, (matrix, constant) in enumerate(zip(matrices, constants, strict=True), start=1):
        matrix = sparse.csr_array(matrix, copy=True)
        lost = np.isnan(matrix.data) | np.repeat(unknown, np.diff(matrix.indptr))
        matrix.data[lost] = np.inf
        extra = {name: value[p - 1] for name, value in details.items()}
        constant = np.where(unknown, np.inf, constant)
        found.append(Influence(matrix, constant, p, evidence, scan.rank, scan.label, causes=causes, **extra))
    return found


def second_order(scan: Scan, distances: sparse.csr_array) -> sparse.csr_array:
    """Turn the rows of C^(1) that have the 0/1 metric into those of C^(2).

    W_2 is then the root of W_1, so its ratio to a small continuous move has no bound.
    """
    result = distances.copy()
    is_switch = np.repeat(scan.finite, np.diff(result.indptr)) & (result.data > 0)
    result.data[is_switch] = np.where(scan.continuous[result.indices], np.inf, np.sqrt(result.data))[
        is_switch
    ]
    return result
