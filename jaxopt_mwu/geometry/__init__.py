"""Feasible sets and mirror maps."""
