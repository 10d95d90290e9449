"""Derivatives of a solution, from the problem's optimality condition."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from ..core.checks import as_count, as_nonnegative
from ..core.chunks import in_chunks
from ..core.derivatives import keep_custom_rules
from ..core.problem import Point, Problem
from .least_squares import least_squares


class Implicit(eqx.Module):
    """Settings for the linear solve behind the derivatives of `solve`.

    Reverse mode, forward mode and higher orders all work. A linear solve that fails gives NaN,
    or zero with `strict=False`.

    Args:
        rtol: The relative residual to reach: 1e-5 in float32 and 1e-11 in float64 by default.
        max_steps: The budget of the default solver, which is matrix-free and gives the
            least-squares answer where the solution is not unique.
        linear_solver: A Lineax solver to use instead, with its own tolerances. The system is
            square, not symmetric, and singular where the solution is not unique.
    """

    rtol: Any
    max_steps: Any
    linear_solver: Any

    def __init__(self, rtol: Any = None, max_steps: Any = None, linear_solver: Any = None) -> None:
        self.rtol = None if rtol is None else as_nonnegative("rtol", rtol)
        self.max_steps = None if max_steps is None else jnp.int32(as_count("max_steps", max_steps))
        if not (linear_solver is None or hasattr(linear_solver, "compute")):
            raise TypeError(f"`linear_solver` must be a Lineax solver; got {linear_solver!r}.")
        self.linear_solver = linear_solver


def implicit_outputs(
    problem: Problem, point: Point, settings: Implicit, trusted: Array, strict: bool
) -> dict[str, Any]:
    """The fields of a solution at `point`, as differentiable functions of the problem.

    Derivatives that need the linear solve fail unless the point is `trusted`.
    """
    data, rest = eqx.partition(problem, eqx.is_inexact_array)
    context, static = eqx.partition((rest, settings, trusted), eqx.is_array)
    point = keep_custom_rules(_solution, (static, strict))(data, point, context)
    x, y = problem.polish(*point)
    value = keep_custom_rules(_value, static)(data, point, context)
    return {"x": x, "y": y, "value": value, **problem.extras(*point)}


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solution(static: Any, data: Problem, point: Point, context: PyTree) -> Point:
    return point


@_solution.defjvp
def _solution_jvp(static: Any, primals: Any, tangents: Any) -> tuple[Point, Point]:
    (data, _, context), (static_context, strict) = primals, static
    rest, settings, trusted = eqx.combine(context, static_context)
    point = keep_custom_rules(_solution, static)(*primals)  # this gives the higher orders
    flat, unravel = ravel_pytree(point)
    units, _ = ravel_pytree(lax.stop_gradient(eqx.combine(data, rest).units(*point)))

    def residual(data: Problem, flat: Array) -> Array:
        return ravel_pytree(eqx.combine(data, rest).optimality(*unravel(flat)))[0]

    _, push = jax.jvp(lambda data: residual(data, flat), (data,), (tangents[0],))
    _, jacobian = jax.linearize(lambda flat: residual(data, flat), flat)

    def solve(apply: Callable[[Array], Array], rhs: Array) -> Array:
        solution, found = _linear_solve(settings, apply, rhs)
        found &= trusted | (rhs == 0).all()
        return jnp.where(found, solution, jnp.nan if strict else 0)

    def scaled_jacobian(v: Array) -> Array:
        # Variables that are held fixed get a row of the identity, so that LU can be used.
        return jacobian(units * v) + jnp.where(units == 0, v, 0)

    return point, unravel(units * lax.custom_linear_solve(scaled_jacobian, -push, solve, solve))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(static: Any, data: Problem, point: Point, context: PyTree) -> Array:
    return eqx.combine(data, eqx.combine(context, static)[0]).lagrangian(*point)


@_value.defjvp
def _value_jvp(static: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The envelope theorem: the point's tangent does not count. The point itself stays
    # differentiable, which second derivatives need.
    data, point, context = primals
    _, tangent = jax.jvp(lambda d: _value.fun(static, d, point, context), (data,), (tangents[0],))
    return keep_custom_rules(_value, static)(*primals), tangent


def _linear_solve(
    settings: Implicit, apply: Callable[[Array], Array], rhs: Array
) -> tuple[Array, Array]:
    if settings.linear_solver is None:
        rtol, max_steps = settings.rtol, settings.max_steps
        if rtol is None:
            rtol = 1e-5 if rhs.dtype == jnp.float32 else 1e-11
        if max_steps is None:
            max_steps = min(1000 + 20 * rhs.size, 50_000)
        return in_chunks(lambda: least_squares(apply, rhs, rtol, max_steps))
    import lineax as lx

    # `lx.linear_solve` would raise on a singular system under `grad`, whatever `throw` says.
    operator = lx.FunctionLinearOperator(apply, jax.ShapeDtypeStruct(rhs.shape, rhs.dtype))
    solver = settings.linear_solver
    solution, result, _ = solver.compute(solver.init(operator, {}), rhs, {})
    return solution, (result == lx.RESULTS.successful) & jnp.isfinite(solution).all()
