"""Whole models with independent answers. `python -m validation --help` says how to run them."""
