"""Sums: long ones that keep their accuracy in float32, and rough ones that compile quickly."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike


class Sum(NamedTuple):
    """A running total, and what rounding has dropped from it (Kahan's compensation)."""

    total: Array
    dropped: Array

    @classmethod
    def of(cls, first: Array) -> Self:
        return cls(first, jnp.zeros_like(first))

    def add(self, term: ArrayLike) -> "Sum":
        term = term + self.dropped
        total = self.total + term
        dropped = lax.stop_gradient(term - (total - self.total))
        return Sum(total, jnp.where(jnp.isfinite(total), dropped, 0))


class Mean(NamedTuple):
    """A running weighted mean of iterates."""

    weighted: Sum
    weight: Sum

    @classmethod
    def empty(cls, like: Array) -> Self:
        return cls(Sum.of(jnp.zeros_like(like)), Sum.of(jnp.zeros((), like.dtype)))

    def add(self, iterate: Array, weight: ArrayLike = 1.0) -> "Mean":
        return Mean(self.weighted.add(weight * iterate), self.weight.add(weight))

    def value(self, if_empty: Array) -> Array:
        empty = self.weight.total == 0
        mean = self.weighted.total / jnp.where(empty, 1, self.weight.total)
        return jnp.where(empty, if_empty, mean)


def rough_sums(first: Array, second: Array) -> tuple[Array, Array]:
    """Two plain left-to-right sums, for heuristics. They compile to one kernel instead of six."""
    zero = jnp.zeros((), first.dtype)
    return lax.reduce((first, second), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,))
