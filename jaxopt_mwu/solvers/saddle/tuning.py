"""The step sizes of the default saddle solver, and how checks and restarts change them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ...core.batching import select
from ..acceleration.restarts import rebalanced
from . import stiffness

_MOST_RISE = 30.0


class Tuning(NamedTuple):
    """Stiffnesses are those of `stiffness.measure`."""

    step_sizes: Array
    stiffness: Array  # that the step sizes allow for
    seen: Array  # the greatest since the last restart
    shrinkage: Array  # by which checks have cut the step sizes since then
    ceiling: Array  # a residual beyond this has blown up
    reflection: Array
    is_convex: Array  # as far as the checks since the last restart show
    is_regular: Array  # whether the last check found a real move, and changed nothing

    @classmethod
    def guessed(cls, sizes: Array) -> "Tuning":
        unknown, zero = jnp.zeros(3, sizes.dtype), jnp.zeros((), sizes.dtype)
        flags = jnp.array(True), jnp.array(False)
        return cls(
            lax.stop_gradient(sizes), unknown, unknown, zero + 1, zero + jnp.inf, zero, *flags
        )

    def checked(
        self, measured: Array, residual: Array, is_young: Array, is_resting: Array
    ) -> tuple["Tuning", Array]:
        """The tuning after a step with these measures, and whether that step was stable."""
        sizes = self.step_sizes
        # Mixing would be drawn to a stationary point that is no saddle point. Plain steps flee it.
        is_convex = self.is_convex & ~(sizes * measured[:2] < -0.01).any()
        measured = abs(measured)
        is_sane = jnp.isfinite(measured).all() & (
            (residual <= self.ceiling) | (measured == 0).all()
        )
        strain = jnp.where(is_sane, stiffness.strain(measured, sizes), jnp.inf)
        is_stable = strain <= 1
        # After a regular step the start may be a wild mix, which is no fault of the step sizes.
        is_excused = self.is_regular & (strain > 3)
        is_same = (is_stable & ~is_young) | is_excused
        # A step far too long can end where the function is stiffer than anywhere that matters.
        measured = jnp.where(is_sane & ~is_excused, measured / jnp.maximum(strain / 16, 1), 0)
        known = jnp.maximum(self.stiffness, measured)
        fitting = stiffness.step_sizes(known, self._balance(), sizes, most=4)
        fitting = jnp.where(is_sane, fitting, jnp.minimum(fitting, sizes / 4))
        sizes, known = select(is_same, (sizes, self.stiffness), (fitting, known))
        return Tuning(
            sizes,
            known,
            jnp.maximum(self.seen, measured),
            jnp.where(is_young, 1, self.shrinkage * jnp.max(self.step_sizes / sizes)),
            jnp.where(is_same & is_stable & (residual > 0), _MOST_RISE * residual, self.ceiling),
            stiffness.reflection(known, sizes),
            is_convex,
            is_same & is_stable & is_convex & ~is_resting,
        ), is_stable

    def restarted(self, travel: Array) -> "Tuning":
        """As long as the latest checks allow, and balanced by the sides' squared `travel`."""
        known, old = jnp.maximum(self.seen, self.stiffness / 4), self.step_sizes
        balance = rebalanced(self._balance(), (travel[0], travel[1]), most=1e4)
        sizes = stiffness.step_sizes(known, balance, old, most=100)
        return Tuning.guessed(sizes)._replace(
            stiffness=known,
            ceiling=self.ceiling * jnp.sqrt(jnp.max(sizes / old + old / sizes)),
            reflection=stiffness.reflection(known, sizes),
        )

    def at_least(self, least: Array) -> "Tuning":
        """With the balance shifted towards a side whose step is shorter than its `least`."""
        factors = jnp.maximum(least / self.step_sizes, 1)
        return self._replace(step_sizes=self.step_sizes * (factors / factors[::-1]))

    def _balance(self) -> Array:
        return jnp.sqrt(self.step_sizes[1] / self.step_sizes[0])
