"""Workloads of decentralized optimisation. Each takes a seed and returns rows of results."""

import functools
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxopt_mwu as jm

from .measure import OURS, Contender, race, row, timed

_ROUNDS = 200


def _lasso(random, agents=50, rows=20, size=10_000):
    """The experiment of DeFW's authors."""
    A = random.standard_normal((agents, rows, size), np.float32)
    truth = random.normal(size=size) * (random.random(size) < 0.005)
    b = (A @ truth + 0.1 * random.normal(size=(agents, rows))).astype(np.float32)
    network = jm.Network.erdos_renyi(agents, 0.19, int(random.integers(2**31)))
    return A, b, network, float(1.1 * np.abs(truth).sum())


def _squares(x, data):
    return jnp.sum((data[0] @ x - data[1]) ** 2) / 2


def _value(A, b, x):
    return np.sum((A @ np.asarray(x, np.float64) - b) ** 2) / 2 / len(A)


def _numpy_defw(A, b, W, radius, steps):
    X = np.zeros((len(A), A.shape[2]), A.dtype)
    G, before, agents = X.copy(), X.copy(), np.arange(len(A))
    for t in range(1, steps + 1):
        X = W @ X
        g = (((A @ X[:, :, None])[..., 0] - b)[:, None] @ A)[:, 0]
        G += g
        G -= before
        G, before = W @ G, g
        best = np.abs(G).argmax(1)
        X *= 1 - 2 / (t + 1)
        X[agents, best] -= 2 / (t + 1) * radius * np.sign(G[agents, best])
    return (X.mean(0),)


@functools.partial(jax.jit, static_argnums=4)
def _plain_defw(A, b, W, radius, steps):
    def step(state, t):
        X, G, before = state
        Y = W @ X
        g = jax.vmap(jax.grad(_squares))(Y, (A, b))
        G = W @ (G + g - before)
        vertices = -radius * jnp.sign(G) * jax.nn.one_hot(jnp.abs(G).argmax(1), G.shape[1])
        return (Y + 2 / (t + 1) * (vertices - Y), G, g), None

    zeros = jnp.zeros_like(A[:, 0])
    with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest"):
        return (lax.scan(step, (zeros,) * 3, jnp.arange(1.0, steps + 1))[0][0].mean(0),)


def defw_round(seed):
    """200 rounds of DeFW on a LASSO: 50 agents with 20 rows of length 10,000, float32."""
    A, b, network, radius = _lasso(np.random.default_rng(seed))
    W, data = np.asarray(network.to_dense()), jax.device_put((A, b))
    start = jnp.zeros(A.shape[2])

    def ours(_):
        problem = jm.Decentralized(_squares, start, data, network, domain=jm.L1Ball(radius))
        return (jm.run(problem, jm.DeFW(), _ROUNDS).x,)

    contenders = [
        Contender(OURS, ours, "eager", 7),
        Contender("NumPy", lambda _: _numpy_defw(A, b, W, radius, _ROUNDS), "on the CPU", 7),
        Contender("plain JAX", lambda _: _plain_defw(*data, W, radius, _ROUNDS), "a scan", 7),
    ]
    # Rounding breaks near ties, after which the paths differ, so the error is the loss left.
    first = _value(A, b, 0 * start)
    return race("200 rounds", contenders, [None], lambda _, x: _value(A, b, x) / first, 0.5)


def many_agents(seed):
    """A round of DeFW and a default solve with 1,000 to 100,000 agents of about 16 neighbours."""
    random, rows = np.random.default_rng(seed), []
    for count in 1000, 10_000, 100_000:
        built, network = timed(jm.Network.erdos_renyi, count, 16 / count, seed)
        A = random.standard_normal((count, 2, 20), np.float32)
        b = A @ random.standard_normal(20, np.float32) + random.standard_normal((count, 2), "f")
        problem = jm.Decentralized(
            _squares, np.zeros(20, "f"), (A, b), network, domain=jm.L1Ball(5)
        )
        links = len(network.links)
        for label, call in (
            ("100 rounds", lambda problem: jm.run(problem, jm.DeFW(), 100)),
            ("default solve", jm.solve),
        ):
            arrays, rest = eqx.partition(problem, eqx.is_array)
            whole = jax.jit(lambda arrays, call=call, rest=rest: call(eqx.combine(arrays, rest)))
            program = whole.lower(arrays).compile()
            seconds, found = [timed(program, arrays) for _ in range(2)][-1]
            memory = program.memory_analysis().temp_size_in_bytes
            note = f"{found.num_steps} steps; {1e6 * seconds / links:.1f} us and "
            note += f"{memory / links:.0f} bytes a link"
            note += f"; the network took {built:.2f} s" * (call is jm.solve)
            g = (np.einsum("nr,nri->i", A @ np.float64(found.x) - b, A)) / count
            gap = (g @ found.x + 5 * np.abs(g).max()) / (
                5 * np.abs(np.mean(b[:, None] @ A, 0)).max()
            )
            target = 1e-4 if call is jm.solve else 0.1
            rows.append(row(f"{count:,} agents, {label}", OURS, seconds, gap, target, note))
    return rows


def _falling(size, count):
    return size / jnp.sqrt(count + 1.0)


def _schedule(size):
    return jax.tree_util.Partial(_falling, size)


def to_accuracy(seed):
    """Time until the LASSO of `defw_round` is within 1e-2 and 1e-3 of its first error."""
    A, b, network, radius = _lasso(np.random.default_rng(seed))
    problem = jm.DistributedLasso(A.reshape(-1, A.shape[2]), b.ravel(), network, radius=radius)
    least, first = (_value(A, b, x) for x in (jm.solve(problem.pooled).x, problem.x0))
    unit = 1 / np.linalg.eigvalsh(A @ A.mT).max()
    settings = {
        OURS: {"AcceleratedTracking": jm.AcceleratedTracking()},
        "DeFW": {"": jm.DeFW()},
        "SparsifiedDeFW": {"": jm.SparsifiedDeFW()},
        "DPG, tuned": {f"{k} / L": jm.DPG(float(k * unit)) for k in (2, 3, 4, 6, 9)}
        | {f"{k} / (L sqrt(t))": jm.DPG(_schedule(float(k * unit))) for k in (30, 100, 300)},
        "PGExtra, tuned": {f"{k} / L": jm.PGExtra(float(k * unit)) for k in (1, 1.5, 2, 3, 5)},
    }

    def error(x):
        return (_value(A, b, x) - least) / (first - least)

    rows = []
    for name, solvers in settings.items():
        paths = {note: _path(problem, solver, error) for note, solver in solvers.items()}
        for target in 1e-2, 1e-3:
            ends = [(*_arrival(path, target), note) for note, path in paths.items()]
            _, (seconds, off, steps, reals), note = min(ends, key=lambda end: end[0])
            note = f"{steps} steps, {reals:.1e} reals" + f"; {note}" * bool(note)
            rows.append(row(f"to {target:g}", name, seconds, off, target, note))
    return sorted(rows, key=lambda result: result["case"], reverse=True)


def _path(problem, solver, error, block=25, most=3000):
    """The time, the error, the steps and the reals after each block, until the error is 1e-3."""
    state = jm.run(problem, solver, 0).state
    jax.block_until_ready(jm.run(problem, solver, block, state=state))
    path, spent = [], 0.0
    for steps in itertools.count(block, block):
        seconds, found = timed(functools.partial(jm.run, problem, solver, block, state=state))
        state, spent = found.state, spent + seconds
        path.append((spent, error(found.x), steps, float(found.stats["reals_sent"])))
        if not 1e-3 < path[-1][1] < 1e3 or steps >= most:
            return path


def _arrival(path, target):
    """A key that puts the quickest first, or else the closest, and the point on the path."""
    reached = [point for point in path if point[1] <= target]
    return ((0, reached[0][0]), reached[0]) if reached else ((1, path[-1][1]), path[-1])


WORKLOADS = defw_round, many_agents, to_accuracy
