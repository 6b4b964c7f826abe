"""Exact analysis of the Gibbs sampler on small discrete models."""

from pymc_dobrushin.finite.chain import FiniteChain
from pymc_dobrushin.finite.distances import relative_entropy, total_variation
from pymc_dobrushin.finite.law import FiniteLaw

__all__ = ["FiniteChain", "FiniteLaw", "relative_entropy", "total_variation"]
