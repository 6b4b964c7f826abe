"""PyMC's own joint log density at untransformed values, and random states at which it is finite.

A state maps each free variable's name to its value on the user's scale. A point is PyMC's: it maps
value variables' names to transformed values. Everything here is interpreted, so nothing compiles.
"""

from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytensor.xtensor
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import ParameterValueError, replace_rvs_by_values
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.tensor.math import Sum


@node_rewriter([Sum])
def _drop_sum_of_scalar(fgraph, node):
    """CAR's logp sums a scalar along its last axis, which NumPy refuses."""
    return node.inputs if node.inputs[0].type == node.outputs[0].type and node.inputs[0].ndim == 0 else None


RAW = Mode("py", RewriteDatabaseQuery(include=["minimum_compile"])).register((in2out(_drop_sum_of_scalar), 1))
STABLE = Mode("py", "fast_run").excluding("fusion", "inplace", "cxx_only", "BlasOpt")


@contextmanager
def interpreted():
    """Keep inner graphs and constant folding away from the compilers too."""
    with (
        pytensor.config.change_flags(mode="FAST_COMPILE", cxx="", traceback__limit=0),
        np.errstate(all="ignore"),
    ):
        yield


def interpret(inputs, outputs, mode=RAW, updates=None):
    with interpreted():
        function = pytensor.function(inputs, outputs, mode=mode, updates=updates, on_unused_input="ignore")

    def call(*values):
        with interpreted():
            return function(*(np.asarray(v, dtype=x.dtype) for x, v in zip(inputs, values, strict=True)))

    return call


def simulator(outputs, seed):
    """A function that gives a new draw of the random `outputs` at each call."""
    updates = collect_default_updates(outputs=outputs)
    reseed_rngs(list(updates), seed)
    return interpret([], outputs, updates=updates)


def _tensor(variable):
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


class LogDensity:
    """`LogDensity(model)(state)`: no Jacobians, and -inf outside the range of a transform.

    `stable=True` applies PyTensor's rewrites, which logits of 40 and the like need, and is slower to build.
    """

    def __init__(self, model, stable=False):
        self.model, self.mode = model, STABLE if stable else RAW
        self.names = [rv.name for rv in model.free_RVs]
        self._inputs = [rv.type(name=rv.name) for rv in model.free_RVs]
        self._values = model.rvs_to_values | dict(zip(model.free_RVs, self._inputs, strict=True))
        with interpreted():
            terms = transformed_conditional_logp(
                model.basic_RVs, rvs_to_values=self._values, rvs_to_transforms={}
            )
            terms += replace_rvs_by_values(model.potentials, rvs_to_values=self._values)
        total = pt.sum([_tensor(term).sum() for term in terms])
        self._logp = interpret(self._inputs, total, self.mode)

    def __call__(self, state):
        try:
            logp = float(self._logp(*self._listed(state)))
        except ParameterValueError:
            return -np.inf
        if logp == -np.inf:
            return logp
        returned = self._shifted(state, {})
        in_range = all(np.allclose(returned[name], state[name], rtol=1e-7, atol=1e-9) for name in returned)
        return logp if in_range else -np.inf

    def to_point(self, state):
        return dict(zip(self._point_names, self._forward(*self._listed(state)), strict=True))

    def to_state(self, point):
        return dict(
            zip(self.names, self._backward(*(point[name] for name in self._point_names)), strict=True)
        )

    def log_jacobian(self, names):
        """A function of a point: the log Jacobian of the named variables' transforms."""
        model, terms = self.model, [pt.zeros(())]
        for rv in map(model.__getitem__, names):
            term = model.rvs_to_transforms[rv].log_jac_det(model.rvs_to_values[rv], *rv.owner.inputs)
            terms.append(_tensor(term).sum())
        function = interpret(model.value_vars, model.replace_rvs_by_values([pt.sum(terms)])[0])
        return lambda point: float(function(*(point[value.name] for value in model.value_vars)))

    def start(self):
        """PyMC's initial state."""
        model = self.model
        with interpreted():
            values = make_initial_point_expression(
                free_rvs=model.free_RVs,
                rvs_to_transforms=model.rvs_to_transforms,
                initval_strategies=model.rvs_to_initial_values,
                return_transformed=False,
            )
        return dict(zip(self.names, simulator(values, 0)(), strict=True))

    def nudge(self, state, name, rng):
        """The state with one variable moved at random. It may have probability zero."""
        value = np.array(state[name])
        if name in self._transforms:
            noise = rng.normal(
                0, 0.5, self.to_point(state)[self.model.rvs_to_values[self.model[name]].name].shape
            )
            value = self._shifted(state, {name: noise})[name]
        elif value.dtype.kind == "f":
            value += rng.normal(0, 0.5, value.shape)
        elif value.size:
            step = rng.choice([-2, -1, -1, 1, 1, 2])
            first, *others = rng.permutation(value.size)
            value.flat[first] += step
            # Only a move that keeps the total can change a Multinomial.
            if others and rng.random() < 0.4:
                value.flat[others[0]] -= step
        return state | {name: value}

    def is_possible(self, state):
        try:
            return bool(np.isfinite(self(state)))
        except IndexError:  # A latent index has left its support.
            return False

    def random_states(self, count, seed=0, tries=4):
        """States of finite log density, along a random walk from the initial one."""
        rng, state, states = np.random.default_rng(seed), self.start(), []
        assert self.is_possible(state), f"the initial state has log density {self(state)}"
        for _ in range(count):
            for name in self.names:
                is_integer = state[name].dtype.kind != "f"
                for _ in range(tries + is_integer * min(state[name].size, 8)):
                    if self.is_possible(proposal := self.nudge(state, name, rng)):
                        state = proposal
                        if not is_integer:
                            break
            states.append(state)
        return states

    def _listed(self, state):
        return [state[name] for name in self.names]

    def _shifted(self, state, shifts):
        """Each transformed variable, taken to PyMC's scale, shifted there and brought back."""
        if not self._transforms:
            return {}
        values = self._round_trip(
            *self._listed(state), *(np.ravel(shifts.get(n, 0)) for n in self._transforms)
        )
        return dict(zip(self._transforms, values, strict=True))

    @cached_property
    def _point_names(self):
        return [self.model.rvs_to_values[rv].name for rv in self.model.free_RVs]

    @cached_property
    def _transforms(self):
        """For each variable that has one: the transform, the variable's value, and the transform's inputs."""
        return {
            rv.name: (transform, self._values[rv], rv.owner.inputs)
            for rv in self.model.free_RVs
            if (transform := self.model.rvs_to_transforms[rv]) is not None
        }

    def _at_values(self, outputs, *more_inputs):
        outputs = replace_rvs_by_values(outputs, rvs_to_values=self._values)
        return interpret([*self._inputs, *more_inputs], outputs, self.mode)

    @cached_property
    def _forward(self):
        moved = {
            name: transform.forward(x, *inputs) for name, (transform, x, inputs) in self._transforms.items()
        }
        return self._at_values([moved.get(x.name, x) for x in self._inputs])

    @cached_property
    def _backward(self):
        values = [self.model.rvs_to_values[rv] for rv in self.model.free_RVs]
        return interpret(values, self.model.replace_rvs_by_values(self.model.free_RVs), self.mode)

    @cached_property
    def _round_trip(self):
        shifts, outputs = [], []
        for transform, x, inputs in self._transforms.values():
            shifts.append(pt.dvector())
            free = transform.forward(x, *inputs)
            flat = _tensor(free).ravel()
            shifted = (flat + shifts[-1][pt.arange(flat.size) % shifts[-1].size]).reshape(_tensor(free).shape)
            shifted = pytensor.xtensor.as_xtensor(shifted, free.dims) if hasattr(free, "dims") else shifted
            outputs.append(transform.backward(shifted, *inputs))
        return self._at_values(outputs, *shifts)
