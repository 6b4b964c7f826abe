"""Read the sites, and their order, from the sampler's plan."""

from dataclasses import replace

import numpy as np

from pymc_dobrushin.plan import Plan
from pymc_dobrushin.proofs.scan import Scalars, Scan

MAX_NORMAL_BLOCK = 400  # its metric is a dense matrix


def sites_of(plan: Plan, layout: Scalars) -> tuple[Scan, np.ndarray, str]:
    """Return the scan, each scalar's turn in the sweep, and any variables that no scan describes."""
    turn, visits, done = np.zeros(layout.size, int), np.zeros(layout.size, int), 0
    is_normal, is_collapsed = np.zeros((2, layout.size), bool)
    for update, classes in plan.schedule:
        numbers = np.arange(update.size)[classes if update.classes == update.size else slice(None)]
        for member in update.members:
            now = (member.site >= numbers[0]) & (member.site <= numbers[-1])
            scalars = layout.places[member.variable][member.elements[now]]
            turn[scalars] = done + member.site[now]
            is_normal[scalars], is_collapsed[scalars] = update.name == "joint normal", update.collapsed
            np.add.at(visits, scalars, 1)
        done += update.size
    turn[visits == 0] = done + np.arange(np.sum(visits == 0))
    irregular = [v.name for v, at in layout.places.items() if ((visits[at] > 1) | is_collapsed[at]).any()]
    scan = Scan.of_scalars(layout) if irregular else _grouped(layout, turn, is_normal)

    large = scan.normal & (np.diff(scan.members.indptr) > MAX_NORMAL_BLOCK)
    if large.any():
        # Independent Gaussian draws obey the bounds of their single sites too (docs/mathematics.md).
        apart = np.where((large & scan.isolated)[scan.site], np.arange(layout.size), 0)
        scan = _grouped(layout, turn * layout.size + apart, is_normal & ~large[scan.site])

    model = plan.lowered.model
    coords = {
        name: [model.coords.get(dim) for dim in dims]
        for name, dims in model.named_vars_to_dims.items()
        if dims
    }
    return replace(scan, aliases=plan.coordinates.derived, coords=coords), turn, ", ".join(irregular)


def _grouped(layout: Scalars, turn: np.ndarray, is_normal: np.ndarray) -> Scan:
    """Make a site of the scalars of each turn, and number the sites as they come in the state."""
    _, first, rank, counts = np.unique(turn, return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(first)
    return Scan(layout, np.argsort(order)[rank], order, (is_normal[first] & (counts > 1))[order])
