"""Turns the point that the loop found into the differentiable fields of a solution.

Without differentiation the fields are just evaluated. The first derivative enters the rule here,
which refines the point once and deals with failures. It hands on to the rules in `implicit`, which
call themselves and so serve every order.
"""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from ..core.batching import varying_like
from ..core.derivatives import keep_custom_rules, with_derivatives_of
from ..core.problem import Point, Problem
from .defaults import Plan
from .goal import Accuracy, Goal
from .implicit import Implicit, implicit_outputs
from .loop import iterate

_CLEAR = 16.0  # an active set counts as known within this many rounding floors
_REFINING_GOAL = Goal(Accuracy(0.0, floors=_CLEAR), aim=Accuracy(0.0, floors=0.1))


class Found(NamedTuple):
    """A point, and how to treat its derivatives.

    Attributes:
        success: Whether the point is certified.
        usable: Whether it has derivatives at all.
        refiner: Its last stage sharpens a certified point first; `None` if that needs no more.
    """

    point: Point
    success: Array
    usable: Array
    refiner: Plan | None
    key: PRNGKeyArray | None
    settings: Implicit
    strict: bool


def fields_at(problem: Problem, point: Point) -> dict[str, Any]:
    x, y = point
    return {"x": x, "y": y, "value": problem.lagrangian(x, y), **problem.extras(x, y)}


def differentiable_fields(problem: Problem, found: Found) -> dict[str, Any]:
    """`fields_at` the point, with the derivatives of the solution that it stands for."""
    data, rest = eqx.partition(problem, eqx.is_inexact_array)
    context, static = eqx.partition((rest, found), eqx.is_array)
    return keep_custom_rules(_fields, static)(data, context)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _fields(static: Any, data: Problem, context: PyTree) -> dict[str, Any]:
    rest, found = eqx.combine(context, static)
    return fields_at(eqx.combine(data, rest), found.point)


@_fields.defjvp
def _fields_jvp(static: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    data, context = primals
    rest, found = eqx.combine(context, static)
    fields = _fields.fun(static, *lax.stop_gradient(primals))
    data = _without_nan(data)
    point, trusted = _refine(eqx.combine(lax.stop_gradient(data), rest), found)

    def exact_fields(data: Problem) -> dict[str, Any]:
        problem = eqx.combine(data, rest)
        return implicit_outputs(problem, point, found.settings, trusted, found.strict)

    exact, tangent = jax.jvp(exact_fields, (data,), (tangents[0],))
    tangent = jax.tree.map(lambda t: jnp.where(found.usable, t, 0), tangent)
    if found.strict:
        # `where(ok, tangent, nan)` would transpose to a silent zero. This reaches every input.
        everything = sum(jnp.sum(leaf) for leaf in jax.tree.leaves(tangents[0]))
        poison = jnp.where(found.usable, 0, jnp.nan) * everything
        tangent = jax.tree.map(lambda t: t + poison.astype(t.dtype), tangent)
    return with_derivatives_of(exact, fields), tangent


def _refine(problem: Problem, found: Found) -> tuple[Point, Array]:
    """Solves on to the rounding floor: short of it the active set may be the wrong one."""
    if found.refiner is None:
        return found.point, varying_like(found.success, jnp.array(True))
    budget = jnp.where(found.success, found.refiner.refining_steps, 0).astype(jnp.int32)
    problem = problem.with_start(*lax.stop_gradient(found.point))
    best = iterate(problem, found.refiner.stages[-1:], _REFINING_GOAL, budget, found.key).best
    _, _, floor, _, ambiguity, _ = problem.assess(*best.point)
    return best.point, ~found.success | (_CLEAR * floor >= ambiguity)


def _without_nan(data: Problem) -> Problem:
    # A zero cotangent times NaN data would spoil the sum over a batch.
    return jax.tree.map(lambda leaf: jnp.where(jnp.isnan(leaf), 0, leaf), data)
