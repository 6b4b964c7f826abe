"""A step's arguments, checked and reduced to names and numbers that a trace can hold."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm

from pymc_dobrushin.graph.sources import Variable

# A variable's name, and the index of one of its elements or None for them all.
type Entry = tuple[str, tuple[int, ...] | None]


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{name}` must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"`{name}` must be at least {least}, not {value}.")
    return int(value)


def model_of(model: Any) -> Any:
    """This model, or that of the ``with`` block."""
    if model is not None and not hasattr(model, "free_RVs"):
        raise TypeError(f"`model` must be a PyMC model, not {model!r}.")
    return pm.modelcontext(model)


def generator(name: str, seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(
            f"`{name}` must be an integer from 0, a list of them or a Generator, not {seed!r}."
        ) from None


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def free_name(model: Any, variable: Any, argument: str, allowed: Iterable[str] | None = None) -> str:
    """The name of a free variable that an argument gives by name, by itself or by its value variable."""
    for rv in model.free_RVs:
        value = model.rvs_to_values[rv]
        if (
            variable in (rv.name, value.name)
            if isinstance(variable, str)
            else variable is rv or variable is value
        ):
            if allowed is not None and rv.name not in allowed:
                raise ValueError(f"`{argument}` names {rv.name!r}, which is not among this step's `vars`.")
            return rv.name
    free = ", ".join(rv.name for rv in model.free_RVs)
    raise ValueError(f"`{argument}` names {variable!r}, which is not a free variable of the model ({free}).")


def _entry(model: Any, item: Any, allowed: Iterable[str]) -> Entry:
    index = None
    if isinstance(item, str) and item not in model.named_vars:
        if found := re.fullmatch(r"(.+)\[(-?\d+(?:, *-?\d+)*)\]", item, re.DOTALL):
            item, index = found[1], found[2].split(",")
    elif isinstance(item, tuple) and len(item) == 2:
        item, index = item[0], _as_list(item[1])
        if not all(isinstance(i, Integral) for i in index):
            raise TypeError(f"`order` needs integers to index {item!r}, not {index!r}.")
    return free_name(model, item, "order", allowed), None if index is None else tuple(map(int, index))


@dataclass(frozen=True)
class Settings:
    """What decides the chain, besides the model. `blocks` is "auto", None, or groups of names."""

    names: tuple[str, ...] = ()
    sweeps: int = 1
    order: tuple[Entry, ...] = ()
    blocks: str | tuple[tuple[str, ...], ...] | None = "auto"
    exact: bool = False

    @classmethod
    def parse(
        cls,
        model: Any,
        vars: Any = None,
        sweeps: Any = 1,
        order: Any = None,
        blocks: Any = "auto",
        exact: Any = False,
    ) -> "Settings":
        every = [rv.name for rv in model.free_RVs]
        chosen = every if vars is None else [free_name(model, v, "vars", every) for v in _as_list(vars)]
        if not chosen:
            raise ValueError("There are no free variables to sample: `vars`, or the model, has none.")
        if not isinstance(exact, bool | np.bool_):
            raise TypeError(f"`exact` must be True or False, not {exact!r}.")
        if blocks is not None and not (isinstance(blocks, str) and blocks == "auto"):
            if not isinstance(blocks, list | tuple) or not all(
                isinstance(g, list | tuple) and g for g in blocks
            ):
                raise ValueError(
                    f'`blocks` must be "auto", None or a list of lists of variables, not {blocks!r}.'
                )
            blocks = tuple(tuple(free_name(model, v, "blocks", chosen) for v in group) for group in blocks)
            _refuse_repeats("blocks", [name for group in blocks for name in group])
        entries = tuple(_entry(model, item, chosen) for item in ([] if order is None else _as_list(order)))
        _refuse_repeats("order", entries)
        names = tuple(name for name in every if name in chosen)
        return cls(names, whole_number("sweeps", sweeps, 1), entries, blocks, bool(exact))

    def listed_elements(self, variable: Variable) -> list[int]:
        """The flat elements of a variable that `order` names one by one."""
        elements = []
        for name, index in self.order:
            if name == variable.name and index is not None:
                shape = variable.shape
                if len(index) != len(shape) or not all(
                    -n <= i < n for i, n in zip(index, shape, strict=True)
                ):
                    raise ValueError(f"`order` names {name}{list(index)}, but {name!r} has shape {shape}.")
                elements.append(int(np.ravel_multi_index(index, shape, mode="wrap")))
        _refuse_repeats("order", [variable.label(element) for element in elements])
        return elements

    def to_json(self) -> str:
        """Only what differs from the defaults, since every draw of a trace repeats it."""
        changed = {key: value for key, value in vars(self).items() if value != getattr(Settings, key)}
        return json.dumps(changed, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        return cls(**{key: frozen(value) for key, value in json.loads(text).items()})


def _refuse_repeats(argument: str, items: Sequence[Any]) -> None:
    seen = set()
    for item in items:
        if item in seen:
            raise ValueError(f"`{argument}` names {item[0] if isinstance(item, tuple) else item!r} twice.")
        seen.add(item)
