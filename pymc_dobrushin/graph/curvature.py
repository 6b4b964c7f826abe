"""Prove that an expression is concave in a site's coordinate, by the rules of convex composition."""

from collections.abc import Iterable

import numpy as np

from pymc_dobrushin.graph.evaluate import enclose
from pymc_dobrushin.graph.expr import Expr, factors_of, product, terms_of
from pymc_dobrushin.graph.functions import FUNCTIONS
from pymc_dobrushin.graph.supports import Box

CONVEX, AFFINE, CONCAVE = 1, 0, -1

type Bend = int | None


def _common(bends: Iterable[Bend]) -> Bend:
    found = set(bends) - {AFFINE}
    return AFFINE if not found else found.pop() if len(found) == 1 else None


def _composed(outer: int, slope: int, inner: Bend) -> Bend:
    return outer if outer and inner is not None and inner in (AFFINE, outer * slope) else None


class Curvature:
    """Signs are judged over `box`, with every other site free within it."""

    def __init__(self, box: Box) -> None:
        self._box = dict(box)
        self._known: dict[Expr, Bend] = {}

    def sign(self, expr: Expr) -> int | None:
        low, high = (expr.lo, expr.hi) if expr.lo >= 0 or expr.hi <= 0 else enclose(expr, self._box)
        return 1 if np.all(low >= 0) else -1 if np.all(high <= 0) else None

    def is_concave(self, expr: Expr) -> bool:
        return self.bend(expr) in (AFFINE, CONCAVE)

    def bend(self, expr: Expr) -> Bend:
        if expr not in self._known:
            self._known[expr] = self._bend(expr) if expr.has_x and expr.op != "symbol" else AFFINE
        return self._known[expr]

    def _scaled(self, scale: Expr, bend: Bend) -> Bend:
        if not bend:
            return bend
        sign = self.sign(scale)
        return sign and sign * bend

    def _power(self, base: Expr, power: float) -> Bend:
        inner = self.bend(base)
        if power == 1:
            return inner
        if power > 0 and power % 2 == 0 and inner == AFFINE:
            return CONVEX
        if self.sign(base) != 1:
            return None
        return _composed(CONCAVE if 0 < power < 1 else CONVEX, 1 if power > 0 else -1, inner)

    def _is_log_convex(self, expr: Expr) -> bool:
        if not expr.has_x:
            return self.sign(expr) == 1
        if expr.op == "mul":
            return all(
                (power > 0 and self._is_log_convex(base)) if base.has_x else self.sign(base**power) == 1
                for base, power in factors_of(expr)
            )
        if expr.op == "exp":
            return self.bend(expr.args[0]) in (AFFINE, CONVEX)
        return expr.op == "add" and all(map(self._is_log_convex, expr.args))

    def _bend(self, expr: Expr) -> Bend:
        args = expr.args
        match expr.op:
            case "add":
                return _common(self._scaled(c, self.bend(term)) for c, term in terms_of(expr)[1])
            case "mul":
                moving = [pair for pair in factors_of(expr) if pair[0].has_x]
                inner = self._power(*moving[0]) if len(moving) == 1 else None
                if inner is None and self._is_log_convex(product(moving)):
                    inner = CONVEX
                return self._scaled(product(pair for pair in factors_of(expr) if pair not in moving), inner)
            case "divide":
                return self._scaled(args[1], self.bend(args[0]))
            case "where" if not args[0].has_x:
                return _common(map(self.bend, args[1:]))
            case "max" | "logaddexp" | "min":
                return _common([CONCAVE if expr.op == "min" else CONVEX, *map(self.bend, args)])
            case "log" | "log1p" if self._is_log_convex(args[0]):
                return CONVEX
            case "log_ndtr_difference":
                return CONCAVE if all(self.bend(arg) == AFFINE for arg in args) else None
            # At the integers that are not positive it is infinite, which keeps it convex.
            case "gammaln" if args[0].facts.integer or self.sign(args[0]) == 1:
                return _composed(CONVEX, 0, self.bend(args[0]))
        function = FUNCTIONS.get(expr.op)
        return _composed(function.bend, function.slope, self.bend(args[0])) if function else None
