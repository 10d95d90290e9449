import functools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.linalg import matrix_power, norm
from numpy.testing import assert_allclose, assert_array_equal

import jaxopt_mwu as jm
from jaxopt_mwu.solvers.decentralized.selection import largest

from .agents import (
    RING,
    LeastSquares,
    broadcast,
    chebyshev_matrix,
    convex_steps,
    dpg,
    history,
    largest_mask,
    metropolis,
    pg_extra,
    preceding,
    ring_edges,
    rounding,
    rounds_for,
    sparsified_defw,
    tracked_thresholding,
)
from .objectives import distance, iterates, linear, squares, trace_projection

slow = pytest.mark.slow

CASE = LeastSquares()
L = CASE.smoothness
STEPS = 5000
POWERS = functools.partial(matrix_power, RING)


@pytest.fixture(scope="module")
def minimum():
    return CASE.minimum()


def growing(growth):
    return lambda t: math.ceil(2 + Fraction(growth) * t)


def columns_in_use(iterates):
    """Summed over the messages so far."""
    return np.cumsum(preceding(iterates, CASE.start).any(1).sum(1))


def assert_sparsified(found, expected, atol=1e-11):
    agents, reals, rounds = expected
    assert_allclose(found["agents"][: len(agents)], agents, atol=atol)
    assert_array_equal(found["reals_sent"][: len(agents)], reals)
    assert_array_equal(found["rounds"][: len(agents)], rounds)


def test_the_default_sparsified_steps_and_their_rate(x64, minimum):
    found = history(CASE.problem(), jm.SparsifiedDeFW(), STEPS)
    expected = sparsified_defw(POWERS, CASE, convex_steps(400), growing("0.05"), rounds_for(RING))
    assert_sparsified(found, expected)
    assert np.abs(found["agents"]).sum(2).max() <= CASE.radius * (1 + 1e-12)
    assert CASE.value(found["agents"][-1].mean(0)) - CASE.value(minimum) < 1e-4


@slow
def test_the_default_sparsified_steps_in_float32():
    found = history(CASE.problem(dtype=np.float32), jm.SparsifiedDeFW(growth=0.1), 45)
    expected = sparsified_defw(POWERS, CASE, convex_steps(45), growing("0.1"), rounds_for(RING))
    assert_sparsified(found, expected, atol=1e-4)


@slow
def test_the_authors_settings_take_too_few_rounds_for_a_ring(x64, minimum):
    found = history(CASE.problem(), jm.SparsifiedDeFW.authors(growth=0.025), STEPS)
    sizes = 1 / (np.arange(1, 201) + 2)
    expected = sparsified_defw(
        POWERS, CASE, sizes, growing("0.025"), lambda t: math.ceil(1 + math.log(t))
    )
    assert_sparsified(found, expected)
    assert CASE.value(found["agents"][-1].mean(0)) - CASE.value(minimum) > 1e-3


@slow
@pytest.mark.parametrize("chebyshev", [False, True])
def test_schedules_of_coordinates_and_rounds(chebyshev, x64):
    solver = jm.SparsifiedDeFW(0.1, coordinates=lambda k: 1 + k % 2, rounds=lambda k: 1 + k % 3)
    network = jm.Network.ring(10).with_rounds(5, chebyshev=chebyshev)
    W = functools.partial(chebyshev_matrix, RING) if chebyshev else POWERS
    expected = sparsified_defw(W, CASE, [0.1] * 30, lambda t: 2 - t % 2, lambda t: 1 + (t - 1) % 3)
    assert_sparsified(history(CASE.problem(network), solver, 30), expected)


@slow
def test_each_sparsified_step_descends_as_an_inexact_frank_wolfe_step(x64):
    X = history(CASE.problem(), jm.SparsifiedDeFW(), STEPS)["agents"][:600]
    before, sizes, R = preceding(X, CASE.start), convex_steps(600), CASE.radius
    means, own, rounds = before.mean(1), CASE.gradients(before), rounds_for(RING)
    G = [
        POWERS(rounds(t)) @ (g * largest_mask(g, growing("0.05")(t)).any(0))
        for t, g in enumerate(own, 1)
    ]
    errors = np.abs(G - CASE.gradient(means)[:, None]).max((1, 2))
    allowed = sizes * (2 * R * errors - CASE.gap(means)) + sizes**2 * L * 2 * R**2
    assert np.all(CASE.value(X.mean(1)) - CASE.value(means) <= allowed)


@slow
@pytest.mark.parametrize("selection", ["extreme", "random"])
def test_all_coordinates_and_exact_averaging_give_frank_wolfe(selection, x64):
    solver = jm.SparsifiedDeFW(selection=selection, coordinates=25)
    found = history(CASE.problem(jm.Network.complete(10)), solver, 40)
    x = np.zeros((1, 20))
    for size, agents in zip(convex_steps(40), found["agents"], strict=True):
        x = (1 - size) * x + size * CASE.vertices(CASE.gradient(x))
        assert_allclose(agents, x.repeat(10, 0), atol=1e-12)


def pair_with(centres):
    start = np.zeros(np.shape(centres)[1])
    return jm.Decentralized(
        distance, start, np.array(centres, float), jm.Network.ring(2), domain=jm.L1Ball(1)
    )


def test_the_cost_of_sparsified_steps_by_hand():
    solver = jm.SparsifiedDeFW(coordinates=1, rounds=3)
    found = history(pair_with([[1, 0, 0], [0, 0.8, 0]]), solver, 50)
    found = {name: values[:2] for name, values in found.items()}
    # They name 0 and 1, and move to the first vertex. Then the first has no gradient, both name 0,
    # and they step back along it. So they send 2 + 1 and then 1 + 1 reals, three times each.
    assert_allclose(found["agents"][:, 0], [[1, 0, 0], [-1 / 3, 0, 0]], atol=1e-6)
    assert_array_equal([found["reals_sent"], found["rounds"]], [[9, 15], [6, 12]])


def test_extreme_coordinates_can_cancel():
    solver = jm.SparsifiedDeFW(coordinates=1, rounds=3)
    assert not history(pair_with([[5, 1, 0], [-5, 1, 0]]), solver, 50)["agents"].any()


@slow
def test_random_coordinates_do_not_cancel():
    solver = jm.SparsifiedDeFW(selection="random", coordinates=1, rounds=1)
    found = history(pair_with([[5, 1], [-5, 1]]), solver, 300)["agents"][-1]
    assert np.all(found[:, 1] > 0.5)


@slow
def test_the_share_of_coordinates_that_some_agent_draws(random):
    slopes, ring = random.normal(size=(10, 100)), jm.Network.ring(10)
    problem = jm.Decentralized(linear, np.zeros(100), slopes, ring, domain=jm.L1Ball(1))
    # Steps of zero leave the iterates empty, so that only the gradients are charged.
    solver = jm.SparsifiedDeFW(0.0, selection="random", coordinates=3, rounds=1)
    named = np.diff(history(problem, solver, 3000)["reals_sent"], prepend=0)
    # With repeats among an agent's three, it would be 26.03.
    assert_allclose(named.mean(), 100 * (1 - 0.97**10), atol=0.1)
    assert named.max() <= 30 and 1.3 < named.std() < 1.9


@slow
def test_random_coordinates_are_uniform_and_follow_the_key():
    slopes, alone = -np.arange(1.0, 6)[None], jm.Network.ring(1)
    problem = jm.Decentralized(linear, np.zeros(5), slopes, alone, domain=jm.L1Ball(1))
    solver = jm.SparsifiedDeFW(1.0, selection="random", coordinates=1)
    first, again, other = (
        history(problem, solver, 3000, key=jax.random.key(seed))["agents"] for seed in (1, 1, 2)
    )
    assert_allclose(first.mean(0), 0.2, atol=0.03)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_projected_gradient_steps_and_their_cost(dtype):
    found = history(CASE.problem(dtype=dtype), jm.DPG(1 / L), 300)
    expected = dpg(RING, CASE.gradients, CASE.project, CASE.start, [1 / L] * 300)
    assert_allclose(found["agents"], expected, atol=rounding(dtype, 300))
    assert_array_equal(found["reals_sent"], columns_in_use(found["agents"]))
    assert_array_equal(found["rounds"], np.arange(1, 301))


@slow
def test_projected_gradient_needs_its_shrinking_steps(x64, minimum):
    found = history(CASE.problem(), jm.DPG(), STEPS)["agents"]
    sizes = 1 / (L * np.sqrt(np.arange(1, 51)))
    assert_allclose(
        found[:50], dpg(RING, CASE.gradients, CASE.project, CASE.start, sizes), atol=1e-5
    )
    errors = norm(found.mean(1) - minimum, axis=1)
    assert errors[-1] < errors[499] / 2 and errors[-1] < 0.05
    constant = history(CASE.problem(), jm.DPG(1 / L), 300)["agents"]
    assert norm(constant[-1] - constant[-2]) < 1e-4
    assert norm(constant[-1].mean(0) - minimum) > 0.2


@slow
def test_projected_gradient_on_the_trace_ball(x64, random):
    centres, ring = random.normal(size=(4, 3, 5)), jm.Network.ring(4)
    problem = jm.Decentralized(distance, np.zeros((3, 5)), centres, ring, domain=jm.TraceBall(1.5))
    found = history(problem, jm.DPG(lambda count: 1 / (count + 2)), 10)["agents"]
    expected = dpg(
        metropolis(ring_edges(4), 4),
        lambda X: X - centres.reshape(4, 15),
        lambda X: np.array([trace_projection(x.reshape(3, 5), 1.5).ravel() for x in X]),
        np.zeros((4, 15)),
        1 / np.arange(2, 12),
    )
    assert_allclose(found.reshape(10, 4, 15), expected, atol=1e-10)


@slow
def test_extra_steps_and_their_cost(dtype):
    found = history(CASE.problem(dtype=dtype), jm.PGExtra(0.5 / L), 60)
    expected = pg_extra(RING, CASE.gradients, CASE.project, CASE.start, 0.5 / L, 60)
    assert_allclose(found["agents"], expected, atol=rounding(dtype, 1000))
    assert_array_equal(found["reals_sent"], 2 * columns_in_use(found["agents"]))
    assert_array_equal(found["rounds"], np.arange(1, 61))


def test_extra_is_exact_with_its_constant_default_step(x64, minimum):
    found = history(CASE.problem(), jm.PGExtra(), STEPS)["agents"]
    size = 0.99 * (1 + np.linalg.eigvalsh(RING)[0]) / L
    expected = pg_extra(RING, CASE.gradients, CASE.project, CASE.start, size, 50)
    assert_allclose(found[:50], expected, atol=1e-5)
    errors = norm(found - minimum, axis=2).max(1)
    assert errors[499] < 1e-3 and errors[-1] < 1e-10


@pytest.mark.parametrize(
    "size", [0.5 / L, pytest.param(None, marks=slow)], ids=["given", "default"]
)
def test_tracked_thresholding_steps_and_their_cost(size, x64):
    found = history(CASE.problem(), jm.HardThresholding(size, sparsity=4), 40)
    expected = tracked_thresholding(RING, CASE.gradients, CASE.start, size or 1 / L, 4, 40)
    assert_allclose(found["agents"], expected, atol=1e-12 if size else 1e-5)
    assert np.all(np.count_nonzero(found["agents"], axis=2) == 4)
    assert_array_equal(found["reals_sent"], (4 + 20) * np.arange(1, 41))
    assert_array_equal(found["rounds"], 2 * np.arange(1, 41))


@pytest.mark.parametrize(
    ("edges", "precision"),
    [
        (ring_edges(10), np.float64),
        pytest.param([*ring_edges(10), (0, 4), (0, 5), (0, 7)], np.float32, marks=slow),
    ],
    ids=["ring", "uneven degrees"],
)
def test_each_broadcast_moves_the_neighbours_of_one_uniform_speaker(edges, precision):
    W, steps = metropolis(edges, 10), 400
    with jax.enable_x64(precision is np.float64):
        problem = CASE.problem(jm.Network.from_edges(edges, 10), precision)
        found = history(problem, jm.HardThresholding(1 / L, sparsity=4, broadcast=True), steps)
    counts = np.zeros(10)
    for before, after in zip(preceding(found["agents"], CASE.start), found["agents"], strict=True):
        options = [broadcast(W, CASE.gradients, before, 1 / L, 4, v) for v in range(10)]
        errors = np.abs(options - after).max((1, 2))
        assert errors.min() < rounding(precision)
        counts[errors.argmin()] += 1
    assert np.abs(counts - 40).max() < 22
    assert np.count_nonzero(found["agents"], axis=2).max() == 4
    assert_allclose(found["reals_sent"], 4 / 10 * np.arange(1, steps + 1), rtol=1e-6)
    assert_array_equal(found["rounds"], np.arange(1, steps + 1))


@slow
@pytest.mark.parametrize("is_broadcast", [False, True])
def test_one_agent_thresholds_its_own_gradient_steps(is_broadcast):
    centre, alone = np.array([[1, -3, 0.5, 2]]), jm.Network.ring(1)
    problem = jm.Decentralized(distance, np.zeros(4), centre, alone, domain=jm.L1Ball(9))
    found = iterates(problem, jm.HardThresholding(0.5, sparsity=2, broadcast=is_broadcast), 3)
    assert_allclose(found, np.outer([1 / 2, 3 / 4, 7 / 8], [0, -3, 0, 2]))


def test_the_largest_entries_with_ties_and_zeros(dtype, random):
    tiny, most, eps = np.finfo(dtype).tiny, np.finfo(dtype).max, np.finfo(dtype).eps
    vectors = np.array(
        [
            np.zeros(8),
            np.full(8, -2),
            [0, -0.0, 3, 0, -3, 0, 3, -0.0],
            [1, 1 + eps, -1, 1 - eps / 2, -1 - eps, 1, 2, 1 + 2 * eps],
            [tiny, 0, -most, np.inf, 2 * tiny, most, -np.inf, 1],
            *random.integers(-2, 3, (20, 8)),
            *random.normal(size=(20, 8)) * 10.0 ** random.integers(-20, 20, (20, 8)),
        ],
        dtype,
    )
    one, batch = jax.jit(largest), jax.jit(jax.vmap(largest, (0, None)))
    for count in range(1, 11):
        expected = largest_mask(vectors, count)
        assert_array_equal([one(vector, count) for vector in vectors], expected)
        assert_array_equal(batch(vectors, count), expected)


def quartic(x, pull):
    return jnp.sum(x**4 / 4 - pull * x)


def smooth_distance(x, centre):
    return jnp.sum(jnp.logaddexp(x - centre, centre - x))


PULLS = np.array([[2, -6], [0, -10], [3, -8], [-1, -8.0]])
OFFSETS = np.array([[1, 0.5], [-1, -0.5], [0.2, 1], [-0.2, -1]])


@pytest.mark.parametrize(
    "solver",
    [
        jm.PGExtra(),
        pytest.param(jm.DPG(), marks=slow),
        pytest.param(jm.HardThresholding(sparsity=2), marks=slow),
    ],
    ids=lambda solver: type(solver).__name__,
)
@pytest.mark.parametrize("start", [0, 1e-3], ids=["zero", "small"])
def test_default_steps_where_the_curvature_grows_from_little(solver, start):
    ring = jm.Network.ring(4)
    problem = jm.Decentralized(quartic, np.full(2, start, float), PULLS, ring, domain=jm.Box(-5, 5))
    assert_allclose(jm.run(problem, solver, STEPS).agents, [[1, -2]] * 4, atol=0.02)


@slow
@pytest.mark.parametrize("solver", [jm.PGExtra(), jm.DPG()], ids=["PGExtra", "DPG"])
@pytest.mark.parametrize("start", [0, 1e-3], ids=["zero", "small"])
def test_default_steps_where_no_domain_stops_a_long_first_step(solver, start):
    ring = jm.Network.ring(4)
    problem = jm.Decentralized(quartic, np.full(2, start, float), PULLS, ring, domain=jm.Reals())
    assert_allclose(jm.run(problem, solver, STEPS).agents, [[1, -2]] * 4, atol=0.02)


@slow
@pytest.mark.parametrize("solver", [jm.PGExtra(), jm.DPG()], ids=["PGExtra", "DPG"])
def test_default_steps_from_a_start_far_out_on_a_straight_slope(solver):
    ring, box = jm.Network.ring(4), jm.Box(-10, 10)
    problem = jm.Decentralized(smooth_distance, np.full(2, 7.0), OFFSETS, ring, domain=box)
    assert_allclose(jm.run(problem, solver, STEPS).agents, 0, atol=0.05)


@slow
@pytest.mark.parametrize("solver", [jm.PGExtra(), jm.DPG()], ids=["PGExtra", "DPG"])
def test_default_steps_on_a_linear_function_and_a_constant(solver):
    for slopes, expected in (PULLS, [-1, 1]), (0 * PULLS, [0.5, 0.5]):
        ring, box = jm.Network.ring(4), jm.Box(-1, 1)
        problem = jm.Decentralized(linear, np.full(2, 0.5), slopes, ring, domain=box)
        assert_allclose(jm.run(problem, solver, STEPS).agents, [expected] * 4, atol=0.01)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_default_steps_do_not_depend_on_the_scale_of_the_function(scale, x64):
    scaled = LeastSquares()
    scaled.A, scaled.b = scale * CASE.A, scale * CASE.b
    found, expected = (history(c.problem(), jm.PGExtra(), STEPS)["agents"] for c in (scaled, CASE))
    assert_allclose(found[:100], expected[:100], atol=1e-10)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: jm.SparsifiedDeFW(selection="largest"), '"extreme" or "random"'),
        (lambda: jm.SparsifiedDeFW(growth=-1), "`growth` must be finite and not negative"),
        (lambda: jm.SparsifiedDeFW(coordinates=0), "`coordinates` must be from 1"),
        (lambda: jm.SparsifiedDeFW(rounds=0), "`rounds` must be from 1"),
        (lambda: jm.SparsifiedDeFW(2.0), "must be at most 1"),
        (lambda: jm.HardThresholding(sparsity=0), "`sparsity` must be from 1"),
        (lambda: jm.DPG(-0.1), "`step_size` must be finite and not negative"),
        (lambda: jm.PGExtra(np.nan), "`step_size` must be finite and not negative"),
        (
            lambda: jm.run(CASE.problem(domain=jm.L2Ball(1)), jm.SparsifiedDeFW(), 1),
            "needs one `L1Ball`",
        ),
    ],
)
def test_bad_settings_are_refused(build, reason):
    with pytest.raises(ValueError, match=reason):
        build()


@pytest.fixture(scope="module")
def spikes():
    """Twenty signs among 2,560 zeros, and 600 orthonormal measurements of them for 50 agents."""
    random, truth = np.random.default_rng(0), np.zeros(2560)
    truth[random.choice(2560, 20, replace=False)] = random.choice([-1, 1], 20)
    A = np.linalg.qr(random.normal(size=(2560, 600)))[0].T.reshape(50, 12, 2560)
    network = jm.Network.erdos_renyi(50, 0.19)
    return jm.Decentralized(
        squares, 0 * truth, (A, A @ truth), network, domain=jm.L1Ball(22)
    ), truth


def mean_and_reals(problem, state):
    return state.agents.mean(0), state.traffic.stats()["reals_sent"]


def error_at(problem, x):
    A, b = (np.asarray(a, float) for a in problem.data)
    return ((A @ np.asarray(x, float) - b) ** 2).sum() / 2 / len(A)


@slow
def test_the_order_of_the_methods_after_a_million_reals(spikes):
    problem, errors = spikes[0], []
    for solver in (
        jm.SparsifiedDeFW.authors("extreme", 0.025),
        jm.SparsifiedDeFW.authors("random", 0.025),
        jm.PGExtra(2000 / 2560),
        jm.DPG(lambda count: 1 / (count + 1)),
    ):
        means, reals = jax.device_get(jm.run(problem, solver, 500, trace_fn=mean_and_reals).trace)
        assert reals[-1] > 1e6
        errors.append(error_at(problem, means[np.searchsorted(reals, 1e6)]))
    assert np.all(2 * np.array(errors[:-1]) < errors[1:])
    assert errors[0] < 1e-4 and errors[-1] < error_at(problem, problem.x0)


@slow
def test_thresholding_recovers_sparse_signs(spikes):
    problem, truth = spikes
    tracked = jm.run(problem, jm.HardThresholding(10.0, sparsity=20), 300)
    assert_allclose(tracked.agents, np.tile(truth, (50, 1)), atol=1e-3)
    spoken = jm.run(problem, jm.HardThresholding(10.0, sparsity=20, broadcast=True), 1000)
    assert np.count_nonzero(np.asarray(spoken.agents), axis=1).max() == 20
    assert error_at(problem, spoken.x) < 0.75 * error_at(problem, problem.x0)
