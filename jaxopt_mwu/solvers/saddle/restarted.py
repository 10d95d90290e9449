"""The restarted primal-dual method for large games."""

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ...core.batching import when
from ...core.problem import Point
from ...core.solver import Solver, Stopping
from ...problems.matrix_game import MatrixGame, require_game
from .game_view import GameView
from .step import primal_dual_step

P = dict(every=8, suff=0.2, nec=0.8, art=0.6, fac=0.95, power=3, bal=0.5, check=16, shrink=0.8, grow=2.0, up=1.5, mix=1., al=2)
P.update(eval(os.environ.get("P", "{}")))


class Epoch(NamedTuple):
    """What holds from one restart to the next."""

    anchor: Point
    began: Array
    step_size: Array
    balance: Array
    caution: Array
    stiffest: Array
    number: Array


class RestartedState(NamedTuple):
    iterate: Point
    point: Point
    count: Array
    epoch: Epoch
    residuals: Array  # at this epoch's first review and at its latest
    mobility: Point


class RestartedPrimalDual(Solver):
    def init(self, problem: MatrixGame, key: PRNGKeyArray | None = None) -> RestartedState:
        require_game(self, problem, exact=True)
        rows, columns = problem.payoffs.downsides()
        start, dtype = (problem.x0, problem.y0), problem.x0.dtype
        # The first step has length zero. Its review sets the step size.
        zero, one, count = jnp.zeros((), dtype), jnp.ones((), dtype), jnp.int32(0)
        epoch = Epoch(start, count, zero, one, one, jnp.zeros_like(problem.y0), count)
        residuals = jnp.full(2, jnp.inf, dtype)
        return RestartedState(start, start, count, epoch, residuals, (rows**-2, columns**-2))

    def step(self, problem: MatrixGame, state: RestartedState) -> RestartedState:
        view, epoch = GameView(problem.payoffs.matrix, state.mobility, state.point), state.epoch
        x_step, y_step = epoch.step_size / epoch.balance, epoch.step_size * epoch.balance
        point = primal_dual_step(view, state.iterate, x_step, y_step, theta=2)
        epoch, residuals = when(
            state.count % P["every"] == 0,
            lambda: _review(*lax.stop_gradient((view, state)), point),
            (epoch, state.residuals),
        )
        age = (state.count - epoch.began).astype(x_step.dtype)
        iterate = jax.tree.map(
            lambda new, old, anchor: ((age + 1) * (2 * new - old) + anchor) / (age + 2),
            *(point, state.iterate, epoch.anchor),
        )
        return RestartedState(iterate, point, state.count + 1, epoch, residuals, state.mobility)

    def point(self, problem: MatrixGame, state: RestartedState) -> Point:
        return state.point

    def stats(self, state: RestartedState) -> dict[str, Any]:
        return {"restarts": jnp.maximum(state.epoch.number - 1, 0)}

    def stopping(self, problem: MatrixGame) -> Stopping:
        return Stopping(1e-5 if problem.x0.dtype == jnp.float32 else 1e-7, 100_000, P["check"])


def _review(view: GameView, state: RestartedState, point: Point) -> tuple[Epoch, Array]:
    epoch = state.epoch
    x_moved, y_moved = view.squared_distances(lax.stop_gradient(point), state.iterate)
    residual = jnp.sqrt(x_moved * epoch.balance + y_moved / epoch.balance)
    first, latest = state.residuals
    first = jnp.where(jnp.isfinite(first), first, residual)
    unstable = residual > P["up"] * first
    restart = (
        unstable
        | (residual <= P["suff"] * first)
        | ((residual <= P["nec"] * first) & (residual > latest))
        | (state.count - epoch.began >= P["art"] * state.count)
    )
    residuals = jnp.where(restart, jnp.inf, jnp.stack([first, residual]))
    return when(restart, lambda: _restart(view, state, point, unstable), epoch), residuals


def _restart(view: GameView, state: RestartedState, anchor: Point, unstable: Array) -> Epoch:
    epoch, point, first = state.epoch, lax.stop_gradient(anchor), state.count == 0
    n = len(point[1])
    noise = jnp.asarray(np.random.default_rng(0).normal(size=n) / n**0.5, point[1].dtype)
    guess = jnp.where(point[1] > 0, epoch.stiffest + P["mix"] * noise * jnp.sqrt(view.mobility[1]), 0)
    norm, stiffest = view.stiffness(point, guess, P["power"])
    caution = jnp.clip(epoch.caution * jnp.where(unstable, P["shrink"], 1.05), 0.1, 1)
    size = jnp.minimum(P["fac"] * caution / norm, jnp.where(first, 1.0, P["grow"] * epoch.step_size))
    x_moved, y_moved = view.squared_distances(point, epoch.anchor)
    wanted = jnp.sqrt(y_moved / x_moved) / epoch.balance
    wanted = jnp.where(first | (x_moved == 0) | (y_moved == 0), 1, jnp.clip(wanted, 0.1, 10))
    balance = jnp.clip(epoch.balance * wanted ** P["bal"], 1e-3, 1e3)
    return Epoch(anchor, state.count + 1, size, balance, caution, stiffest, epoch.number + 1)
