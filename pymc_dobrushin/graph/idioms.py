"""Piecewise and spelled-out formulas, read back as the smooth functions that they compute.

The pieces keep floats accurate, but they hide concavity, and a kernel would evaluate them all.
"""

from itertools import islice

import numpy as np

from pymc_dobrushin.graph.checks import random_states
from pymc_dobrushin.graph.evaluate import evaluate
from pymc_dobrushin.graph.expr import (
    ONE,
    Expr,
    call,
    coefficient_of,
    const,
    factors_of,
    product,
    substitute,
    terms_of,
    total,
    where,
)
from pymc_dobrushin.graph.nodes import walk


def _is_same_function(formula: Expr, smooth: Expr) -> bool:
    """Analytic functions are one if they agree at random states. PyMC respells them too freely to match."""
    agreements = 0
    for values in islice(random_states(formula.upstream | smooth.upstream), 32):
        a, b = np.broadcast_arrays(evaluate(formula, values), evaluate(smooth, values))
        judged = (np.abs(a) < 50) & (np.abs(a) > 1e-6)
        if not np.allclose(a[judged], b[judged], rtol=1e-8, atol=0):
            return False
        if (agreements := agreements + bool(judged.any())) == 2:
            return True
    return False


def _normal_probability(test: Expr, yes: Expr, no: Expr) -> Expr | None:
    """`normal_lccdf` and the tails of `log_diff_normal_cdf`, from `pymc.distributions.dist_math`."""
    if not any(node.op == "erfcx" for node in walk([yes])):
        return None
    if any(term.op == "log_ndtr_difference" for _, term in terms_of(no)[1]):
        return no if _is_same_function(yes, no) else None
    if test.args[1].equals(0) and yes.op == "log1p":
        smooth = call("log_ndtr", -test.args[0])
        return smooth if _is_same_function(where(test, yes, no), smooth) else None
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
    for idiom in (_normal_probability, _poisson_limit) if test.op == "lt" else ():
        if (smooth := idiom(test, yes, no)) is not None:
            return smooth
    return where(test, yes, no)


def multiply(*factors: Expr) -> Expr:
    """`u * sign(u) * f(sign(u))` is a hinge on each side, as in an asymmetric Laplace density."""
    result = product((factor, 1) for factor in factors)
    scale, term = coefficient_of(result)
    for sign in (base for base, power in factors_of(term) if base.op == "sign" and power == 1):
        (u,) = sign.args
        for side in (1, -1):
            rest = term / (sign * (u * side))
            if len(factors_of(rest)) == len(factors_of(term)) - 2 and sign in walk([rest]):
                hinges = (call("max", u * s, 0) * substitute(rest, {sign: const(s)}) for s in (1, -1))
                return scale * side * total(hinges)
    return result


def _is_exponential(expr: Expr) -> bool:
    scale, term = coefficient_of(expr)
    return 0 < scale.lo <= scale.hi < np.inf and (term is ONE or term.op == "exp")


def divide(a: Expr, b: Expr) -> Expr:
    """`exp(u) / (exp(u) + exp(v))` is a sigmoid, which is known to be a probability and log-concave."""
    if not b.is_const and _is_exponential(a) and _is_exponential(rest := b - a):
        return call("sigmoid", call("log", a) - call("log", rest))
    return call("divide", a, b)


def subtract(a: Expr, b: Expr) -> Expr:
    """`log(p) - log(1 - p)` of a sigmoid is its argument."""
    offset, terms = terms_of(difference := a - b)
    if len(terms) == 2 and all(term.op == "softplus" for _, term in terms):
        (c, first), (d, second) = terms
        if (c + d).equals(0) and (first.args[0] + second.args[0]).equals(0):
            return total([offset, c * first.args[0]])
    return difference
