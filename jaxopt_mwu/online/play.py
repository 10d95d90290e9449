"""Runs a learner over a fixed array of losses."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ..core.batching import varying_like
from ..core.checks import as_real_array, at_once_if_concrete, float_dtype, require
from ..core.compiled import compiled
from ..core.status import Status
from ..core.step_size import step_size_at
from ..core.summation import Sum
from .learners import Learner, LearnerState, excess_losses


class Play(eqx.Module):
    """What `play` returns.

    Attributes:
        weights: T x n. Row t was played before loss t was seen.
        regret: The learner's total loss less that of the best expert.
        state: The learner's state after the last round.
        status: `Status.invalid_input` for bad traced input, and then the rest is NaN.
        success: Whether the input was valid.
    """

    weights: Array
    regret: Array
    state: LearnerState
    status: Status
    success: Array


def play(learner: Learner, losses: Any, prior: Any = None) -> Play:
    """Plays `learner` against a T x n array of losses, from `prior` or uniform weights.

    The result is differentiable in the losses, the step size and the prior.

    >>> result = jm.play(jm.Hedge(), [[1.0, 0.0]] * 100)
    >>> print(f"{result.regret:.1f}")
    3.2
    """
    if not isinstance(learner, Learner):
        raise TypeError(f"`learner` must be a learner such as `Hedge()`; got {learner!r}.")
    losses = as_real_array("losses", losses, ndim=2)
    experts = losses.shape[1]
    with at_once_if_concrete(learner, losses, prior):
        state = learner.init(experts if prior is None else prior, float_dtype(losses.dtype))
        if (found := len(state.log_weights.total)) != experts:
            raise ValueError(f"`prior` is for {found} experts and `losses` for {experts}.")
        result = _play(learner, state, learner.as_losses("losses", losses))
    require(result.success, f"`losses` or the step size is out of range. {learner.refusal}")
    return result


@compiled
def _play(learner: Learner, state: LearnerState, losses: Array) -> Play:
    losses = losses.astype(state.log_weights.total.dtype)
    step_size = (
        learner.default_step_size(losses) if learner.step_size is None else learner.step_size
    )
    rounds = jnp.arange(len(losses), dtype=jnp.int32)
    sizes = jax.vmap(lambda count: step_size_at(step_size, count, losses.dtype))(rounds)

    def one_round(carry: tuple[LearnerState, Sum], given: Any) -> tuple[Any, Array]:
        (state, regrets), (loss, size) = carry, given
        weights, excess = learner.weights(state), excess_losses(state, loss)
        regrets = regrets.add(jnp.sum(weights * excess) - excess)
        return (learner.advance(state, loss, size), regrets), weights

    start = varying_like(losses[0, 0] > 0, (state, Sum.of(jnp.zeros_like(losses[0]))))
    (end, regrets), weights = lax.scan(one_round, start, (losses, sizes))
    end, valid = learner.vetted(end, losses, sizes[:, None])

    # An expert with an infinite loss is never the best; one that also had weight cost infinitely.
    ruled_out = (losses == jnp.inf).any(axis=0)
    cost = jnp.where((ruled_out & (state.log_weights.total > -jnp.inf)).any(), jnp.inf, 0)
    regret = jnp.max(jnp.where(ruled_out, -jnp.inf, regrets.total)) + cost
    spoiler = jnp.where(valid, 1, jnp.nan)
    status = Status.where(valid, Status.converged, Status.invalid_input)
    return Play(weights * spoiler, regret * spoiler, end, status, valid)
