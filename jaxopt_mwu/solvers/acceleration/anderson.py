"""Safeguarded Anderson acceleration."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, PyTree

from ...core.batching import select
from ...core.checks import as_count
from ...core.linear_map import dot
from .restarts import anchored
from .secants import Secants
from .wrapper import Wrapper

_MOST_RISE = 1.5
_SLACK = 1e3  # of the bound that makes accepted residuals summable
_PATIENCE = 64


class Streak(NamedTuple):
    """Steps of one map, with the squared norms of their residuals."""

    steps: Array
    first: Array
    least: Array


class AndersonState(NamedTuple):
    inner: PyTree
    proposal: Array
    residual: Array
    secants: Secants
    streak: Streak
    anchor: Array
    is_anchoring: Array
    reflection: Array
    steps: Array


class Anderson(Wrapper):
    """Starts each step of `solver` from the mix of its last results with the least residual.

    The residual of a step is the move that it makes. On a quadratic this is a Krylov method, and
    elsewhere a secant method. The mix comes from a truncated Gram-Schmidt process, which needs no
    linear solve. A step from a mix is taken back if its residual is above 1.5 times the least so
    far, or above a bound that falls faster than one over the count of accepted mixes. The plain
    step then goes on, so a solver that converges still does.

    Inside `Restarted` it has a second way. After a period in which mixing failed to halve the
    residual, and on bilinear problems, where the steps only rotate, it spends the next period on
    Halpern's anchored iteration, as `RestartedPrimalDual` does.

    Args:
        solver: One whose step is a fixed map of its point: a saddle solver, `MirrorDescent` with a
            step size, or your own. See `Solver.coordinates` for one that has a history.
        memory: How many steps to mix. It keeps twice as many copies of the variables.

    >>> problem = jm.Saddle(lambda x, y, _: (x - 1) * (y + 2), 0.0, 0.0)
    >>> print(f"{jm.run(problem, jm.Anderson(jm.Extragradient(0.5)), 5).y:.4f}")
    -2.0000
    """

    memory: int = eqx.field(
        default=10, converter=functools.partial(as_count, "memory", least=1), static=True
    )

    def init(self, problem: Any, key: PRNGKeyArray | None = None) -> AndersonState:
        inner = self.solver.init(problem, key=key)
        start, _ = ravel_pytree(self.solver.coordinates(problem, inner))
        zero, count, no = jnp.zeros((), start.dtype), jnp.int32(0), jnp.array(False)
        secants, streak = Secants.empty(self.memory, start), Streak(count, zero, zero)
        return AndersonState(inner, start, 0 * start, secants, streak, start, no, zero, count)

    def step(self, problem: Any, state: AndersonState) -> AndersonState:
        if getattr(problem, "is_batch", False):
            raise ValueError("Anderson would extrapolate the noise of `batches`.")
        solver, (count, first, least) = self.solver, state.streak
        last_image, unravel = ravel_pytree(solver.coordinates(problem, state.inner))
        before = solver.moved_to(problem, state.inner, unravel(state.proposal))
        after = solver.step(problem, before)
        move = solver.move(problem, before, after)
        residual, _ = ravel_pytree(move.residual)

        size, k = lax.stop_gradient(dot(residual, residual)), count.astype(residual.dtype)
        most = jnp.minimum(_MOST_RISE**2 * least, _SLACK**2 * first / k**2.2)
        is_kept = (size <= most) | ~state.secants.is_used.any()
        inner = select(is_kept, after, state.inner)
        image, _ = ravel_pytree(solver.coordinates(problem, inner))

        has_fallen = state.is_anchoring & (size < 0.2**2 * first)
        goes_on = move.is_regular & (size < jnp.inf) & ~(has_fallen & (count > 0))
        streak = Streak(
            count + 1, *select(count == 0, (size, size), (first, jnp.minimum(size, least)))
        )
        streak = select(
            is_kept, streak._replace(steps=jnp.where(goes_on, count + 1, 0)), state.streak
        )

        residual = jnp.where(is_kept, jnp.where(goes_on, residual, 0), state.residual)
        changes = residual - state.residual, image - last_image
        is_new = is_kept & goes_on & (count > 0) & ~state.is_anchoring
        secants = state.secants.extended(*changes, residual, is_new, state.steps % self.memory)

        anchor = jnp.where(goes_on, state.anchor, image)
        start, _ = ravel_pytree(solver.coordinates(problem, before))
        halpern = anchored(image, start, anchor, k, move.reflection)
        proposal = jnp.where(state.is_anchoring & goes_on, halpern, image - secants.correction())
        reflection = jnp.asarray(move.reflection, size.dtype)
        return AndersonState(
            inner,
            proposal,
            residual,
            secants,
            streak,
            anchor,
            state.is_anchoring,
            reflection,
            state.steps + 1,
        )

    def restarted(self, problem: Any, state: AndersonState) -> AndersonState:
        inner, (count, first, least) = self.solver.restarted(problem, state.inner), state.streak
        start, _ = ravel_pytree(self.solver.coordinates(problem, inner))
        is_late = state.steps >= _PATIENCE
        has_stalled = is_late & (4 * count >= state.steps) & (least > first / 4)
        return state._replace(
            inner=inner,
            proposal=start,
            secants=state.secants.forgotten(),
            streak=state.streak._replace(steps=0 * count),
            anchor=start,
            is_anchoring=jnp.where(
                has_stalled, ~state.is_anchoring, is_late & (state.reflection > 0.9)
            ),
        )
