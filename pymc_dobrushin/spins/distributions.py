"""The PyMC distributions behind the spin variables. Their log densities leave out the normalising constant.

All take the same parameters: the edges, their weights, beta, the field, each site's least and greatest
value, and a possible state.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete
from pymc.logprob.transforms import Transform
from pytensor.tensor.random.op import RandomVariable


def _only_if(value: Any, *conditions: Any) -> Any:
    for condition in conditions:
        value = pt.switch(pt.all(condition), value, -np.inf)
    return value


def _ends(value: Any, edges: Any) -> tuple[Any, Any]:
    return value.ravel()[edges[:, 0]], value.ravel()[edges[:, 1]]


class SpinsRV(RandomVariable):
    name, dtype = "spins", "int64"

    def rng_fn(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        raise NotImplementedError(
            f"{self.name} variables have no direct draws. To draw from the prior, run SystematicGibbs on the "
            "model without its data."
        )


class IsingRV(SpinsRV):
    name, _print_name = "Ising", ("Ising", r"\operatorname{Ising}")


class PottsRV(SpinsRV):
    name, _print_name = "Potts", ("Potts", r"\operatorname{Potts}")


class ColoringRV(SpinsRV):
    name, _print_name = "Coloring", ("Coloring", r"\operatorname{Coloring}")


class PermutationRV(ColoringRV):
    name, _print_name = "Permutation", ("Permutation", r"\operatorname{Permutation}")

    def rng_fn(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        *_, lower, upper, start, size = parameters
        draws, free = (
            np.array(np.broadcast_to(start, (*(size or ()), start.shape[-1]))),
            np.ravel(lower < upper),
        )
        draws[..., free] = rng.permuted(draws[..., free], axis=-1)
        return draws


class Up(Transform):
    """Holds a spin as 0 or 1, so that its values are a range with no hole in it."""

    name = "up"

    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value > 0).astype("int64")

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.switch(value, 1, -1).astype("int64")

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        lower, upper = (self.forward(bound) for bound in inputs[-3:-1])
        return _only_if(pt.zeros(()), lower <= value, value <= upper)


class _Spins(Discrete):
    @classmethod
    def dist(cls, *parameters: Any, **kwargs: Any) -> Any:
        return super().dist([pt.as_tensor(parameter) for parameter in parameters], **kwargs)


def _rv_op(cls: Any, *parameters: Any, rng: Any = None, **kwargs: Any) -> Any:
    sites = ",".join(f"n{axis}" for axis in range(parameters[-1].ndim))
    field = ",".join(f"f{axis}" for axis in range(parameters[3].ndim))
    op = cls.rv_type(signature=f"(m,e),(m),(),({field}),({sites}),({sites}),({sites})->({sites})")
    return op(*parameters, rng=rng or pt.random.shared_rng(seed=None), return_next_rng=True, **kwargs)[1]


def _start(rv: Any, *parameters: Any) -> Any:
    return parameters[-1]


class IsingDistribution(_Spins):
    rv_type, support_point = IsingRV, _start
    rv_op: Any = classmethod(_rv_op)

    def logp(
        value: Any, edges: Any, weights: Any, beta: Any, field: Any, lower: Any, upper: Any, _: Any
    ) -> Any:
        first, second = _ends(value, edges)
        energy = beta * (weights * first * second).sum() + (field * value).sum()
        return _only_if(energy, lower <= value, value <= upper, pt.neq(value, 0))


class PottsDistribution(_Spins):
    rv_type, support_point = PottsRV, _start
    rv_op: Any = classmethod(_rv_op)

    def logp(
        value: Any, edges: Any, weights: Any, beta: Any, field: Any, lower: Any, upper: Any, _: Any
    ) -> Any:
        colours = pt.clip(value, 0, field.shape[-1] - 1)
        own = field[colours] if field.ndim == 1 else pt.take_along_axis(field, colours[..., None], axis=-1)
        energy = beta * (weights * pt.eq(*_ends(value, edges))).sum() + own.sum()
        return _only_if(energy, lower <= value, value <= upper)


class ColoringDistribution(_Spins):
    rv_type, support_point = ColoringRV, _start
    rv_op: Any = classmethod(_rv_op)

    def logp(value: Any, edges: Any, *parameters: Any) -> Any:
        lower, upper = parameters[-3:-1]
        return _only_if(pt.zeros(()), lower <= value, value <= upper, pt.neq(*_ends(value, edges)))


class PermutationDistribution(_Spins):
    """A colouring of the complete graph, whose density it inherits through its random variable."""

    rv_type = PermutationRV
    rv_op: Any = classmethod(_rv_op)
