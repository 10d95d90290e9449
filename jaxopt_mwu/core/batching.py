"""Control flow that stays cheap under `vmap`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike

Tree = TypeVar("Tree")


@custom_vmap
def least_in_batch(number: Array) -> Array:
    """The least of a number over all enclosing `vmap`s; the result is not batched."""
    return number


@least_in_batch.def_vmap
def _least_over_axis(size: int, batched: Sequence[bool], number: Array) -> tuple[Array, bool]:
    return least_in_batch(number.min() if size else jnp.ones((), number.dtype)), False


def select(condition: ArrayLike, if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def when(condition: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute() if condition else otherwise`.

    A batched `lax.cond` always runs both branches. This runs `compute` only if a member needs it.
    """
    needed = least_in_batch((~condition).astype(jnp.int32)) == 0
    return lax.cond(
        needed, lambda: lax.cond(condition, compute, lambda: otherwise), lambda: otherwise
    )
