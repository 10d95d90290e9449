"""The eigenvalues that decide how fast a network mixes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ..core.checks import is_eager, namespace
from ..geometry.spectral import eigenvalues
from . import graphs
from .layouts import Dense
from .weights import given_away, metropolis

_SMALL = 600
_LONG = 150  # hops
_SHIFT = 1e-14


class Spectrum(NamedTuple):
    """The least and the greatest eigenvalue of `I - W`, leaving out the zero of agreement.

    Unlike an eigenvalue of `W` near 1, these keep their digits in float32.
    """

    low: Any
    high: Any

    @property
    def gap(self) -> Any:
        return namespace(*self).minimum(self.low, 2 - self.high)


def spectrum(links: np.ndarray, weights: Any, num_agents: int) -> Spectrum:
    """For traced weights on a large graph, an interval that holds the spectrum."""
    if num_agents == 1:
        return Spectrum(np.float64(1), np.float64(1))
    if is_eager(weights):
        return _of_concrete(links, weights, num_agents)
    if num_agents <= _SMALL or 8 * len(links) > num_agents**2:
        W = Dense(links, num_agents).bound(weights).matrix
        return _ends(eigenvalues(jnp.eye(num_agents, dtype=W.dtype) - W))
    usual = metropolis(links, num_agents)
    (low, high), ratios = _of_concrete(links, usual, num_agents), weights / usual
    by_rows = 2 * given_away(links, weights, num_agents).max()
    return Spectrum(low * ratios.min(), jnp.minimum(high * ratios.max(), by_rows))


def _of_concrete(links: np.ndarray, weights: np.ndarray, num_agents: int) -> Spectrum:
    import scipy.sparse

    others = graphs.adjacency(links, weights, num_agents)
    laplacian = scipy.sparse.diags_array(others.sum(1)) - others
    if num_agents <= _SMALL:
        return _ends(np.linalg.eigvalsh(laplacian.toarray()))
    is_long = graphs.depth(others) > _LONG
    mirrored = 2 * scipy.sparse.eye_array(num_agents) - laplacian
    return Spectrum(_least(laplacian, is_long), 2 - _least(mirrored, is_long, is_rough=True))


def _ends(values: Any) -> Spectrum:
    """A second eigenvalue that rounding cannot tell from zero counts as zero."""
    is_real = values[1] > 16 * np.finfo(values.dtype).eps * values[-1]
    return Spectrum(namespace(values).where(is_real, values[1], 0)[()], values[-1])


def _least(matrix: Any, is_long: bool, is_rough: bool = False) -> np.float64:
    """The least eigenvalue of a semidefinite matrix on the vectors that sum to zero.

    Lanczos is slow on a graph with long paths, but such a graph has a sparse factorisation. If a
    rough answer will do, it is a lower bound.
    """
    import scipy.sparse.linalg

    size = matrix.shape[0]
    if is_rough:
        least = 3 - _greatest(lambda v: 3 * v - matrix @ v, size, rtol=1e-3) - 0.01
        if least > 0:
            return least
    if not is_long:
        return 3 - _greatest(lambda v: 3 * v - matrix @ v, size, rtol=1e-7)
    regular = (matrix + _SHIFT * scipy.sparse.eye_array(size)).tocsc()
    factors = scipy.sparse.linalg.splu(regular, "MMD_AT_PLUS_A", diag_pivot_thresh=0)
    return 1 / _greatest(factors.solve, size, rtol=1e-6) - _SHIFT


def _greatest(apply: Callable[[np.ndarray], np.ndarray], size: int, rtol: Any) -> np.float64:
    from scipy.sparse.linalg import LinearOperator, eigsh

    def centred(v: np.ndarray) -> np.ndarray:
        image = apply(v - v.mean())
        return image - image.mean()

    operator = LinearOperator((size, size), centred, dtype=float)  # pyright: ignore
    start = np.random.default_rng(0).normal(size=size)
    return eigsh(operator, 1, which="LA", v0=start, tol=rtol)[0][0]
