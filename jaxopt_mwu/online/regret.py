"""The accounts of a run: what each expert is charged, and the regret against each."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ..core.batching import varying_like
from ..core.summation import Sum

Totals = Callable[[Array], Array]  # `running_sums` or `last_sum`


def running_sums(terms: Array) -> Array:
    """A compensated `cumsum` over rounds. On the CPU it is also the quicker one."""

    def add(total: Sum, term: Array) -> tuple[Sum, Array]:
        total = total.add(term)
        return total, total.total

    start = varying_like(terms[0] > 0, Sum.of(jnp.zeros_like(terms[0])))
    return lax.scan(add, start, terms)[1]


def last_sum(terms: Array) -> Array:
    """The last row of `running_sums`, without the others."""
    return terms.sum(axis=0, keepdims=True)


def first_round(flags: Array) -> Array:
    """The first index on axis 0 where a flag is set, or the length if none is."""
    return jnp.where(flags, round_numbers(flags), len(flags)).min(axis=0, keepdims=True)


def round_numbers(like: Array) -> Array:
    """0, 1, 2, ... along axis 0, ready to broadcast against `like`."""
    return lax.broadcasted_iota(jnp.int32, (len(like),) + (1,) * (like.ndim - 1), 0)


def surprise(log_prior: Array) -> Array:
    """`ln(1 / p)` for the share `p` that each expert has of the prior, as a row."""
    return jax.nn.logsumexp(log_prior) - log_prior[None]


def spread(losses: Array) -> Array:
    """The range of each round's finite losses."""
    highest = jnp.max(jnp.where(losses == jnp.inf, -jnp.inf, losses), axis=-1, keepdims=True)
    return highest - losses.min(axis=-1, keepdims=True)


def least_loss(losses: Array, among: Array) -> Array:
    return jnp.min(jnp.where(among, losses, jnp.inf), axis=-1, keepdims=True)


def excess_losses(losses: Array, among: Array) -> Array:
    """Finite losses less the least `among` some experts, which keeps their digits."""
    return jnp.where(losses == jnp.inf, 0, losses - lax.stop_gradient(least_loss(losses, among)))


def charge_absent(weights: Array, losses: Array, mask: Array | None) -> Array:
    """Gives absent experts the learner's own loss, so that no regret accrues against them.

    The loss of the full distribution is then that of the one played, so every regret bound carries
    over to the rounds in which an expert is present.
    """
    if mask is None:
        return losses
    level = lax.stop_gradient(least_loss(losses, mask))
    above = jnp.where(mask & (losses != jnp.inf), losses - level, 0)
    return jnp.where(mask, losses, level + jnp.sum(weights * above, axis=-1, keepdims=True))


def regrets_against_experts(
    log_prior: Array, weights: Array, losses: Array, totals: Totals
) -> Array:
    """The learner's total loss less each expert's."""
    excess, infinite = excess_losses(losses, weights > 0), losses == jnp.inf
    paid = jnp.sum(weights * excess, axis=-1, keepdims=True)
    # An expert with an infinite loss is never the best; one that also had weight cost infinitely.
    regrets = totals(jnp.where(infinite, -jnp.inf, paid - excess))
    ruined = ((regrets == -jnp.inf) & (log_prior[None] > -jnp.inf)).any(axis=-1, keepdims=True)
    return regrets + jnp.where(ruined & (regrets > -jnp.inf), jnp.inf, 0)
