"""Step sizes: a number, a JAX scalar (batched or learned), an Optax schedule, or `None`."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from .checks import as_nonnegative, is_nonnegative

StepSize = float | Array | Callable[[Array], Any]


def as_step_size(value: Any) -> StepSize | None:
    return value if value is None or callable(value) else as_nonnegative("step_size", value)


def is_valid_step_size(step_size: StepSize | None) -> Any:
    return step_size is None or callable(step_size) or is_nonnegative(step_size).all()


def step_size_at(step_size: StepSize, count: Array, dtype: DTypeLike) -> Array:
    """The size of the step that follows `count` earlier ones."""
    count = count.astype(int)  # a 32-bit count would make a schedule's division 32-bit too
    return jnp.asarray(step_size(count) if callable(step_size) else step_size, dtype)
