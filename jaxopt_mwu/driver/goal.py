"""When a point is good enough."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..core.problem import Point, Problem
from ..core.status import Status


class Candidate(NamedTuple):
    """A point held against a goal. See `Assessment` for `gap`, `error` and `verdict`."""

    point: Point
    gap: Array
    error: Array
    tolerance: Array
    aim: Array
    resolution: Array
    verdict: Status

    @property
    def success(self) -> Array:
        return (self.gap <= self.tolerance) & jnp.isfinite(self.gap) & ~self.has_verdict

    @property
    def has_verdict(self) -> Array:
        return (self.verdict == Status.infeasible) | (self.verdict == Status.unbounded)

    @property
    def is_settled(self) -> Array:
        return (self.error <= self.tolerance) | self.has_verdict

    @property
    def is_final(self) -> Array:
        return (self.error <= self.aim) | self.has_verdict

    def beats(self, other: "Candidate") -> Array:
        closer = (self.error < other.error) | jnp.isnan(other.error) | self.is_final
        return jnp.where(self.success == other.success, closer, self.success) | self.has_verdict

    def status(self, valid: Array, diverged: Array) -> Status:
        status = Status.where(diverged, Status.diverged, Status.max_steps_reached)
        status = Status.where(self.success, Status.converged, status)
        status = Status.where(self.has_verdict, self.verdict, status)
        return Status.where(valid, status, Status.invalid_input)


class Goal(NamedTuple):
    """Accepts `gap <= atol + max(rtol * scale, floors * floor)`.

    The loop goes on from there towards the tighter `rtol` in `aim`, as long as that still helps.
    """

    rtol: ArrayLike
    atol: ArrayLike = 0.0
    aim: ArrayLike | None = None
    floors: ArrayLike = 1.0

    def check(self, problem: Problem, point: Point) -> Candidate:
        gap, scale, floor, error, verdict = problem.assess(*point)
        tolerance = self.atol + jnp.maximum(self.rtol * scale, self.floors * floor)
        tolerance = tolerance.astype(gap.dtype)
        aim = tolerance if self.aim is None else self.atol + jnp.maximum(self.aim * scale, floor)
        resolution = jnp.finfo(gap.dtype).eps * scale
        return Candidate(point, gap, error, tolerance, aim.astype(gap.dtype), resolution, verdict)
