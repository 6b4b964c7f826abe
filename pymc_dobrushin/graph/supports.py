"""Turn constraints into bounds on single sites, and drop those that the bounds imply."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.evaluate import enclose
from pymc_dobrushin.graph.expr import ONE, ZERO, Expr, terms_of
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.functions import Interval
from pymc_dobrushin.graph.nodes import Source, walk
from pymc_dobrushin.graph.sources import Variable

type Box = dict[Source, Interval]


def margins(test: Expr) -> tuple[list[Expr], bool]:
    """Expressions that are all at least zero exactly where the test holds; and whether above zero."""
    if test.op in ("le", "lt"):
        return [test.args[1] - test.args[0]], test.op == "lt"
    if test.op == "eq":
        return [test.args[1] - test.args[0], test.args[0] - test.args[1]], False
    if test.op == "read":
        return [test - ONE], False
    if test.op == "not" and test.args[0].op == "read":
        return [ZERO - test.args[0]], False
    return [], False


def whole_bound(limit: np.ndarray, strict: bool) -> np.ndarray:
    """The least integer above, or at least, a limit that may have been rounded."""
    return np.floor(limit + 1e-9) + 1 if strict else np.ceil(limit - 1e-9)


def _tighten(margin: Expr, strict: bool, size: int, box: Box) -> bool:
    """Narrow the box by one inequality. Returns whether the box now says all that it does."""
    offset, terms = terms_of(margin)
    is_exact = False
    for coefficient, term in terms:
        if not (term.op == "read" and isinstance(term.data, Variable) and term.args[0].is_const):
            continue
        slope, elements = rows.column(coefficient, size), rows.column(term.args[0], size)
        others = offset + sum((c * e for c, e in terms if e is not term), ZERO)
        with np.errstate(all="ignore"):
            limit = -np.broadcast_to(enclose(others, dict(box))[1], size) / np.abs(slope)
        if term.data.discrete:
            limit = whole_bound(limit, strict)
        lower, upper = box[term.data]
        np.fmax.at(lower, elements[slope > 0], limit[slope > 0])
        np.fmin.at(upper, elements[slope < 0], -limit[slope < 0])
        is_exact = len(terms) == 1 and coefficient.facts.nonzero
    return is_exact


def absorb(families: Iterable[Family], box: Box) -> list[Family]:
    """Narrow `box` in place, and return the families that are still needed."""
    kept = []
    for family in families:
        inequalities, strict = margins(family.expr) if family.is_constraint else ([], False)
        before = {s: deepcopy(box[s]) for s in family.expr.sources & box.keys() if inequalities}
        exact = [_tighten(margin, strict, family.size, box) for margin in inequalities]
        if any((box[source][0] > box[source][1]).any() for source in before):
            # Keep the constraint, so that the refusal can name it.
            box.update(before)
            kept.append(family)
        elif not (exact and all(exact)):
            kept.append(family)
    return [needed for family in kept if (needed := _unproved(family, box)) is not None]


def _is_proved(test: Expr, box: Box, depth: int = 2) -> Any:
    """Row by row. Binary operands are tried both ways, which `z * p + (1 - z) * q <= 1` needs."""
    proved = enclose(test, dict(box))[0] > 0
    if test.op == "lt" and any(arg.facts.atomless for arg in test.args):
        proved = enclose(test.args[0], dict(box))[1] <= enclose(test.args[1], dict(box))[0]
    switches = [node for node in walk([test]) if node.op == "read" and node.is_boolean]
    if np.all(proved) or not switches or not depth:
        return proved
    yes, no = (_is_proved(rows.fix(test, switches[0], outcome), box, depth - 1) for outcome in (True, False))
    return proved | (yes & no)


def _unproved(family: Family, box: Box) -> Family | None:
    if not family.is_constraint:
        return family
    rest = np.flatnonzero(~np.broadcast_to(_is_proved(family.expr, box), family.size))
    return family.take(rest) if len(rest) else None
