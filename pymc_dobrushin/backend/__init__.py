"""Turn expressions into Numba kernels, keep those on disk, and run them. Knows no distribution."""
