"""The restarted primal-dual method for large games."""

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ...core.batching import when
from ...core.problem import Point
from ...core.solver import Solver, Stopping
from ...problems.matrix_game import MatrixGame, require_game
from .step import GameView, Iterate, primal_dual_step

P = dict(every=8, suff=0.2, nec=0.8, art=0.6, fac=0.95, power=3, bal=0.5, check=16, shrink=0.8, grow=2.0)
P.update(eval(os.environ.get("P", "{}")))


class Epoch(NamedTuple):
    """What holds from one restart to the next."""

    anchor: Iterate
    began: Array
    x_step: Array
    y_step: Array
    caution: Array
    stiffest: Array
    number: Array


class RestartedState(NamedTuple):
    iterate: Iterate
    point: Point
    count: Array
    epoch: Epoch
    residuals: Array  # at this epoch's first review and at its latest
    mobility: tuple[Array, Array]


class RestartedPrimalDual(Solver):
    def init(self, problem: MatrixGame, key: PRNGKeyArray | None = None) -> RestartedState:
        require_game(self, problem, exact=True)
        rows, columns = problem.payoffs.downsides()
        x, y = problem.x0, problem.y0
        # The first step has length zero: it finds the gradients, and its review the step sizes.
        start = Iterate(x, y, jnp.zeros_like(x), jnp.zeros_like(y))
        zero, count = jnp.zeros((), x.dtype), jnp.int32(0)
        epoch = Epoch(start, count, zero, zero, zero + 1, jnp.zeros_like(y), count)
        residuals = jnp.full(2, jnp.inf, x.dtype)
        return RestartedState(start, (x, y), count, epoch, residuals, (rows**-2, columns**-2))

    def step(self, problem: MatrixGame, state: RestartedState) -> RestartedState:
        view, now, epoch = GameView(problem, *state.mobility), state.iterate, state.epoch
        moved = primal_dual_step(view, now, epoch.x_step, epoch.y_step, theta=2)
        pull = 1 / (state.count - epoch.began + 2).astype(now.x.dtype)
        iterate = jax.tree.map(
            lambda new, old, anchor: (1 - pull) * (2 * new - old) + pull * anchor,
            *(moved, now, epoch.anchor),
        )
        iterate, epoch, residuals = when(
            state.count % P["every"] == 0,
            lambda: _review(view, state, moved, iterate),
            (iterate, epoch, state.residuals),
        )
        return RestartedState(
            iterate, (moved.x, moved.y), state.count + 1, epoch, residuals, state.mobility
        )

    def point(self, problem: MatrixGame, state: RestartedState) -> Point:
        return state.point

    def stats(self, state: RestartedState) -> dict[str, Any]:
        return {"restarts": jnp.maximum(state.epoch.number - 1, 0)}

    def stopping(self, problem: MatrixGame) -> Stopping:
        return Stopping(1e-5 if problem.x0.dtype == jnp.float32 else 1e-7, 100_000, P["check"])


def _review(view: GameView, state: RestartedState, moved: Iterate, iterate: Iterate) -> Any:
    epoch = state.epoch
    change = lax.stop_gradient(jax.tree.map(jnp.subtract, moved, state.iterate))
    length = _squared(change.x, view.x_mobility) / epoch.x_step
    length += _squared(change.y, view.y_mobility) / epoch.y_step
    squared = length + 2 * jnp.sum(change.x * change.grad_x)
    residual = jnp.sqrt(jnp.abs(squared))
    first, latest = state.residuals
    first = jnp.where(jnp.isfinite(first), first, residual)
    unstable = (squared < 0) | (residual > 1.5 * first)
    restart = (
        unstable
        | (residual <= P["suff"] * first)
        | ((residual <= P["nec"] * first) & (residual > latest))
        | (state.count - epoch.began >= P["art"] * state.count)
    )
    return when(
        restart,
        lambda: (moved, _next_epoch(view, state, moved, change, unstable), jnp.full_like(state.residuals, jnp.inf)),
        (iterate, epoch, jnp.stack([first, residual])),
    )


def _next_epoch(view, state, moved, change, unstable) -> Epoch:
    epoch, fixed = state.epoch, lax.stop_gradient(moved)
    first = state.count == 0
    tiny = jnp.finfo(fixed.x.dtype).tiny
    x_units = jnp.where((fixed.x > 0) | (change.x != 0), jnp.sqrt(view.x_mobility), 0)
    y_units = jnp.where((fixed.y > 0) | (change.y != 0), jnp.sqrt(view.y_mobility), 0)
    noise = jnp.sin(jnp.arange(len(y_units), dtype=y_units.dtype) ** 2 % 1021 + 1)
    guess = epoch.stiffest + _unit(change.y / jnp.sqrt(view.y_mobility))[0] + 0.1 * noise / len(noise) ** 0.5
    matrix = view.game.payoffs.matrix

    def centred(v, units):
        return v - units * jnp.sum(units * v) / jnp.sum(units**2)

    def power(_, carry):
        v, _ = _unit(centred(carry[0], y_units))
        u, _ = _unit(centred(x_units * (matrix @ (y_units * v)), x_units))
        return _unit(centred(y_units * ((x_units * u) @ matrix), y_units))

    stiffest, norm = lax.stop_gradient(lax.fori_loop(0, P["power"], power, (guess, jnp.zeros((), guess.dtype))))
    caution = jnp.clip(epoch.caution * jnp.where(unstable, P["shrink"], 1.05), 0.1, 1)
    size = jnp.sqrt(epoch.x_step * epoch.y_step)
    size = jnp.minimum(P["fac"] * caution / norm, jnp.where(first, 1.0, P["grow"] * size))
    old = lax.stop_gradient(epoch.anchor)
    travelled = _squared(fixed.y - old.y, view.y_mobility) / _squared(fixed.x - old.x, view.x_mobility)
    ratio = jnp.where(first, 1, epoch.y_step / epoch.x_step)
    ratio *= jnp.where(first | ~(travelled > 0) | ~jnp.isfinite(travelled), 1, jnp.clip(travelled / ratio, 1e-2, 1e2) ** P["bal"])
    balance = jnp.sqrt(jnp.clip(ratio, 1e-6, 1e6))
    return Epoch(moved, state.count + 1, size / balance, size * balance, caution, stiffest, epoch.number + 1)


def _unit(v):
    norm = jnp.sqrt(jnp.sum(v * v))
    return v / jnp.where(norm > 0, norm, 1), norm


def _squared(change: Array, mobility: Array) -> Array:
    return jnp.sum(change**2 / mobility)
