"""Which iterate a subgradient method returns: the last, the mean or the best."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from ...core import trees
from ...core.batching import select
from ...core.summation import Mean

Iterate = Literal["last", "average", "best"] | None


def as_iterate(iterate: Any) -> Iterate:
    if iterate not in (None, "last", "average", "best"):
        raise ValueError(f'`iterate` must be "last", "average" or "best"; got {iterate!r}.')
    return iterate


class Average(NamedTuple):
    means: PyTree

    def add(self, x: PyTree, value: Array, weight: ArrayLike) -> "Average":
        return Average(jax.tree.map(lambda x, mean: mean.add(x, weight), x, self.means))

    def point(self, last: PyTree) -> PyTree:
        return jax.tree.map(lambda last, mean: mean.value(last), last, self.means)


class Best(NamedTuple):
    x: PyTree
    value: Array

    def add(self, x: PyTree, value: Array, weight: ArrayLike) -> "Best":
        return select(value < self.value, Best(x, value), self)

    def point(self, last: PyTree) -> PyTree:
        return self.x


class Last(NamedTuple):
    def add(self, x: PyTree, value: Array, weight: ArrayLike) -> "Last":
        return self

    def point(self, last: PyTree) -> PyTree:
        return last


Record = Average | Best | Last


def first_record(iterate: Iterate, x: PyTree) -> Record:
    if iterate == "average":
        return Average(jax.tree.map(Mean.empty, x))
    return Best(x, jnp.array(jnp.inf, trees.dtype(x))) if iterate == "best" else Last()
