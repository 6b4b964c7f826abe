"""Conditionals, influence and error bounds."""
