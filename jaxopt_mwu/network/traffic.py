"""The clock of a decentralized run, and the count of what it has sent."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from ..core import trees
from ..core.summation import Sum

if TYPE_CHECKING:
    from .network import Network


class Traffic(NamedTuple):
    """Part of every decentralized solver's state.

    Attributes:
        steps: The steps so far.
        tick: Which of a changing network's graphs comes next. The gossips of a step share theirs.
        key: Behind all that is random.
        sent: The reals that an agent has sent on average, and the rounds.
    """

    steps: Array
    tick: Array
    key: PRNGKeyArray
    sent: Sum

    @classmethod
    def start(cls, dtype: Any, key: PRNGKeyArray | None) -> "Traffic":
        key = jax.random.key(0) if key is None else key
        return cls(jnp.int32(0), jnp.int32(0), key, Sum.of(jnp.zeros(2, dtype)))

    def mix(self, network: "Network", x: PyTree) -> PyTree:
        return network.gossip(x, self.tick, self.key)

    def fresh_key(self) -> PRNGKeyArray:
        """For the solver's own draws in this step, independent of the network's."""
        return jax.random.fold_in(jax.random.fold_in(self.key, 2**32 - 1), self.steps)

    def charged(self, network: "Network", reals: ArrayLike, gossips: ArrayLike) -> "Traffic":
        """After so many gossips, whose messages together are `reals` long."""
        amounts = jnp.array([reals, gossips], self.sent.total.dtype)
        factors = jnp.array([network.share_talking, 1], amounts.dtype)
        rounds = jnp.asarray(network.rounds, amounts.dtype)
        return self._replace(sent=self.sent.add(rounds * factors * amounts))

    def after_step(self, network: "Network", reals: ArrayLike, gossips: int = 1) -> "Traffic":
        moved = self._replace(steps=self.steps + 1, tick=self.tick + network.rounds)
        return moved.charged(network, reals, gossips)

    def stats(self) -> dict[str, Array]:
        return {"reals_sent": self.sent.total[0], "rounds": self.sent.total[1]}


def length(agents: PyTree) -> int:
    """The reals in one agent's dense message."""
    return trees.size(agents) // len(jax.tree.leaves(agents)[0])


def used_columns(agents: PyTree) -> Array:
    """The reals in a message that leaves out the entries that are zero for all agents."""
    return trees.total(lambda leaf: (leaf != 0).any(0), agents)
