import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxopt_mwu as jm

from .objectives import (
    distance,
    iterates,
    l1_projection,
    simplex_least_squares,
    soft,
    sorted_projection,
    squares,
    trace_projection,
)
from .reference import difference


@pytest.mark.parametrize("power", [None, 0.75])
def test_the_textbook_steps(power, x64, random):
    A, b, x = random.normal(size=(10, 6)), random.normal(size=10), np.zeros(6)
    problem = jm.Minimize(squares, x, (A, b), domain=jm.L1Ball(0.8))
    for t, found in enumerate(iterates(problem, jm.FrankWolfe.textbook(power), 30), 1):
        g, size = (A @ x - b) @ A, t**-power if power else 2 / (t + 1)
        x = (1 - size) * x - size * 0.8 * np.sign(g) * (np.abs(g) == np.abs(g).max())
        assert_allclose(found, x, atol=1e-14)


@pytest.mark.parametrize("solver", [jm.FrankWolfe(), jm.FrankWolfe.textbook()])
def test_the_rate_and_the_gap_bound_the_error(solver, dtype, random):
    A, b = random.normal(size=(20, 8)), random.normal(size=20)
    problem = jm.Minimize(squares, np.eye(8, dtype=dtype)[0], (A, b), domain=jm.Simplex())
    trace = jm.run(problem, solver, 300, trace_every=1).trace
    excess = trace["value"] - squares(simplex_least_squares(A, b), (A, b))
    assert np.all(excess <= 2 * np.linalg.norm(A, 2) ** 2 * 2 / (np.arange(1, 301) + 2))
    assert np.all(excess <= trace["gap"] + 100 * np.finfo(dtype).eps)


def test_the_line_search_is_exact_for_a_quadratic_and_so_is_its_derivative(x64):
    def one_step(centre):
        problem = jm.Minimize(distance, np.ones(3), centre, domain=jm.Simplex())
        return jm.run(problem, jm.FrankWolfe(), 1)

    centre, move = np.array([0.9, 0.5, -0.4]), np.array([2, -1, -1]) / 3
    assert_allclose(one_step(centre).x, 1 / 3 + move * (move @ centre) / (move @ move))
    assert not one_step(centre).success
    assert_allclose(
        jax.jacrev(lambda c: one_step(c).x)(centre), np.outer(move, move) / (move @ move)
    )


def test_batches_get_the_textbook_steps(random):
    centres = random.normal(size=(20, 3))
    problem = jm.Minimize(distance, np.ones(3), centres[0], domain=jm.Simplex())
    both = [
        jm.run(problem, s, 20, batches=centres).x
        for s in (jm.FrankWolfe(), jm.FrankWolfe.textbook())
    ]
    assert_allclose(*both)


def tilted_entropy(x, cost):
    return jnp.sum(x * jnp.log(x)) + x[1] * cost


@pytest.mark.parametrize(
    "solver", [jm.FrankWolfe(), jm.FrankWolfe.textbook(), jm.PairwiseFrankWolfe()]
)
def test_an_infinite_gradient_at_a_vertex(solver):
    problem = jm.Minimize(tilted_entropy, [0.5, 0.5], np.log(3), domain=jm.Simplex())
    solution = jm.solve(problem, solver)
    assert_allclose([*solution.x, solution.value], [0.75, 0.25, np.log(0.75)], atol=1e-3)


@pytest.mark.parametrize("domain", [jm.Simplex(), jm.Box(-1, 1), jm.L2Ball(2), jm.TraceBall(2)])
def test_a_zero_gradient_stays_put(domain):
    def moved(centre):
        solution = jm.run(jm.Minimize(distance, start, centre, domain=domain), jm.FrankWolfe(), 3)
        return solution.x.sum() + solution.gap, solution

    start = jnp.full((2, 2), 0.5)
    slope, solution = jax.grad(moved, has_aux=True)(start)
    assert solution.gap == 0 and np.array_equal(solution.x, start) and np.isfinite(slope).all()


@pytest.mark.parametrize(
    ("domain", "project"),
    [
        (jm.Simplex(), sorted_projection),
        (jm.L1Ball(1.5), lambda c: l1_projection(c, 1.5)),
        (jm.L1Ball(9.0), lambda c: c),
    ],
)
def test_pairwise_steps_converge_linearly_where_plain_ones_do_not(domain, project, x64, random):
    centre = 0.4 * random.normal(size=12)
    problem = jm.Minimize(distance, np.linspace(0, 0.3, 12), centre, domain=domain)
    errors = np.abs(iterates(problem, jm.PairwiseFrankWolfe(), 600) - project(centre)).max(1)
    assert errors[299] < 1e-5 and errors[599] < 1e-10
    if not project(centre).all():
        assert np.abs(iterates(problem, jm.FrankWolfe(), 600)[-1] - project(centre)).max() > 1e-5


def distances(x, centres):
    return sum(map(distance, x, centres))


def test_pairwise_steps_on_a_product(random):
    rows, vector = random.normal(size=(3, 4)), random.normal(size=5)
    domain, start = (jm.Simplex(), jm.L1Ball(1)), (0 * rows, 0 * vector)
    problem = jm.Minimize(distances, start, (rows, vector), domain=domain)
    found = jm.solve(problem, jm.PairwiseFrankWolfe()).x
    assert_allclose(found[0], list(map(sorted_projection, rows)), atol=1e-4)
    assert_allclose(found[1], l1_projection(vector, 1), atol=1e-4)


def test_regularizers_enter_the_oracle_and_the_search():
    centre, penalty = np.array([2.0, -0.7, 0.1]), jm.L1(0.2) + jm.SquaredL2(1.0)
    problem = jm.Minimize(
        distance, np.zeros(3), centre, domain=jm.Box(-0.5, 0.5), regularizer=penalty
    )
    expected = np.clip(soft(centre, 0.2) / 2, -0.5, 0.5)
    assert_allclose(jm.solve(problem, jm.FrankWolfe()).x, expected, atol=2e-3)


def test_the_trace_ball_and_the_derivative_in_its_radius(random):
    M = random.normal(size=(5, 4))

    def value(radius):
        problem = jm.Minimize(distance, 0 * M, M, domain=jm.TraceBall(radius))
        return jm.solve(problem, jm.FrankWolfe()).value

    def exact(radius):
        return np.sum((trace_projection(M, radius) - M) ** 2) / 2

    found, slope = jax.value_and_grad(value)(3.0)
    assert -1e-5 <= found - exact(3.0) <= 1e-2
    assert_allclose(slope, difference(exact, 3.0, 1.0, 1e-6), rtol=1e-4)


def test_a_step_beyond_the_vertex_is_refused():
    with pytest.raises(ValueError, match="at most 1"):
        jm.FrankWolfe(1.5)
