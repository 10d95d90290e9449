"""The loop of `solve`: short scans of a solver's step, with a certificate after each."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from ..core.batching import least_in_batch, select
from ..core.problem import Problem
from .defaults import Stage
from .goal import Candidate, Goal
from .progress import ProgressBar


class Outcome(NamedTuple):
    best: Candidate
    steps: Array
    diverged: Array
    state: PyTree
    stats: dict[str, Any]


class _Carry(NamedTuple):
    state: PyTree
    best: Candidate
    steps: Array
    least_error: Array
    improved_at: Array
    diverged: Array


def iterate(
    problem: Problem,
    stages: tuple[Stage, ...],
    goal: Goal,
    max_steps: Array,
    key: PRNGKeyArray | None = None,
    bar: ProgressBar | None = None,
) -> Outcome:
    """Runs each stage from the best point so far, until the goal is met or the steps run out."""
    best = goal.check(problem, problem.first_guess())
    outcome = Outcome(best, jnp.int32(0), jnp.array(False), None, {})
    for index, stage in enumerate(stages):
        if index > 0:
            problem = problem.with_start(*outcome.best.point)
        end = _run_stage(problem, stage, goal, max_steps, outcome, key, bar)
        stats = outcome.stats | stage.solver.stats(end.state)
        if len(stages) > 1:
            stats[f"{type(stage.solver).__name__}_steps"] = end.steps
        state = end.state if index == 0 else outcome.state
        outcome = Outcome(end.best, outcome.steps + end.steps, end.diverged, state, stats)
    return outcome


def _run_stage(
    problem: Problem,
    stage: Stage,
    goal: Goal,
    max_steps: Array,
    before: Outcome,
    key: PRNGKeyArray | None,
    bar: ProgressBar | None,
) -> _Carry:
    solver = stage.solver
    block = solver.stopping(problem).check_every
    budget = max_steps - before.steps
    if stage.budget is not None:
        budget = jnp.minimum(budget, stage.budget)
    budget = jnp.where(before.best.is_settled & (before.steps > 0), 0, budget)

    def goes_on(carry: _Carry) -> Array:
        best, steps = carry.best, carry.steps
        stuck = best.is_settled & (steps - carry.improved_at >= 2 * block + steps // 8)
        done = best.is_final | stuck | carry.diverged | (steps >= budget)
        if stage.budget is not None:
            # Hand over early if even an error that fell like steps**-3 would miss the goal.
            shortfall = best.error / jnp.maximum(best.tolerance, best.resolution)
            pace = (stage.budget / steps.astype(shortfall.dtype)) ** 3
            done |= (steps >= stage.budget // 8) & (shortfall > pace)
        return ~done

    def advance(carry: _Carry) -> _Carry:
        if block == 1:
            length, state = 1, solver.step(problem, carry.state)
        else:
            # One length for a whole batch spares it a masked copy of the state at every step.
            remaining = jnp.where(goes_on(carry), budget - carry.steps, block)
            length = least_in_batch(jnp.minimum(remaining, block))
            state = lax.fori_loop(0, length, lambda _, s: solver.step(problem, s), carry.state)
        point, steps = solver.point(problem, state), carry.steps + length
        candidate = goal.check(problem, problem.polish(*point))
        best = select(candidate.beats(carry.best), candidate, carry.best)
        if bar is not None:
            bar.report(before.steps + steps, max_steps, best.gap)
        improved = candidate.error < 0.9 * carry.least_error
        return _Carry(
            state,
            best,
            steps,
            least_error=jnp.where(improved, candidate.error, carry.least_error),
            improved_at=jnp.where(improved, steps, carry.improved_at),
            diverged=~is_finite(point),
        )

    zero, worst = jnp.int32(0), jnp.full_like(before.best.error, jnp.inf)
    start = _Carry(solver.init(problem, key=key), before.best, zero, worst, zero, jnp.array(False))
    return lax.while_loop(goes_on, advance, start)


def is_finite(tree: PyTree) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
