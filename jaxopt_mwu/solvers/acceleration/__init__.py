"""Wrappers that speed up another solver."""
