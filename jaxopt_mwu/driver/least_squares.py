"""The matrix-free linear solve behind implicit derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from ..core.batching import varying_like


class _Search(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    last_slope: Array
    operator_norm: Array
    steps: Array
    converged: Array


def least_squares(
    apply: Callable[[Array], Array], rhs: Array, rtol: ArrayLike, max_steps: ArrayLike
) -> tuple[Array, Array]:
    """The shortest `v` that minimises `|apply(v) - rhs|`, and whether it was found.

    Conjugate gradients on the normal equations. It stops when the residual is below `rtol`, or
    when only directions that are null to rounding could reduce it. Lineax's LSMR has one tolerance
    for both tests, and in float32 none suits both ill-conditioned and singular systems.
    """
    transposed = jax.linear_transpose(apply, rhs)
    null = 8 * jnp.finfo(rhs.dtype).eps
    size = jnp.abs(rhs).max()
    target = rhs / jnp.where(size > 0, size, 1)

    def step(search: _Search) -> _Search:
        # All lengths are squared.
        (descent,) = transposed(search.residual)
        slope, misfit = jnp.sum(descent**2), jnp.sum(search.residual**2)
        direction = descent + slope / search.last_slope * search.direction
        image = apply(direction)
        stretch = jnp.sum(image**2)
        operator_norm = jnp.fmax(search.operator_norm, stretch / jnp.sum(direction**2))
        converged = misfit <= rtol**2 * jnp.sum(target**2)
        converged |= slope <= null**2 * operator_norm * misfit
        length = jnp.where(converged, 0, slope / stretch)
        solution, residual = search.solution + length * direction, search.residual - length * image
        return _Search(
            solution, residual, direction, slope, operator_norm, search.steps + 1, converged
        )

    def goes_on(search: _Search) -> Array:
        return ~search.converged & (search.steps <= max_steps) & jnp.isfinite(search.last_slope)

    zeros, zero = jnp.zeros_like(rhs), jnp.zeros_like(size)
    start = _Search(zeros, target, zeros, zero + 1, zero, jnp.int32(0), (rhs == 0).all())
    end = lax.while_loop(goes_on, step, varying_like(start.converged, start))
    return size * end.solution, end.converged
