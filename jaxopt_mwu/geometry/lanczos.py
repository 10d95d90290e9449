"""The top eigenvector of a large symmetric matrix, from its products alone."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from ..core import trees
from ..core.batching import varying_like
from ..core.linear_map import dot
from .spectral import eigenpairs

_BASIS = 24


def top_eigenvector(
    apply: Callable[[Array], Array], guess: Array, rtol: ArrayLike = 0.0, cycles: int = 200
) -> Array:
    """Restarted Lanczos, until the eigenvalue is right to `rtol` or rounding. No derivative."""
    eps, size = trees.eps(guess), min(_BASIS, len(guess))
    rtol = jnp.maximum(rtol, eps**0.75)

    def extend(basis: Array, k: Array) -> tuple[Array, Array]:
        image = apply(basis[k])
        fresh = _orthogonal(image, basis)
        # Where the basis already spans an invariant subspace, any new direction will do.
        spent = trees.norm(fresh) <= 16 * eps * trees.norm(image)
        fresh = _orthogonal(jnp.where(spent, trees.scrambled(guess, k + 1), fresh), basis)
        return basis.at[k + 1].set(fresh / trees.norm(fresh)), image

    def cycle(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        vector, _, count = carry
        basis = jnp.zeros((size + 1, len(guess)), guess.dtype).at[0].set(vector)
        basis, images = lax.scan(extend, basis, jnp.arange(size))
        values, mixes = eigenpairs(dot(basis[:-1], images.T))
        vector = dot(mixes[:, -1], basis[:-1])
        misfit = trees.norm(dot(mixes[:, -1], images) - values[-1] * vector)
        return vector / trees.norm(vector), misfit > rtol * abs(values).max(), count + 1

    first = guess / trees.norm(guess), jnp.array(True), jnp.int32(0)
    start = varying_like(apply(guess)[0] > 0, first)
    return lax.while_loop(lambda carry: carry[1] & (carry[2] < cycles), cycle, start)[0]


def _orthogonal(vector: Array, basis: Array) -> Array:
    return vector - dot(dot(basis, vector), basis)
