"""What an array's type says about the devices that it is on."""

from typing import Any

import jax
from jax.sharding import AbstractMesh, get_abstract_mesh


def mesh_of(*arrays: Any) -> AbstractMesh | None:
    """The devices over which the compiler may have spread these arrays, if there are several."""
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return next((mesh for mesh in meshes if mesh.size > 1 and mesh.are_all_axes_auto), None)


def refuse_explicit_axes(types: Any) -> None:
    """On those, every product would have to name the sharding of its result."""
    for sharding in (kind.sharding for kind in types if getattr(kind, "sharding", None)):
        if sharding.mesh.explicit_axes and (any(sharding.spec) or get_abstract_mesh().empty):
            raise explicit_axes_error()


def explicit_axes_error() -> ValueError:
    return ValueError(
        "The mesh has explicit axes, the default of `jax.make_mesh`, and the solvers need "
        "automatic ones. Build it as `jax.sharding.Mesh(devices, axis_names)`."
    )
