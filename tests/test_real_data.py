"""Public problems with known answers, from the folder named by JAXOPT_MWU_DATA."""

import functools
import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxopt_mwu as jm

from .objectives import distance, iterates, l1_projection
from .reference import assert_certified
from .saddles import robust_logistic, robust_logistic_answer

FOLDER = os.environ.get("JAXOPT_MWU_DATA")
ANSWERS = json.loads(Path(FOLDER, "answers.json").read_text()) if FOLDER else {}


def each(folder):
    return pytest.mark.parametrize("name", [n for n in ANSWERS if n.startswith(folder)] or [None])


pytestmark = [
    pytest.mark.real_data,
    pytest.mark.skipif(not FOLDER, reason="JAXOPT_MWU_DATA is not set"),
]


@each("games/")
def test_the_default_solver_finds_the_value(name, dtype):
    A = np.load(Path(FOLDER, name))["A"]
    solution = jm.solve(jm.MatrixGame(A))
    assert solution.x.dtype == dtype
    assert_certified(A, solution)
    assert abs(solution.value - ANSWERS[name]["value"]) <= solution.tolerance + 1e-11


@each("games/")
def test_every_temperature_in_float32(name):
    A = np.load(Path(FOLDER, name))["A"]
    for temperature in 10, 1, 0.1, 0.01, 0.001:
        solution = jm.solve(jm.MatrixGame(A, temperature=temperature))
        assert_certified(A, solution, temperature)
        assert np.isfinite(solution.log_x).all() and np.isfinite(solution.log_y).all()


@each("games/")
def test_gradients_respect_shift_and_scale(name):
    A = np.load(Path(FOLDER, name))["A"].astype(np.float32)

    def outputs(A):
        solution = jm.solve(jm.MatrixGame(A))
        return jnp.stack([solution.value, solution.x @ np.linspace(0, 1, len(A))])

    value, weighted = np.asarray(jax.jacrev(outputs)(A), float)
    assert abs(value.sum() - 1) < 1e-4
    assert abs(np.sum(value * A) - ANSWERS[name]["value"]) < 1e-4 * max(1, np.ptp(A))
    assert abs(weighted.sum()) <= 1e-3 * np.abs(weighted).sum() + 1e-7


def log_loss(portfolio, relatives):
    return -jnp.sum(jnp.log(relatives @ portfolio))


@each("prices/")
def test_portfolios(name, dtype):
    everything, answer = np.load(Path(FOLDER, name))["X"], ANSWERS[name]
    cases = [(everything, answer)]
    if pair := answer.get("iroquois_kin_ark"):
        cases.append((everything[:, pair["columns"]], pair))
    for X, known in cases:
        days = jnp.asarray(X)
        problem = jm.Minimize(log_loss, np.ones(X.shape[1]), days, domain=jm.Simplex())
        best = np.asarray(jm.solve(problem).x, float)
        assert_allclose(np.prod(X @ best / best.sum()), known["bcrp"], rtol=1e-4)

        online = jm.play(
            jm.Hedge(0.05), lambda t, b, X=days: -X[t] / (b @ X[t]), X.shape[1], num_rounds=len(X)
        )
        later = iterates(problem, jm.MirrorDescent(0.05), len(X), batches=days)
        for held in np.asarray(online.weights, float), np.vstack([problem.x0, later[:-1]]):
            wealth = np.prod(np.sum(held * X, 1) / held.sum(1, dtype=float))
            assert_allclose(wealth, known["eg_eta_0_05"], rtol=1e-5)


def mean_squares(w, data):
    return jnp.mean((data[0] @ w - data[1]) ** 2) / 2


@each("regression/")
def test_the_lasso_in_both_forms(name, dtype):
    X, y = (np.load(Path(FOLDER, name))[key].astype(float) for key in "Xy")
    data, start = ((X - X.mean(0)) / X.std(0), y - y.mean()), np.zeros(X.shape[1])

    @functools.partial(jax.grad, has_aux=True)
    def constrained(radius):
        solution = jm.solve(jm.Minimize(mean_squares, start, data, domain=jm.L1Ball(radius)))
        return solution.value, solution

    @functools.partial(jax.grad, has_aux=True)
    def penalised(alpha):
        solution = jm.solve(jm.Minimize(mean_squares, start, data, regularizer=jm.L1(alpha)))
        return solution.value, solution

    for known in ANSWERS[name]["lasso"]:
        for (slope, solution), expected in [
            (constrained(known["l1_norm"]), [-known["alpha"], known["half_mse"]]),
            (penalised(known["alpha"]), [known["l1_norm"], known["objective"]]),
        ]:
            assert_allclose([slope, solution.value], expected, rtol=2e-4)
            assert np.flatnonzero(solution.x).tolist() == known["support"]


@each("regression/")
def test_robust_logistic_regression(name, dtype):
    X, y = (np.load(Path(FOLDER, name))[key].astype(float) for key in "Xy")
    rows = np.sign(y - y.mean())[:, None] * (X - X.mean(0)) / X.std(0)
    start = np.zeros(X.shape[1]), np.ones(len(X))
    for temperature in 1.0, 0.1, 0.001:
        adversary = {"y_domain": jm.Simplex(), "y_regularizer": jm.NegativeEntropy(temperature)}
        problem = jm.Saddle(robust_logistic, *start, rows, **adversary)
        w, p, value = robust_logistic_answer(rows, temperature)
        found = jm.solve(problem)
        assert np.linalg.norm(found.x - w) < 1e-3 * np.linalg.norm(w)
        assert_allclose(found.y, p, atol=1e-4)
        assert_allclose(found.value, value, rtol=1e-5)
        textbook = jm.solve(problem, jm.GAPD(initial_step_size=(1, 1000)))
        assert_allclose(textbook.value, value, rtol=1e-3)


@each("graphs/")
def test_poorly_connected_graphs_need_no_options(name, dtype, random):
    known = ANSWERS[name]
    network = jm.Network.from_edges(np.loadtxt(Path(FOLDER, name)), count := known["nodes"])
    assert_allclose(1 - network.spectral_gap, known["metropolis_slem"], rtol=1e-12)
    centres = random.normal(size=(count, 8)) + np.linspace(0, 3, count)[:, None] * np.arange(8) / 8
    expected = np.tile(l1_projection(centres.mean(0), 2), (count, 1))
    faster = network.with_rounds(20, chebyshev=True)
    for links, solver, atol in (network, None, 1e-5), (faster, jm.DeFW(), 0.02):
        problem = jm.Decentralized(distance, np.zeros(8), centres, links, domain=jm.L1Ball(2))
        assert_allclose(jm.solve(problem, solver).agents, expected, atol=atol)


@each("regression/")
def test_the_distributed_lasso(name, dtype):
    X, y = (np.load(Path(FOLDER, name))[key].astype(float) for key in "Xy")
    data, network = ((X - X.mean(0)) / X.std(0), y - y.mean()), jm.Network.ring(9)
    for known in ANSWERS[name]["lasso"]:
        problem = jm.DistributedLasso(*data, network, radius=known["l1_norm"])
        found, rough = jm.solve(problem), jm.run(problem, jm.DeFW(), 3000)
        least = known["half_mse"] * len(X) / 9
        assert_allclose(found.value, least, rtol=2e-4)
        assert np.flatnonzero(abs(found.x) > 1e-6).tolist() == known["support"]
        assert (
            0
            <= rough.value - least * (1 - 1e-5)
            <= rough.gap
            <= 0.05 * problem.certify(0 * found.x)[1]
        )


@pytest.mark.parametrize("count", [1, 4])
@each("ratings/")
def test_matrix_completion(name, count, dtype):
    with np.load(Path(FOLDER, name)) as file:
        data, answers = dict(file), ANSWERS[name]
    if "nuclear_norm" not in answers:
        pytest.skip("no optimum is known")
    triples = data["row"], data["col"], data["rating"].astype(float) - answers["train_mean"]
    seen, unseen = ([a[part] for a in triples] for part in (~data["test"], data["test"]))
    for known in answers["nuclear_norm"]:
        options = {"radius": known["nuclear_norm"], "network": jm.Network.ring(count)}
        problem = jm.MatrixCompletion(*seen, data["shape"], **options)
        found, rough = jm.solve(problem), jm.run(problem, jm.DeFW(), 200)
        assert_allclose(found.value, known["half_sse"], rtol=1e-5)
        X, G = np.float64(found.x.to_dense()), np.zeros(data["shape"])
        G[seen[0], seen[1]] = X[seen[0], seen[1]] - seen[2]
        assert np.sum(G * X) + known["nuclear_norm"] * np.linalg.norm(G, 2) <= found.tolerance
        assert np.sum(found.x.svd()[1] > 0.01) == known["rank"]
        for solution, atol in (found, 1e-5), (rough, 0.005):
            errors = solution.x.predict(*unseen[:2]) - unseen[2]
            assert_allclose(np.sqrt(np.mean(errors**2)), known["test_rmse"], atol=atol)
        assert 0 <= rough.value - known["half_sse"] * (1 - 1e-5) <= rough.gap
