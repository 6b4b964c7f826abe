"""What is true of a random variable's law, though its dtype, transform and log density do not say so."""

from typing import Any

import numpy as np
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_dobrushin.errors import UnsupportedModelError

_ROUNDINGS = {"Floor", "Ceil", "RoundHalfToEven", "RoundHalfAwayFromZero"}
_IMAGES = {"Sigmoid": (0.0, 1.0), "Exp": (0.0, np.inf)}


def _is_censored(rv: Any) -> bool:
    return type(rv.owner.op).__name__ in ("CensoredRV", "DimCensoredRV")


def _parts(rv: Any) -> list[Any]:
    """The unnamed random variables that this one wraps."""
    inputs = rv.owner.inputs
    return inputs[:1] if _is_censored(rv) else inputs[2:] if isinstance(rv.owner.op, _BaseMixtureRV) else []


def _is_random(x: Any) -> bool:
    return any(isinstance(y.type, RandomType) for y in ancestors([x]))


def _steps(rv: Any) -> list[str]:
    """For a law that is given as a function of others, the Ops applied to their draws, the last one first."""
    op = rv.owner.op
    if not getattr(op, "inline_logprob", False):
        return []
    return [
        type(getattr(x.owner.op, "scalar_op", x.owner.op)).__name__
        for x in ancestors([op.fgraph.outputs[rv.index]])
        if x.owner and _is_random(x)
    ]


def is_discrete(rv: Any) -> bool:
    """Rounding, and truncating or censoring a count, can give whole numbers a float dtype."""
    op = rv.owner.op
    dtype = op.base_rv_op.dtype if isinstance(op, TruncatedRV) else rv.dtype
    if "float" not in dtype or _ROUNDINGS.intersection(_steps(rv)[:1]):
        return True
    return bool(_parts(rv)) and all(map(is_discrete, _parts(rv)))


def is_constant(rv: Any) -> bool:
    return isinstance(rv.owner.op, DiracDeltaRV) and not _is_random(rv)


def _has_atoms(rv: Any) -> bool:
    is_flattened = (_ROUNDINGS | {"Clip", "Maximum", "Minimum"}).intersection(_steps(rv))
    is_point = isinstance(rv.owner.op, DiracDeltaRV) or is_discrete(rv)
    return bool(is_flattened) or is_point or _is_censored(rv) or any(map(_has_atoms, _parts(rv)))


def refuse_atoms(rv: Any) -> None:
    """A density says nothing of a continuous variable's point masses, so no update would visit them."""
    if not (is_discrete(rv) or is_constant(rv)) and _has_atoms(rv):
        raise UnsupportedModelError(
            f"{rv.name!r} is a free continuous variable with point masses, as a censored, hurdle or "
            "spike-and-slab law has. Build it in a pm.Deterministic instead: clip a continuous variable, "
            "or multiply one by a Bernoulli."
        )


def conditions(rv: Any, value: Any) -> list[Any]:
    """PyTensor tests that hold on the support."""
    # From pymc-extras, whose log density only indexes the transition matrix.
    if type(rv.owner.op).__name__ == "DiscreteMarkovChainRV":
        return [value >= 0, value < rv.owner.inputs[0].shape[-1]]
    ends = [_IMAGES[step] for step in _steps(rv)[:1] if step in _IMAGES]
    return [test for lower, upper in ends for test in (value >= lower, value <= upper)]
