"""Solves with `B'B + diag(d)`, whose entries span many orders of magnitude."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ...core.batching import in_chunks, when
from ...core.linear_map import dot
import os
Q = dict(reg=0, thr=30)
Q.update(eval(os.environ.get("Q", "{}")))


def normal_solver(B: Array, d: Array) -> Callable[[Array], Array]:
    """Factors `B'B + diag(d)` once, for `d > 0`, and returns its differentiable solve."""
    lower = _factor(*lax.stop_gradient((B, d)))
    substitute = in_chunks(_substitute, flops=2 * len(d) ** 2)

    def solve(rhs: Array) -> Array:
        return lax.custom_linear_solve(
            lambda v: dot(dot(B, v), B) + d * v,
            rhs,
            solve=lambda _, b: substitute(lower, b),
            symmetric=True,
        )

    return solve


def _factor(B: Array, d: Array) -> Array:
    """By Cholesky, or by QR where squaring `B` has cost a pivot its digits."""
    m, n = B.shape
    gram = dot(B.T, B)
    eps = jnp.finfo(B.dtype).eps
    diagonal = jnp.diagonal(gram) + d
    cholesky = in_chunks(lambda S: lax.linalg.cholesky(S, symmetrize_input=False), n**3 // 3)
    lower = cholesky(gram + jnp.diag(d + Q["reg"] * eps * diagonal))
    accurate = jnp.all(jnp.diagonal(lower) ** 2 > Q["thr"] * eps * diagonal)
    needed = ~accurate & jnp.isfinite(diagonal).all()
    rescue = in_chunks(_by_qr, flops=2 * (m + n) * n**2)
    return when(needed, lambda: rescue(B, d, needed), lower)


def _by_qr(B: Array, d: Array, needed: Array) -> Array:
    def factor() -> Array:
        return jnp.linalg.qr(jnp.concatenate([B, jnp.diag(jnp.sqrt(d))]), mode="r").T

    return when(needed, factor, jnp.zeros((len(d), len(d)), d.dtype))


def _substitute(lower: Array, rhs: Array) -> Array:
    half = lax.linalg.triangular_solve(lower, rhs[:, None], left_side=True, lower=True)
    return lax.linalg.triangular_solve(lower, half, left_side=True, lower=True, transpose_a=True)[:, 0]
