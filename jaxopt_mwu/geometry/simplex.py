"""The Euclidean projection on the probability simplex, without sorting."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ..core.batching import varying_like
from ..core.linear_map import dot


@jax.custom_jvp
def project_simplex(v: Array, mobility: Array, nearby: Array) -> Array:
    """The point `z` of the simplex that minimises `sum((z - v)**2 / mobility)`.

    It is `max(v - mobility * t, 0)` for one threshold `t`. Michelot's iteration finds it: the
    threshold that fits any guess at the support is a lower bound, and gives a better guess. The
    first guess is where `nearby` is positive. The error is relative to the size of `v`, so take a
    large common offset out first.
    """
    both = jnp.stack([v, mobility])

    def refit(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, threshold, _ = carry
        mass, give = dot(both, (z > 0).astype(v.dtype))
        fitted = jnp.fmax((mass - 1) / give, threshold)
        return v - mobility * fitted, fitted, fitted > threshold

    start = nearby, jnp.array(-jnp.inf, v.dtype), jnp.array(True)
    z, _, _ = lax.while_loop(lambda carry: carry[2], refit, varying_like(v[0] > 0, start))
    return jnp.maximum(z, 0)


@project_simplex.defjvp
def _project_simplex_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (v, mobility, _), (dv, dmobility, _) = primals, tangents
    z = project_simplex(*primals)
    support = z > 0
    give = jnp.where(support, mobility, 0)
    threshold = (jnp.sum(v, where=support) - 1) / give.sum()
    push = jnp.where(support, dv - dmobility * threshold, 0)
    return z, push - give * (push.sum() / give.sum())
