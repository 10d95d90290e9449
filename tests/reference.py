"""Answers in float64 that use nothing from the package, and games to ask about."""

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, logsumexp, softmax, xlogy

# Value 1, x = (0.5, 0.5), y = (0.4, 0.6).
G = np.array([[4, -1], [-2, 3]], np.float32)


def gap(A, x, y, temperature=None):
    """The duality gap, over any leading axes."""
    A, x, y = (np.asarray(a, np.float64) for a in (A, x, y))
    assert (x >= 0).all() and (y >= 0).all()
    np.testing.assert_allclose([x.sum(-1), y.sum(-1)], 1, atol=1e-5)
    x, y = x / x.sum(-1, keepdims=True), y / y.sum(-1, keepdims=True)
    gains, losses = np.einsum("...ij,...j->...i", A, y), np.einsum("...i,...ij->...j", x, A)
    if temperature is None:
        return gains.max(-1) - losses.min(-1)
    best = logsumexp(gains / temperature, -1) + logsumexp(-losses / temperature, -1)
    return temperature * (best + xlogy(x, x).sum(-1) + xlogy(y, y).sum(-1))


def assert_certified(A, solution, temperature=None):
    assert np.all(solution.success)
    # The half is for the rounding of the returned strategies, and the last term for this check's.
    allowed = 1.5 * np.asarray(solution.tolerance, np.float64) + 1e-15 * np.abs(solution.value)
    np.testing.assert_array_less(gap(A, solution.x, solution.y, temperature), allowed + 1e-300)


def equilibrium(A):
    """The value and both strategies, by HiGHS."""
    m, n = A.shape
    result = scipy.optimize.linprog(
        np.append(np.zeros(n), 1),
        A_ub=np.hstack([A, -np.ones((m, 1))]),
        b_ub=np.zeros(m),
        A_eq=[np.append(np.ones(n), 0)],
        b_eq=[1],
        bounds=[(0, None)] * n + [(None, None)],
        method="highs-ds",
    )
    return result.fun, -result.ineqlin.marginals, result.x[:n]


def logit_equilibrium(A, temperature):
    """The value and both log-strategies, by root finding down a ladder of temperatures."""
    A = np.asarray(A, np.float64)
    m, n = A.shape

    def residual(logs, t):
        x, y = softmax(logs[:m]), softmax(logs[m:])
        return logs - np.concatenate([log_softmax(A @ y / t), log_softmax(-x @ A / t)])

    logs = np.zeros(m + n)
    for t in np.geomspace(max(10, temperature), temperature, 120):
        logs = scipy.optimize.root(residual, logs, args=(t,), tol=1e-14).x
    assert np.abs(residual(logs, temperature)).max() < 1e-8
    x, y = np.exp(logs[:m]), np.exp(logs[m:])
    return x @ A @ y + temperature * (y @ logs[m:] - x @ logs[:m]), logs[:m], logs[m:]


def difference(fn, at, direction, step):
    return (fn(at + step * direction) - fn(at - step * direction)) / (2 * step)


def awkward_games(random, m, n):
    """One game of each kind that has broken a solver."""

    def normal(*shape):
        return random.normal(size=shape)

    def chosen(size):
        return (random.random(size) < 0.3) & (np.arange(size) > 0)

    small = normal(m // 2 + 1, n // 2 + 1)
    duplicated = small[random.integers(len(small), size=m)][:, random.integers(n // 2 + 1, size=n)]
    square = normal(max(m, n), max(m, n))
    opt_out = normal(m, n)
    opt_out[0], opt_out[:, 0], opt_out[0, 0] = 0, 1e-4, 5e-5
    forbidden = (random.random((m, n)) < 0.3 / n) & (np.arange(m) > 0)[:, None]
    return {
        "uniform": random.uniform(-1, 1, (m, n)),
        "ternary": random.integers(-1, 2, (m, n)),
        "binary": random.random((m, n)) < 0.3,
        "duplicated": duplicated,
        "nearly duplicated": duplicated + 1e-5 * normal(m, n),
        "low rank": normal(m, 2) @ normal(2, n),
        "nearly low rank": normal(m, 3) @ normal(3, n) + 1e-3 * normal(m, n),
        "skew": (square - square.T)[:m, :n],
        "heavy tails": random.standard_cauchy((m, n)),
        "scaled lines": normal(m, n) * np.outer(*(10 ** random.uniform(-2, 2, k) for k in (m, n))),
        "masked": normal(m, n) - 1e9 * chosen(m)[:, None] + 1e9 * chosen(n),
        "forbidden pairs": np.where(forbidden, -1e9, normal(m, n)),
        "opt out": opt_out,
        "ratings": np.tanh(normal(m, 1) - normal(n)) + 0.05 * normal(m, n),
        "kernel": np.exp(-25 * (random.random((m, 1)) - random.random(n)) ** 2),
        "diagonal": np.eye(m, n) * 10 ** random.uniform(-2, 2, n),
    }
