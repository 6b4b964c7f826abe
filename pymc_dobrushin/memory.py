"""Refuse a model or a trace that would not fit in memory, before any of it is made."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from pymc_dobrushin import trace
from pymc_dobrushin.errors import UnsupportedModelError

MAX_SITES = 20_000_000
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _declared_size(model: Any, rv: Any) -> int:
    """The size that `shape` or `dims` gives. An axis as long as some data in memory counts as one."""
    labels = [model.coords.get(dim) for dim in model.named_vars_to_dims.get(rv.name, ())]
    return max(math.prod(n or 1 for n in rv.type.shape), math.prod(len(axis) for axis in labels if axis))


def check_sites(model: Any) -> None:
    if (sites := sum(_declared_size(model, rv) for rv in model.free_RVs)) > MAX_SITES:
        raise UnsupportedModelError(f"The model has {sites:,} unknowns, and the limit is {MAX_SITES:,}.")


def available() -> int:
    """Bytes of free memory. In a container psutil sees the host's, so its limit counts too."""
    free = psutil.virtual_memory().available
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return free


def allocate(chains: int, draws: int, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """An array of 8-byte numbers for each variable's draws."""
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    needed = 8 * chains * draws * (sum(sizes.values()) + len(trace.STATS))
    if needed <= available():
        with suppress(MemoryError):
            return {name: np.empty((chains, draws, *shape)) for name, shape in shapes.items()}
    largest = max(sizes, key=sizes.__getitem__)
    raise MemoryError(
        f"The trace would take {needed / 1e9:,.1f} GB, more than is free: {chains} chains of {draws:,} "
        f"draws, with {sizes[largest]:,} numbers a draw for {largest!r}. Leave large variables out of "
        "`var_names`, or ask for fewer `draws` and thin with `SystematicGibbs(sweeps=...)`."
    )
