"""Newton steps along the central path."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ...core.batching import select
from ...core.derivatives import with_derivatives_of
from ...core.linear_map import DenseMap, dot
from ...core.problem import Point
from ...core.solver import Solver, Stopping
from ...problems.matrix_game import MatrixGame, require_game
from .system import newton_solver

# The most entries that a sparse or matrix-free game may have, since a step makes it dense.
_MAX_ENTRIES = 2**26


class PathState(NamedTuple):
    """The two strategies end to end, and by how much each action falls short of the best."""

    weights: Array
    slacks: Array


class PathFollowing(Solver):
    """Mehrotra's predictor-corrector steps along the central path. For each player,

        gains - temperature * log(weights) + slacks = a constant,    weights * slacks = mu,

    and each step takes `mu` a long way towards zero. Usually 5 to 20 steps reach the rounding
    floor, at any temperature. A step on an m x n game costs `m * n * min(m, n)`.
    """

    def init(self, problem: MatrixGame, key: PRNGKeyArray | None = None) -> PathState:
        require_game(self, problem)
        m, n = problem.shape
        if m * n > _MAX_ENTRIES and not isinstance(problem.payoffs.matrix, DenseMap):
            raise ValueError(
                f"PathFollowing would make this {m} x {n} game dense; its limit is "
                f"{_MAX_ENTRIES} entries. Leave `solver` out."
            )
        # Step back from the start towards the centre, by less the better the start is.
        start = problem.x0, problem.y0
        centre = tuple(
            1 / downside / jnp.sum(1 / downside) for downside in problem.payoffs.downsides()
        )
        near, far = (sum(p.regret() for p in problem.players(*point)) for point in (start, centre))
        share = jnp.where(near < far, jnp.maximum(near / jnp.where(near < far, far, 1), 1e-5), 1)
        x, y = (share * c + (1 - share) * s for c, s in zip(centre, start, strict=True))
        slacks = [p.behind() + 0.1 * share * p.downside for p in problem.players(x, y)]
        return PathState(jnp.concatenate([x, y]), jnp.concatenate(slacks))

    def step(self, problem: MatrixGame, state: PathState) -> PathState:
        # Once the gap is below rounding a step's derivative is noise, so the last one is kept.
        settled, both = dot(*state) < jnp.finfo(problem.dtype).eps, (problem, state)
        new = self._newton_step(*select(settled, lax.stop_gradient(both), both))
        held = with_derivatives_of(state, new)
        return select(settled, held, new)

    def _newton_step(self, problem: MatrixGame, state: PathState) -> PathState:
        z, s = state
        temperature, eps = problem.payoffs.temperature, jnp.finfo(z.dtype).eps
        strategies, gap = _halves(problem, z), dot(z, s)
        gains = [player.gains for player in problem.players(*strategies)]
        curvature = s / z
        if temperature is not None:
            gains = [g - temperature * jnp.log(w) for g, w in zip(gains, strategies, strict=True)]
            curvature += temperature / z
        # Taking the constants out now keeps the digits of what is left.
        excess = jnp.concatenate([g - dot(w, g) for g, w in zip(gains, strategies, strict=True)])
        matrix = problem.payoffs.matrix.to_dense()
        solve = newton_solver(matrix, _halves(problem, curvature), allowance=gap / 10 + 2 * eps)

        def towards(products: Array, _: None) -> tuple[Array, Any]:
            """The Newton step to `weights * slacks = products`, and the products to aim at next."""
            dz = jnp.concatenate(solve(_halves(problem, excess + products / z)))
            ds = (products - s * dz) / z - s
            overshoot = jnp.max(-jnp.minimum(dz / z, ds / s))
            length = 1 / jnp.maximum(overshoot, 1)
            centring = jnp.clip(dot(z + length * dz, s + length * ds) / gap, 0, 1) ** 3
            # The second-order term of a step that was cut very short can make the method cycle.
            correction = jnp.minimum(1, 4 * length) * dz * ds
            return centring * gap / len(z) - correction, (dz, ds, overshoot, centring)

        # The first pass is the predictor and the second the corrector.
        _, (dz, ds, overshoot, centring) = lax.scan(towards, jnp.zeros_like(z), length=2)
        reach = 1 - jnp.clip(centring[0], max(1e-6, 500 * eps), 0.01)
        length = reach / jnp.maximum(overshoot[1], reach)
        if temperature is not None:
            # The logarithm's curvature can make a long step raise the gap, and the method cycle.
            raised = dot(z + length * dz[1], s + length * ds[1]) / gap
            length /= jnp.sqrt(jnp.clip(raised, 1, 16))
        z = jnp.concatenate([half / half.sum() for half in _halves(problem, z + length * dz[1])])
        s = s + length * ds[1]
        return select(jnp.isfinite(dot(z, s)) & ~self.gives_up(state), PathState(z, s), state)

    def point(self, problem: MatrixGame, state: PathState) -> Point:
        """Without a temperature, an action whose slack exceeds its weight gets exactly zero.

        The gap of that point is small only once the supports are right, as derivatives need.
        """
        z, s = state
        if problem.payoffs.temperature is not None:
            return _halves(problem, z)
        strength = z / s * jnp.concatenate(problem.payoffs.downsides()) ** 2
        # A weight below rounding can still matter, as a threat that carries a huge payoff.
        keep_all = dot(z, s) < jnp.finfo(z.dtype).eps ** 2

        def on_support(weights: Array, strength: Array) -> Array:
            kept = keep_all | (strength >= jnp.minimum(1, strength.max() / 1000))
            return jnp.where(kept, weights, 0) / jnp.sum(weights, where=kept)

        x, y = map(on_support, _halves(problem, z), _halves(problem, strength))
        return x, y

    def gives_up(self, state: PathState) -> Array:
        """The path ends before its products underflow."""
        return dot(*state) <= jnp.finfo(state.weights.dtype).eps ** 3.5

    def stopping(self, problem: MatrixGame) -> Stopping:
        rtol, aim = (1e-5, 0.0) if problem.dtype == jnp.float32 else (1e-9, 1e-11)
        return Stopping(rtol, max_steps=500, check_every=1, aim=aim)


def _halves(game: MatrixGame, vector: Array) -> Point:
    return vector[: game.shape[0]], vector[game.shape[0] :]
