"""Imports run one way."""

import ast
from pathlib import Path

import networkx as nx

import pymc_dobrushin

PACKAGE = Path(pymc_dobrushin.__file__).parent
LAYERS = [
    *("graph", "backend", "kernels", "updates", "theory", "proofs", "settings", "start", "blocks"),
    *("plan", "chain", "step", "sampling", "diagnostics", "spins", "finite"),
]


def test_a_part_imports_only_those_below_it():
    uses = nx.DiGraph()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pymc_dobrushin"):
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                uses.add_edges_from((part, other) for other in used if other != part)
    assert set(LAYERS) <= set(uses)
    nx.add_path(uses, LAYERS[::-1])
    assert list(nx.simple_cycles(uses)) == []
