"""The step search: take a step, and judge it by the change of the gradient along it.

A test on values alone stalls in float32, since near a minimum they change by the square of the
step. Each attempt costs one gradient, which is the next step's if the attempt is accepted.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PyTree

from ...core import trees
from ...core.batching import select
from ...core.derivatives import differentiated_as
from ...geometry.spectral import ratio_or
from .geometry import Geometry

_AIM = 0.85


class Probe(NamedTuple):
    """An iterate, with the value and the gradient there."""

    position: PyTree
    x: PyTree
    value: Array
    gradient: PyTree

    @classmethod
    def at(cls, geometry: Geometry, position: PyTree) -> "Probe":
        x = geometry.point(position)
        return cls(position, x, *geometry.value_and_gradient(x))


class Attempt(NamedTuple):
    """A step that has been taken but not yet accepted.

    Attributes:
        spent: The two divergences between its ends, added.
        felt: The change of the gradient along it.
        strain: The step size times the curvature, `size * felt / spent`. Up to 1, a convex function
            has certainly fallen. It is NaN if the function is not finite at the end.
        has_risen: Whether the value rose by far more than rounding, as over a hill.
    """

    end: Probe
    dual_change: PyTree
    spent: Array
    felt: Array
    strain: Array
    has_risen: Array

    def next_size(self, size: Array, accepted: Array, growth: ArrayLike) -> Array:
        fitting = _AIM / jnp.maximum(self.strain, 1e-9)
        shrunk = jnp.where(self.strain > 1, jnp.clip(fitting, 0.01, 0.5), 0.25)
        return jnp.minimum(size * jnp.where(accepted, jnp.minimum(fitting, growth), shrunk), 1e30)


def attempt(geometry: Geometry, current: Probe, origin: Probe, size: Array) -> Attempt:
    """Steps from `origin`: the current iterate, or a point ahead of it."""
    dual = geometry.dual(origin.position)
    position = geometry.tamed(geometry.descend(dual, origin.gradient, size, current.position))
    end = lax.stop_gradient(Probe.at(geometry, lax.stop_gradient(position)))
    origin, dual, current = lax.stop_gradient((origin, dual, current))
    dual_change, move = trees.sub(geometry.dual(end.position), dual), trees.sub(end.x, origin.x)
    spent = abs(geometry.pairing(dual_change, move))
    felt = trees.vdot(trees.sub(end.gradient, origin.gradient), move)
    strain = jnp.where(jnp.isfinite(felt + end.value), ratio_or(0, size * felt, spent), jnp.nan)
    noise = trees.eps(move) ** 0.5 * (abs(current.value) + geometry.pairing(end.x, end.x) / size)
    measures = lax.stop_gradient((dual_change, spent, felt, strain))
    return Attempt(end._replace(position=position), *measures, end.value - current.value > noise)


def settle(geometry: Geometry, current: Probe, tried: Attempt, accepted: Array) -> Probe:
    """The next iterate. Its derivative never passes through a rejected point, which may be NaN."""

    def again() -> Probe:
        # A step that changes nothing is not held to any size, and would blow derivatives up.
        same = jax.tree.map(jnp.equal, tried.end.position, current.position)
        moved = accepted & ~trees.fold(jnp.logical_and, jnp.all, same)
        return Probe.at(geometry, select(moved, tried.end.position, current.position))

    return differentiated_as(again, select(accepted, tried.end, current))
