"""Multiplicative weights against best responses: the textbook proof of the minimax theorem."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ...core.checks import namespace, require
from ...core.problem import Point
from ...core.solver import Solver, Stopping
from ...core.step_size import StepSize, as_step_size, step_size_at
from ...core.summation import Mean, Sum
from ...online.learners import LearnerState, MultiplicativeWeights
from ...problems.matrix_game import MatrixGame, require_game
from .start import interior_start

_LEARNER = MultiplicativeWeights()


class BestResponseState(NamedTuple):
    learner: LearnerState
    response_counts: Array
    mean_weights: Mean
    midrange: Array
    half_range: Array


class BestResponseMWU(Solver):
    """The column player runs `MultiplicativeWeights`; the row player answers with a best response.

    The payoffs are scaled into [-1, 1] by their midrange and their half-range `r`. The point is
    the frequency of the responses and the mean of the weights. After `ceil(ln(n) / step_size**2)`
    rounds on n columns its gap is at most `2 * step_size * r`.

    Args:
        step_size: At most 1/2. The default is 0.05 for the rounds that this needs, and then
            falls like `sqrt(ln(n) / rounds)`, so that the gap goes on to zero.
    """

    step_size: StepSize | None = eqx.field(default=None, converter=as_step_size)

    def __check_init__(self) -> None:
        require(self.is_valid(), "`step_size` of BestResponseMWU must be at most 1/2.")

    def init(self, problem: MatrixGame, key: PRNGKeyArray | None = None) -> BestResponseState:
        require_game(self, problem, exact=True)
        _, y = interior_start(problem)
        counts = jnp.zeros(problem.shape[0], jnp.int32)
        row_min, column_max = problem.payoffs.matrix.extremes()
        least, greatest = row_min.min(), column_max.max()
        half_range = jnp.where(greatest > least, (greatest - least) / 2, 1)
        return BestResponseState(
            LearnerState.of(y), counts, Mean.empty(y), (least + greatest) / 2, half_range
        )

    def step(self, problem: MatrixGame, state: BestResponseState) -> BestResponseState:
        payoffs, learner = problem.payoffs, state.learner
        y = _LEARNER.weights(learner)
        response = jnp.argmax(payoffs.matrix @ y)
        loss = (payoffs.matrix.row(response) - state.midrange) / state.half_range
        if self.step_size is None:
            size = _default_step_size(learner.round, y)
            # Shrinking the past with the step keeps the regret bound; a plain decrease does not.
            shrink = size / _default_step_size(learner.round - 1, y)
            learner = learner._replace(log_weights=Sum(*(shrink * s for s in learner.log_weights)))
        else:
            size = step_size_at(self.step_size, learner.round, y.dtype)
        # An operator's extremes are estimates, so its losses can leave the range.
        loss = jnp.where(jnp.abs(loss) > 1.001, jnp.sign(loss), loss)
        return state._replace(
            learner=_LEARNER.advance(learner, loss, size),
            response_counts=state.response_counts.at[response].add(1),
            mean_weights=state.mean_weights.add(y),
        )

    def point(self, problem: MatrixGame, state: BestResponseState) -> Point:
        rounds, dtype = state.learner.round, problem.dtype
        frequencies = state.response_counts.astype(dtype) / jnp.maximum(rounds, 1).astype(dtype)
        return jnp.where(rounds > 0, frequencies, problem.x0), state.mean_weights.value(problem.y0)

    def stopping(self, problem: MatrixGame) -> Stopping:
        # A constant step gets no closer than about its own size.
        size = 0.0 if self.step_size is None or callable(self.step_size) else self.step_size
        return Stopping(jnp.maximum(0.01, size), max_steps=1_000_000, check_every=64)

    def is_valid(self) -> Array:
        if self.step_size is None or callable(self.step_size):
            return super().is_valid()
        size = namespace(self.step_size).asarray(self.step_size)
        return (size >= 0) & (size <= 0.5)


def _default_step_size(earlier_rounds: Array, weights: Array) -> Array:
    log_experts = math.log(max(len(weights), 2))
    rounds = jnp.maximum(earlier_rounds, 1).astype(weights.dtype)
    return jnp.minimum(0.05, jnp.sqrt(log_experts / rounds))
