"""Saddle problems with known answers, and the methods written out in NumPy."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize, root
from scipy.special import expit, logsumexp, softmax

import jaxopt_mwu as jm
from jaxopt_mwu.core.compiled import compiled

N, M = 5, 4
SIZES = (75, 60, 60, 50)  # n, m, p and q of the smallest experiment in the GAPD paper


def norm(matrix):
    return np.linalg.norm(matrix, 2)


class Quadratic(NamedTuple):
    """`x'Px / 2 + y'Ax - y'Qy / 2 - <b, (x, y)>`. A point `z` is `x` and `y` end to end."""

    P: np.ndarray
    A: np.ndarray
    Q: np.ndarray
    b: np.ndarray

    def value(self, x, y):
        """Over any leading axes."""
        P, A, Q, b = self
        return ((x @ P / 2 + y @ A - b[:N]) * x).sum(-1) - ((y @ Q / 2 + b[N:]) * y).sum(-1)

    def gradients(self, x, y):
        return self.P @ x + y @ self.A - self.b[:N], self.A @ x - self.Q @ y - self.b[N:]

    def field(self, z):
        gx, gy = self.gradients(z[:N], z[N:])
        return np.append(gx, -gy)

    @property
    def jacobian(self):
        return np.block([[self.P, self.A.T], [-self.A, self.Q]])

    @property
    def saddle(self):
        return np.linalg.lstsq(self.jacobian, -self.field(np.zeros(N + M)), rcond=1e-12)[0]

    def constants(self, with_growth=False):
        moduli = [np.linalg.eigvalsh(S)[0] for S in (self.P, self.Q)] if with_growth else []
        return jm.Constants(norm(self.P), norm(self.A), norm(self.A), norm(self.Q), *moduli)

    def problem(self, z, **settings):
        return jm.Saddle(quadratic, z[:N], z[N:], self, **settings)

    def astype(self, dtype):
        return Quadratic(*(part.astype(dtype) for part in self))


def quadratic(x, y, data):
    return data.value(x, y)


def random_quadratic(random, mu=0.0):
    """Blocks of unlike sizes, singular unless `mu` is positive."""

    def curvature(size):
        root = random.normal(size=(size - 2, size))
        return root.T @ root * 10 ** random.uniform(-2, 0) + mu * np.eye(size)

    A = random.normal(size=(M, N)) * 10 ** random.uniform(-1, 0.5)
    return Quadratic(curvature(N), A, curvature(M), random.normal(size=N + M))


def scalar_quadratic(p, a, q):
    """`p x**2 / 2 + a x y - q y**2 / 2` in each of the first M coordinates."""
    return Quadratic(p * np.eye(N), a * np.eye(M, N), q * np.eye(M), np.zeros(N + M))


def experiment(random, sizes=SIZES, *, structured=True, scaled=True):
    """`C1, A, C2, b1, b2` with Gaussian entries."""
    n, m, p, q = sizes
    C1, A, C2, b1, b2 = (random.normal(size=shape) for shape in ((p, n), (m, n), (q, m), p, q))
    if structured:
        A = np.linalg.pinv(C2) @ C2 @ A @ np.linalg.pinv(C1) @ C1
    return *(matrix / norm(matrix) if scaled else matrix for matrix in (C1, A, C2)), b1, b2


def linear_system(C1, A, C2, b1, b2):
    """The saddle points are the solutions of `matrix @ z = right`."""
    return np.block([[C1.T @ C1, A.T], [-A, C2.T @ C2]]), np.append(b1 @ C1, b2 @ C2)


def nearest_saddle(data, z):
    matrix, right = linear_system(*data)
    return z - (z @ matrix.T - right) @ np.linalg.pinv(matrix, rcond=1e-12).T


def sextic(x, y, weights):
    """Not bilinear, and without curvature where an entry is 1. Its saddle point is 0."""
    a, b, e = weights

    def rho(t):
        return t**2 / 2 - t**4 / 6 + t**6 / 30

    return jnp.sum(a * rho(x) - b * rho(y) + e * x**2 * jnp.log1p(y) / 2)


def sextic_problem(random, n=1000):
    """The problem and its Lipschitz constants."""
    (a, b), e = random.uniform(0.1, 1.1, (2, n)), random.uniform(1, 10, n)
    x0, y0 = random.uniform(-2, 2, n), random.uniform(0, 2, n)
    domains = {"x_domain": jm.Box(-2.0, 2.0), "y_domain": jm.Box(0.0, 2.0)}
    coupling = 2 * e.max()
    xx, yy = 9 * a.max() + np.log(3) * e.max(), 9 * b.max() + coupling
    return jm.Saddle(sextic, x0, y0, (a, b, e), **domains), jm.Constants(xx, coupling, coupling, yy)


def bilinear(x, y, A):
    return x @ A @ y


def lagrangian(x, y, data):
    H, c, A, b = data
    return x @ H @ x / 2 + c @ x + y @ (A @ x - b)


def robust_logistic(w, p, rows):
    return p @ jax.nn.softplus(-rows @ w) + 0.05 * w @ w


def robust_logistic_answer(rows, temperature):
    """`w`, `p` and the value, by SciPy. The best `p` is a softmax, and `w` is in the rows' span."""
    _, _, span = np.linalg.svd(rows := np.asarray(rows, float), full_matrices=False)
    rows = rows @ span.T

    def worst(w):
        losses = np.logaddexp(0, -rows @ w) / temperature
        slope = 0.1 * w - (softmax(losses) * expit(-rows @ w)) @ rows
        return temperature * logsumexp(losses) + 0.05 * w @ w, slope

    w = minimize(worst, np.zeros(len(span)), jac=True, tol=1e-9).x
    w = root(lambda w: worst(w)[1], w, tol=1e-12).x
    return w @ span, softmax(np.logaddexp(0, -rows @ w) / temperature), worst(w)[0]


class Path(NamedTuple):
    """After each step: the point as one vector, the step sizes, and the trials so far."""

    z: np.ndarray
    sizes: np.ndarray
    trials: np.ndarray


@compiled
def traced_path(problem, solver, steps):
    """The steps alone, which compile much faster than `run` with its certificate."""

    def step(state, _):
        state = solver.step(problem, state)
        leaves, stats = jax.tree.leaves(solver.point(problem, state)), solver.stats(state)
        z = jnp.concatenate([leaf.ravel() for leaf in leaves])
        return state, Path(z, stats["step_sizes"], stats["trials"])

    return jax.lax.scan(step, solver.init(problem), length=steps)[1]


def path(problem, solver, steps=300):
    found = traced_path(problem, solver, steps)
    assert found.z.dtype == found.sizes.dtype == problem.dtype
    return Path(*(np.asarray(part, np.float64) for part in found))


def steps_until(errors, target):
    assert errors.min() <= target
    return np.argmax(errors <= target) + 1


def plain_step(point, direction, size):
    return point - size * direction


def entropic_step(point, direction, size):
    weights = point * np.exp(-size * direction)
    return weights / weights.sum()


def gapd_step(gradients, x, y, before, tau, sigma, theta, alpha, proxes=(plain_step, plain_step)):
    (gx, gy), (old_gx, old_gy) = gradients(x, y), before
    new_y = proxes[1](y, -(gy + alpha * (gy - old_gy)), sigma)
    descent = theta * gradients(x, new_y)[0] + (1 - theta) * (gx + alpha * (gx - old_gx))
    return proxes[0](x, descent, tau), new_y


def gapd_loop(gradients, x, y, sizes, theta, alphas=1.0, **proxes):
    """The iterates, for a pair of step sizes at each step."""
    before, points = gradients(x, y), []
    for (tau, sigma), alpha in zip(sizes, np.broadcast_to(alphas, len(sizes)), strict=True):
        moved = gapd_step(gradients, x, y, before, tau, sigma, theta, alpha, **proxes)
        before, (x, y) = gradients(x, y), moved
        points.append(np.append(x, y))
    return np.array(points)


def searched_gapd_step(gradients, x, y, before, theta, last, size):
    """The next point, the size that was accepted, and the trials."""
    gx, gy = gradients(x, y)
    for trials in itertools.count(1):
        u, v = gapd_step(gradients, x, y, before, size, size, theta, last / size)
        gu, gv = gradients(u, v)
        felt = theta * (gu - gradients(x, v)[0]) @ (u - x)
        felt += size * ((1 - theta) ** 2 * np.sum((gu - gx) ** 2) + np.sum((gv - gy) ** 2))
        if felt <= 0.45 * (np.sum((u - x) ** 2) + np.sum((v - y) ** 2)) / 2 / size:
            return (u, v), size, trials
        size *= 0.7


def searched_gapd_loop(gradients, x, y, theta, size, steps):
    before, last, total, rows = gradients(x, y), size, 0, []
    for _ in range(steps):
        moved, last, trials = searched_gapd_step(gradients, x, y, before, theta, last, size)
        before, (x, y), size, total = gradients(x, y), moved, 1.05 * last, total + trials
        rows.append((np.append(x, y), (last, last), total))
    return Path(*map(np.array, zip(*rows, strict=True)))


def extragradient_loop(field, z, sizes):
    """The iterates, and the points to which they looked ahead."""
    rows = []
    for size in sizes:
        ahead = z - size * field(z)
        z = z - size * field(ahead)
        rows.append((z, ahead))
    return np.swapaxes(rows, 0, 1)


def running_mean(points, weights=None):
    weights = np.ones(len(points)) if weights is None else weights
    return np.cumsum(weights[:, None] * points, 0) / np.cumsum(weights)[:, None]
