"""The restarted primal-dual method for large games."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ...core.batching import select, when
from ...core.problem import Point
from ...core.solver import Solver, Stopping
from ...problems.matrix_game import MatrixGame, require_game
from .game_view import GameView
from .step import primal_dual_step

_REVIEW_EVERY = 8


class Epoch(NamedTuple):
    """What holds from one restart to the next."""

    anchor: Point
    anchor_residual: Array
    first_step: Array
    step_size: Array
    balance: Array
    stiffest_move: Array
    number: Array


class RestartedState(NamedTuple):
    iterate: Point  # reflected, so not always feasible
    point: Point
    count: Array
    residual: Array  # at the last review
    epoch: Epoch
    mobility: Point


class RestartedPrimalDual(Solver):
    """Primal-dual steps `T` with Euclidean projections, reflected, anchored and restarted.

    The k-th step after a restart at `anchor` is Halpern's

        z <- ((k + 1) * (2 T(z) - z) + anchor) / (k + 2).

    Each restart takes a new step size from the norm of the payoffs on the current supports, and
    balances it between the players by how far each has moved. A step costs two products with the
    matrix and little memory, so this suits large, sparse and matrix-free games.
    """

    def init(self, problem: MatrixGame, key: PRNGKeyArray | None = None) -> RestartedState:
        require_game(self, problem, exact=True)
        rows, columns = problem.payoffs.downsides()
        start = jnp.minimum(problem.x0, 1 / rows), jnp.minimum(problem.y0, 1 / columns)
        zero, count = jnp.zeros((), rows.dtype), jnp.int32(0)
        # The first step has length zero. The restart that follows it sets the step size.
        epoch = Epoch(start, zero + jnp.inf, count, zero, zero + 1, jnp.zeros_like(columns), count)
        return RestartedState(start, start, count, zero + jnp.inf, epoch, (rows**-2, columns**-2))

    def step(self, problem: MatrixGame, state: RestartedState) -> RestartedState:
        view, epoch = GameView(problem.payoffs.matrix, state.mobility, state.point), state.epoch
        x_step, y_step = epoch.step_size / epoch.balance, epoch.step_size * epoch.balance
        point = primal_dual_step(view, state.iterate, x_step, y_step, theta=2)
        epoch, residual = when(
            state.count % _REVIEW_EVERY == 0,
            lambda: _review(view, state, point),
            (epoch, state.residual),
        )
        k = (state.count - epoch.first_step).astype(x_step.dtype)  # -1 at a restart
        iterate = jax.tree.map(
            lambda new, old, anchor: ((k + 1) * (2 * new - old) + anchor) / (k + 2),
            *(point, state.iterate, epoch.anchor),
        )
        return RestartedState(iterate, point, state.count + 1, residual, epoch, state.mobility)

    def point(self, problem: MatrixGame, state: RestartedState) -> Point:
        return state.point

    def stats(self, state: RestartedState) -> dict[str, Any]:
        return {"restarts": jnp.maximum(state.epoch.number - 1, 0)}

    def stopping(self, problem: MatrixGame) -> Stopping:
        return Stopping(1e-5 if problem.x0.dtype == jnp.float32 else 1e-7, 100_000, 16)


def _review(view: GameView, state: RestartedState, point: Point) -> tuple[Epoch, Array]:
    """Restarts once the residual has fallen far, or has fallen and turned, or after long enough."""
    epoch, age = state.epoch, state.count - state.epoch.first_step
    x_moved, y_moved = lax.stop_gradient(view.squared_distances(point, state.iterate))
    moved = jnp.sqrt(x_moved * epoch.balance + y_moved / epoch.balance)
    residual = jnp.where(state.count == 0, jnp.inf, moved / epoch.step_size)
    progress = residual / epoch.anchor_residual
    unstable = (progress > 2) & (moved > 16 * jnp.finfo(moved.dtype).eps)
    turned = (progress <= 0.8) & (residual > state.residual)
    due = unstable | turned | (progress <= 0.1) | (age >= 0.6 * state.count)

    def restart() -> Epoch:
        # A step that was too long for the supports that it met is taken back.
        old, new = (epoch.anchor, 1.2 * epoch.anchor_residual), (point, residual)
        steps = _choose_steps(*lax.stop_gradient((view, state, point, y_moved)), unstable)
        return Epoch(*select(unstable, old, new), state.count + 1, *steps, epoch.number + 1)

    return when(due, restart, epoch), residual


def _choose_steps(
    view: GameView, state: RestartedState, point: Point, y_moved: Array, unstable: Array
) -> tuple[Array, Array, Array]:
    """The next epoch's step size, balance and stiffest move."""
    epoch, y, first = state.epoch, point[1], state.count == 0
    # The last move shows any direction that has begun to oscillate; noise covers all others.
    last_move = (y - state.iterate[1]) / (jnp.sqrt(y_moved) + 1e-30)
    noise = np.random.default_rng(0).normal(0, 0.3 / len(y) ** 0.5, len(y)).astype(y.dtype)
    guess = epoch.stiffest_move + last_move + noise * jnp.sqrt(state.mobility[1])
    norm, stiffest_move = view.stiffness(point, jnp.where(y > 0, guess, 0), rounds=3)
    limit = jnp.where(first, 1, jnp.where(unstable, 0.7, 2) * epoch.step_size)
    step_size = jnp.minimum(0.95 / norm, jnp.minimum(limit, 1e4))

    x_travel, y_travel = view.squared_distances(point, epoch.anchor)
    imbalance = jnp.clip(jnp.sqrt(y_travel / x_travel) / epoch.balance, 0.1, 10)
    imbalance = jnp.where(first | unstable | (x_travel == 0) | (y_travel == 0), 1, imbalance)
    return step_size, jnp.clip(epoch.balance * jnp.sqrt(imbalance), 1e-3, 1e3), stiffest_move
