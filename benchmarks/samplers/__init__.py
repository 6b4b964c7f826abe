"""One driver for each contestant: `(case, seconds) -> Run`, with one chain."""
