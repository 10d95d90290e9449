"""One player's side of a matrix game, in normalised units. Both players use the same formulas."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from ..core.linear_map import dot
from ..geometry.entropy import safe_log


class Player(NamedTuple):
    """A strategy and what each action would gain against the other player's."""

    strategy: Array
    gains: Array
    downside: Array
    largest_entry: Array
    temperature: Array | None

    def mean_gain(self) -> Array:
        return dot(self.strategy, self.gains)

    def shortfalls(self) -> Array:
        """What each action loses to the best response; `-temperature * log` of a logit one."""
        shortfalls = self.gains.max() - self.gains
        if self.temperature is None:
            return shortfalls
        return shortfalls + self.temperature * jnp.log(
            jnp.exp(-shortfalls / self.temperature).sum()
        )

    def regret(self, hidden_losses: ArrayLike = 0.0) -> Array:
        """What the player gains by switching to a best response. The two regrets sum to the gap."""
        if self.temperature is None:
            return self.gains.max() - dot(self.strategy, self.gains - hidden_losses)
        return dot(
            self.strategy,
            self.shortfalls() + hidden_losses + self.temperature * self._log_of_counted(),
        )

    def rounding_error(self, magnitudes: Array) -> Array:
        """How far rounding can move the best response's gain. Actions far from best do not count."""
        eps, behind = jnp.finfo(self.gains.dtype).eps, self.gains.max() - self.gains
        if self.temperature is None:
            return jnp.max(2 * eps * magnitudes - behind)
        behind = jnp.maximum(behind - 20 * self.temperature, 0)
        return jnp.max(2 * eps * magnitudes - behind) + 16 * eps * self.temperature

    def logit_error(self) -> Array:
        """The temperature times the largest error of a log-weight. The regret is its square."""
        assert self.temperature is not None
        logs = jnp.log(jnp.maximum(self.strategy, self._rare_weight()))
        errors = jnp.abs(self.temperature * logs + self.shortfalls())
        return jnp.max(jnp.where(self._is_rare(), 0, errors))

    def ambiguity(self) -> Array:
        """Zero when every action is either unplayed or a best response."""
        return jnp.minimum(self.strategy * self.downside, self.shortfalls() / self.downside).max()

    def log_strategy(self) -> Array:
        """A rare action's log-weight comes from its gain, which no underflow can spoil."""
        if self.temperature is None:
            return safe_log(self.strategy)
        from_gain = self._is_rare() | ~self._counts()
        return jnp.where(from_gain, self._log_response(), self._log_of_counted())

    def polished(self) -> Array:
        """The strategy with each rare action at its logit response."""
        return jnp.where(self._is_rare(), jnp.exp(self._log_response()), self.strategy)

    def units(self) -> Array:
        """Scales each weight by its curvature; zero for the actions off the support."""
        if self.temperature is not None:
            return lax.stop_gradient(jnp.sqrt(jnp.where(self._counts(), self.strategy, 0)))
        played = self.strategy * self.downside > self.shortfalls() / self.downside
        return jnp.where(played | (self.strategy == self.strategy.max()), 1 / self.downside, 0)

    def stationarity(self, units: Array) -> Array:
        """Zero when all actions of the support gain alike and the weights sum to one."""
        gradient, excess = -self.gains, self.strategy.sum() - 1
        if self.temperature is not None:
            gradient += self.temperature * self._log_of_counted()
            excess *= lax.stop_gradient(self.temperature)
        mean = jnp.sum(units**2 * gradient) - excess
        return units * (gradient - mean / jnp.sum(units**2))

    def _log_response(self) -> Array:
        return -self.shortfalls() / self.temperature

    def _counts(self) -> Array:
        # Below this the second derivative of the logarithm overflows.
        return self.strategy > jnp.finfo(self.strategy.dtype).tiny ** 0.4

    def _log_of_counted(self) -> Array:
        return jnp.log(jnp.where(self._counts(), self.strategy, 1))

    def _rare_weight(self) -> Array:
        # Below this, the rounding of a response is too small to disturb the other player.
        harmless = self.temperature / jnp.maximum(self.largest_entry, 1) ** 2
        return jnp.clip(harmless, jnp.finfo(harmless.dtype).eps ** 2, 1e-3 / len(self.strategy))

    def _is_rare(self) -> Array:
        return jnp.maximum(self.strategy, jnp.exp(self._log_response())) < self._rare_weight()
