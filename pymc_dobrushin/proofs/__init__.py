"""Influence coefficients and transport constants that are proved over the whole space."""
