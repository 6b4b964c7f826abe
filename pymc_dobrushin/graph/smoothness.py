"""Bounds on how fast a concave log density's curvature can change with the site's coordinate."""

from functools import partial, reduce
from itertools import combinations

import numpy as np

from pymc_dobrushin.graph import algebra
from pymc_dobrushin.graph.expr import ZERO, Expr, call, const, factors_of, product, summands, terms_of, where

UNKNOWN = const(np.inf)
# The largest third central moment of a law on [0, 1].
_SKEW = 1 / (6 * np.sqrt(3))


def is_quadratic(expr: Expr, x: Expr) -> bool:
    found = algebra.separate(expr)
    return found is not None and all(basis in (x, x**2) or basis.is_const for basis in found)


def third_derivative_bounds(expr: Expr, x: Expr) -> tuple[Expr, Expr]:
    """For a sum of concave terms, r and m such that everywhere `|f'''| <= r |f''|` and `|f'''| <= m`."""
    if is_quadratic(expr, x):
        return ZERO, ZERO
    if expr.op == "exp" and (line := algebra.line(expr.args[0])):
        return call("abs", line[0]), UNKNOWN
    parts = summands(expr)
    if len(parts) > 1 and len(slopes := [line[0] for line in map(algebra.line, parts) if line]) == len(parts):
        # The derivatives are the variance and third central moment of a law on these slopes.
        spread = reduce(partial(call, "max"), (call("abs", a - b) for a, b in combinations(slopes, 2)))
        return spread, spread**3 * _SKEW
    if expr.op == "where" and not expr.args[0].has_x:
        yes, no = (third_derivative_bounds(branch, x) for branch in expr.args[1:])
        return where(expr.args[0], yes[0], no[0]), where(expr.args[0], yes[1], no[1])
    moving = [pair for pair in factors_of(expr) if pair[0].has_x]
    if expr.op == "mul" and len(moving) == 1 and moving[0][1] == 1:
        terms = [(product(pair for pair in factors_of(expr) if pair not in moving), moving[0][0])]
    elif expr.op == "add":
        terms = terms_of(expr)[1]
    else:
        return UNKNOWN, UNKNOWN
    relative, absolute = ZERO, ZERO
    for scale, term in terms:
        r, m = third_derivative_bounds(term, x)
        relative = call("max", relative, r)
        absolute = UNKNOWN if UNKNOWN in (m, absolute) else absolute + call("abs", scale) * m
    return relative, absolute
