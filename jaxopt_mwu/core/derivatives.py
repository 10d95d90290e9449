"""Small tools for saying where a derivative comes from."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import PyTree


def stop_gradient(tree: PyTree) -> PyTree:
    """`lax.stop_gradient` for a tree that also holds settings."""
    return jax.tree.map(lambda a: jax.lax.stop_gradient(a) if eqx.is_inexact_array(a) else a, tree)


@jax.custom_jvp
def with_derivatives_of(source: PyTree, values: PyTree) -> PyTree:
    """`values`, differentiated as if they were `source`."""
    return values


@with_derivatives_of.defjvp
def _with_derivatives_of_jvp(primals: Any, tangents: Any) -> tuple[PyTree, PyTree]:
    return with_derivatives_of(*primals), tangents[0]
