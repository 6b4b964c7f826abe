"""Spin systems on graphs, as PyMC variables."""

from pymc_dobrushin.spins.graphs import Graph, lattice
from pymc_dobrushin.spins.variables import Coloring, Ising, Permutation, Potts

__all__ = ["Coloring", "Graph", "Ising", "Permutation", "Potts", "lattice"]
