"""A matrix game as a saddle problem in Euclidean geometry."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from ...core.batching import varying_like
from ...core.linear_map import LinearMap, dot
from ...core.problem import Point
from ...core.summation import rough_sums
from ...geometry.simplex import project_simplex

_POWER_ROUNDS = 4


class GameView(NamedTuple):
    """`f = -x'Ay` on two simplices.

    Attributes:
        mobility: A factor on each action's step.
        nearby: A recent point, whose supports start the projections off.
    """

    matrix: LinearMap
    mobility: Point
    nearby: Point

    def grad_y(self, x: Array, y: Array) -> Array:
        return -(x @ self.matrix)

    def blended_grad_x(self, x: Array, y: Array, y_next: Array, theta: ArrayLike) -> Array:
        return -(self.matrix @ (y + theta * (y_next - y)))

    def descend(self, x: Array, direction: Array, step_size: Array) -> Array:
        mobility = self.mobility[0]
        return project_simplex(x - step_size * mobility * direction, mobility, self.nearby[0])

    def ascend(self, y: Array, direction: Array, step_size: Array) -> Array:
        mobility = self.mobility[1]
        return project_simplex(y + step_size * mobility * direction, mobility, self.nearby[1])

    def squared_distances(self, a: Point, b: Point) -> tuple[Array, Array]:
        length = max(map(len, a))
        x, y = (
            jnp.pad((p - q) ** 2 / mobility, (0, length - len(p)))
            for p, q, mobility in zip(a, b, self.mobility, strict=True)
        )
        return rough_sums(x, y)

    def stiffness(self, guess: Array) -> tuple[Array, Array]:
        """The norm of the matrix on the supports of `nearby`, and the move of `y` that has it.

        It is often several times less than the full norm. Found by power iteration from `guess`.
        """
        x_free, y_free = (
            jnp.where(p > 0, m, 0) for p, m in zip(self.nearby, self.mobility, strict=True)
        )

        def bounce(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            losses = _steepest_move(self.matrix @ carry[1], x_free) @ self.matrix
            move = _steepest_move(losses, y_free)
            squared = jnp.sqrt(dot(move, move / self.mobility[1]))
            return squared, move / jnp.where(squared > 0, squared, 1)

        # Fixed noise covers the directions that the guess lacks.
        noise = np.random.default_rng(0).normal(0, 0.3 / len(guess) ** 0.5, len(guess))
        guess = jnp.where(y_free > 0, guess + jnp.sqrt(y_free) * noise.astype(guess.dtype), 0)
        start = jnp.zeros((), guess.dtype), guess
        squared, move = lax.fori_loop(0, _POWER_ROUNDS, bounce, varying_like(guess[0] > 0, start))
        return jnp.sqrt(squared), move


def _steepest_move(gradient: Array, mobility: Array) -> Array:
    """The direction of a projected step that meets no bound: its entries sum to zero."""
    pull, give = rough_sums(mobility * gradient, mobility)
    return mobility * (gradient - pull / give)
