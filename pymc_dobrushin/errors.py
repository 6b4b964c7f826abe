"""The exceptions of this package. Each takes one message, so that it survives a worker process."""

from pymc.exceptions import SamplingError


class UnsupportedModelError(ValueError):
    """The model cannot be sampled correctly, and was refused before sampling."""


class ConditionalError(SamplingError):
    """A site had no proper conditional law at a state that the chain reached."""
