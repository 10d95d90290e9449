"""`solve`: steps until the certificate holds."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..core.batching import select
from ..core.checks import as_count, as_nonnegative, is_eager, is_false, is_nonnegative, is_true
from ..core.compiled import compiled
from ..core.derivatives import stop_gradient
from ..core.problem import Point, Problem, check_problem
from ..core.solution import Solution, SolveError
from ..core.solver import Solver, as_solver
from ..core.status import Status
from .answer import Found, differentiable_fields, fields_at
from .defaults import Plan, Stage, default_plan
from .goal import Accuracy, Goal
from .implicit import Implicit
from .loop import is_finite, iterate
from .progress import ProgressBar

_IMPLICIT = Implicit()
_UNSET = -1


class _Request(NamedTuple):
    rtol: ArrayLike | None
    atol: ArrayLike
    max_steps: ArrayLike
    warm_start: Point | None
    key: PRNGKeyArray | None
    derivative: Implicit
    strict: bool
    progress: bool


def solve(
    problem: Problem,
    solver: Solver | None = None,
    *,
    rtol: ArrayLike | None = None,
    atol: ArrayLike = 0.0,
    max_steps: ArrayLike | None = None,
    warm_start: Solution | Point | None = None,
    key: PRNGKeyArray | None = None,
    derivative: Implicit = _IMPLICIT,
    strict: bool = True,
    progress: bool = False,
) -> Solution:
    """Solves until `gap <= atol + max(rtol * scale, floor)`.

    `scale` is the problem's own and `floor` the rounding error of the gap. The result is
    differentiable in every array of the problem, through its optimality condition.

    Args:
        problem: What to solve.
        solver: By default one is chosen for the problem's kind and size.
        rtol: By default as tight as the solver reliably reaches in the problem's dtype.
        atol: An allowance in the units of the value.
        max_steps: By default the solver's own budget.
        warm_start: An earlier `Solution`, or a pair `(x, y)`. One that holds NaN is ignored.
        key: For a solver that draws random numbers.
        derivative: Settings for the linear solve behind the derivatives.
        strict: If true, a failure raises `SolveError`; under `jit` or `vmap` it makes that
            member's point, value and derivatives NaN. If false, the best point comes back with its
            true gap.
        progress: Whether to show a progress bar.

    >>> value = lambda A: jm.solve(jm.MatrixGame(A)).value
    >>> print(jax.grad(value)(jnp.array([[4.0, -1.0], [-2.0, 3.0]])).round(3))
    [[0.2 0.3]
     [0.2 0.3]]
    """
    check_problem(problem)
    if not isinstance(derivative, Implicit):
        raise TypeError(f"`derivative` must be an `Implicit`; got {derivative!r}.")
    if max_steps is not None and not isinstance(max_steps, jax.core.Tracer):
        max_steps = np.int32(as_count("max_steps", max_steps))
    default = default_plan(problem)
    plan = default if solver is None else Plan((Stage(as_solver(solver)),))
    if plan is None:
        raise TypeError(f"A {type(problem).__name__} has no default solver; pass `solver`.")
    request = _Request(
        None if rtol is None else as_nonnegative("rtol", rtol),
        as_nonnegative("atol", atol),
        np.int32(_UNSET) if max_steps is None else max_steps,
        None if warm_start is None else _as_point(problem, warm_start),
        key,
        derivative,
        bool(strict),
        bool(progress),
    )
    if plan.first_suffices and is_eager(problem, request) and not progress:
        solution, _, answered = _solve(
            problem, plan._replace(stages=plan.stages[:1]), plan, request
        )
        if is_true(answered):
            return solution
    solution, point, answered = _solve(problem, plan, default or plan, request)
    if strict and is_false(answered):
        raise SolveError(dataclasses.replace(solution, **_best_fields(problem, point)))
    return solution


@compiled
def _solve(
    problem: Problem, plan: Plan, refiner: Plan, request: _Request
) -> tuple[Solution, Point, Array]:
    fixed, plan, refiner, request = stop_gradient((problem, plan, refiner, request))
    rtol, atol, max_steps, warm_start, key, derivative, strict, progress = request
    stages = plan.stages
    if warm_start is not None:
        start = fixed.x0, fixed.y0
        warm_start = jax.tree.map(lambda new, old: new.astype(old.dtype), warm_start, start)
        warm_start = fixed.polish(*warm_start)
        fixed = fixed.with_start(*select(is_finite(warm_start), warm_start, start))

    stopping = plan.stopping(fixed)
    goal = Goal(Accuracy(stopping.rtol if rtol is None else rtol, atol))
    if rtol is None and stopping.aim is not None:
        goal = goal._replace(aim=Accuracy(stopping.aim, atol))
    max_steps = jnp.where(max_steps == _UNSET, stopping.max_steps, max_steps).astype(jnp.int32)
    valid = fixed.is_valid() & stages[0].solver.is_valid()
    valid &= is_nonnegative(goal.accepted.rtol) & is_nonnegative(atol)

    bar = ProgressBar() if progress else None
    outcome = iterate(fixed, stages, goal, jnp.where(valid, max_steps, 0), key, bar)
    best = outcome.best
    if bar is not None:
        bar.finish(outcome.steps, max_steps, best.gap)
    status = best.status(valid, outcome.diverged)
    success, verdict = valid & best.success, valid & best.has_verdict

    usable = success if strict else valid & ~verdict
    found = Found(
        best.point, success, usable, None if goal.aim else refiner, key, derivative, strict
    )
    fields = differentiable_fields(problem, found)
    no_value = jnp.where(status == Status.infeasible, jnp.inf, -jnp.inf)
    fields["value"] = _overwrite(
        fields["value"], verdict | ~valid, jnp.where(valid, no_value, jnp.nan)
    )
    fields["x"] = _overwrite(fields["x"], verdict, jnp.nan)
    answered = success | verdict
    solution = problem.solution_type(
        **(_overwrite(fields, ~answered, jnp.nan) if strict else fields),
        gap=jnp.where(valid, best.gap, jnp.nan),
        tolerance=best.tolerance,
        status=status,
        success=success,
        num_steps=outcome.steps,
        stats=outcome.stats,
        state=outcome.state,
        trace=None,
    )
    return solution, best.point, answered


@compiled
def _best_fields(problem: Problem, point: Point) -> dict[str, Any]:
    return fields_at(stop_gradient(problem), point)


def _overwrite(tree: Any, condition: Array, filler: ArrayLike) -> Any:
    """Makes floats infinite or NaN. Unlike `where`, adding lets their derivatives through."""
    term = jnp.where(condition, filler, 0)
    return jax.tree.map(lambda a: a + term.astype(a.dtype) if eqx.is_inexact_array(a) else a, tree)


def _as_point(problem: Problem, warm_start: Any) -> Point:
    if isinstance(warm_start, Solution):
        warm_start = warm_start.x, warm_start.y
    if not isinstance(warm_start, tuple) or len(warm_start) != 2:
        raise TypeError("`warm_start` must be a `Solution` or a pair `(x, y)`.")
    start = problem.x0, problem.y0
    try:
        point = jax.tree.map(lambda _, new: jnp.asarray(new), start, warm_start)
    except (ValueError, TypeError) as error:
        raise ValueError("`warm_start` is not laid out like the problem's variables.") from error
    found, wanted = (list(map(jnp.shape, jax.tree.leaves(p))) for p in (point, start))
    if found != wanted:
        raise ValueError(f"`warm_start` has shapes {found}, and the problem {wanted}.")
    return point
