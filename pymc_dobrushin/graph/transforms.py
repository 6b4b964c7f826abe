"""What PyMC's transforms mean on the user's own scale."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.xtensor.type import XTensorType

_FIXED_BOUNDS = {
    "log": (0.0, None),
    "log_exp_m1": (0.0, None),
    "logodds": (0.0, 1.0),
    "circular": (-np.pi, np.pi),
}


def _steps(transform: Any) -> list[Any]:
    if transform is None:
        return []
    return (
        [step for inner in transform.transform_list for step in _steps(inner)]
        if transform.name == "chain"
        else [transform]
    )


def _names(transform: Any) -> list[str]:
    """A user's subclass may do anything, so only PyMC's own classes count by name."""
    return [step.name if type(step).__module__.startswith("pymc.") else "" for step in _steps(transform)]


def is_simplex(rv: Any, transform: Any) -> bool:
    if isinstance(rv.type, XTensorType):
        return _names(transform) == ["simplex"] and transform.core_dim == rv.type.dims[-1]
    return _names(transform) == ["simplex"] or (transform is None and isinstance(rv.owner.op, pm.Dirichlet))


def is_understood(rv: Any, transform: Any) -> bool:
    """Whether `conditions` can say all that the transform implies, so that it need not be applied."""
    match _names(transform):
        case [] | ["interval"] | ["ordered"] | ["log" | "log_exp_m1" | "logodds", "ordered"]:
            return len(_steps(transform)) < 2 or not transform.transform_list[-1].positive
        case [name]:
            return name in _FIXED_BOUNDS or is_simplex(rv, transform)
    return False


def conditions(rv: Any, transform: Any, value: Any) -> list[Any]:
    """PyTensor tests that hold exactly on the transform's image."""
    tests = []
    for step in _steps(transform):
        lower, upper = _FIXED_BOUNDS.get(step.name, (None, None))
        if step.name == "interval":
            is_labelled = isinstance(rv.type, XTensorType)
            lower, upper = (step.lower, step.upper) if is_labelled else step.args_fn(*rv.owner.inputs)
        elif step.name == "simplex":
            lower, upper = 0.0, 1.0
        elif step.name == "ordered":
            rising = value if step.ascending else value[..., ::-1]
            tests.append(rising[..., :-1] < rising[..., 1:])
            lower = 0.0 if step.positive else None
        tests += [] if lower is None else [value >= lower]
        tests += [] if upper is None else [value <= upper]
    return tests
