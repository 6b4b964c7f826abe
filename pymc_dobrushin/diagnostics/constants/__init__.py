"""Influence coefficients and transport constants of a model, proved or estimated."""
