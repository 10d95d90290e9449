"""The extragradient method."""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ...core import trees
from ...core.batching import select
from ...core.derivatives import differentiated_as, stop_gradient
from ...core.problem import Point
from ...problems.constants import Constants
from .base import GROWTH, Progress, SaddleSolver, backtrack, is_lost_in_rounding, sizes_at
from .step import primal_dual_step
from .view import View


class ExtragradientState(NamedTuple):
    progress: Progress
    growth: Array  # of the search's next trial


class Extragradient(SaddleSolver):
    """Looks ahead to `w = prox(z, s * F(z))`, and then steps to `z+ = prox(z, s * F(w))`.

    `F` is the gradient in `x` and minus that in `y`; a step takes it twice. With the search, or
    with `s <= 1 / L` for an `L`-Lipschitz `F`, the divergence from a saddle point never rises, and
    the mean of the points `w` has the guarantee of `GAPD`. With a mirror map this is mirror-prox.

    Args:
        step_size, mirror, initial_step_size, iterate: As for `GAPD`. The search accepts a size `s`
            once `s |F(w) - F(z)| <= 0.9 |w - z|`.
    """

    @classmethod
    def from_constants(cls, constants: Constants, **settings: Any) -> Self:
        """With the step size `0.9 / L`."""
        return cls(0.9 / constants.lipschitz, **settings)

    def init(self, problem: Any, key: PRNGKeyArray | None = None) -> ExtragradientState:
        sides = self.sides(problem)
        return ExtragradientState(self.start(sides), jnp.ones((), sides.field.dtype))

    def step(self, problem: Any, state: ExtragradientState) -> ExtragradientState:
        sides, (progress, growth) = self.sides(problem), state
        here = sides.both.point(progress.position)
        origin = progress.position, here, sides.gradients(here)
        if self.step_size is None:
            trial = functools.partial(Extragradient._ahead, *stop_gradient((self, problem, origin)))
            sizes, found, accepted, trials = backtrack(
                trial, growth * progress.step_sizes, origin[1:]
            )
            ahead, g = differentiated_as(lambda: self._ahead(problem, origin, sizes)[0], found)
            growth = jnp.where(is_lost_in_rounding(*lax.stop_gradient((ahead, here))), 1, GROWTH)
        else:
            sizes = sizes_at(self.step_size, progress.steps, sides.field.dtype)
            (ahead, g), accepted, trials = (
                self._ahead(problem, origin, sizes)[0],
                jnp.array(True),
                1,
            )
        position = primal_dual_step(View(sides, here, g), progress.position, *sizes, theta=0)
        position, ahead = select(accepted, (position, ahead), origin[:2])
        progress = progress.after(position, ahead, sizes, trials, ~accepted)
        return ExtragradientState(progress, growth.astype(sizes.dtype))

    def _ahead(self, problem: Any, origin: Any, sizes: Array) -> tuple[tuple[Point, Point], Array]:
        """`w` and the gradients there, and whether the guarantee holds."""
        sides, (position, here, g) = self.sides(problem), origin
        ahead = sides.both.point(primal_dual_step(View(sides, here, g), position, *sizes, theta=0))
        g_ahead = sides.gradients(ahead)
        felt = jnp.sum(sizes * sides.squared_dual_norms(trees.sub(g_ahead, g), here))
        spent = 2 * jnp.sum(sides.divergences(ahead, here) / sizes)
        holds = (felt <= 0.9**2 * spent) | is_lost_in_rounding(ahead, here)
        return (ahead, g_ahead), holds & jnp.isfinite(felt + spent)
