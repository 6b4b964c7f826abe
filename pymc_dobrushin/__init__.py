"""A compiled Gibbs sampler for PyMC, with proved error bounds on posterior means."""

from pymc_dobrushin import finite, spins
from pymc_dobrushin.diagnostics import (
    Influence,
    NoBoundError,
    Observable,
    add_bounds,
    conditional,
    draws_needed,
    influence,
    mean_bounds,
    mixing_time,
    plot_bounds,
    plot_conditional,
    plot_influence,
    summary,
)
from pymc_dobrushin.errors import ConditionalError, UnsupportedModelError
from pymc_dobrushin.sampling import sample
from pymc_dobrushin.step import SystematicGibbs

__all__ = [
    "ConditionalError",
    "Influence",
    "NoBoundError",
    "Observable",
    "SystematicGibbs",
    "UnsupportedModelError",
    "add_bounds",
    "conditional",
    "draws_needed",
    "finite",
    "influence",
    "mean_bounds",
    "mixing_time",
    "plot_bounds",
    "plot_conditional",
    "plot_influence",
    "sample",
    "spins",
    "summary",
]
