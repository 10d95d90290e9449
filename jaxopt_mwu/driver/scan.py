"""A scan whose reverse-mode memory grows like the square root of its length."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

Body = Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]

# Up to this length, keeping every step's residuals is cheaper than computing them again.
_SHORT = 32


def checkpointed_scan(
    body: Body,
    carry: PyTree,
    xs: PyTree,
    length: int,
    report: Callable[[Array], None] | None = None,
) -> tuple[PyTree, PyTree]:
    """`lax.scan`, keeping one carry for each block. `report` gets the count after each block."""
    if length <= _SHORT and report is None:
        return lax.scan(body, carry, xs, length=length)
    size = _block_size(length)
    blocks, rest = split_into_blocks(xs, length, size)
    block = jax.checkpoint(functools.partial(lax.scan, body, length=size), prevent_cse=False)

    def block_and_report(carry: PyTree, numbered: Any) -> tuple[PyTree, PyTree]:
        number, xs = numbered
        if report is not None:  # outside the checkpoint, so that a backward pass does not repeat it
            report(number * size)
        return block(carry, xs)

    carry, ys = lax.scan(block_and_report, carry, (jnp.arange(length // size), blocks))
    ys = jax.tree.map(lambda y: lax.collapse(y, 0, 2), ys)
    if length % size:
        carry, last = lax.scan(body, carry, rest, length=length % size)
        ys = jax.tree.map(lambda *parts: jnp.concatenate(parts), ys, last)
    return carry, ys


def split_into_blocks(xs: PyTree, length: int, size: int) -> tuple[PyTree, PyTree]:
    """The whole blocks of `size` along the first axis, stacked, and what is left over."""
    count = length // size
    blocks = jax.tree.map(lambda x: x[: count * size].reshape(count, size, *x.shape[1:]), xs)
    return blocks, jax.tree.map(lambda x: x[count * size :], xs)


def _block_size(length: int) -> int:
    """About the square root. A divisor leaves no remainder, for which the body compiles again."""
    root = max(math.isqrt(length), 1)
    return next((size for size in range(root, root // 2, -1) if length % size == 0), root)
