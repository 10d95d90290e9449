"""Workloads of games. Each workload takes a seed and returns rows of results."""

import functools
import importlib.util
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO

import jaxopt_mwu as jm

from . import game_peers as peers
from .measure import (
    OURS,
    Contender,
    duality_gap,
    exact_gradient,
    in_fresh_process,
    peak_gigabytes,
    race,
    row,
    skipped,
    timed,
)


def _uniform(seed, count, shape, dtype):
    random = np.random.default_rng(seed)
    return [jnp.asarray(random.uniform(-1, 1, shape).astype(dtype)) for _ in range(count)]


def _ours(gap):
    def solve(A):
        # A hair below the target, since the check rounds differently.
        solution = jm.solve(jm.MatrixGame(A), rtol=0, atol=0.99 * gap)
        return solution.x, solution.y

    return Contender(OURS, solve, "eager")


def large(seed):
    """1000 x 1000, uniform on [-1, 1], gap 1e-4, float32."""
    games = _uniform(seed, 5, (1000, 1000), np.float32)
    contenders = [_ours(1e-4), peers.mpax(games, 1e-4), peers.pdlp(1e-4)]
    return race("1000 x 1000", contenders, games, duality_gap, 1e-4)


def accurate(seed):
    """The same, gap 1e-8, float64."""
    jax.config.update("jax_enable_x64", True)
    games = _uniform(seed, 3, (1000, 1000), np.float64)
    mpax = peers.mpax(games, 1e-8, methods=["r2HPDHG"], intervals=[100], repeats=1)
    return race("1000 x 1000", [_ours(1e-8), peers.highs(), mpax], games, duality_gap, 1e-8)


def batch(seed):
    """Batches of small games, solution and gradient, gap 1e-6, float64."""
    jax.config.update("jax_enable_x64", True)
    return _batch(seed, 1024, 20) + _batch(seed, 128, 100)


def _batch(seed, count, n):
    weights = np.random.default_rng(seed).normal(size=n)

    def loss(A):
        solution = jm.solve(jm.MatrixGame(A))
        return solution.x @ weights, (solution.x, solution.y)

    @jax.jit
    def ours(games):
        gradient, (x, y) = jax.vmap(jax.grad(loss, has_aux=True))(games)
        return x, y, gradient

    def worst_gap(games, x, y, _):
        return max(map(duality_gap, np.asarray(games), np.asarray(x), np.asarray(y)))

    batches = _uniform(seed, 2, (count, n, n), np.float64)
    contenders = [Contender(OURS, ours, "jit"), peers.moreau(weights), peers.highs_loop()]
    rows = race(f"{count} of {n} x {n}", contenders, batches, worst_gap, 1e-6)
    if isinstance(contenders[-1], Contender):
        games = np.asarray(batches[0])
        exact = np.stack(
            [exact_gradient(A, *peers.highs_solve(A, "simplex"), weights) for A in games]
        )
        for contender, result in zip(contenders[:2], rows, strict=False):
            if isinstance(contender, Contender):
                errors = np.linalg.norm(contender.call(batches[0])[2] - exact, axis=(1, 2))
                wrong = ~(errors <= 0.01 * np.linalg.norm(exact, axis=(1, 2)) + 1e-9)
                result["note"] += f"; {wrong.sum()} gradients off by over 1%"
    return rows


def real(seed):
    """The games of 200 rows or more in $JAXOPT_MWU_DATA/games, gap 1e-5 of the half-range."""
    folder = os.environ.get("JAXOPT_MWU_DATA")
    if not folder:
        return [skipped("", OURS, "JAXOPT_MWU_DATA is not set")]
    rows = []
    for path in sorted(Path(folder, "games").glob("*.npz")):
        A = np.load(path)["A"]
        if len(A) >= 200:
            games, gap = [jnp.asarray(A, jnp.float32)], 1e-5 * np.ptp(A) / 2
            contenders = [_ours(gap)._replace(repeats=15), peers.mpax(games, gap, repeats=15)]
            rows += race(path.stem, contenders, games, duality_gap, gap)
    return rows


def first_call(seed):
    """The first call of `large` in a new process, tracing and compiling included."""
    names = [OURS, f"{OURS} under jit"] + ["MPAX"] * bool(importlib.util.find_spec("mpax"))
    trials = [[in_fresh_process(_first_call, name, seed) for name in names] for _ in range(5)]
    medians = np.median(trials, axis=0)
    rows = [row("1000 x 1000", n, *m, 1e-4) for n, m in zip(names, medians, strict=True)]
    return rows + [skipped("1000 x 1000", "MPAX", "not installed")] * ("MPAX" not in names)


def _first_call(name, seed):
    (A,) = _uniform(seed, 1, (1000, 1000), np.float32)
    (A + 1).block_until_ready()  # starts the backend
    if name == "MPAX":
        importlib.import_module("mpax")
        call = jax.jit(functools.partial(peers.mpax_solve, eps=3e-5))
    else:
        call = _ours(1e-4).call if name == OURS else jax.jit(_ours(1e-4).call)
    seconds, strategies = timed(call, A)
    return seconds, duality_gap(A, *strategies)


def sparse(seed):
    """100,000 actions a side and 1e6 non-zeros: default solve, and the value's gradient."""
    n, random = 100_000, np.random.default_rng(seed)
    # Five gains and five losses in every row and column rule out a pure saddle point.
    indices = np.stack(
        [np.tile(np.arange(n), 10), np.hstack([random.permutation(n) for _ in range(10)])]
    )
    entries = (random.uniform(0.1, 1, 10 * n) * np.repeat([1, -1] * 5, n)).astype(np.float32)
    A = scipy.sparse.coo_array((entries, tuple(indices)), shape=(n, n))

    def solve(entries):
        solution = jm.solve(jm.MatrixGame(BCOO((entries, jnp.asarray(indices.T)), shape=(n, n))))
        return solution.value, solution

    rows = []
    for case, call in ("solve", solve), ("solve and gradient", jax.grad(solve, has_aux=True)):
        seconds, (_, solution) = [timed(call, jnp.asarray(entries)) for _ in range(2)][-1]
        note = f"{solution.num_steps} steps, peak {peak_gigabytes():.2f} GB"
        gap = duality_gap(A, solution.x, solution.y)
        rows.append(row(case, OURS, seconds, gap, 1.01 * solution.tolerance, note))
    return rows


def eager(seed):
    """A repeated default solve of a 10 x 10 game, called eagerly and inside `jit`."""

    def solve(A):
        solution = jm.solve(jm.MatrixGame(A))
        return solution.x, solution.y

    contenders = [
        Contender(OURS, solve, "eager", 50),
        Contender(f"{OURS} under jit", jax.jit(solve), "", 50),
    ]
    return race("10 x 10", contenders, _uniform(seed, 10, (10, 10), np.float32), duality_gap, 1e-5)


WORKLOADS = large, accurate, batch, real, first_call, sparse, eager
