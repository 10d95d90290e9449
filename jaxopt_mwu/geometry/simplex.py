"""The Euclidean projection on the probability simplex, without sorting."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array


def project_simplex(v: Array, mobility: Array) -> Array:
    """The point `z` of the simplex that minimises `sum((z - v)**2 / mobility)`.

    It is `max(v - mobility * t, 0)` for one threshold `t`. Michelot's iteration finds it: the
    threshold that fits any guess at the support is a lower bound, and gives a better guess.
    The error is relative to the size of `v`, so take a large common offset out first.
    """
    fixed_v, fixed_mobility = lax.stop_gradient((v, mobility))

    def fit(threshold: Array, v: Array, mobility: Array) -> Array:
        support = fixed_v >= fixed_mobility * threshold
        mass, give = jnp.where(support, jnp.stack([v, mobility]), 0).sum(axis=1)
        return (mass - 1) / give

    lowest = jnp.array(-jnp.inf, v.dtype)
    threshold, _ = lax.while_loop(
        lambda pair: pair[1] > pair[0],
        lambda pair: (pair[1], fit(pair[1], fixed_v, fixed_mobility)),
        (lowest, jnp.max((fixed_v - 1) / fixed_mobility)),
    )
    # Fitting once more outside the loop gives the derivative on the support.
    z = v - mobility * fit(threshold, v, mobility)
    return jnp.where(z <= 0, 0, z)
