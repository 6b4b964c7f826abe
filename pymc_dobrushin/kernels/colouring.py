"""Greedy colouring of sites, so that no two of one colour share a factor."""

from typing import Any

from pymc_dobrushin.backend.native import inlined, longs


@inlined
def colour_sites(a: Any, lo: int, hi: int) -> int:
    """Arguments: 1 and 2 the factors of each site, in CSR form; 3 two zeros a factor; 4 the colours.

    A factor remembers which of the first 63 colours it has seen. Past those, a site takes the colour
    after the highest that its factors have seen.
    """
    starts, factors, seen, colours = longs(a[1]), longs(a[2]), longs(a[3]), longs(a[4])
    for site in range(lo, hi):
        used, highest = 0, 62
        for e in range(starts[site], starts[site + 1]):
            used |= seen[2 * factors[e]]
            highest = max(highest, seen[2 * factors[e] + 1])
        colour = 0
        while colour < 63 and (used >> colour) & 1:
            colour += 1
        colours[site] = colour = colour if colour < 63 else highest + 1
        for e in range(starts[site], starts[site + 1]):
            seen[2 * factors[e]] |= 1 << colour if colour < 63 else 0
            seen[2 * factors[e] + 1] = max(seen[2 * factors[e] + 1], colour)
    return 0
