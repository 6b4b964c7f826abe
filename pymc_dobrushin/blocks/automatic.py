"""`blocks="auto"`: try each kind of block in turn."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

import networkx as nx
import numpy as np

from pymc_dobrushin.blocks import indicators, labels, linear, stretches
from pymc_dobrushin.blocks.forest import forest_draw
from pymc_dobrushin.blocks.sweep import Sweep
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.recentring import Recentring
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.proofs.certify import has_bound_by_single_sites
from pymc_dobrushin.updates.update import DoesNotFit


def _label(sweep: Sweep, family: Family) -> None:
    graph = labels.labelled(sweep.graph, family)
    served = [v for v in sweep.free if v in family.expr.upstream and not v.discrete]
    if served and not has_bound_by_single_sites(sweep.graph, served):
        sweep.graph = sweep.marginal = graph
        sweep.labels.append(graph.variables[-1])
        sweep.notes[graph.variables[-1]] = labels.NOTE


def _connected(graph: FactorGraph, variables: Sequence[Variable]) -> list[list[Variable]]:
    links = nx.empty_graph(variables)
    for family in graph.families:
        nx.add_path(links, [v for v in family.expr.upstream if v in links])
    return [sorted(part, key=lambda variable: variable.serial) for part in nx.connected_components(links)]


def _claim_forest(sweep: Sweep, variables: Sequence[Variable]) -> None:
    graph, build = sweep.marginal, cache(partial(forest_draw, variables=variables))
    neighbours = graph.neighbours(variables)
    # Among other finite variables, single sites are what locks are found in and bounds are proved for.
    if any(v.discrete for v in neighbours) or graph.neighbours(variables, constraints_only=True):
        raise DoesNotFit("its sites are tied to others")
    build(graph)
    # With no neighbours each tree is drawn afresh, which has a certified bound of its own.
    if neighbours and has_bound_by_single_sites(graph, variables):
        sweep.notes |= dict.fromkeys(variables, linear.CERTIFIED)
    else:
        sweep.claim(variables, build)


def _choose_discrete(sweep: Sweep) -> None:
    for family in sweep.graph.families:
        with suppress(DoesNotFit):
            _label(sweep, family)
    for variable in [v for v in sweep.free if v.discrete and np.isinf(v.facts.hi)]:
        with suppress(DoesNotFit):
            sweep.sum_out(variable)
    for switch, value in indicators.partners(sweep.marginal, sweep.free):
        if switch in sweep.free and value in sweep.free:
            with suppress(DoesNotFit):
                sweep.claim([switch, value], partial(indicators.indicator_draw, switch=switch, value=value))
    for variables in _connected(sweep.marginal, [v for v in sweep.free if v.discrete]):
        with suppress(DoesNotFit):
            _claim_forest(sweep, variables)


def choose(sweep: Sweep) -> None:
    _choose_discrete(sweep)
    states = sweep.pilot(groups := linear.find_groups(sweep.marginal, sweep.free))
    # New coordinates, unlike an extra move, keep whitened directions right as the scale varies.
    for stretch in stretches.find(sweep.marginal, sweep.free):
        if stretch.way < 0 and stretch.effect in sweep.free and stretch.pays(states()):
            sweep.recentre(Recentring(stretch.effect, stretch.scale, stretch.owner))
    if sweep.recentrings:
        states = sweep.pilot(groups := linear.find_groups(sweep.marginal, sweep.free))
    for stretch in stretches.find(sweep.marginal, sweep.free):
        if stretch.way > 0 and stretch.pays(states()):
            sweep.extras.append(partial(stretch.update, whitenings=sweep.whitenings, exact=sweep.exact))
    for choice in [linear.choose(hessian, states, sweep.start) for hessian in groups]:
        sweep.adopt(choice)
