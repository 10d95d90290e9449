"""The primal-dual step that fits its own step sizes: the core of the default for `Saddle`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from ...core import trees
from ...core.batching import select, when
from ...core.derivatives import stop_gradient
from ...core.problem import Point
from ...core.solver import Move, Solver, Stopping
from ..acceleration.restarts import rebalanced
from ..mirror import tailoring
from . import stiffness
from .step import primal_dual_step
from .view import Sides, View

_CHECK_EVERY, _FIRST_CHECKS = 4, 2


class Tuning(NamedTuple):
    """Stiffnesses are those of `stiffness.measure`."""

    step_sizes: Array
    stiffness: Array  # that the step sizes allow for
    seen: Array  # the greatest since the last restart
    safe: Point  # the position after the last step that passed its check
    is_resting: Array
    trust: Array  # the steps since `stiffness` was unknown


class AdaptiveState(NamedTuple):
    position: Point
    move: Move
    tuning: Tuning
    memory: PyTree
    home: Point  # the point at the last restart
    next_fit: Array
    steps: Array


class AdaptivePrimalDual(Solver):
    """`y+ = prox(y, sigma * -grad_y(x, y))`, then `x+` with `2 grad_x(x, y+) - grad_x(x, y)`.

    This is `APD` with the turns exchanged, which needs no history and so suits `Anderson`. Every
    fourth step measures the curvature of each side and their coupling along its own move. If the
    step sizes prove unstable it shortens them, and goes back to the last point that passed.

    A restart lengthens them again where it can, and balances the sides by how far each has moved.
    At the start, and then ever more rarely, each entry gets a step that suits its curvature.
    The default solver of `Saddle` is `Restarted(Anderson(AdaptivePrimalDual()), reduction=None)`.
    """

    def init(self, problem: Any, key: PRNGKeyArray | None = None) -> AdaptiveState:
        memory = _sides(problem, None).both.first_memory()
        sides, zero = _sides(problem, memory), jnp.int32(0)
        start, dtype = sides.field.x0, sides.field.dtype
        position, unknown = sides.both.enter(start), jnp.zeros(3, dtype)
        tuning = Tuning(jnp.zeros(2, dtype), unknown, unknown, position, jnp.array(False), zero)
        move = Move(trees.full_like(start, 0), jnp.array(False), unknown[0])
        return AdaptiveState(position, move, tuning, memory, start, zero, zero)

    def step(self, problem: Any, state: AdaptiveState) -> AdaptiveState:
        if getattr(problem, "is_batch", False):
            raise ValueError(
                "The noise of `batches` would defeat this solver. Use `GAPD(step_size)`."
            )
        state = when(
            state.steps >= state.next_fit, lambda: _refitted(stop_gradient(problem), state), state
        )
        sides, tuning = _sides(problem, state.memory), state.tuning
        point, sizes = sides.both.point(state.position), tuning.step_sizes
        view = View(sides, point, sides.gradients(point))
        position = sides.both.tamed(primal_dual_step(view, state.position, *sizes, theta=2))
        residual = sides.residual(position, state.position, sizes)

        def checked() -> tuple[Point, Tuning, Array]:
            return _checked(problem, state, view.gradients, position, sizes)

        is_due = (tuning.trust < _FIRST_CHECKS) | (tuning.trust % _CHECK_EVERY == 0)
        position, tuning, is_same = when(is_due, checked, (position, tuning, jnp.array(True)))
        return state._replace(
            position=position,
            move=Move(residual, is_same & ~tuning.is_resting, state.move.reflection),
            tuning=tuning._replace(trust=tuning.trust + 1),
            steps=state.steps + 1,
        )

    def point(self, problem: Any, state: AdaptiveState) -> Point:
        geometry = _sides(problem, state.memory).both
        point = geometry.point(state.position)
        return select(trees.is_finite(point), point, geometry.point(state.tuning.safe))

    def coordinates(self, problem: Any, state: AdaptiveState) -> PyTree:
        return _sides(problem, state.memory).both.dual(state.position)

    def moved_to(self, problem: Any, state: AdaptiveState, coordinates: PyTree) -> AdaptiveState:
        geometry = _sides(problem, state.memory).both
        return state._replace(position=geometry.projected(coordinates, state.position))

    def move(self, problem: Any, before: AdaptiveState, after: AdaptiveState) -> Move:
        tuning = after.tuning
        return after.move._replace(
            reflection=stiffness.reflection(tuning.stiffness, tuning.step_sizes)
        )

    def restarted(self, problem: Any, state: AdaptiveState) -> AdaptiveState:
        fixed, (sizes, known, seen, *_) = stop_gradient((problem, state.tuning))
        sides, point = _sides(fixed, state.memory), lax.stop_gradient(self.point(problem, state))
        # A side whose moves are lost in rounding must not get shorter steps for standing still.
        blur = trees.eps(point) ** (2 / 3) * sides.divergences(trees.full_like(point, 0), point)
        travel = sides.divergences(point, state.home) + blur
        balance = rebalanced(jnp.sqrt(sizes[1] / sizes[0]), (travel[0], travel[1]), most=1e4)
        known = jnp.maximum(seen, known / 4)
        tuned = state.tuning._replace(
            step_sizes=stiffness.step_sizes(known, balance, sizes, 100),
            stiffness=known,
            seen=0 * seen,
        )
        return state._replace(tuning=select(state.steps == 0, state.tuning, tuned), home=point)

    def stats(self, state: AdaptiveState) -> dict[str, Any]:
        return {"step_sizes": state.tuning.step_sizes}

    def stopping(self, problem: Any) -> Stopping:
        rtol, aim = (3e-5, 1e-6) if problem.dtype == jnp.float32 else (1e-9, 1e-10)
        return Stopping(rtol, max_steps=200_000, aim=aim)


def _sides(problem: Any, memory: PyTree) -> Sides:
    return Sides(problem, None, memory, default=tailoring.tailored_mirror)


def _checked(
    problem: Any, state: AdaptiveState, gradients: Point, position: Point, sizes: Array
) -> tuple[Point, Tuning, Array]:
    """The position to go on from, the tuning, and whether both are as the step left them."""
    tuning, sides = state.tuning, _sides(stop_gradient(problem), state.memory)
    old, new, gradients = lax.stop_gradient((state.position, position, gradients))
    measured = stiffness.measure(sides, old, new, gradients)
    is_finite = jnp.isfinite(measured).all()
    is_resting = (
        stiffness.is_lost_in_rounding(sides.both.point(new), sides.both.point(old)) & is_finite
    )
    is_stable = is_finite & (stiffness.strain(measured, sizes) <= 1)
    is_young = tuning.trust < _FIRST_CHECKS

    # A wild point may be far stiffer than the safe one, so one measurement counts only so much.
    most = jnp.where((tuning.stiffness > 0) & ~is_young, 10 * tuning.stiffness, jnp.inf)
    measured = jnp.where(is_finite, jnp.minimum(measured, most), 2 * tuning.stiffness)
    known = jnp.maximum(tuning.stiffness, measured)
    fitting = stiffness.step_sizes(known, jnp.sqrt(sizes[1] / sizes[0]), sizes, 4)
    fitting = jnp.where(is_finite, fitting, jnp.minimum(fitting, sizes / 4))
    is_same = is_stable & ~is_young
    safe = select(is_stable, position, tuning.safe)
    tuning = Tuning(
        jnp.where(is_same, sizes, fitting),
        jnp.where(is_same, tuning.stiffness, known),
        jnp.maximum(tuning.seen, measured),
        safe,
        is_resting & ~is_young,
        jnp.where(is_stable, tuning.trust, jnp.where(is_young, -1, _CHECK_EVERY - 1)),
    )
    return safe, tuning, is_same


def _refitted(problem: Any, state: AdaptiveState) -> AdaptiveState:
    """With a mirror map and step sizes for the curvature here, unless the map is much the same."""
    point, sides = _sides(problem, state.memory).both.point(state.position), _sides(problem, None)
    mobility = sides.field.mobility(point)
    curvatures = jax.tree.map(jnp.reciprocal, mobility)
    relative = tuple(map(tailoring.relative_mobility, curvatures))
    memory, position, changed = tailoring.refit(
        sides.both, state.memory, state.position, point, relative
    )
    probe = jax.tree.map(lambda p, m: p / jnp.sqrt(m), trees.scrambled(point), mobility)
    counts = jnp.array([trees.size(side) for side in point], sides.field.dtype)
    sizes = counts / _sides(problem, memory).squared_dual_norms(probe, point) / 2
    unknown = jnp.zeros_like(state.tuning.stiffness)
    tuning = Tuning(
        lax.stop_gradient(sizes), unknown, unknown, position, jnp.array(False), jnp.int32(0)
    )
    refitted = state._replace(position=position, memory=memory, tuning=tuning)
    state = select(changed | (state.steps == 0), refitted, state)
    return state._replace(next_fit=4 * state.steps + 32)
