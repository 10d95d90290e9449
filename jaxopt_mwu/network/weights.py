"""Mixing weights, one for each link. What is left of 1 is an agent's weight on itself."""

import functools
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..core.checks import as_real_array, check_shape, is_eager, namespace, require
from . import graphs

# Sums may miss 1 by this much, as float32 ones do.
SLACK = 1e-5


def metropolis(links: np.ndarray, num_agents: int) -> np.ndarray:
    degrees = np.bincount(links.ravel(), minlength=num_agents)
    return 1 / (1 + degrees[links].max(1))


def given_away(links: Any, weights: Any, num_agents: int) -> Any:
    """Each agent's total weight on its neighbours."""
    if is_eager(links, weights):
        return np.bincount(links.ravel(), np.repeat(weights, 2), num_agents)
    return jnp.zeros(num_agents, weights.dtype).at[links].add(weights[:, None])


def of_edges(edges: np.ndarray, weights: Any, num_agents: int) -> tuple[Any, Any]:
    """The caller's weights for its edges, and whether they are valid."""
    weights = _as_floats(as_real_array("weights", weights, ndim=1))
    if len(weights) != len(edges):
        raise ValueError(f"`weights` has {len(weights)} entries, and `edges` {len(edges)}.")
    if len(graphs.distinct(edges, num_agents)) < len(edges):
        raise ValueError("With `weights`, `edges` must name each link once, and have no loops.")
    valid = require((weights >= 0).all(), "`weights` has a negative or NaN entry.")
    return weights, valid & require(
        given_away(edges, weights, num_agents).max() <= 1 + SLACK,
        "The `weights` of an agent's links sum to more than 1.",
    )


def of_matrices(W: Any) -> tuple[np.ndarray, Any, int, Any]:
    """The links, their weights in each matrix, the number of agents, and whether all is valid."""
    if hasattr(W, "tocsr"):
        check_shape("W", W.shape, ndim=2)
        import scipy.sparse

        matrices: list[Any] = [scipy.sparse.csr_array(W, dtype=np.float64)]
    else:
        is_stack = (W.ndim if hasattr(W, "ndim") else _depth(W)) > 2
        W = _as_floats(as_real_array("W", W, ndim=2 + is_stack))
        matrices = list(W) if is_stack else [W]
    size, width = matrices[0].shape
    if size != width:
        raise ValueError(f"`W` must be square; got shape {(size, width)}.")
    valid = namespace(*matrices).asarray([_check_matrix(m) for m in matrices]).all()
    if is_eager(matrices):
        used = np.stack(functools.reduce(operator.add, matrices).nonzero(), 1)
        links = graphs.distinct(graphs.as_edges(used, size), size)
    else:
        links = graphs.complete(size)
    i, j = links.T
    weights = [(m[i, j] + m[j, i]) / 2 if len(links) else np.zeros(0) for m in matrices]
    return links, namespace(*weights).stack(weights), size, valid


def of_sequence(edge_lists: Any, num_agents: int) -> tuple[np.ndarray, np.ndarray]:
    """All links of some graphs, and their Metropolis weights in each."""
    parts = [graphs.distinct(graphs.as_edges(e, num_agents), num_agents) for e in edge_lists]
    if not parts:
        raise ValueError("`edge_lists` must hold at least one list of edges.")
    links = graphs.distinct(np.concatenate(parts), num_agents)
    graphs.check_size(len(parts) * len(links), "links, counted once for each of its graphs")
    ids, weights = graphs.link_ids(links, num_agents), np.zeros((len(parts), len(links)))
    for row, part in zip(weights, parts, strict=True):
        row[np.searchsorted(ids, graphs.link_ids(part, num_agents))] = metropolis(part, num_agents)
    return links, weights


def _check_matrix(W: Any) -> Any:
    valid = require(abs(W).sum() < np.inf, "`W` has a NaN or infinite entry.")
    valid &= require(W.min() >= -SLACK, "`W` has a negative entry.")
    for axis, lines in (1, "rows"), (0, "columns"):
        valid &= require(
            abs(W.sum(axis) - 1).max() <= SLACK,
            f"`W` is not doubly stochastic: its {lines} do not sum to 1, so gossip would not keep "
            "the agents' mean. `Network.from_edges` chooses weights that do.",
        )
    return valid & require(
        abs(W - W.T).max() <= SLACK,
        "`W` is not symmetric, and a link has one weight for both ways. Use `(W + W.T) / 2`.",
    )


def _as_floats(values: Any) -> Any:
    return np.asarray(values, np.float64) if is_eager(values) else values * 1.0


def _depth(nested: Any) -> int:
    if isinstance(nested, list | tuple):
        return 1 + (_depth(nested[0]) if nested else 0)
    return np.ndim(nested)
