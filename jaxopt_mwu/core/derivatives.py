"""Small tools for saying where a derivative comes from."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree


def stop_gradient(tree: PyTree) -> PyTree:
    """`lax.stop_gradient` for a tree that also holds settings."""
    return jax.tree.map(lambda a: jax.lax.stop_gradient(a) if eqx.is_inexact_array(a) else a, tree)


def with_derivatives_of(source: PyTree, values: PyTree) -> PyTree:
    """`values`, differentiated as if they were `source`."""

    def graft(source: Array, value: Array) -> Array:
        if not eqx.is_inexact_array(value):
            return value
        zero = jnp.where(jnp.isfinite(source), source - jax.lax.stop_gradient(source), 0)
        return jax.lax.stop_gradient(value) + zero

    return jax.tree.map(graft, source, values)


def keep_custom_rules(fn: Callable[..., PyTree], static: Any) -> Callable[..., PyTree]:
    """`fn` with its static argument bound and its `custom_jvp` rule guarded, at no cost.

    When JAX 0.10 differentiates a scan it drops the rules inside, except within a checkpoint, and
    a second derivative is then silently wrong.
    """
    policy = jax.checkpoint_policies.everything_saveable
    return jax.checkpoint(functools.partial(fn, static), prevent_cse=False, policy=policy)
