"""Graphs and decentralized methods in plain NumPy float64, and problems that compile once.

A capital is an array with a row for each agent. A method returns its iterates after each step.
"""

import itertools
import math

import numpy as np
from numpy.polynomial import Chebyshev

import jaxopt_mwu as jm

from .objectives import l1_projection, squares


def path_edges(size):
    return [(i, i + 1) for i in range(size - 1)]


def ring_edges(size):
    return [*path_edges(size), (size - 1, 0)]


def grid_edges(rows, columns):
    across = [(i, i + 1) for i in range(rows * columns) if (i + 1) % columns]
    return across + [(i, i + columns) for i in range((rows - 1) * columns)]


def star_edges(size):
    return [(0, i) for i in range(1, size)]


def complete_edges(size):
    return list(itertools.combinations(range(size), 2))


def weighted(edges, weights, size):
    W = np.zeros((size, size))
    for (i, j), weight in zip(edges, weights, strict=True):
        W[i, j] = W[j, i] = weight
    return W + np.diag(1 - W.sum(1))


def metropolis(edges, size):
    neighbours = [set() for _ in range(size)]
    for i, j in edges:
        if i != j:
            neighbours[i].add(j)
            neighbours[j].add(i)
    links = [(i, j) for i in range(size) for j in neighbours[i]]
    weights = [1 / (1 + max(len(neighbours[i]), len(neighbours[j]))) for i, j in links]
    return weighted(links, weights, size)


def modulus(W):
    """The greatest share of a disagreement that a symmetric `W` leaves."""
    return np.abs(np.linalg.eigvalsh(W - 1 / len(W))).max()


def chebyshev_matrix(W, degree):
    """The polynomial in `W` that keeps the mean and is least on the rest of its spectrum's span."""
    values, vectors = np.linalg.eigh(W)
    polynomial = Chebyshev.basis(degree, domain=[values[0], values[-2]])
    return vectors * (polynomial(values) / polynomial(1)) @ vectors.T


RING = metropolis(ring_edges(10), 10)


class LeastSquares:
    """Ten agents with five Gaussian rows of length 20 each.

    The radius of the L1 ball is `share` times the norm of the unconstrained minimum.
    """

    def __init__(self, share=0.5, seed=0):
        random = np.random.default_rng(seed)
        self.A = random.normal(size=(10, 5, 20))
        self.b = self.A @ random.normal(size=20) + random.normal(size=(10, 5))
        self.free = np.linalg.lstsq(self.A.reshape(50, 20), self.b.ravel())[0]
        self.radius = float(share * np.abs(self.free).sum())
        self.smoothness = float(np.linalg.norm(self.A, 2, axis=(1, 2)).max() ** 2)
        self.hessian = np.einsum("nri,nrj->ij", self.A, self.A) / 10
        self.start = np.zeros((10, 20))

    def problem(self, network=None, dtype=np.float64, fn=squares, domain=None):
        data = self.A.astype(dtype), self.b.astype(dtype)
        network, domain = network or jm.Network.ring(10), domain or jm.L1Ball(self.radius)
        return jm.Decentralized(fn, np.zeros(20, dtype), data, network, domain=domain)

    def loss(self, residuals):
        return residuals**2 / 2

    def slope(self, residuals):
        return residuals

    def gradients(self, X):
        """Each agent's own, for one array of iterates or a stack."""
        residuals = np.einsum("nri,...ni->...nr", self.A, X) - self.b
        return np.einsum("nri,...nr->...ni", self.A, self.slope(residuals))

    def value(self, x):
        """Of the mean function, at one point or a stack."""
        return self.loss(np.einsum("nri,...i->...nr", self.A, x) - self.b).sum(-1).mean(-1)

    def gradient(self, x):
        return self.gradients(np.stack([x] * 10, -2)).mean(-2)

    def gap(self, x):
        g = self.gradient(x)
        return (g * x).sum(-1) + self.radius * np.abs(g).max(-1)

    def vertices(self, G):
        return -self.radius * np.sign(G) * np.eye(G.shape[1])[np.abs(G).argmax(1)]

    def project(self, X):
        return np.array([l1_projection(x, self.radius) for x in X])

    def minimum(self):
        x, size = np.zeros(20), 1 / np.linalg.norm(self.hessian, 2)
        for _ in range(1500):
            x = l1_projection(x - size * self.hessian @ (x - self.free), self.radius)
        assert self.gap(x) < 1e-10
        return x


def convex_steps(count):
    return 2 / (np.arange(1, count + 1) + 1)


def defw(W, gradients, vertices, X, sizes):
    """`W` is one matrix, or one for each step."""
    G, before, found = 0, 0, []
    for M, size in zip(np.broadcast_to(W, (len(sizes), len(X), len(X))), sizes, strict=True):
        Y = M @ X
        g = gradients(Y)
        G, before = M @ (G + g - before), g
        X = (1 - size) * Y + size * vertices(G)
        found.append(X)
    return np.array(found)


def sparsified_defw(W, case, sizes, coordinates, gossip):
    """With extreme coordinates. `gossip(t)` is the rounds of step t, and `W(rounds)` their matrix.

    Also returns the reals and the rounds so far.
    """
    X, found, costs = case.start, [], []
    for t, size in enumerate(sizes, 1):
        g, rounds = case.gradients(X), gossip(t)
        named = np.unique(np.argsort(-np.abs(g), stable=True)[:, : coordinates(t)])
        G = np.zeros_like(g)
        G[:, named] = W(rounds) @ g[:, named]
        moved = (1 - size) * X + size * case.vertices(G)
        X = W(rounds) @ moved
        found.append(X)
        costs.append([rounds * (len(named) + moved.any(0).sum()), 2 * rounds])
    return np.array(found), *np.cumsum(costs, 0).T


def rounds_for(W):
    """After so many rounds, an error in step t is at most `1 / t` of what it was."""
    rate = modulus(W)
    return lambda t: math.ceil(1 + math.log(t) / math.log(1 / rate))


def dpg(W, gradients, project, X, sizes):
    found = []
    for size in sizes:
        Y = W @ X
        X = project(Y - size * gradients(Y))
        found.append(X)
    return np.array(found)


def pg_extra(W, gradients, project, X, size, steps):
    Z = W @ X - size * gradients(X)
    found = [X, project(Z)]
    for _ in range(steps - 1):
        before, X = found[-2:]
        Z = Z + W @ X - (before + W @ before) / 2 - size * (gradients(X) - gradients(before))
        found.append(project(Z))
    return np.array(found[1:])


def largest_mask(values, count):
    """Along the last axis. Ties go to the first."""
    return np.argsort(np.argsort(-np.abs(values), stable=True)) < count


def tracked_thresholding(W, gradients, X, size, sparsity, steps):
    G, before, found = 0, 0, []
    for _ in range(steps):
        Y = W @ X
        g = gradients(Y)
        G, before = W @ (G + g - before), g
        X = (Y - size * G) * largest_mask(Y - size * G, sparsity)
        found.append(X)
    return np.array(found)


def broadcast(W, gradients, X, size, sparsity, speaker):
    """One step."""
    listens = (W[speaker] > 0) & (np.arange(len(W)) != speaker)
    Z = (X + X[speaker]) / 2
    Z = Z - size * gradients(Z)
    return np.where(listens[:, None], Z * largest_mask(Z, sparsity), X)


def history(problem, solver, steps, **options):
    """The solver's `agents`, `correction`, `reals_sent` and `rounds` after each step."""
    trace = jm.run(problem, solver, steps, trace_fn=_record, **options).trace
    return {name: np.asarray(a, np.float64) for name, a in trace.items()}


def _record(problem, state):
    fields = {name: a for name, a in state._asdict().items() if name in ("agents", "correction")}
    return fields | state.traffic.stats()


def preceding(iterates, start):
    """The iterates before each step."""
    return np.concatenate([start[None], iterates[:-1]])


def rounding(dtype, factor=100):
    return factor * float(np.finfo(dtype).eps)
