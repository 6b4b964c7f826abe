"""Lower a PyMC model: its factor graph, and the maps between states and PyMC's points."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.xtensor.basic import XOp

from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph import families, fingerprint, laws, logits, supports, transforms
from pymc_dobrushin.graph.densities import DENSITIES
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.lowering import Lowering
from pymc_dobrushin.graph.nodes import Facts, Source
from pymc_dobrushin.graph.sources import Callback, Variable
from pymc_dobrushin.graph.tensors import Tensor


def initial_point(model: Any, seed: int = 0, initvals: Any = None) -> dict[str, np.ndarray]:
    """PyMC's initial point, interpreted rather than compiled because it is evaluated once."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), np.errstate(all="ignore"):
        return make_initial_point_fn(model=model, overrides=initvals, return_transformed=True)(seed)


def _without_labels(outputs: list[Any]) -> list[Any]:
    if any(variable.owner and isinstance(variable.owner.op, XOp) for variable in ancestors(outputs)):
        return rewrite_graph(outputs, include=("lower_xtensor",), clone=True)
    return outputs


def _refuse_randomness(name: str, logp: Any) -> None:
    shapes = [x for x in ancestors([logp]) if x.owner and isinstance(x.owner.op, Shape | Shape_i)]
    if any(isinstance(x.type, RandomType) and x.owner is None for x in ancestors([logp], shapes)):
        raise UnsupportedModelError(
            f"The log density of {name!r} is itself random, as with pm.Minibatch or pm.Simulator, so it has "
            "no conditional law. Use all the data, or pm.fit or pm.sample_smc."
        )


class LoweredModel:
    """A PyMC model at its present data.

    Attributes
    ----------
    graph : FactorGraph
    start : dict
        PyMC's initial point as a state: a flat float array for each variable.
    point_variables : dict
        For each variable, the array that stands for it in a PyMC point.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._transforms = {rv: model.rvs_to_transforms[rv] for rv in model.free_RVs}
        self._kept = {rv: t for rv, t in self._transforms.items() if not transforms.is_understood(rv, t)}
        self._values = {rv: model.rvs_to_values[rv] for rv in model.basic_RVs}
        for rv in model.free_RVs:
            laws.refuse_atoms(rv)
            self._values[rv] = (self._values[rv] if rv in self._kept else rv).type(name=rv.name)
        logps = transformed_conditional_logp(
            model.basic_RVs,
            rvs_to_values=self._values,
            rvs_to_transforms=self._kept,
            ir_rewriter=logits.rewriter(),
        )
        terms = _without_labels(logps) + self._in_site_terms(model.potentials)
        self._logps = dict(zip(model.basic_RVs + model.potentials, terms, strict=True))
        for rv, logp in self._logps.items():
            _refuse_randomness(rv.name, logp)
        self._shared = fingerprint.shared_inputs(
            [*terms, *model.basic_RVs, *model.deterministics, *model.data_vars]
        )
        self._data = fingerprint.data_digest(self._shared)
        self._initial = initial_point(model)
        self._lower({})
        # A constraint elsewhere can fix a sign, as a Normal scale does, which simplifies the algebra.
        hulls = {v.name: self._facts(v, *self.graph.bounds[v]) for v in self.graph.variables}
        if any(v.facts.lo < 0 <= hulls[v.name].lo for v in self.graph.variables):
            self._lower({v.name: self.graph.bounds[v] for v in self.graph.variables})

    @property
    def is_stale(self) -> bool:
        """Whether `pm.set_data` has changed anything since."""
        return fingerprint.data_digest(self._shared) != self._data

    @cached_property
    def fingerprint(self) -> str:
        names = tuple(self.model.rvs_to_values[rv].name for rv in self.model.free_RVs)
        return fingerprint.digest(names, fingerprint.graph_digest(list(self._logps.values())))

    def _in_site_terms(self, outputs: list[Any]) -> list[Any]:
        if any(variable in self._values for variable in ancestors(outputs)):
            outputs = replace_rvs_by_values(outputs, rvs_to_values=self._values, rvs_to_transforms=self._kept)
        return _without_labels(list(outputs))

    def lower(self, output: Any) -> Tensor:
        """Any function of the model's variables, such as a Deterministic, on the user's own scale."""
        return self._lowering(self._in_site_terms([output])[0])

    def _families(self, rv: Any) -> list[Family]:
        densities = None
        if rule := DENSITIES.get(type(rv.owner.op)) if rv in self._values and rv not in self._kept else None:
            parameters = self._in_site_terms(list(rv.owner.op.dist_params(rv.owner)))
            densities = rule(self._lowering, self._lowering(self._values[rv]), *parameters)
        densities = densities or [self._lowering(self._logps[rv])]
        found = [family for density in densities for family in families.split(density, rv.name)]
        if rv in self._transforms and rv not in self._kept:
            value = self._values[rv]
            for test in transforms.conditions(rv, self._transforms[rv], value) + laws.conditions(rv, value):
                found += families.require(self.lower(test), rv.name)
        return found

    @staticmethod
    def _facts(variable: Variable, lower: np.ndarray, upper: np.ndarray) -> Facts:
        lo, hi, integer = lower.min(initial=np.inf), upper.max(initial=-np.inf), variable.discrete
        atomless = variable.facts.atomless
        return Facts(float(lo) + 0.0, float(hi), integer, atomless, atomless or lo > 0)

    def _declare(self, rv: Any, serial: int) -> Variable:
        """A variable with no bounds yet, bound to its input; also its start and its point's array."""
        point_value = self.model.rvs_to_values[rv]
        example = self._initial[point_value.name]
        held = Variable(name=point_value.name, size=example.size, serial=serial, shape=example.shape)
        self._lowering.bind(point_value, held, example.ravel())
        transform = None if rv in self._kept else self._transforms[rv]
        backward = point_value if transform is None else transform.backward(point_value, *rv.owner.inputs)
        tensor = self.lower(backward)
        start = evaluate(tensor.flat, Values({**self.start, held: example.ravel().astype(float)}))
        integer = laws.is_discrete(rv)
        atomless = not (integer or laws.is_constant(rv))
        variable = Variable(
            name=rv.name,
            size=tensor.size,
            serial=serial,
            facts=Facts(integer=integer, atomless=atomless, nonzero=atomless),
            shape=tensor.shape,
            simplex=rv not in self._kept and transforms.is_simplex(rv, transform),
            transformed=rv in self._kept,
        )
        self.start[variable] = np.array(np.broadcast_to(start, tensor.size))
        self._from_point[rv.name] = held, tensor.flat
        return variable

    def _lower(self, known: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
        self._lowering = Lowering()
        self.start: dict[Source, np.ndarray] = {}
        self._from_point: dict[str, Any] = {}
        box: supports.Box = {}
        variables = []
        for serial, rv in enumerate(self.model.free_RVs):
            # A variable's own density gives its bounds, and everything else is lowered knowing them.
            free = self._declare(rv, serial)
            self._lowering.bind(self._values[rv], free, self.start[free])
            box[free] = known.get(rv.name, (np.full(free.size, -np.inf), np.full(free.size, np.inf)))
            supports.absorb([f for f in self._families(rv) if f.is_constraint], box)
            if free.simplex:
                box[free] = box[free][0].clip(0), box[free][1].clip(max=1)
            variable = replace(free, facts=self._facts(free, *box[free]))
            box[variable], self.start[variable] = box.pop(free), self.start.pop(free)
            self._lowering.bind(self._values[rv], variable, self.start[variable])
            variables.append(variable)
        found = supports.absorb([family for rv in self._logps for family in self._families(rv)], box)
        opaque = {f.origin for f in found if any(isinstance(s, Callback) for s in f.expr.upstream)}
        fallbacks = {
            rv.name: self._lowering.callback(pm.math.sum(logp))
            for rv, logp in self._logps.items()
            if rv.name in opaque
        }
        self.graph = FactorGraph(tuple(variables), box, tuple(families.merge(found, opaque)), fallbacks)
        self.point_variables = {variable: self._from_point[variable.name][0] for variable in variables}

    def state_of(self, point: Mapping[str, Any]) -> dict[Source, np.ndarray]:
        """The state that a PyMC point, with its transformed values, stands for."""
        values = Values(
            {held: np.ravel(point[held.name]).astype(float) for held, _ in self._from_point.values()}
        )
        for variable in self.graph.variables:
            value = evaluate(self._from_point[variable.name][1], values)
            values[variable] = np.array(np.broadcast_to(value, variable.size))
        return {variable: values[variable] for variable in self.graph.variables}

    def to_point(self, variable: Variable) -> Tensor:
        """The variable's value in a PyMC point, as a function of the state."""
        rv = self.model[variable.name]
        transform, value = self._transforms[rv], self._values[rv]
        return self.lower(
            value if transform is None or rv in self._kept else transform.forward(value, *rv.owner.inputs)
        )
