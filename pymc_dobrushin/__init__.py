"""A compiled Gibbs sampler for PyMC, with proved error bounds on posterior means."""

from pymc_dobrushin.errors import ConditionalError, UnsupportedModelError
from pymc_dobrushin.sampling import sample
from pymc_dobrushin.step import SystematicGibbs

__all__ = ["ConditionalError", "SystematicGibbs", "UnsupportedModelError", "sample"]
