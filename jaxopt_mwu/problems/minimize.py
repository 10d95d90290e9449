"""Minimisation of a function over a convex set."""

import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from ..core import trees
from ..core.batching import select
from ..core.checks import at_once_if_concrete, is_false, require
from ..core.compiled import compiled
from ..core.derivatives import stop_gradient, with_derivatives_of
from ..core.functions import Hoisted
from ..core.problem import Assessment, Point, Problem
from ..core.variables import as_arrays, as_variables, joined
from ..geometry import regularizers
from ..geometry.boxes import Reals
from ..geometry.domain import blocks, each_block, is_domain
from ..geometry.entropy import lifted
from ..geometry.simplex import Simplex
from . import certificate, curvature

_REALS = Reals()


class Minimize(Problem):
    """Minimises `fn(x, args) + regularizer(x)` over `domain`.

    Args:
        fn: Returns a number. `solve` needs it to be smooth; a function with kinks goes through
            `run`. It must be pure, may close over traced values, and is compiled once for each
            function object, so put data that changes in `args`.
        x0: The start: an array, a list of numbers, or a pytree such as a dict or an Equinox model.
            It is projected on the domain if it lies outside.
        args: Any pytree. Its arrays and floats are traced, and can be differentiated.
        domain: A domain for all of `x`, or a pytree of domains that is a prefix of `x0`.
        regularizer: `L1`, `SquaredL2`, `NegativeEntropy`, a sum of those, or a pytree of them.

    On a bounded domain the certificate is the Frank-Wolfe gap, which for a convex `fn` bounds the
    error of the value. On an unbounded one it is the norm of the projected gradient. If `fn` is
    not convex, either says only that the point is stationary.

    >>> distance = lambda x, c: jnp.sum((x - c) ** 2) / 2
    >>> problem = jm.Minimize(distance, [1, 0, 0], jnp.array([1, 0.5, -0.5]), domain=jm.Simplex())
    >>> print(f"{jm.solve(problem).x[0]:.4f}")
    0.7500
    """

    objective: Hoisted
    x0: PyTree
    args: PyTree
    domain: PyTree
    regularizer: PyTree
    fixed_leaves: PyTree
    outset: certificate.Outset
    is_batch: bool = eqx.field(default=False, static=True)
    y0: None = None

    def __init__(
        self,
        fn: Callable[[Any, Any], Any],
        x0: PyTree,
        args: PyTree = None,
        *,
        domain: PyTree = _REALS,
        regularizer: PyTree = None,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"`fn` must be a function `fn(x, args)`; got {type(fn).__name__}.")
        self.domain, self.x0, self.fixed_leaves = _as_domain_and_variables(domain, x0)
        self.regularizer = regularizer
        self.args = jax.tree.map(lambda a: jnp.asarray(a) if isinstance(a, np.ndarray) else a, args)
        self.objective = Hoisted(fn, self.presented(self.x0), self.args)
        _check_output(self.objective.returns)
        self.outset = None  # pyright: ignore[reportAttributeAccessIssue]
        with at_once_if_concrete(self):
            self.x0, self.outset = _prepare(self)
            if is_false(self.outset.valid):
                require(trees.is_finite(self.x0), "`x0` has a NaN or infinite entry.")
                raise ValueError(
                    "`fn` or its gradient is NaN or infinite at the start `x0`. Check `args` for "
                    "NaN, and start where `fn` is smooth."
                )

    @property
    def fn(self) -> Callable[[Any, Any], Any]:
        return self.objective.fn

    @property
    def regularizers(self) -> PyTree:
        """One for each leaf."""
        return regularizers.for_each_leaf(self.regularizer, self.x0)

    @property
    def has_movable_kinks(self) -> bool:
        """Whether `prox` depends on any data."""
        return _has_data(self.domain) or regularizers.has_term(self.regularizers, "l1")

    def is_bounded(self) -> Any:
        """A Python boolean, unless only traced data can tell."""
        return functools.reduce(_both, (domain.is_bounded() for (domain,) in blocks(self.domain)))

    def loss(self, x: PyTree) -> Array:
        """`fn` alone. On a simplex it never sees an exact zero, where `x ln(x)` has no gradient."""
        x = each_block(_off_the_boundary, self.domain, x)
        return jnp.asarray(self.objective(self.presented(x), self.args), self.dtype)

    def penalty(self, x: PyTree) -> Array:
        return trees.total(lambda x, r: r.entries(x), x, self.regularizers)

    def value(self, x: PyTree, y: None = None) -> Array:
        return self.loss(x) if self.regularizer is None else self.loss(x) + self.penalty(x)

    def value_and_gradient(self, x: PyTree, terms: PyTree | None = None) -> tuple[Array, PyTree]:
        """The value, and the gradient of `fn` and the smooth part of the regularizers `terms`."""
        value, g = jax.value_and_grad(self.loss)(x)
        terms = self.regularizers if terms is None else terms
        g = jax.tree.map(lambda x, g, r: r.add_gradient(x, g), x, g, terms)
        return value if self.regularizer is None else value + self.penalty(x), g

    def gradient(self, x: PyTree) -> PyTree:
        """Of everything but an L1 term."""
        return self.value_and_gradient(x)[1]

    def reduced(self, g: PyTree) -> PyTree:
        return each_block(lambda domain, g: domain.reduced(g), self.domain, g)

    def prox(self, v: PyTree, mobility: PyTree, nearby: PyTree) -> PyTree:
        """The proximal map of what `gradient` leaves out: the domain and an L1 term."""
        kinks = jax.tree.map(lambda _, r: r.only(("l1",)), v, self.regularizers)
        return each_block(regularizers.prox, self.domain, kinks, v, mobility, nearby)

    def certify(self, x: Any, y: None = None) -> tuple[Array, Array]:
        """The value and the certificate, which is infinite outside the domain."""
        x = self._as_point(x)
        value, gap = certificate.value_and_gap(self, x)
        return value, jnp.where(self.contains(x), gap, jnp.inf)

    def contains(self, x: PyTree) -> Array:
        parts = blocks(*stop_gradient((self.domain, x)))
        return jnp.array([domain.contains(part) for domain, part in parts]).all()

    def assess(self, x: PyTree, y: None) -> Assessment:
        return certificate.assess(*stop_gradient((self, x)))

    def optimality(self, x: PyTree, y: None) -> Point:
        """The move of a proximal gradient step, in units in which the curvature is about 1."""
        mobility = curvature.mobility(self, x)
        move = trees.sub(x, self._forward_backward(x, self.reduced(self.gradient(x)), mobility))
        return jax.tree.map(lambda move, m: move / jnp.sqrt(m), move, mobility), None

    def units(self, x: PyTree, y: None) -> Point:
        return jax.tree.map(jnp.sqrt, curvature.mobility(self, x)), None

    def lagrangian(self, x: PyTree, y: None) -> Array:
        """The forward-backward envelope, which unlike the value feels a change of the domain."""
        if not _has_data(self.domain):
            return self.value(x)
        value, g = self.value_and_gradient(x)
        stiffness = curvature.overall(self, x)
        target = self._forward_backward(x, g, jax.tree.map(lambda _: 1 / stiffness, x))
        move = trees.sub(target, x)
        gain = certificate.linear_decrease(x, g, target, self.regularizers)
        return value - gain + stiffness * trees.vdot(move, move) / 2

    def polish(self, x: PyTree, y: None) -> Point:
        domain, fixed = stop_gradient((self.domain, x))
        x = with_derivatives_of(x, each_block(lambda d, x: d.restore(x), domain, fixed))
        if regularizers.has_term(terms := self.regularizers, "entropy"):
            x = each_block(regularizers.with_exact_tails, self.domain, terms, x, self.gradient(x))
        return x, None

    def presented(self, x: PyTree) -> PyTree:
        return joined(x, self.fixed_leaves)

    def is_valid(self) -> Array:
        return self.outset.valid

    def with_batch(self, batch: PyTree) -> Self:
        return trees.replaced(self, args=batch, is_batch=True)

    def _forward_backward(self, x: PyTree, g: PyTree, mobility: PyTree) -> PyTree:
        return self.prox(trees.sub(x, trees.times(mobility, g)), mobility, x)

    def _as_point(self, x: Any) -> PyTree:
        x = _as_domain_and_variables(self.domain, x, "x")[1]
        found, wanted = (jax.tree.map(jnp.shape, tree) for tree in (x, self.x0))
        if jax.tree.flatten(found) != jax.tree.flatten(wanted):
            raise ValueError(f"`x` has shape {found}, and the problem's variables {wanted}.")
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, self.dtype), x)


def require_minimize(solver: Any, problem: Any) -> None:
    if not isinstance(problem, Minimize):
        raise TypeError(
            f"{type(solver).__name__} solves a `Minimize` problem; got {type(problem).__name__}."
        )


def _as_domain_and_variables(domain: PyTree, x: Any, name: str = "x0") -> tuple[Any, Any, Any]:
    if is_domain(domain):
        return domain, *as_variables(name, x)
    domains = eqx.filter(domain, is_domain, is_leaf=is_domain)
    if not blocks(domains):
        raise TypeError(
            f"`domain` must be such as `Simplex()`, or a pytree of those; got {domain}."
        )
    try:
        # Lists become arrays block by block, since a tuple of lists may be the product itself.
        wrap = functools.partial(_as_block, name)
        x = jax.tree.map(wrap, domains, x, is_leaf=lambda node: node is None or is_domain(node))
        x, rest = as_variables(name, x)
        blocks(domains, x)
    except ValueError as error:
        raise ValueError(
            f"`domain` must be one domain, or a pytree laid out like `{name}` that gives every "
            "variable a domain; use `Reals()` for a free one."
        ) from error
    return each_block(lambda d, part: d if jax.tree.leaves(part) else None, domains, x), x, rest


def _as_block(name: str, domain: Any, part: PyTree) -> PyTree:
    return part if domain is None or callable(part) else as_arrays(name, part)


def _both(a: Any, b: Any) -> Any:
    return False if a is False or b is False else a & b


def _has_data(tree: PyTree) -> bool:
    return any(isinstance(leaf, float) or eqx.is_array(leaf) for leaf in jax.tree.leaves(tree))


def _check_output(output: Any) -> None:
    if getattr(output, "shape", None) != () or jnp.issubdtype(output.dtype, jnp.complexfloating):
        raise TypeError(f"`fn` must return one real number; got {eqx.tree_pformat(output)}.")


def _off_the_boundary(domain: Any, x: PyTree) -> PyTree:
    return jax.tree.map(lifted, x) if isinstance(domain, Simplex) else x


@compiled
def _prepare(problem: Minimize) -> tuple[PyTree, certificate.Outset]:
    def feasible(domain: Any, x: PyTree, terms: PyTree) -> PyTree:
        domain.check(x)
        regularizers.check_pairing(domain, terms)
        return select(stop_gradient(domain).contains(lax.stop_gradient(x)), x, domain.project(x))

    finite = trees.is_finite(problem.x0)
    x0 = each_block(feasible, problem.domain, problem.x0, problem.regularizers)
    problem, fixed = stop_gradient((problem, x0))
    value, g = problem.value_and_gradient(fixed)
    settings = jax.tree.leaves(
        (problem.domain, problem.regularizer), is_leaf=lambda node: hasattr(node, "is_valid")
    )
    checks = [part.is_valid() for part in settings if hasattr(part, "is_valid")]
    valid = jnp.array([finite, trees.is_finite((value, g)), *checks]).all()
    return select(finite, x0, problem.x0), certificate.Outset(trees.norm(fixed), value, valid)
