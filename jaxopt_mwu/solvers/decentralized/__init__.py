"""Solvers in which each agent uses only its own data and its neighbours' messages."""
