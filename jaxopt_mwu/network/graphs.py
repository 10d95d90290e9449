"""Undirected graphs as NumPy arrays of links `(i, j)`."""

from typing import Any

import numpy as np

from ..core.checks import as_count, as_indices, is_eager

MOST = 20_000_000  # agents, and links
_DRAWS = 100


def as_agent_count(name: str, value: Any) -> int:
    count = as_count(name, value, least=1)
    check_size(count, "agents")
    return count


def check_size(count: float, what: str) -> None:
    if count > MOST:
        raise ValueError(f"A network can have at most {MOST:,} {what}; this one has {count:,.0f}.")


def as_edges(edges: Any, num_agents: int) -> np.ndarray:
    """The caller's pairs, in their order."""
    pairs = edges if hasattr(edges, "shape") else list(edges)
    if not is_eager(pairs):
        raise TypeError("`edges` must be concrete: build the network outside `jit` and `vmap`.")
    if len(pairs) == 0:
        return np.zeros((0, 2), np.int32)
    pairs = as_indices("edges", pairs, num_agents, ndim=2)
    if pairs.shape[1] != 2:
        raise ValueError(f"`edges` must be pairs of agents, one a row; got shape {pairs.shape}.")
    check_size(len(pairs), "links")
    return pairs


def link_ids(edges: np.ndarray, num_agents: int) -> np.ndarray:
    """A number for each edge, the same in both directions."""
    return edges.min(1).astype(np.int64) * num_agents + edges.max(1)


def distinct(edges: np.ndarray, num_agents: int) -> np.ndarray:
    """Each link once, in rising order, without those from an agent to itself."""
    ids = np.unique(link_ids(edges[edges[:, 0] != edges[:, 1]], num_agents))
    return np.stack(np.divmod(ids, num_agents), 1).astype(np.int32)


def adjacency(links: np.ndarray, weights: np.ndarray, num_agents: int) -> Any:
    import scipy.sparse

    half = scipy.sparse.csr_array((weights, tuple(links.T)), shape=(num_agents, num_agents))
    return half + half.T


def components(links: np.ndarray, num_agents: int) -> np.ndarray:
    """The number of each agent's connected part."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(adjacency(links, np.ones(len(links)), num_agents))[1]


def depth(adjacency: Any) -> float:
    """The hops from agent 0 to the farthest."""
    from scipy.sparse.csgraph import shortest_path

    return shortest_path(adjacency, unweighted=True, indices=0).max()


def check_connected(links: np.ndarray, num_agents: int, labels: Any = None) -> None:
    parts = components(links, num_agents)
    if parts.any():
        first, other = (i if labels is None else labels[i] for i in (0, int(np.argmax(parts > 0))))
        raise ValueError(
            f"The network is disconnected: it has {parts.max() + 1} parts, and no path leads from "
            f"agent {first!r} to agent {other!r}, so they could never agree."
        )


def grid(rows: int, columns: int) -> np.ndarray:
    check_size(2 * rows * columns - rows - columns, "links")
    agents = np.arange(rows * columns).reshape(rows, columns)
    across, down = (np.stack([a[:, :-1], a[:, 1:]], -1).reshape(-1, 2) for a in (agents, agents.T))
    return np.concatenate([across, down])


def complete(num_agents: int) -> np.ndarray:
    check_size(num_agents * (num_agents - 1) // 2, "links")
    return np.stack(np.triu_indices(num_agents, 1), 1).astype(np.int32)


def erdos_renyi(num_agents: int, probability: float, seed: int) -> np.ndarray:
    """The first connected draw. The time goes with the links, not with the pairs."""
    pairs, random = num_agents * (num_agents - 1) // 2, np.random.default_rng(seed)
    check_size(probability * pairs, "links")
    before = np.cumsum(np.arange(num_agents))  # the pairs among the agents up to each
    loners = num_agents * (1 - probability) ** (num_agents - 1)
    for _ in range(_DRAWS if loners < 10 else 0):  # no draw would be without one
        chosen = random.choice(pairs, random.binomial(pairs, probability), replace=False)
        later = np.searchsorted(before, chosen, side="right")
        links = np.stack([chosen - before[later - 1], later], 1)
        if not components(links, num_agents).any():
            return links
    raise ValueError(
        f"With `probability` {probability:g}, a graph of {num_agents} agents is nearly always "
        f"disconnected. Use at least about {min(1.5 * np.log(num_agents) / num_agents, 1):.2g}."
    )


def from_networkx(graph: Any) -> tuple[list[tuple[int, int]], tuple[Any, ...]]:
    """The edges between the nodes' numbers, and the node that each number stands for."""
    if not hasattr(graph, "is_directed"):
        raise TypeError(f"`graph` must be a NetworkX graph; got {type(graph).__name__}.")
    if graph.is_directed() and (one_way := [e for e in graph.edges() if e[0] not in graph[e[1]]]):
        raise ValueError(
            f"Gossip needs links that go both ways, and {one_way[0]} does not. "
            "Use `graph.to_undirected()`."
        )
    numbers = range(as_agent_count("The number of nodes", len(graph)))
    labels = tuple(numbers if set(graph) == set(numbers) else graph)
    number_of = dict(zip(labels, numbers, strict=True))
    return [(number_of[u], number_of[v]) for u, v in graph.edges()], labels
