"""Conditionals, influence, and finite-sample bounds on the error of posterior means."""

from pymc_dobrushin.diagnostics.bounds import add_bounds, mean_bounds, summary
from pymc_dobrushin.diagnostics.conditionals import conditional
from pymc_dobrushin.diagnostics.planning import NoBoundError, draws_needed, influence, mixing_time
from pymc_dobrushin.diagnostics.plots import plot_bounds, plot_conditional, plot_influence
from pymc_dobrushin.diagnostics.quantities import Observable
from pymc_dobrushin.theory.coefficients import Influence

__all__ = [
    "Influence",
    "NoBoundError",
    "Observable",
    "add_bounds",
    "conditional",
    "draws_needed",
    "influence",
    "mean_bounds",
    "mixing_time",
    "plot_bounds",
    "plot_conditional",
    "plot_influence",
    "summary",
]
