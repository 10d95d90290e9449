"""Learners for prediction with expert advice."""

import abc
import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array

from ..core.checks import (
    as_count,
    as_real_array,
    at_once_if_concrete,
    float_dtype,
    is_nonnegative,
    namespace,
    require,
)
from ..core.compiled import compiled
from ..core.matrices import as_floats
from ..core.step_size import StepSize, as_step_size, step_size_at
from ..core.summation import Sum
from ..geometry.entropy import entropic_step, safe_log, to_log_weights, to_weights


class LearnerState(NamedTuple):
    log_weights: Sum
    round: Array

    @classmethod
    def of(cls, weights: Array) -> "LearnerState":
        return cls(to_log_weights(weights), jnp.int32(0))


class Learner(eqx.Module):
    """Keeps a distribution over experts, and multiplies it by a factor after each loss.

    Bad concrete input raises `ValueError`. Bad traced input turns the weights to NaN.
    """

    step_size: StepSize | None = eqx.field(default=None, converter=as_step_size)
    refusal: ClassVar[str]
    ignores_shifts: ClassVar[bool] = False

    def init(self, prior: Any, dtype: DTypeLike | None = None) -> LearnerState:
        """The state before any loss, from a number of experts or their unnormalised weights."""
        if isinstance(prior, int | np.integer):
            prior = np.ones(as_count("prior", prior, least=1))
        prior = as_real_array("prior", prior, ndim=1)
        xp = namespace(prior)
        prior = xp.asarray(prior)
        valid = require(
            is_nonnegative(prior).all() & (prior > 0).any(),
            "`prior` must be finite and not negative, with at least one positive weight.",
        )
        dtype = dtype or float_dtype(prior.dtype)
        if xp is np:  # in float64, so that a tiny weight does not become a zero
            with np.errstate(divide="ignore"):
                logs = np.log(prior.astype(np.float64)) - np.log(float(prior.max()))
        else:
            logs = jnp.where(valid, safe_log(prior.astype(dtype)), jnp.nan)
        return LearnerState(Sum.of(jnp.asarray(logs, dtype)), jnp.int32(0))

    def weights(self, state: LearnerState) -> Array:
        """The distribution to play next."""
        return to_weights(state.log_weights)

    def update(self, state: LearnerState, loss: Any) -> LearnerState:
        """The state after seeing one loss for each expert."""
        loss, experts = as_real_array("loss", loss, ndim=1), state.log_weights.total
        if loss.shape != experts.shape:
            raise ValueError(f"`loss` has {len(loss)} entries for {len(experts)} experts.")
        if self.step_size is None:
            raise ValueError(
                "`update` needs a `step_size`, since the best one depends on the number of rounds. "
                "Give one, or use `play`, which sees all the losses."
            )
        with at_once_if_concrete(self, state, loss):
            state, valid = _checked_advance(self, state, self.as_losses("loss", loss))
        require(valid, f"`loss` or the step size is out of range. {self.refusal}")
        return state

    def as_losses(self, name: str, losses: Any) -> Any:
        """NumPy's wide types are cast here, since JAX would wrap or round them on the way in."""
        if not isinstance(losses, np.ndarray) or losses.dtype == np.float32:
            return losses
        losses = losses.astype(np.float64)
        if self.ignores_shifts:
            least = losses.min(axis=-1, keepdims=True)
            with np.errstate(invalid="ignore"):  # from bad losses, which are refused later
                above = losses - least
            spread = above.max(initial=0, where=np.isfinite(above))
            # Only a level that would swamp the differences, since the range sets the default step.
            losses = np.where(np.isfinite(least) & (np.abs(least) > 1000 * spread), above, losses)
        return as_floats(name, losses)

    def advance(self, state: LearnerState, loss: Array, step_size: Array) -> LearnerState:
        """The update itself, unchecked. Solvers call this with their own step size."""
        change = self.log_factors(state, loss, step_size)
        return LearnerState(entropic_step(state.log_weights, change), state.round + 1)

    def vetted(
        self, state: LearnerState, losses: Array, sizes: Array
    ) -> tuple[LearnerState, Array]:
        """Whether the updates that led to `state` were valid, with the state NaN if not."""
        total, dropped = state.log_weights
        valid = self.accepts(losses, sizes).all() & is_nonnegative(sizes).all()
        valid &= jnp.isfinite(total).any()
        return state._replace(log_weights=Sum(total * jnp.where(valid, 1, jnp.nan), dropped)), valid

    @abc.abstractmethod
    def log_factors(self, state: LearnerState, loss: Array, step_size: Array) -> Array:
        """The logarithm of each expert's factor, up to a constant."""

    @abc.abstractmethod
    def accepts(self, loss: Array, step_size: Array) -> Array:
        """For each loss, whether the rule is defined there."""

    @abc.abstractmethod
    def default_step_size(self, losses: Array) -> Array:
        """The step size that minimises the regret bound for a T x n array of losses."""


class Hedge(Learner):
    """Multiplies each weight by `exp(-step_size * loss)`.

    Over T rounds with n experts, a uniform prior and losses in an interval of length B, the
    regret is at most `ln(n) / step_size + step_size * T * B**2 / 8`. Without a `step_size`,
    `play` takes `sqrt(8 ln(n) / T) / B`. A loss of `+inf` rules an expert out for good.

    >>> learner = jm.Hedge(0.5)
    >>> state = learner.update(learner.init(3), [1.0, 0.0, -1.0])
    >>> [round(float(weight), 3) for weight in learner.weights(state)]
    [0.186, 0.307, 0.506]
    """

    ignores_shifts = True
    refusal = (
        "Hedge takes no NaN and no -inf, needs a finite loss for some expert that still has "
        "weight, and needs a step size that is finite and not negative."
    )

    def log_factors(self, state: LearnerState, loss: Array, step_size: Array) -> Array:
        return jnp.where(loss == jnp.inf, -jnp.inf, -step_size * excess_losses(state, loss))

    def accepts(self, loss: Array, step_size: Array) -> Array:
        return loss > -jnp.inf

    def default_step_size(self, losses: Array) -> Array:
        rounds, experts = losses.shape
        highest = jnp.max(losses, where=jnp.isfinite(losses), initial=-jnp.inf)
        length = highest - losses.min()
        return math.sqrt(8 * math.log(experts) / rounds) / jnp.where(length > 0, length, 1)


class MultiplicativeWeights(Learner):
    """Multiplies each weight by `1 - step_size * loss`.

    With n experts, a uniform prior, losses in [-1, 1] and `step_size <= 1/2`, the regret against
    each expert is at most `ln(n) / step_size + step_size * sum(its losses**2)`. Without a
    `step_size`, `play` takes `min(1/2, sqrt(ln(n) / T))`, divided by the largest loss if that
    is above 1. For gains, pass their negatives.

    >>> learner = jm.MultiplicativeWeights(0.5)
    >>> state = learner.update(learner.init(3), [1.0, 0.0, -1.0])
    >>> [round(float(weight), 3) for weight in learner.weights(state)]
    [0.167, 0.333, 0.5]
    """

    refusal = (
        "MultiplicativeWeights needs finite losses, a step size that is not negative, and "
        "`step_size * loss < 1`. Scale the losses into [-1, 1], or use Hedge."
    )

    def log_factors(self, state: LearnerState, loss: Array, step_size: Array) -> Array:
        return jnp.log1p(-step_size * loss)

    def accepts(self, loss: Array, step_size: Array) -> Array:
        return jnp.isfinite(loss) & (step_size * loss < 1)

    def default_step_size(self, losses: Array) -> Array:
        rounds, experts = losses.shape
        largest = jnp.maximum(1, jnp.abs(losses).max())
        return min(0.5, math.sqrt(math.log(experts) / rounds)) / largest


def excess_losses(state: LearnerState, loss: Array) -> Array:
    """Finite losses less the least among experts with weight, which keeps their digits."""
    least = jnp.min(jnp.where(state.log_weights.total > -jnp.inf, loss, jnp.inf))
    return jnp.where(loss == jnp.inf, 0, loss - lax.stop_gradient(least))


@compiled
def _checked_advance(learner: Any, state: LearnerState, loss: Array) -> tuple[LearnerState, Array]:
    dtype = state.log_weights.total.dtype
    loss, step_size = loss.astype(dtype), step_size_at(learner.step_size, state.round, dtype)
    return learner.vetted(learner.advance(state, loss, step_size), loss, step_size)
