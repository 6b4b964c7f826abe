"""The groups that the user lists in `blocks`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pymc_dobrushin.blocks import linear
from pymc_dobrushin.blocks.forest import forest_draw
from pymc_dobrushin.blocks.indicators import indicator_draw
from pymc_dobrushin.blocks.sweep import Sweep
from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph.affine import NotLinear
from pymc_dobrushin.graph.algebra import NotSmooth
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.hessian import Hessian
from pymc_dobrushin.graph.layout import Layout
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.updates.joint import joint_update
from pymc_dobrushin.updates.update import DoesNotFit, Update


def _enumerated(graph: FactorGraph, variables: Sequence[Variable]) -> Update:
    offset = Layout(graph).offset
    return joint_update(graph, np.concatenate([offset[v] + np.arange(v.size) for v in variables])[None])


def _follow_discrete(sweep: Sweep, group: Sequence[Variable]) -> None:
    discrete, real = ([v for v in group if v.discrete == kind] for kind in (True, False))
    if not real:
        try:
            sweep.claim(group, partial(forest_draw, variables=group))
        except DoesNotFit:
            sweep.claim(group, partial(_enumerated, variables=group))
    elif len(discrete) == 1 and np.isinf(discrete[0].facts.hi):
        sweep.sum_out(discrete[0])
    elif len(group) == 2:
        sweep.claim(group, partial(indicator_draw, switch=discrete[0], value=real[0]))
    else:
        raise DoesNotFit("a mixed block is indicators with coefficients, or counts with rates")


def _refusal(group: Sequence[Variable], reason: Exception) -> UnsupportedModelError:
    cause = reason if isinstance(reason, DoesNotFit) else "their density has no Hessian here"
    return UnsupportedModelError(
        f"`blocks` groups {[variable.name for variable in group]}, which cannot be drawn together: "
        f'{cause}. Leave them out, or use blocks="auto".'
    )


def follow(sweep: Sweep, groups: Sequence[Sequence[Variable]]) -> None:
    real = []
    # Discrete groups come first, since summing counts out changes the others' density.
    for group in sorted(groups, key=lambda group: not any(variable.discrete for variable in group)):
        try:
            if not all(variable in sweep.free for variable in group):
                raise DoesNotFit("one of them is empty, or has sites that `order` lists")
            if any(variable.discrete for variable in group):
                _follow_discrete(sweep, group)
            elif all(linear.is_unconstrained(sweep.marginal, variable) for variable in group):
                real.append(Hessian(sweep.marginal, sorted(group, key=lambda variable: variable.serial)))
            else:
                raise DoesNotFit("continuous variables in a block must have no bounds or constraints")
        except (DoesNotFit, NotLinear, NotSmooth) as reason:
            raise _refusal(group, reason) from None
    states = sweep.pilot(real)
    for choice in [linear.choose(hessian, states, sweep.start, is_forced=True) for hessian in real]:
        sweep.adopt(choice)
