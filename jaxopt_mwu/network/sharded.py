"""One round of gossip among agents that are spread over devices, in consecutive blocks."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from ..core import trees
from ..core.meshes import explicit_axes_error
from ..core.tiles import Tiles
from .layouts import Layout, both_ways


def as_mesh(mesh: Any) -> Mesh:
    """The caller's devices, with axes on which the compiler may place what we do not."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"`mesh` must be a `jax.sharding.Mesh`; got {type(mesh).__name__}.")
    if jax.sharding.get_abstract_mesh().explicit_axes:
        raise explicit_axes_error()
    return Mesh(mesh.devices, mesh.axis_names)


def spread(tree: PyTree, mesh: Mesh | None) -> PyTree:
    """Places axis 0 of each array over the devices. Outside a step, JAX has no unequal blocks."""
    if mesh is None:
        return tree

    def place(leaf: Array) -> Array:
        spec = PartitionSpec(None if len(leaf) % mesh.size else mesh.axis_names)
        return jax.device_put(leaf, NamedSharding(mesh, spec))

    return jax.tree.map(place, tree)


def on_each_device(fn: Callable[..., PyTree], mesh: Mesh | None) -> Callable[..., PyTree]:
    """`fn` of each device's block along axis 0. Zeros fill the last blocks up."""
    if mesh is None:
        return fn
    spec = PartitionSpec(mesh.axis_names)
    mapped = jax.shard_map(fn, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)

    def padded(leaf: Array) -> Array:
        return jnp.pad(leaf, [(0, -len(leaf) % mesh.size)] + [(0, 0)] * (leaf.ndim - 1))

    def call(rows: PyTree, *more: PyTree) -> PyTree:
        count = len(jax.tree.leaves(rows)[0])
        return jax.tree.map(lambda leaf: leaf[:count], mapped(*jax.tree.map(padded, (rows, *more))))

    return call


class Sharded(Layout):
    """Each device gets the rows of its agents' neighbours, and then mixes as `Sparse` does.

    Its arrays have the devices on axis 0.

    Attributes:
        routes: The pairs of devices, from and to, of each exchange.
        sent: For each exchange, the agents of its block that a device sends.
        tiles: The columns count through the block, and then through what has arrived.
        link_of: The link of each entry of `tiles`.
    """

    mesh: Mesh = eqx.field(static=True)
    routes: tuple[tuple[tuple[int, int], ...], ...] = eqx.field(static=True)
    sent: list[Array]
    tiles: Tiles
    link_of: Array
    filled: Any = None

    @classmethod
    def of(cls, links: np.ndarray, size: int, mesh: Mesh) -> "Sharded":
        devices, block = mesh.size, -(-size // mesh.size)
        receivers, senders = both_ways(links)
        (target, row), (origin, column) = np.divmod(receivers, block), np.divmod(senders, block)
        shifts, routes, sent, arrived = (target - origin) % devices, [], [], block
        for shift in np.unique(shifts[shifts > 0]).tolist():
            agents, which = np.unique(senders[shifts == shift], return_inverse=True)
            table, places = _by_device(agents // block, agents % block, devices, filler=0)
            column[shifts == shift] = arrived + places[which]
            arrived += table.shape[1]
            sent.append(table)
            routes.append(
                tuple((d, (d + shift) % devices) for d in np.unique(agents // block).tolist())
            )
        rows, columns, link_of = (
            _by_device(target, values, devices, filler)[0]
            for values, filler in ((row, block), (column, 0), (np.tile(range(len(links)), 2), 0))
        )
        longest = int(np.bincount(receivers, minlength=1).max())
        tiles = [Tiles.of(*entries, block, longest) for entries in zip(rows, columns, strict=True)]
        tiles = jax.tree.map(lambda *parts: np.stack(parts), *tiles)
        return cls(mesh, tuple(routes), *spread((sent, tiles, link_of), mesh))

    def bound(self, weights: Array) -> Self:
        fill = on_each_device(jax.vmap(Tiles.filled), self.mesh)
        return trees.replaced(self, filled=fill(self.tiles, weights[self.link_of]))

    def pull(self, x: Array) -> Array:
        def of_block(x: Array, plan: PyTree) -> Array:
            sent, tiles, filled = jax.tree.map(lambda mine: mine[0], plan)
            arrived = [
                lax.ppermute(x[agents], self.mesh.axis_names, route)
                for agents, route in zip(sent, self.routes, strict=True)
            ]
            return tiles.product(filled, jnp.concatenate([x, *arrived]), origin=x)

        return on_each_device(of_block, self.mesh)(x, (self.sent, self.tiles, self.filled))


def _by_device(
    owners: np.ndarray, values: np.ndarray, devices: int, filler: int
) -> tuple[np.ndarray, np.ndarray]:
    """A table with each device's values in a row, and the place of each value in its row."""
    order, counts = np.argsort(owners, stable=True), np.bincount(owners, minlength=devices)
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - (np.cumsum(counts) - counts)[owners[order]]
    table = np.full((devices, counts.max()), filler, np.int32)
    table[owners, places] = values
    return table, places
