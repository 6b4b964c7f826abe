"""A compiled Gibbs sampler for PyMC, with proved error bounds on posterior means."""
