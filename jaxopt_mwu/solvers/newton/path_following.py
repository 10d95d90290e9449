"""Newton steps along the central path."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ...core.batching import select
from ...core.linear_map import DenseMap, dot
from ...core.problem import Point
from ...core.solver import Solver, Stopping
from ...problems.matrix_game import MatrixGame, require_game
from .normal_equations import normal_solver
import os
R = dict(frac=.99, s0=.5, warm=3., lmin=1e-5, pw=3, fmax=1e-4)
R.update(eval(os.environ.get("R", "{}")))


class PathState(NamedTuple):
    """The two strategies end to end, and by how much each action falls short of the best."""

    weights: Array
    slacks: Array


class PathFollowing(Solver):
    def init(self, problem: MatrixGame, key: PRNGKeyArray | None = None) -> PathState:
        require_game(self, problem)
        downsides = problem.payoffs.downsides()
        centre = tuple((1 / d) / jnp.sum(1 / d) for d in downsides)
        start = problem.x0, problem.y0
        ratio = problem.certify(*start)[1] / problem.certify(*centre)[1]
        share = lax.stop_gradient(jnp.clip(jnp.nan_to_num(R["warm"] * ratio, nan=1), R["lmin"], 1))
        x, y = (share * c + (1 - share) * s for c, s in zip(centre, start, strict=True))
        slacks = [p.gains.max() - p.gains + R["s0"] * share * p.downside for p in problem.players(x, y)]
        return PathState(jnp.concatenate([x, y]), jnp.concatenate(slacks))

    def step(self, problem: MatrixGame, state: PathState) -> PathState:
        z, s = state
        m, _ = problem.shape
        temperature = problem.payoffs.temperature
        players = problem.players(z[:m], z[m:])
        residual = jnp.concatenate([p.gains for p in players]) + s
        curvature = s / z
        if temperature is not None:
            residual -= temperature * jnp.log(z)
            curvature += temperature / z
        solve = _newton_solver(problem.payoffs.matrix.to_dense(), curvature)
        residual = jnp.concatenate([r - jnp.sum(p.strategy * r) for p, r in zip(players, (residual[:m], residual[m:]))])

        def direction(target: Array) -> tuple[Array, Array, Array]:
            dz = solve(residual - s + target / z)
            ds = (target - s * dz) / z - s
            return dz, ds, jnp.max(-jnp.minimum(dz / z, ds / s))

        dz, ds, blocking = direction(0.0)
        length = 1 / jnp.maximum(blocking, 1)
        mu = jnp.mean(z * s)
        centring = jnp.clip(jnp.mean((z + length * dz) * (s + length * ds)) / mu, 0, 1) ** R["pw"]
        dz, ds, blocking = direction(centring * mu - length * dz * ds)
        fraction = 1 - jnp.clip(centring, R["fmax"], 1 - R["frac"])
        length = fraction / jnp.maximum(blocking, fraction)
        z, s = z + length * dz, s + length * ds
        z = jnp.concatenate([z[:m] / z[:m].sum(), z[m:] / z[m:].sum()])
        eps = jnp.finfo(z.dtype).eps
        keep = jnp.isfinite(z * s).all() & (mu > eps**3)
        return select(keep, PathState(z, s), state)

    def point(self, problem: MatrixGame, state: PathState) -> Point:
        m, _ = problem.shape
        z, s = state
        if problem.payoffs.temperature is not None:
            return z[:m], z[m:]
        strength = z / s * jnp.concatenate(problem.payoffs.downsides()) ** 2

        def purified(weights: Array, strength: Array) -> Array:
            weights = jnp.where(strength >= jnp.minimum(1, strength.max() * 1e-3), weights, 0)
            return weights / weights.sum()

        return purified(z[:m], strength[:m]), purified(z[m:], strength[m:])

    def stopping(self, problem: MatrixGame) -> Stopping:
        rtol = 1e-5 if problem.x0.dtype == jnp.float32 else 1e-9
        return Stopping(rtol, max_steps=100, check_every=1, to_floor=True)


def _newton_solver(A: Array, curvature: Array) -> Callable[[Array], Array]:
    """Solves `curvature * (dx, dy) - (A dy, -A'dx) = rhs`, up to constants, with zero sums."""
    m, n = A.shape
    if m >= n:
        solve = _eliminate_rows(A, curvature[:m], curvature[m:])
        return lambda rhs: jnp.concatenate(solve(rhs[:m], rhs[m:]))
    solve = _eliminate_rows(-A.T, curvature[m:], curvature[:m])
    return lambda rhs: jnp.concatenate(solve(rhs[m:], rhs[:m])[::-1])


def _eliminate_rows(A: Array, x_curvature: Array, y_curvature: Array):
    w = 1 / x_curvature
    share, root = w / w.sum(), jnp.sqrt(w)
    pivot = jnp.arange(A.shape[1]) == jnp.argmin(y_curvature)
    centred = A - dot(share, A)
    B = root[:, None] * (centred - dot(centred, pivot.astype(A.dtype))[:, None])
    last = jnp.sqrt(y_curvature.min()) * ~pivot
    solve = normal_solver(jnp.concatenate([B, last[None]]), y_curvature)

    def direction(x_rhs: Array, y_rhs: Array) -> Point:
        x_rhs = root * (x_rhs - jnp.sum(share * x_rhs))
        dy = solve(y_rhs - jnp.sum(y_rhs * pivot) - dot(x_rhs, B))
        return root * (x_rhs + dot(B, dy)), dy - pivot * dy.sum()

    return direction
