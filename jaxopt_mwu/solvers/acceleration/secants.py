"""The memory of Anderson acceleration, kept orthonormal by a truncated Gram-Schmidt process."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ...core.linear_map import dot


class Secants(NamedTuple):
    """Orthonormal changes of the residual, and the changes of the image that go with them.

    Attributes:
        weights: The last residual's component along each row; zero for a row that is not in use.
    """

    residual_changes: Array
    image_changes: Array
    weights: Array

    @classmethod
    def empty(cls, memory: int, like: Array) -> "Secants":
        rows = jnp.zeros((memory, like.size), like.dtype)
        return cls(rows, rows, rows[:, 0])

    def forgotten(self) -> "Secants":
        return self._replace(weights=0 * self.weights)

    def correction(self) -> Array:
        """What to subtract from the last image to leave the least residual."""
        return dot(self.weights, self.image_changes)

    def extended(
        self, change: Array, image_change: Array, residual: Array, size: Array, count: Array
    ) -> "Secants":
        """With the changes over step `count` in place of the oldest. Step 0 forgets everything.

        `size` is the residual's squared norm.
        """
        places, row = jnp.arange(len(self.weights), dtype=count.dtype), count % len(self.weights)
        is_used = (self.weights != 0) & (places != row) & (count > 0)
        weights = jnp.where(is_used, dot(self.residual_changes, residual), 0)
        overlaps = jnp.where(is_used, weights - self.weights, 0)
        change -= dot(overlaps, self.residual_changes)
        image_change -= dot(overlaps, self.image_changes)
        left, along = dot(jnp.stack([change, residual]), change)
        # A change that the others explain, or that is tiny beside the residual, is only rounding.
        limits = jnp.finfo(left.dtype)
        least = 1e-6 * jnp.sum(overlaps**2) + float(limits.eps) * size + float(limits.tiny) ** 0.9
        is_new = (count > 0) & (left > least)
        factor = jnp.where(is_new, lax.rsqrt(jnp.where(is_new, left, 1)), 0)

        def stored(rows: Array, new: Array) -> Array:
            return lax.dynamic_update_index_in_dim(rows, jnp.where(is_new, factor * new, 0), row, 0)

        return Secants(
            stored(self.residual_changes, change),
            stored(self.image_changes, image_change),
            jnp.where(is_new, jnp.where(places == row, factor * along, weights), 0),
        )
