"""Saddle problems, against optimistic gradient and extragradient at their best fixed steps."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxopt_mwu as jm

from .measure import OURS, Contender, race, row, skipped, timed

_MOST_STEPS, _BLOCK = 200_000, 10


class _Case(NamedTuple):
    fn: Callable
    start: tuple
    args: tuple
    domains: tuple = (jm.Reals(), jm.Reals())


def _field(fn, point, args):
    gx, gy = jax.grad(fn, (0, 1))(*point, args)
    return gx, -gy


def _projected(case, point):
    return tuple(domain.project(side) for domain, side in zip(case.domains, point, strict=True))


def _stepped(case, point, g, size):
    return _projected(case, jax.tree.map(lambda z, g: z - size * g, point, g))


def _residual(case, args, point):
    moved = _stepped(case, point, _field(case.fn, point, args), 1)
    return optax.tree.norm(optax.tree.sub(point, moved))


def _optimistic(case, args, size):
    optimizer = optax.optimistic_gradient_descent(size)

    def step(state):
        updates, inner = optimizer.update(_field(case.fn, state[0], args), state[1])
        return _projected(case, optax.apply_updates(state[0], updates)), inner

    return step, (case.start, optimizer.init(case.start))


def _extragradient(case, args, size):
    def step(state):
        ahead = _stepped(case, state[0], _field(case.fn, state[0], args), size)
        return (_stepped(case, state[0], _field(case.fn, ahead, args), size),)

    return step, (case.start,)


def _tuned(name, method, case, target):
    """A bare scan that knows its best step size, to within 10%, and how many steps it needs."""

    @jax.jit
    def steps_needed(args, size, most):
        step, start = method(case, args, size)

        def goes_on(carry):
            return (_residual(case, args, carry[1][0]) > target) & (carry[0] < most)

        def block(carry):
            return carry[0] + _BLOCK, jax.lax.fori_loop(0, _BLOCK, lambda _, s: step(s), carry[1])

        count, state = jax.lax.while_loop(goes_on, block, (0, start))
        return jnp.where(_residual(case, args, state[0]) <= target, count, jnp.inf)

    def best_of(sizes, most):
        counts = {}
        for size in sizes:
            counts[size] = float(steps_needed(case.args, size, min([most, *counts.values()])))
        return min(counts.items(), key=lambda item: item[1])

    for most in _MOST_STEPS // 4 ** np.arange(4, -1, -1):
        size, count = best_of(2.0 ** np.arange(2, -16, -1), float(most))
        if count < np.inf:
            size, count = best_of(size * 1.1 ** np.array([0, *range(-7, 8)]), count)
            break
    else:
        return skipped("", name, f"no step size is accurate within {_MOST_STEPS} steps")

    @jax.jit
    def call(args):
        step, start = method(case, args, size)
        return jax.lax.scan(lambda s, _: (step(s), None), start, length=int(count))[0][0]

    return Contender(name, call, f"jit, {count:.0f} steps of {size:.2g}", 7)


def _race(label, case, target):
    case = case._replace(start=_projected(case, case.start), args=jax.device_put(case.args))

    def solved(args):
        x_domain, y_domain = case.domains
        problem = jm.Saddle(case.fn, *case.start, args, x_domain=x_domain, y_domain=y_domain)
        return jm.solve(problem, rtol=0, atol=target)

    def ours(args):
        solution = solved(args)
        return solution.x, solution.y

    peers = [
        _tuned("Optax optimistic gradient", _optimistic, case, target),
        _tuned("extragradient", _extragradient, case, target),
    ]
    contenders = [
        Contender(OURS, jax.jit(ours), f"jit, {solved(case.args).num_steps} steps", 7),
        Contender(f"{OURS}, eager", ours, "", 7),
        *(peer for peer in peers if isinstance(peer, Contender)),
    ]
    rows = race(label, contenders, [case.args], lambda args, *z: _residual(case, args, z), target)
    return rows + [peer | {"case": label} for peer in peers if isinstance(peer, dict)]


def _quadratic(x, y, data):
    C1, A, C2, b1, b2 = data
    return jnp.sum((C1 @ x - b1) ** 2) / 2 + y @ (A @ x) - jnp.sum((C2 @ y - b2) ** 2) / 2


def quadratic(seed):
    """The GAPD paper's quadratic problems with unscaled Gaussian data, residual 1e-8, float64."""
    jax.config.update("jax_enable_x64", True)
    random, rows = np.random.default_rng(seed), []
    for n, m, p, q in (75, 60, 60, 50), (300, 240, 240, 200):
        C1, A, C2, b1, b2 = (random.normal(size=s) for s in ((p, n), (m, n), (q, m), p, q))
        structured = np.linalg.pinv(C2) @ C2 @ A @ np.linalg.pinv(C1) @ C1
        for kind, coupling in ("structured", structured), ("generic", A):
            case = _Case(_quadratic, (np.zeros(n), np.zeros(m)), (C1, coupling, C2, b1, b2))
            rows += _race(f"{kind}, n = {n}", case, 1e-8)
    return rows


def _sextic(x, y, weights):
    def rho(t):
        return t**2 / 2 - t**4 / 6 + t**6 / 30

    a, b, e = weights
    return jnp.sum(a * rho(x) - b * rho(y) + e * x**2 * jnp.log1p(y) / 2)


def _sextic_case(random, n):
    weights = *random.uniform(0.1, 1.1, (2, n)), random.uniform(1, 10, n)
    start = random.uniform(-2, 2, n), random.uniform(0, 2, n)
    return _Case(_sextic, start, weights, (jm.Box(-2, 2), jm.Box(0, 2)))


def _robust_logistic(w, p, signed_rows):
    n = len(p)
    return (
        p @ jax.nn.softplus(-signed_rows @ w) + 0.05 * w @ w - 0.05 * n * jnp.sum((p - 1 / n) ** 2)
    )


def constrained(seed):
    """A sextic on boxes, and robust logistic regression, residual 1e-6, float64."""
    jax.config.update("jax_enable_x64", True)
    random = np.random.default_rng(seed)
    rows = _race("sextic, n = 1000", _sextic_case(random, 1000), 1e-6)
    X = random.normal(size=(2000, 50))
    sets = {"2000 x 50": (X, X @ random.normal(size=50) + 3 * random.normal(size=2000))}
    if folder := os.environ.get("JAXOPT_MWU_DATA"):
        sets["leukemia"] = np.load(Path(folder, "regression/leukemia.npz")).values()
    for name, (X, labels) in sets.items():
        signed = np.sign(labels)[:, None] * (X - X.mean(0)) / X.std(0)
        start = np.zeros(X.shape[1]), np.ones(len(X))
        case = _Case(_robust_logistic, start, signed, (jm.Reals(), jm.Simplex()))
        rows += _race(f"robust regression, {name}", case, 1e-6)
    return rows


def million(seed):
    """The sextic with 1e5 and 1e6 variables at the default tolerance, and its memory, float32."""

    def solved(start, weights):
        boxes = {"x_domain": jm.Box(-2, 2), "y_domain": jm.Box(0, 2)}
        return jm.solve(jm.Saddle(_sextic, *start, weights, **boxes))

    rows = []
    for n in 50_000, 500_000:
        _, start, weights, _ = _sextic_case(np.random.default_rng(seed), n)
        inputs = jax.device_put((start, weights))
        program = jax.jit(solved).lower(*inputs).compile()
        seconds, found = [timed(program, *inputs) for _ in range(2)][-1]
        memory = program.memory_analysis()
        floats = (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 4 / (2 * n)
        note = f"{found.num_steps} steps, {floats:.0f} floats a variable"
        error = max(abs(found.x).max(), abs(found.y).max())
        rows.append(row(f"{2 * n:,} variables", OURS, seconds, error, 1e-6, note))
    return rows


WORKLOADS = quadratic, constrained, million
