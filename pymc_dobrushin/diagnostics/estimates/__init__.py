"""Influence coefficients and transport constants that are searched numerically, where a pilot run goes."""
