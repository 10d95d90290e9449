"""Newton steps along the central path."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ...core.batching import select
from ...core.linear_map import dot
from ...core.problem import Point
from ...core.solver import Solver, Stopping
from ...problems.matrix_game import MatrixGame, require_game
from .system import newton_solver
import os
R = dict(frac=.99, s0=.5, warm=3., lmin=1e-5, pw=3, fmax=1e-4, so=1, al=.1, fl=2)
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
        near, far = (sum(p.regret() for p in problem.players(*point)) for point in (start, centre))
        share = lax.stop_gradient(jnp.fmin(jnp.maximum(R["warm"] * near / far, R["lmin"]), 1))
        x, y = (share * c + (1 - share) * s for c, s in zip(centre, start, strict=True))
        slacks = [p.gains.max() - p.gains + R["s0"] * share * p.downside for p in problem.players(x, y)]
        return PathState(jnp.concatenate([x, y]), jnp.concatenate(slacks))

    def step(self, problem: MatrixGame, state: PathState) -> PathState:
        z, s = state
        (m, _), temperature = problem.shape, problem.payoffs.temperature

        def halves(v: Array) -> Point:
            return v[:m], v[m:]

        gradient = jnp.concatenate([p.gains for p in problem.players(*halves(z))])
        curvature = s / z
        if temperature is not None:
            gradient -= temperature * jnp.log(z)
            curvature += temperature / z
        gradient = jnp.concatenate([g - dot(w, g) for w, g in zip(halves(z), halves(gradient), strict=True)])
        solve = newton_solver(problem.payoffs.matrix.to_dense(), halves(curvature), lax.stop_gradient(R['al'] * dot(z, s) + R['fl'] * jnp.finfo(z.dtype).eps))
        mu = dot(z, s) / len(z)

        def newton(target: Array, _: None) -> tuple[Array, Any]:
            dz = jnp.concatenate(solve(halves(gradient + target / z)))
            ds = (target - s * dz) / z - s
            blocking = jnp.max(-jnp.minimum(dz / z, ds / s))
            length = 1 / jnp.maximum(blocking, 1)
            centring = jnp.clip(dot(z + length * dz, s + length * ds) / len(z) / mu, 0, 1) ** R["pw"]
            return centring * mu - length**R["so"] * dz * ds, (dz, ds, blocking, centring)

        _, (dz, ds, blocking, centring) = lax.scan(newton, jnp.zeros_like(z), length=2)
        fraction = 1 - jnp.clip(centring[0], R["fmax"], 1 - R["frac"])
        length = fraction / jnp.maximum(blocking[1], fraction)
        z, s = z + length * dz[1], s + length * ds[1]
        z = jnp.concatenate([half / half.sum() for half in halves(z)])
        eps = jnp.finfo(z.dtype).eps
        keep = jnp.isfinite(dot(z, s)) & (mu > eps**3)
        return select(keep, PathState(z, s), state)

    def point(self, problem: MatrixGame, state: PathState) -> Point:
        m, _ = problem.shape
        z, s = state
        if problem.payoffs.temperature is not None:
            return z[:m], z[m:]
        strength = z / s * jnp.concatenate(problem.payoffs.downsides()) ** 2
        eps = jnp.finfo(z.dtype).eps
        deep = dot(z, s) < eps**2

        def purified(weights: Array, strength: Array) -> Array:
            weights = jnp.where(deep | (strength >= jnp.minimum(1, strength.max() * 1e-3)), weights, 0)
            return weights / weights.sum()

        return purified(z[:m], strength[:m]), purified(z[m:], strength[m:])

    def stopping(self, problem: MatrixGame) -> Stopping:
        rtol, aim = (1e-5, 0.0) if problem.x0.dtype == jnp.float32 else (1e-9, 1e-11)
        return Stopping(rtol, max_steps=100, check_every=1, aim=aim)
