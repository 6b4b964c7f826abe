"""Choose the best update for a move: the first on a list that fits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pymc_dobrushin.updates import by_density, closed_forms, enumeration
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.update import DoesNotFit, Update


def best_update(site: Conditional, exact: bool = False) -> Update:
    """`exact` rules out slice updates. The update's note says why none before it fitted."""
    kinds: list[Callable[[Conditional], Update]]
    if site.x.facts.integer:
        kinds, last_resort = [enumeration.binary, enumeration.categorical], by_density.integer
    else:
        kinds = [
            closed_forms.gamma,
            closed_forms.beta,
            closed_forms.normal,
            by_density.adaptive_rejection,
            partial(by_density.inversion, always=exact),
        ]
        last_resort = by_density.slice_sampling
    reasons: dict[str, None] = {}
    for kind in kinds:
        try:
            update = kind(site)
            break
        except DoesNotFit as reason:
            reasons[str(reason)] = None
    else:
        update = last_resort(site)
    is_closed_form = len(reasons) == 1 and update.name != "adaptive rejection"
    return replace(update, note="" if is_closed_form else "; ".join(filter(None, reasons)))
