"""Solvers: each knows one step."""
