"""The caller's pytree as variables: float arrays of one dtype, apart from what is held fixed."""

import numbers
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from .checks import check_real, float_dtype, namespace


def _is_nested_numbers(value: Any) -> bool:
    """Whether a plain list or tuple spells out an array."""
    return (
        type(value) in (list, tuple)
        and len(value) > 0
        and all(isinstance(item, numbers.Number) or _is_nested_numbers(item) for item in value)
    )


def as_arrays(name: str, tree: Any) -> PyTree:
    """Turns numbers and lists of numbers into arrays, outside Equinox modules."""
    return jax.tree.map(lambda node: _as_array(name, node), tree, is_leaf=_is_whole)


def as_variables(name: str, tree: Any) -> tuple[PyTree, PyTree]:
    """The variables and the rest, to be `joined` again. The rest is `None` if empty.

    Inside an Equinox module the float arrays are variables. Elsewhere every number is one.
    """
    tree = as_arrays(name, tree)
    chosen = jax.tree.map(
        lambda node: eqx.is_inexact_array if _is_module(node) else True, tree, is_leaf=_is_module
    )
    variables, rest = (tree, None) if chosen is True else eqx.partition(tree, chosen)
    leaves = jax.tree.leaves(variables)
    if not any(leaf.size for leaf in leaves):
        raise ValueError(f"`{name}` holds no numbers.")
    for leaf in leaves:
        check_real(name, leaf.dtype)
    typed = [leaf for leaf in leaves if has_own_precision(leaf)] or leaves
    dtype = np.result_type(*(float_dtype(leaf.dtype) for leaf in typed))
    return jax.tree.map(_caster(dtype), variables), rest if jax.tree.leaves(rest) else None


def joined(variables: PyTree, rest: PyTree) -> PyTree:
    """`rest`, or any part of it, may be `None`."""
    return jax.tree.map(
        lambda r, v: v if r is None else r, rest, variables, is_leaf=lambda r: r is None
    )


def check_broadcasts(name: str, values: PyTree, x: PyTree) -> None:
    """Raises unless `values` has a number or a fitting array for each leaf of `x`."""
    try:
        pairs = zip(*map(jax.tree.leaves, (jax.tree.broadcast(values, x), x)), strict=True)
        fits = all(np.broadcast_shapes(np.shape(v), leaf.shape) == leaf.shape for v, leaf in pairs)
    except ValueError:
        fits = False
    if not fits:
        found, wanted = (jax.tree.map(np.shape, tree) for tree in (values, x))
        raise ValueError(f"`{name}` has shape {found}, which does not fit the variables' {wanted}.")


def _is_module(node: Any) -> bool:
    return isinstance(node, eqx.Module)


def _is_whole(node: Any) -> bool:
    return _is_module(node) or _is_nested_numbers(node)


def _as_array(name: str, node: Any) -> Any:
    if _is_module(node) or eqx.is_array(node):
        return node
    if isinstance(node, int | float):
        return jnp.asarray(float(node))
    try:
        return np.asarray(node)
    except ValueError as error:
        raise ValueError(f"`{name}` has a list that is not a rectangular array.") from error


def has_own_precision(leaf: Any) -> bool:
    return eqx.is_inexact_array(leaf) and not getattr(leaf, "weak_type", False)


def _caster(dtype: np.dtype) -> Callable[[Any], Any]:
    def cast(leaf: Any) -> Any:
        if leaf.dtype == dtype and has_own_precision(leaf):
            return leaf
        return namespace(leaf).asarray(leaf, dtype)

    return cast
