"""The register of models, each with the way to its answer."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pymc as pm

from validation.moments import Answer


@dataclass(frozen=True)
class Case:
    """A model, and its answer on demand. `effort` multiplies the draws of a model that mixes slowly."""

    model: pm.Model
    answer: Callable[[], Answer]
    effort: int = 1


CASES: dict[str, Callable[..., Case]] = {}


def case(function: Callable[..., Case]) -> Callable[..., Case]:
    """Register a model. Its arguments, if any, are named after the posteriordb data sets that it reads."""
    CASES[function.__name__] = function
    return function


def data_sets(name: str) -> list[str]:
    return list(inspect.signature(CASES[name]).parameters)


def build(name: str, folder: Path | None) -> Case:
    return CASES[name](*(_read(folder / f"{data_set}.json") for data_set in data_sets(name)))


def _read(path: Path) -> SimpleNamespace:
    fields = json.loads(path.read_text())
    return SimpleNamespace(**{key: np.array(v) if isinstance(v, list) else v for key, v in fields.items()})
