"""A saddle problem as one field `F = (gradient in x, minus gradient in y)` on the pair `(x, y)`."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PyTree

from ..core import trees
from ..core.derivatives import stop_gradient
from ..core.problem import Assessment, Point
from ..geometry.domain import blocks
from ..geometry.spectral import ratio_or
from . import balance, certificate
from .variational import Variational


class Field(Variational):
    """Its `x` is the pair, and its `gradient` is `F`."""

    is_symmetric = False
    start_name = "`x0` or `y0`"

    def __init__(self, fn: Callable[[Any, Any, Any], Any], *pairs_and_args: Any) -> None:
        super().__init__(Partial(_of_pair, fn), *pairs_and_args)

    def signed(self, tree: Point) -> Point:
        return tree[0], trees.scaled(tree[1], -1)

    def side(self, index: int) -> Self:
        """For the geometry of one side. It cannot be evaluated."""
        regularizer = None if self.regularizer is None else self.regularizer[index]
        return trees.replaced(
            self, x0=self.x0[index], domain=self.domain[index], regularizer=regularizer
        )

    def mobility(self, x: Point) -> Point:
        return balance.mobility(*stop_gradient((self, x)))

    def rough_mobility(self, x: Point) -> Point:
        return balance.mobility(*stop_gradient((self, x)), entrywise=False)

    def assess(self, x: Point, y: None) -> Assessment:
        field, point = stop_gradient((self, x))
        value, g, blockwise = certificate.measure(field, point)
        split = len(blocks(field.domain[0]))
        sides = jax.tree.map(lambda a: jnp.stack([a[:split].sum(), a[split:].sum()]), blockwise)
        return certificate.concluded(
            field, point, value, _each_alone(sides), field._runs_away(point, g)
        )

    def _runs_away(self, point: Point, g: Point) -> Array:
        """Whether an unbounded block is still pushed outwards as it was at the start."""

        def is_pushed(domain: PyTree, z: PyTree, now: PyTree, first: PyTree) -> Array:
            now, terms = -trees.vdot(now, z), trees.times(first, z)
            first = -trees.total(jnp.asarray, terms)
            is_real = first > np.sqrt(trees.eps(z)) * trees.total(jnp.abs, terms)
            return (
                is_real
                & (first / 4 < now)
                & (now < 4 * first)
                & jnp.logical_not(domain.is_bounded())
            )

        parts = blocks(self.domain, point, g, self.outset.gradient)
        return jnp.array([is_pushed(*part) for part in parts]).any()


def _of_pair(fn: Callable[[Any, Any, Any], Any], pair: Point, args: PyTree) -> Any:
    return fn(*pair, args)


def _each_alone(sides: certificate.Measures) -> certificate.Measures:
    """Totals that meet a tolerance only if each side meets its own, whatever its units."""
    gap, scale, floor, error = sides
    unresolved = jnp.where(error > floor, error, 0)

    def allowance(own: Array) -> Array:
        return jnp.minimum(own.sum(), ratio_or(jnp.inf, error.sum() * own, unresolved).min())

    return certificate.Measures(gap.sum(), allowance(scale), allowance(floor), error.sum())
