"""Several rounds of gossip on a fixed network: powers of `W`, and Chebyshev polynomials."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from ..core import trees
from ..core.batching import when
from ..core.linear_map import dot
from ..core.loops import repeat
from ..core.summation import Sum
from .layouts import Layout
from .spectrum import Spectrum

# Momentum would amplify the rounding of `x`, so only the moves go round. What they do to `x` is
# added up, and worked out afresh this often, before its own rounding shifts the mean.
_REFRESH = 16


def power(matrix: Array, count: int | Array) -> Array:
    """By repeated squaring."""

    def next_bit(bit: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        result, square = carry
        return jnp.where((count >> bit) & 1, dot(result, square), result), dot(square, square)

    bits = count.bit_length() if isinstance(count, int) else 32 - lax.clz(count)
    return repeat(next_bit, (jnp.eye(len(matrix), dtype=matrix.dtype), matrix), bits)[0]


def chebyshev(layout: Layout, spectrum: Spectrum, x: Array, count: int | Array) -> Array:
    """Gossip with momentum. Of all polynomials in `W` of that degree, it is the surest to agree."""
    low, high = (jnp.asarray(end, x.dtype) for end in spectrum)
    high *= 1 + 8 * trees.eps(x)  # an eigenvalue above it would grow
    decay = _decay(low, high)

    def refreshed(x: Array, moved: Array) -> tuple[Array, Array, Array]:
        x, dropped = Sum.of(x).add(moved)
        return x, dropped, layout.pull(x) + layout.pull(dropped)

    def one_round(k: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        x, moved, pull, move = carry
        x, moved, pull = when(
            k % _REFRESH == 0, lambda: refreshed(x, moved), (x, moved, pull), is_cheap=True
        )
        faded = decay ** (2 * k).astype(x.dtype)
        momentum = jnp.where(k == 0, 0, (decay**2 + faded) / (1 + decay**2 * faded))
        move = momentum * move + (1 + momentum) * 2 / (low + high) * pull
        return x, moved + move, pull + layout.pull(move), move

    x, moved, _, _ = repeat(one_round, (x, *[jnp.zeros_like(x)] * 3), count)
    return x + moved


def chebyshev_rate(spectrum: Spectrum, count: ArrayLike) -> Array:
    """The greatest share of a disagreement that so many rounds leave."""
    faded = _decay(*spectrum) ** count
    return 2 * faded / (1 + faded**2)


def chebyshev_rounds(spectrum: Spectrum, rate: float) -> Array:
    """The inverse of `chebyshev_rate`, not rounded."""
    return jnp.arccosh(1 / rate) / -jnp.log(_decay(*spectrum))


def _decay(low: ArrayLike, high: ArrayLike) -> Array:
    return jnp.maximum(1 - 2 / (1 + jnp.sqrt(high / low)), 0)  # pyright: ignore
