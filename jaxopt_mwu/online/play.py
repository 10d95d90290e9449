"""Runs a learner over a fixed array of losses."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ..core.batching import varying_like
from ..core.checks import as_real_array, at_once_if_concrete, float_dtype, require
from ..core.compiled import compiled
from ..core.status import Status
from ..core.summation import Sum
from .learners import Learner, LearnerState


class Play(eqx.Module):
    """What `play` returns.

    Attributes:
        weights: T x n. Row t was played before loss t was seen.
        regret: The learner's total loss less that of the best expert.
        state: The learner's state after the last round.
        status: `Status.invalid_input` for bad traced input, and then the regret is NaN.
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
    if learner.step_size is None:
        learner = type(learner)(learner.default_step_size(losses))

    def one_round(carry: tuple[LearnerState, Sum], loss: Array) -> tuple[Any, Array]:
        state, regrets = carry
        weights = learner.weights(state)
        regrets = regrets.add(_regrets(weights, loss, state.log_weights.total > -jnp.inf))
        return (learner.update(state, loss), regrets), weights

    start = state, Sum.of(jnp.zeros_like(losses[0]))
    (state, regrets), weights = lax.scan(one_round, varying_like(losses[0, 0] > 0, start), losses)
    valid = jnp.isfinite(state.log_weights.total.max())
    # An expert with an infinite loss is never the best, whatever the learner paid.
    regret = jnp.max(jnp.where((losses == jnp.inf).any(axis=0), -jnp.inf, regrets.total))
    regret *= jnp.where(valid, 1, jnp.nan)
    status = Status.where(valid, Status.converged, Status.invalid_input)
    return Play(weights, regret, state, status, valid)


def _regrets(weights: Array, loss: Array, alive: Array) -> Array:
    """One round's regret against each expert. An infinite loss costs nothing once ruled out."""
    infinite = loss == jnp.inf
    played_least = jnp.min(jnp.where(weights > 0, loss, jnp.inf))
    excess = jnp.where(infinite, 0, loss - lax.stop_gradient(played_least))
    paid = jnp.sum(weights * excess) + jnp.where((infinite & alive).any(), jnp.inf, 0)
    return paid - excess
