"""Control flow that stays cheap, and LAPACK calls that stay safe, under `vmap`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike

Tree = TypeVar("Tree")

# Above about twice this many operations jaxlib spreads a batched LAPACK call over its threads.
_SERIAL_FLOPS = 100_000


@custom_vmap
def least_in_batch(count: Array) -> Array:
    """The least of an integer over all enclosing `vmap`s; the result is not batched."""
    return count


@least_in_batch.def_vmap
def _least_over_axis(size: int, batched: Sequence[bool], count: Array) -> tuple[Array, bool]:
    return least_in_batch(count.min(axis=0, initial=jnp.iinfo(count.dtype).max)), False


def select(condition: ArrayLike, if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def when(condition: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute() if condition else otherwise`.

    A batched `lax.cond` always runs both branches. This runs `compute` only if a member needs it.
    """
    needed = least_in_batch((~condition).astype(jnp.int32)) == 0
    return lax.cond(needed, lambda: select(condition, compute(), otherwise), lambda: otherwise)


def in_chunks(fn: Callable[..., Array], flops: int) -> Callable[..., Array]:
    """`fn`, mapped a few members at a time when it is batched on the CPU.

    In jaxlib 0.10 a large batched LAPACK call blocks a pool thread while it waits for the others,
    so two independent calls can deadlock. `flops` is the cost of one member. The result has no
    reverse-mode derivative.
    """
    chunk = 1 << max((_SERIAL_FLOPS // max(flops, 1)).bit_length() - 1, 0)

    def serially(*args: Array) -> Array:
        return lax.map(lambda member: fn(*member), args, batch_size=chunk if chunk > 1 else None)

    @custom_vmap
    def over_batch(*args: Array) -> Array:
        if len(args[0]) == 1:
            return fn(*(arg[0] for arg in args))[None]
        if len(args[0]) <= chunk:
            return jax.vmap(fn)(*args)
        return lax.platform_dependent(*args, cpu=serially, default=jax.vmap(fn))

    @over_batch.def_vmap
    def merge_axes(size: int, batched: Sequence[bool], *args: Any) -> tuple[Array, bool]:
        full = [a if b else lax.broadcast(a, (size,)) for a, b in zip(args, batched, strict=True)]
        result = over_batch(*(lax.collapse(arg, 0, 2) for arg in full))
        return result.reshape(*full[0].shape[:2], *result.shape[1:]), True

    return lambda *args: over_batch(*(arg[None] for arg in args))[0]
