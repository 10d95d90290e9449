"""Each game solver against its textbook update and its theorem."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxopt_mwu as jm
from jaxopt_mwu.geometry.simplex import project_simplex

from .reference import G, assert_certified, difference, equilibrium, gap

SOLVERS = [
    jm.BestResponseMWU(),
    jm.OptimisticMWU(),
    jm.PredictiveRegretMatching(),
    jm.RestartedPrimalDual(),
    jm.PathFollowing(),
]
each_solver = pytest.mark.parametrize("solver", SOLVERS, ids=lambda s: type(s).__name__)


@pytest.fixture
def payoffs(random):
    return random.uniform(-1, 1, (30, 40)).astype(np.float32)


@each_solver
def test_succeeds_with_no_arguments_at_any_scale(solver, payoffs, dtype):
    for A in payoffs, 1e-6 * payoffs, 100 * payoffs + 7:
        assert_certified(A, jm.solve(jm.MatrixGame(A.astype(dtype)), solver))


@pytest.mark.parametrize("solver", SOLVERS[1:], ids=lambda s: type(s).__name__)
def test_copes_with_masks(solver, payoffs):
    payoffs[:, :5], payoffs[:3] = 1e9, -1e9
    assert_certified(payoffs, jm.solve(jm.MatrixGame(payoffs), solver))


@each_solver
def test_state_keeps_its_shapes_and_dtypes(solver, payoffs, x64):
    game = jm.MatrixGame(payoffs)
    state = jax.eval_shape(lambda: solver.init(game))
    chex.assert_trees_all_equal_shapes_and_dtypes(
        state, jax.eval_shape(lambda s: solver.step(game, s), state)
    )
    assert not any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(state))


@each_solver
def test_a_warm_start_from_another_support_recovers(solver, payoffs):
    start = np.eye(30)[0], np.eye(40)[0]
    assert_certified(payoffs, jm.solve(jm.MatrixGame(payoffs), solver, warm_start=start))


def test_best_response_is_the_textbook_loop(payoffs, x64):
    A = payoffs.astype(float)
    scaled = (A - (A.max() + A.min()) / 2) / (np.ptp(A) / 2)
    logs, counts, total = np.zeros(40), np.zeros(30), np.zeros(40)
    for _ in range(200):
        y = softmax(logs)
        response = np.argmax(A @ y)
        logs, total = logs + np.log1p(-0.05 * scaled[response]), total + y
        counts[response] += 1
    solution = jm.run(jm.MatrixGame(A), jm.BestResponseMWU(), 200)
    assert_allclose([*solution.x, *solution.y], [*counts / 200, *total / 200], atol=1e-12)


@pytest.mark.parametrize("size", [0.1, 0.02])
def test_best_response_brackets_the_value_in_both_orientations(size, payoffs):
    A = 100 * payoffs + 7
    value = equilibrium(A)[0]
    for sign, game in (1, A), (-1, -A.T):
        rounds = int(np.ceil(np.log(game.shape[1]) / size**2))
        solution = jm.run(jm.MatrixGame(game), jm.BestResponseMWU(size), rounds)
        lower, upper = (solution.x @ game).min(), (game @ solution.y).max()
        assert lower <= sign * value <= upper <= lower + size * np.ptp(A)


def test_best_response_goes_below_its_first_step_size(payoffs):
    assert_certified(payoffs, jm.solve(jm.MatrixGame(payoffs), jm.BestResponseMWU(), rtol=2e-3))


def test_best_response_refuses_a_step_above_a_half():
    with pytest.raises(ValueError, match="`step_size`"):
        jm.BestResponseMWU(0.6)


def test_optimistic_mwu_meets_its_bound(payoffs):
    size = 1 / np.ptp(payoffs)
    gaps = jm.run(jm.MatrixGame(payoffs), jm.OptimisticMWU(size), 2000, trace_every=20).trace["gap"]
    assert np.all(gaps <= np.log(30 * 40) / (size * 20 * np.arange(1, 101)))


@pytest.mark.parametrize("temperature", [1, 0.1, 0.01])
def test_optimistic_mwu_finds_logit_equilibria(temperature, payoffs, dtype):
    game = jm.MatrixGame(payoffs.astype(dtype), temperature=temperature)
    solution = jm.solve(game, jm.OptimisticMWU())
    assert_certified(payoffs, solution, temperature)
    wanted = softmax(payoffs @ np.asarray(solution.y, float) / temperature)
    assert_allclose(solution.x, wanted, rtol=1e-2)


def test_step_search_recovers_from_a_poor_first_step(payoffs):
    game = jm.MatrixGame(payoffs, temperature=0.1)
    for first in 1e-9, 1e3:
        assert_certified(payoffs, jm.solve(game, jm.OptimisticMWU(initial_step_size=first)), 0.1)


@pytest.mark.parametrize(
    ("solver", "steps", "reached"),
    [(SOLVERS[2], 600, 1e-4), (SOLVERS[3], 600, 1e-4), (SOLVERS[4], 19, 1e-5)],
)
def test_fast_solvers_are_fast(solver, steps, reached, random):
    A = random.uniform(-1, 1, (400, 400)).astype(np.float32)
    solution = jm.run(jm.MatrixGame(A), solver, steps)
    assert gap(A, solution.x, solution.y) < 2 * reached


@pytest.mark.parametrize("solver", SOLVERS[1:], ids=lambda s: type(s).__name__)
def test_running_on_past_the_solution_does_no_harm(solver):
    def first_weight(A):
        solution = jm.run(jm.MatrixGame(A), solver, 2000)
        return solution.x[0], solution.gap

    gradient, reached = jax.grad(first_weight, has_aux=True)(G)
    assert reached < 1e-3
    assert_allclose(gradient, [[-0.05, 0.05], [-0.05, 0.05]], atol=5e-3)


@pytest.mark.parametrize(
    ("solver", "steps"),
    [(SOLVERS[0], 50), (jm.OptimisticMWU(0.3), 50), (SOLVERS[2], 50), (SOLVERS[4], 3)],
)
def test_unrolled_derivatives_match_differences(solver, steps, x64, random):
    A, direction = random.uniform(-1, 1, (2, 12, 14))

    def value(A):
        return jm.run(jm.MatrixGame(A), solver, steps).y @ np.arange(14.0)

    found = np.sum(jax.grad(value)(A) * direction)
    assert_allclose(found, difference(value, A, direction, 1e-7), rtol=1e-5)


def test_the_projection_and_its_derivative(random, x64):
    def reference(both):
        v, mobility = both
        root = scipy.optimize.brentq(
            lambda t: np.maximum(v - mobility * t, 0).sum() - 1, -1e3, 1e3, xtol=1e-15
        )
        return np.maximum(v - mobility * root, 0)

    for _ in range(20):
        both = np.stack([random.normal(size=9), random.uniform(0.1, 2, 9)])
        nearby, direction = np.eye(9)[random.integers(9)], random.normal(size=(2, 9))
        tangents = (*direction, jnp.zeros(9))
        z, tangent = jax.jvp(project_simplex, (*both, nearby), tangents)
        assert_allclose(z, reference(both), atol=1e-12)
        assert_allclose(tangent, difference(reference, both, direction, 1e-6), atol=1e-7)
