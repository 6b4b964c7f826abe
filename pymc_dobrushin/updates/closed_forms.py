"""Conditionals that algebra shows to be Normal, Gamma, Beta or Dirichlet."""

from dataclasses import replace

import numpy as np

from pymc_dobrushin.graph.expr import call, factors_of
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.update import DoesNotFit, Update

NOT_CONJUGATE = "no closed form"


def normal(site: Conditional) -> Update:
    x = site.x
    if not site.has_only(x, x**2):
        raise DoesNotFit(NOT_CONJUGATE)
    columns = [site.coefficient(x), site.coefficient(x**2)]
    if site.spans(-np.inf, np.inf):
        return site.from_statistics("normal", columns, "normal.draw_normal")
    # Between bounds, a convex quadratic is a proper density but no normal.
    if not site.is_never_positive(columns[1].edges):
        raise DoesNotFit(NOT_CONJUGATE)
    return site.from_statistics("truncated normal", [*columns, *site.bounds], "normal.draw_truncated_normal")


def gamma(site: Conditional) -> Update:
    """Some power of the site is Gamma: the first for a rate, minus one for a variance."""
    x = site.x
    powers = [basis for basis in site.bases if [base for base, _ in factors_of(basis)] == [x]]
    if len(powers) != 1 or not site.spans(0, np.inf) or not site.has_only(call("log", x), *powers):
        raise DoesNotFit(NOT_CONJUGATE)
    power = factors_of(powers[0])[0][1]
    name = {1: "gamma", -1: "inverse gamma"}.get(power, "generalised gamma")  # type: ignore[call-overload]
    columns = [site.coefficient(call("log", x)), site.coefficient(powers[0])]
    return site.from_statistics(name, columns, "gamma.draw_gamma", float(power))


def beta(site: Conditional) -> Update:
    bases = call("log", site.x), call("log1p", -site.x)
    if not site.spans(0, 1) or not site.has_only(*bases):
        raise DoesNotFit(NOT_CONJUGATE)
    return site.from_statistics("beta", list(map(site.coefficient, bases)), "gamma.draw_beta")


def dirichlet(site: Conditional) -> Update:
    """`site` is every element of a simplex variable."""
    (variable,), basis = site.move.variables, call("log", site.x)
    if not site.spans(0, 1) or not site.has_only(basis) or len(site.classes) > 2:
        raise DoesNotFit("not conjugate to a Dirichlet")
    length = variable.shape[-1]
    update = site.from_statistics("dirichlet", [site.coefficient(basis)], "gamma.draw_dirichlet", length)
    return replace(update, members=tuple(replace(m, site=m.site // length) for m in update.members))
