"""PyMC's piecewise formulas, read back as the smooth functions that they compute.

The pieces keep floats accurate, but they hide concavity, and a kernel would evaluate them all.
"""

import numpy as np

from pymc_dobrushin.graph.expr import ONE, Expr, call, terms_of, total, where
from pymc_dobrushin.graph.nodes import walk

_ROOT_TWO = float(np.sqrt(2))


def _normal_tail(test: Expr, yes: Expr, no: Expr) -> Expr | None:
    """`pymc.distributions.dist_math.normal_lccdf`."""
    z = test.args[0]
    if not (test.args[1].equals(0) and yes.op == "log1p"):
        return None
    scaled = call("erfcx", call("divide", where(test, -z, z), _ROOT_TWO))
    below = call("log1p", -call("exp", -(z**2) / 2) * scaled / 2)
    above = call("log", scaled) - z**2 / 2 - np.log(2)
    return call("log_ndtr", -z) if yes is below and no is above else None


def _normal_interval(test: Expr, yes: Expr, no: Expr) -> Expr | None:
    """The tails of `log_diff_normal_cdf`, whose middle piece is already one function."""
    found = [term for _, term in terms_of(no)[1] if term.op == "log_ndtr_difference"]
    if len(found) != 1 or no is not found[0] + np.log(2):
        return None
    is_upper = test.args[0].equals(0)
    near = test.args[1] if is_upper else -test.args[0]
    for far in (node.args[0] for node in walk([yes]) if node.op == "erfcx"):
        ends = (far, near) if is_upper else (-near, -far)
        small, large = (end**2 for end in (ends[::-1] if is_upper else ends))
        tail = call("erfcx", near) - call("exp", small - large) * call("erfcx", far)
        if yes is call("log", tail) - small and found[0].args == tuple(end * _ROOT_TWO for end in ends):
            return no
    return None


def _poisson_limit(test: Expr, yes: Expr, no: Expr) -> Expr | None:
    """A negative binomial of huge shape. Only its ratio of gamma functions needs the limit."""
    threshold, shape = test.args
    if not threshold.equals(1e10):
        return None
    below, terms = call("gammaln", shape), terms_of(no)[1]
    above = [term for c, term in terms if c is ONE and term.op == "gammaln"]
    if len(above) != 1 or not any(term is below and c.equals(-1) for c, term in terms):
        return None
    ratio, count = above[0] - below, above[0].args[0] - shape
    return no - ratio + where(test, count * call("log", shape), ratio)


def switch(test: Expr, yes: Expr, no: Expr) -> Expr:
    for idiom in (_normal_tail, _normal_interval, _poisson_limit) if test.op == "lt" else ():
        if (smooth := idiom(test, yes, no)) is not None:
            return smooth
    return where(test, yes, no)


def subtract(a: Expr, b: Expr) -> Expr:
    """`log(p) - log(1 - p)` of a sigmoid is its argument."""
    offset, terms = terms_of(difference := a - b)
    if len(terms) == 2 and all(term.op == "softplus" for _, term in terms):
        (c, first), (d, second) = terms
        if (c + d).equals(0) and (first.args[0] + second.args[0]).equals(0):
            return total([offset, c * first.args[0]])
    return difference
