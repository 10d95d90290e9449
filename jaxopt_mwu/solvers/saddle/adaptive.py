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
from ..acceleration.anderson import Anderson
from ..acceleration.restarts import Restarted, rebalanced
from ..mirror import tailoring
from . import stiffness
from .step import primal_dual_step
from .view import Sides, View

_FIRST_CHECKS, _MOST_RISE = 2, 30.0


class Tuning(NamedTuple):
    """Stiffnesses are those of `stiffness.measure`."""

    step_sizes: Array
    stiffness: Array  # that the step sizes allow for
    seen: Array  # the greatest since the last restart
    safe: Point  # the position after the last step that passed its check
    most: Array  # a residual beyond this has blown up
    reflection: Array
    is_regular: Array  # whether the last check found a real move, and changed nothing


class AdaptiveState(NamedTuple):
    position: Point
    residual: Point
    tuning: Tuning
    trust: Array  # the steps since the stiffness was unknown
    memory: PyTree
    home: Point  # the point at the last restart
    next_fit: Array


class TunedStep(Solver):
    """The step of `AdaptivePrimalDual`. It needs a restart before its first step."""

    def init(self, problem: Any, key: PRNGKeyArray | None = None) -> AdaptiveState:
        memory, zero = _sides(problem, None).both.first_memory(), jnp.int32(0)
        sides = _sides(problem, memory)
        start, position = sides.field.x0, sides.both.enter(sides.field.x0)
        tuning = _untuned(jnp.ones(2, sides.field.dtype), position)
        return AdaptiveState(position, trees.full_like(start, 0), tuning, zero, memory, start, zero)

    def step(self, problem: Any, state: AdaptiveState) -> AdaptiveState:
        sides, sizes = _sides(problem, state.memory), state.tuning.step_sizes
        point = sides.both.point(state.position)
        view = View(sides, point, sides.gradients(point))
        position = sides.both.tamed(primal_dual_step(view, state.position, *sizes, theta=2))
        residual = sides.residual(position, state.position, sizes)
        is_due = (state.trust < _FIRST_CHECKS) | (
            state.trust % jnp.where(state.trust < 32, 4, 16) == 0
        )
        position, tuning, trust = when(
            is_due | ~state.tuning.is_regular,
            lambda: _checked(problem, state, view.gradients, position, residual),
            (position, state.tuning, state.trust + 1),
        )
        return state._replace(position=position, residual=residual, tuning=tuning, trust=trust)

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
        return Move(after.residual, after.tuning.is_regular, after.tuning.reflection)

    def restarted(self, problem: Any, state: AdaptiveState, steps: Array) -> AdaptiveState:
        fixed, (old_sizes, known, seen, *_) = stop_gradient(problem), state.tuning
        sides, point = _sides(fixed, state.memory), lax.stop_gradient(self.point(problem, state))
        # A side whose moves are lost in rounding must not get shorter steps for standing still.
        blur = trees.eps(point) ** (2 / 3) * sides.divergences(trees.full_like(point, 0), point)
        travel = sides.divergences(point, state.home) + blur
        balance = rebalanced(
            jnp.sqrt(old_sizes[1] / old_sizes[0]), (travel[0], travel[1]), most=1e4
        )
        known = jnp.maximum(seen, known / 4)
        sizes = stiffness.step_sizes(known, balance, old_sizes, most=100)
        reflection = stiffness.reflection(known, sizes)
        most = state.tuning.most * jnp.sqrt(jnp.max(sizes / old_sizes + old_sizes / sizes))
        tuning = Tuning(
            sizes, known, 0 * seen, state.tuning.safe, most, reflection, jnp.array(False)
        )
        state = state._replace(
            tuning=tuning, trust=jnp.minimum(state.trust, _FIRST_CHECKS), home=point
        )
        return when(steps >= state.next_fit, lambda: _refitted(fixed, state, steps), state)

    def stats(self, state: AdaptiveState) -> dict[str, Any]:
        return {"step_sizes": state.tuning.step_sizes}

    def stopping(self, problem: Any) -> Stopping:
        rtol, aim = (3e-5, 1e-6) if problem.dtype == jnp.float32 else (1e-9, 1e-10)
        return Stopping(rtol, max_steps=200_000, aim=aim)


class AdaptivePrimalDual(Restarted):
    """A primal-dual step inside `Anderson` and `Restarted`: the default solver of `Saddle`.

        y+ = prox(y, sigma * -grad_y(x, y))
        x+ = prox(x, tau * (2 grad_x(x, y+) - grad_x(x, y)))

    This is `APD` with the turns exchanged, which needs no history. Now and then a step measures the
    curvature of each side, and their coupling, along its own move. If the step sizes prove unstable
    it shortens them, and goes back to the last point that passed. A restart lengthens them where it
    can, and balances the sides by how far each has moved. At the start, and then ever more rarely,
    each entry gets a step that suits its curvature, and a simplex gets `Entropy` if the function is
    steep at its boundary.

    Args:
        memory: That of `Anderson`.
    """

    def __init__(self, memory: int = 16) -> None:
        super().__init__(Anderson(TunedStep(), memory), reduction=None)


def _sides(problem: Any, memory: PyTree) -> Sides:
    return Sides(problem, None, memory, default=tailoring.tailored_mirror)


def _untuned(sizes: Array, position: Point) -> Tuning:
    unknown = jnp.zeros(3, sizes.dtype)
    return Tuning(
        lax.stop_gradient(sizes),
        unknown,
        unknown,
        position,
        unknown[0] + jnp.inf,
        unknown[0],
        jnp.array(False),
    )


def _checked(
    problem: Any, state: AdaptiveState, gradients: Point, position: Point, residual: Point
) -> tuple[Point, Tuning, Array]:
    """The position to go on from, the tuning, and the trust."""
    tuning, sides = state.tuning, _sides(stop_gradient(problem), state.memory)
    sizes = tuning.step_sizes
    old, new, gradients = lax.stop_gradient((state.position, position, gradients))
    measured = stiffness.measure(sides, old, new, gradients)
    length = lax.stop_gradient(trees.norm(residual))
    is_sane = jnp.isfinite(measured).all() & ((length <= tuning.most) | (measured == 0).all())
    is_resting = (
        stiffness.is_lost_in_rounding(sides.both.point(new), sides.both.point(old)) & is_sane
    )
    is_stable = is_sane & (stiffness.strain(measured, sizes) <= 1)
    is_young = state.trust < _FIRST_CHECKS

    # A wild point may be far stiffer than the safe one, so one measurement counts only so much.
    limit = jnp.where((tuning.stiffness > 0) & ~is_young, 10 * tuning.stiffness, jnp.inf)
    measured = jnp.where(is_sane, jnp.minimum(measured, limit), 2 * tuning.stiffness)
    known = jnp.maximum(tuning.stiffness, measured)
    fitting = stiffness.step_sizes(known, jnp.sqrt(sizes[1] / sizes[0]), sizes, 4)
    fitting = jnp.where(is_sane, fitting, jnp.minimum(fitting, sizes / 4))
    is_same = is_stable & ~is_young
    sizes, known = select(is_same, (sizes, tuning.stiffness), (fitting, known))
    safe, seen = select(is_stable, position, tuning.safe), jnp.maximum(tuning.seen, measured)
    most = jnp.where(is_same & (length > 0), _MOST_RISE * length, tuning.most)
    reflection = stiffness.reflection(known, sizes)
    tuning = Tuning(sizes, known, seen, safe, most, reflection, is_same & ~is_resting)
    return safe, tuning, jnp.where(is_young & ~is_stable, 0, state.trust + 1)


def _refitted(problem: Any, state: AdaptiveState, steps: Array) -> AdaptiveState:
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
    tuning, trust = _untuned(sizes, position), 0 * state.trust
    refitted = state._replace(position=position, memory=memory, tuning=tuning, trust=trust)
    return select(changed | (steps == 0), refitted, state)._replace(next_fit=4 * steps + 16)
