"""The matrix-free linear solves behind implicit derivatives."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from ..core import trees
from ..core.batching import varying_like, when
from ..core.linear_map import dot

State = TypeVar("State", "_Search", "_Lanczos")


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

    zeros, zero = jnp.zeros_like(rhs), jnp.zeros_like(size)
    start = _Search(zeros, target, zeros, zero + 1, zero, jnp.int32(0), (rhs == 0).all())
    end = _repeat(step, start, max_steps)
    return size * end.solution, end.converged


def symmetric_least_squares(
    apply: Callable[[Array], Array], rhs: Array, rtol: ArrayLike, max_steps: ArrayLike
) -> tuple[Array, Array]:
    """`least_squares` for a symmetric operator that is expected to be positive.

    Plain conjugate gradients do not square the condition number. They need positive curvature, so
    on meeting a direction without it they hand over.
    """
    null = 16 * jnp.finfo(rhs.dtype).eps
    size = jnp.abs(rhs).max()
    target = rhs / jnp.where(size > 0, size, 1)
    goal = rtol**2 * dot(target, target)

    def step(search: _Search) -> _Search:
        direction, image = search.direction, apply(search.direction)
        bend, length_squared = dot(direction, image), dot(direction, direction)
        operator_norm = jnp.fmax(search.operator_norm, bend / length_squared)
        is_positive = bend > null * operator_norm * length_squared
        length = jnp.where(is_positive, search.last_slope / bend, jnp.nan)
        solution, residual = search.solution + length * direction, search.residual - length * image
        misfit = dot(residual, residual)
        direction = residual + misfit / search.last_slope * direction
        return _Search(
            solution, residual, direction, misfit, operator_norm, search.steps + 1, misfit <= goal
        )

    zeros, zero, solved = jnp.zeros_like(rhs), jnp.zeros_like(size), size == 0
    start = _Search(zeros, target, target, dot(target, target), zero, jnp.int32(0), solved)
    end = _repeat(step, start, max_steps)
    found = size * end.solution, end.converged
    return when(~end.converged, lambda: least_squares(apply, rhs, rtol, max_steps), found)


class _Lanczos(NamedTuple):
    """Pairs hold the newer first."""

    solution: Array
    basis: tuple[Array, Array]
    directions: tuple[Array, Array]
    rotations: tuple[Array, Array]  # each a cosine and a sine
    link: Array  # between the two basis vectors
    last_slope: Array  # the residual's length, up to its sign
    operator_norm: Array
    steps: Array
    converged: Array


def indefinite_least_squares(
    apply: Callable[[Array], Array], rhs: Array, rtol: ArrayLike, max_steps: ArrayLike
) -> tuple[Array, Array]:
    """`least_squares` for a symmetric operator with eigenvalues of both signs.

    MINRES does not square the condition number. On meeting a null direction it hands over.
    """
    null, size = 64 * jnp.finfo(rhs.dtype).eps, trees.norm(rhs)

    def step(search: _Lanczos) -> _Lanczos:
        (v, v_old), (w, w_old), ((c, s), (c_old, s_old)) = search[1:4]
        image = apply(v) - search.link * v_old
        diagonal = dot(v, image)
        image -= diagonal * v
        link = jnp.sqrt(dot(image, image))
        # The new column of the tridiagonal matrix, after the last two Givens rotations.
        far, near = s_old * search.link, c * c_old * search.link + s * diagonal
        pivot = c * diagonal - s * c_old * search.link
        length = jnp.hypot(pivot, link)
        rotation, direction = (
            jnp.stack([pivot, link]) / length,
            (v - near * w - far * w_old) / length,
        )
        operator_norm = jnp.maximum(search.operator_norm, jnp.hypot(diagonal, link))
        is_regular = (null * operator_norm) ** 2 * dot(direction, direction) < 1
        misfit = jnp.where(is_regular, -rotation[1] * search.last_slope, jnp.nan)
        return _Lanczos(
            search.solution + rotation[0] * search.last_slope * direction,
            (image / link, v),
            (direction, w),
            (rotation, search.rotations[0]),
            *(link, misfit, operator_norm, search.steps + 1, abs(misfit) <= rtol),
        )

    zeros, zero, still = jnp.zeros_like(rhs), 0 * size, jnp.array([1, 0], rhs.dtype)
    pairs = (rhs / size, zeros), (zeros, zeros), (still, still)
    end = _repeat(
        step, _Lanczos(zeros, *pairs, zero, zero + 1, zero, jnp.int32(0), size == 0), max_steps
    )
    found = size * end.solution, end.converged
    return when(~end.converged, lambda: least_squares(apply, rhs, rtol, max_steps), found)


def _repeat(step: Callable[[State], State], start: State, max_steps: ArrayLike) -> State:
    def goes_on(search: State) -> Array:
        return ~search.converged & (search.steps <= max_steps) & jnp.isfinite(search.last_slope)

    return lax.while_loop(goes_on, step, varying_like(start.converged, start))
