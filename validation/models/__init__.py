"""The models by topic. Importing this package fills `validation.case.CASES`."""

from validation.models import (
    counts,
    fallback,
    finite,
    hierarchical,
    likelihoods,
    mixtures,
    regression,
    structured,
)

__all__ = [
    "counts",
    "fallback",
    "finite",
    "hierarchical",
    "likelihoods",
    "mixtures",
    "regression",
    "structured",
]
