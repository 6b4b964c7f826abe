"""Names that other packages do not promise to keep: each has one home here, and a test of what it means."""

import ast
import ctypes
from pathlib import Path

import arviz as az
import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_dobrushin as dob
from pymc_dobrushin.backend.maths import scipy_function
from pymc_dobrushin.graph.model import initial_point
from tests.small_models import mixed

PACKAGE = Path(dob.__file__).parent
HOMES = {
    "_BaseMixtureRV": "graph/laws.py",
    "_fmt_map": "diagnostics/table.py",
    "_props_dict": "graph/lowering.py",
    "_state_class": "step.py",
    "__pyx_capi__": "backend/maths.py",
    "cgutils": "backend/native.py",
    "dataclass_state": "step.py",
    "inline_logprob": "graph/laws.py",
    "make_initial_point_fn": "graph/model.py",
    "StepMethodState": "step.py",
    "SummaryDataFrame": "diagnostics/table.py",
    "transformed_conditional_logp": "graph/model.py",
}
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


@pytest.mark.parametrize("name", HOMES)
def test_each_name_has_one_home(name):
    assert [path for path, text in SOURCES.items() if name in text] == [HOMES[name]]


def test_every_private_name_is_listed():
    used, own = set(), set()
    for node in (node for text in SOURCES.values() for node in ast.walk(ast.parse(text))):
        match node:
            case ast.Attribute(ctx=ast.Load()):
                used.add(node.attr)
            case ast.ImportFrom():
                used |= {*node.module.split("."), *(alias.name for alias in node.names)}
            case ast.Attribute(attr=name) | ast.Name(id=name, ctx=ast.Store()):
                own.add(name)
            case ast.FunctionDef() | ast.ClassDef():
                own.add(node.name)
    assert {name for name in used - own if name[0] == "_" and not name.endswith("__")} <= HOMES.keys()


def test_a_mixture_s_components_follow_its_generator_and_weights():
    from pymc.distributions.mixture import _BaseMixtureRV

    node = pm.Mixture.dist([0.5, 0.5], [pm.Normal.dist(), pm.Exponential.dist(1)]).owner
    assert isinstance(node.op, _BaseMixtureRV)
    assert [type(x.owner.op).__name__ for x in node.inputs[2:]] == ["NormalRV", "ExponentialRV"]


def test_a_derived_distribution_says_that_it_is_inlined():
    assert pm.CustomDist.dist(dist=lambda size: pt.exp(pm.Normal.dist(size=size))).owner.op.inline_logprob


def test_an_op_is_rebuilt_from_its_properties():
    op = pt.linalg.solve_triangular(pt.matrix(), pt.vector(), lower=True).owner.op.core_op
    assert type(op)(**op._props_dict()) == op
    assert op._props_dict()["b_ndim"] == 1


def test_arviz_keeps_the_digits_to_show_in_its_table():
    draws = az.from_dict({"posterior": {"x": np.random.default_rng(0).normal(size=(4, 100))}})
    assert "mean" in az.summary(draws)._fmt_map


def test_an_initial_point_is_transformed_and_in_the_model_s_order():
    model = mixed()
    point = initial_point(model, initvals={"tau": np.e})
    assert list(point) == [value.name for value in model.value_vars]
    assert point["tau_log__"] == pytest.approx(1)


def test_scipy_exports_its_special_functions():
    function = scipy_function("psi", 1)
    compiled = numba.cfunc("float64(float64)")(lambda x: function(x, 0))
    assert compiled.ctypes(ctypes.c_double(2.5)) == special.psi(2.5)
