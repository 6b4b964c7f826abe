"""The kernel that evaluates one site's log conditional at several points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_dobrushin.backend.emit import COMBINE, Code, Emitter, Writer
from pymc_dobrushin.backend.loops import Segments, flat_column
from pymc_dobrushin.backend.program import Call
from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import Expr
from pymc_dobrushin.graph.nodes import SITE, Source


@dataclass(frozen=True)
class Terms:
    """Rows that belong to sites. Each expression is combined into the result of the same number."""

    exprs: Sequence[Expr]
    site: np.ndarray
    how: str = "sum"


def density_kernel(
    per_site: Sequence[Expr], terms: Sequence[Terms], sites: int, points: Source, results: Source
) -> Call:
    """`kernel(a, site, count)` sets result k at point p, `results[k * points.size + p]`.

    Each starts from row `site` of `per_site[k]`, and then takes in that site's `terms` in order.
    """
    writer = Writer()
    site, stride = Code("lo", writer.top, int), writer.argument(points.size)
    outputs = [
        writer.let(f"shifted({writer.argument(results).text}, {k} * {stride:i})")
        for k in range(len(per_site))
    ]

    p = writer.loop(writer.top, "0", "hi")
    emit = Emitter(writer, partial(flat_column, writer, site), {SITE: writer.load(points, p)})
    values = [emit.linear(expr) for expr in per_site]
    p.scope.lines += [
        f"{output.text}[{p:i}] = {value}" for output, value in zip(outputs, values, strict=True)
    ]
    p.scope.close()

    for group in terms:
        order = np.argsort(group.site, kind="stable")
        p = writer.loop(writer.top, "0", "hi")
        segments = Segments(writer, p.scope, site, np.searchsorted(group.site[order], np.arange(sites + 1)))
        emit = Emitter(writer, segments.column, {SITE: writer.load(points, p)})
        values = [emit.linear(rows.take(expr, order)) for expr in group.exprs]
        stores = []
        for output, value in zip(outputs, values, strict=False):
            running = writer.let(f"{output.text}[{p:i}]", p).text
            segments.step.scope.lines.append(f"{running} = {COMBINE[group.how].format(running, f'{value}')}")
            stores.append(f"{output.text}[{p:i}] = {running}")
        segments.step.scope.close()
        p.scope.lines += stores
        p.scope.close()
    return writer.finish()
