"""One round of gossip on one device, as a dense or a sparse product."""

import abc
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..core import trees
from ..core.derivatives import with_derivatives_of
from ..core.linear_map import dot
from ..core.tiles import Tiles

# A dense product does about this many multiplications in the time of a sparse one.
_DENSE_ADVANTAGE = 12


class Layout(eqx.Module):
    """How to multiply by `W`. An array has the agents on axis 0."""

    @abc.abstractmethod
    def bound(self, weights: Array) -> Self:
        """With a weight for each link, ready to mix."""

    @abc.abstractmethod
    def pull(self, x: Array) -> Array:
        """`(W - I) @ x`."""

    def mix(self, x: Array) -> Array:
        return x + self.pull(x)


class Dense(Layout):
    links: Any
    size: int = eqx.field(static=True)
    matrix: Any = None

    def bound(self, weights: Array) -> Self:
        half = jnp.zeros((self.size, self.size), weights.dtype)
        half = half.at[self.links[:, 0], self.links[:, 1]].set(weights, unique_indices=True)
        return self.with_matrix(half + half.T)

    def with_matrix(self, matrix: Array) -> Self:
        """Takes what is off the diagonal, rounded so that the sums are exactly 1.

        Otherwise each round would scale the mean a little, always the same way.
        """
        is_own, eps = jnp.eye(self.size, dtype=bool), trees.eps(matrix)
        others = jnp.where(is_own, 0, (matrix + matrix.T) / 2)
        others = with_derivatives_of(others, jnp.round(others / eps) * eps)
        return trees.replaced(self, matrix=others + jnp.diag(1 - others.sum(1)))

    def pull(self, x: Array) -> Array:
        return self.mix(x) - x

    def mix(self, x: Array) -> Array:
        return dot(self.matrix, x.reshape(self.size, -1)).reshape(x.shape)


class Sparse(Layout):
    """It sums differences, so agents that agree stay exactly where they are."""

    tiles: Tiles
    filled: Any = None

    def bound(self, weights: Array) -> Self:
        return trees.replaced(self, filled=self.tiles.filled(jnp.tile(weights, 2)))

    def pull(self, x: Array) -> Array:
        return self.tiles.product(self.filled, x, origin=x)


def both_ways(links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The receiver and the sender of each message: first along the links, then against them."""
    return links.T.ravel(), links.T[::-1].ravel()


def layout_for(links: np.ndarray, size: int) -> Layout:
    if size**2 <= _DENSE_ADVANTAGE * (2 * len(links) + size):
        return Dense(links, size)
    receivers, senders = both_ways(links)
    return Sparse(Tiles.of(receivers, senders, size, int(np.bincount(receivers).max())))
