"""Workloads of matrix completion. Each takes a seed and returns rows of results."""

import functools
import os
from pathlib import Path

import equinox as eqx
import jax
import numpy as np

import jaxopt_mwu as jm

from .measure import OURS, peak_gigabytes, row, skipped, timed
from .ratings import read_ratings

_AGENTS = 50


def completion(seed):
    """A round with 50 agents and 80,000 entries of 943 x 1682, beside DPG's with full SVDs."""
    random, shape, steps = np.random.default_rng(seed), (943, 1682), 500
    # As with ratings, some rows and columns are far fuller than others.
    rows, columns = ((size * random.random(80_000) ** 1.5).astype(int) for size in shape)
    left, right = (random.normal(size=(size, 5)) for size in shape)
    values = 3.5 + np.sum(left[rows] * right[columns], 1) / 3 + random.normal(size=len(rows)) / 2
    network = jm.Network.erdos_renyi(_AGENTS, 0.19, seed)
    problem = jm.MatrixCompletion(rows, columns, values, shape, radius=1e4, network=network)

    def loss_left(x):
        return np.sum((np.asarray(x.predict(rows, columns), np.float64) - values) ** 2) / sum(
            values**2
        )

    timed(jm.run, problem, jm.DeFW(), steps)
    seconds, found = timed(jm.run, problem, jm.DeFW(), steps)
    note = f"DeFW, the mean of {steps}; peak {peak_gigabytes():.2f} GB"
    results = [row("a round", OURS, seconds / steps, loss_left(found.x), 1, note)]

    whole = problem.dense()
    state = jm.DPG(0.05).init(whole)
    state = state._replace(agents=state.agents + found.x.to_dense()[None])
    step = functools.partial(eqx.filter_jit(jm.DPG(0.05).step), whole)
    if jax.default_backend() != "cpu":  # there, compiling is not lost beside a step
        state = step(state)
    seconds, state = timed(step, state)
    matrix = np.asarray(state.agents, np.float64).mean(0)
    left = np.sum((matrix[rows, columns] - values) ** 2) / sum(values**2)
    return [*results, row("a round", "DPG", seconds, left, 1, "one step from DeFW's point")]


def ratings(seed):
    """MovieLens with outliers, on 50 agents: $JAXOPT_MWU_RATINGS, or else $JAXOPT_MWU_DATA."""
    random = np.random.default_rng(seed)
    if path := os.environ.get("JAXOPT_MWU_RATINGS"):
        rows, columns, values = read_ratings(path)
        held_out = random.random(len(rows)) < 0.2
    elif folder := os.environ.get("JAXOPT_MWU_DATA"):
        data = np.load(Path(folder, "ratings", "movielens.npz"))
        rows, columns, values, held_out = (data[k] for k in ("row", "col", "rating", "test"))
    else:
        return [skipped("", OURS, "neither JAXOPT_MWU_RATINGS nor JAXOPT_MWU_DATA is set")]

    shape, train = (
        (rows.max() + 1, columns.max() + 1),
        random.permutation(np.flatnonzero(~held_out)),
    )
    outliers = 5 * random.normal(size=len(train)) * (random.random(len(train)) < 0.2)
    # The authors' radius of 10,000 is for 943 x 1682, and a trace norm goes like this.
    radius = 1e4 * np.sqrt(shape[0] * shape[1] / (943 * 1682))
    watch, truth, results = (rows[held_out], columns[held_out]), values[held_out], []
    options = {
        "network": jm.Network.erdos_renyi(_AGENTS, 0.19, seed).with_rounds(8),
        "watch": watch,
    }
    for case, noise, loss, solver in (
        ("square loss", 0, {}, jm.DeFW()),
        ("square loss, outliers", outliers, {}, jm.DeFW()),
        ("Gaussian loss, outliers", outliers, _GAUSSIAN, jm.DeFW.textbook(0.5)),
    ):
        seen = rows[train], columns[train], values[train] + noise
        problem = jm.MatrixCompletion(*seen, shape, radius=radius, **loss, **options)
        seconds, found = timed(jm.run, problem, solver, _STEPS)
        worst = np.mean((np.asarray(found.agents)[:, len(train) :] - truth) ** 2, 1).max()
        mean = np.mean((found.x.predict(*watch) - truth) ** 2)
        note = f"{_STEPS} steps; the worst agent's test MSE, and {mean:.2f} at their mean"
        results.append(row(case, OURS, seconds, worst, np.mean(truth**2), note))
    return results


_GAUSSIAN, _STEPS = {"loss": "gaussian", "sigma": 5.0}, 400

WORKLOADS = completion, ratings
