"""`run` beside the same update in a bare `lax.scan`."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxopt_mwu as jm

from .measure import OURS, Contender, race, row, timed

_SIZE = 0.01


def _squares(x, data):
    return jnp.sum((data[0] @ x - data[1]) ** 2) / 2


def _distance(x, centre):
    return jnp.sum((x - centre) ** 2) / 2


def _softmax(gradient, logs, count):
    return logs - _SIZE * gradient(jax.nn.softmax(logs))


def _dual_averaging(gradient, total, count):
    return total + gradient(jax.nn.softmax(-_SIZE * total))


def _frank_wolfe(gradient, x, count):
    g, size = gradient(x), 2 / (count + 2)
    # The quick way to an argmin on a CPU.
    first = jnp.where(g == g.min(), jnp.arange(len(g)), len(g)).min()
    return (1 - size) * x + size * (jnp.arange(len(g)) == first)


# Each solver, its bare update, and the point that the bare state stands for.
_RULES = {
    "MirrorDescent": (jm.MirrorDescent(_SIZE), _softmax, jax.nn.softmax),
    "DualAveraging": (
        jm.DualAveraging(_SIZE),
        _dual_averaging,
        lambda s: jax.nn.softmax(-_SIZE * s),
    ),
    "FrankWolfe": (jm.FrankWolfe.textbook(), _frank_wolfe, lambda x: x),
}


def _race(name, label, fn, data, n, count, outcome=operator.call):
    solver, update, point = _RULES[name]
    start = jnp.full(n, 1 / n)

    def ours(data):
        return jm.run(jm.Minimize(fn, start, data, domain=jm.Simplex()), solver, count).x

    def bare(data):
        def step(state, k):
            return update(lambda x: jax.grad(fn)(x, data), state, k), None

        return point(lax.scan(step, start, jnp.arange(count))[0])

    def apart(_, found):
        return np.abs(found - expected).max() / np.abs(expected).max()

    def compiled(solve):
        return jax.jit(lambda data: (outcome(solve, data),))

    ours, bare = compiled(ours), compiled(bare)
    (expected,) = bare(data)
    contenders = [
        Contender(OURS, ours, f"jit, {count} steps", 9),
        Contender("bare scan", bare, "", 9),
    ]
    return race(f"{name}, {label}", contenders, [data], apart, 1e-2)


def steps(seed):
    """Least squares of 200 x 200, and the distance to a point in 1e6 dimensions, on the simplex."""
    random = np.random.default_rng(seed)
    A, b = jnp.asarray(random.normal(size=(200, 200)) / 14), jnp.asarray(random.normal(size=200))
    centre, rows = jnp.asarray(random.normal(size=10**6)), []
    for name in _RULES:
        rows += _race(name, "200 x 200", _squares, (A, b), 200, 2000)
        rows += _race(name, "1e6", _distance, centre, 10**6, 300)

    def in_b(solve, data):
        return jax.grad(lambda b: solve((data[0], b)) @ data[1])(data[1])

    return rows + _race("MirrorDescent", "200 x 200, gradient", _squares, (A, b), 200, 2000, in_b)


def unrolled(seed):
    """The gradient of 10,000 entropic steps in 10,000 dimensions, and its memory."""

    def final(size, centre):
        problem = jm.Minimize(_distance, jnp.ones(10_000), centre, domain=jm.Simplex())
        return jm.run(problem, jm.MirrorDescent(size), 10_000).value

    args = 1e-4, jnp.asarray(np.random.default_rng(seed).normal(size=10_000))
    program = jax.jit(jax.grad(final, (0, 1))).lower(*args).compile()
    seconds, (slope, _) = [timed(functools.partial(program, *args)) for _ in range(2)][-1]
    with jax.enable_x64():
        centre = np.asarray(args[1], np.float64)
        expected = float(final(1.001e-4, centre) - final(0.999e-4, centre)) / 2e-7
    note = f"{program.memory_analysis().temp_size_in_bytes / 1e6:.0f} MB"
    return [row("", OURS, seconds, abs(slope / expected - 1), 0.01, note)]


WORKLOADS = steps, unrolled
