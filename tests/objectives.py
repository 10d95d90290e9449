"""Objectives, shared so that they compile once, and NumPy answers to compare with."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import nnls

import jaxopt_mwu as jm


def distance(x, centre):
    return jnp.sum((x - centre) ** 2) / 2


def squares(x, data):
    A, b = data
    return jnp.sum((A @ x - b) ** 2) / 2


def linear(x, g):
    return jnp.vdot(g, x)


def largest_row(x, A):
    return jnp.max(A @ x)


def sorted_projection(v, total=1.0):
    """On the simplex, by the sorting rule."""
    falling = np.sort(v)[::-1]
    return np.maximum(v - np.max((np.cumsum(falling) - total) / np.arange(1, len(v) + 1)), 0)


def l1_projection(v, radius):
    return v if np.abs(v).sum() <= radius else np.sign(v) * sorted_projection(np.abs(v), radius)


def trace_projection(M, radius):
    left, spectrum, right = np.linalg.svd(M, full_matrices=False)
    return left * l1_projection(spectrum, radius) @ right


def density_projection(M):
    spectrum, vectors = np.linalg.eigh((M + M.T) / 2)
    return vectors * sorted_projection(spectrum) @ vectors.T


def soft(v, width):
    return np.sign(v) * np.maximum(np.abs(v) - width, 0)


def simplex_least_squares(A, b):
    """By an active-set method, with the sum as a heavy row, and then exactly on the support."""
    heavy = 1e4 * np.abs(A).max()
    support = nnls(np.vstack([A, np.full(A.shape[1], heavy)]), np.append(b, heavy))[0] > 0
    used, ones = A[:, support], np.ones((support.sum(), 1))
    system = np.block([[used.T @ used, ones], [ones.T, np.zeros((1, 1))]])
    x = np.zeros(A.shape[1])
    x[support] = np.linalg.solve(system, np.append(b @ used, 1))[:-1]
    return x


def iterates(problem, solver, steps, **options):
    """The point after each step."""
    point = jax.tree_util.Partial(_point, solver)
    return np.asarray(jm.run(problem, solver, steps, trace_fn=point, **options).trace)


def _point(solver, problem, state):
    return solver.point(problem, state)[0]
