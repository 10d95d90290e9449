"""GAPD and its relatives against their updates in NumPy, and against their theorems."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxopt_mwu as jm

from .reference import difference, equilibrium, gap, logit_equilibrium
from .saddles import (
    M,
    N,
    Quadratic,
    entropic_step,
    extragradient_loop,
    gapd_loop,
    gapd_step,
    norm,
    path,
    plain_step,
    random_quadratic,
    running_mean,
    scalar_quadratic,
    searched_gapd_loop,
    searched_gapd_step,
    sextic_problem,
    steps_until,
    traced_path,
)

K = np.arange(1, 301)
ONES = np.ones(N + M)
each_theta = pytest.mark.parametrize("theta", [0, 0.5, 1])
each_search = pytest.mark.parametrize("solver", [jm.GAPD(), jm.Extragradient()], ids=["gapd", "eg"])


def squares(z):
    return np.sum(z**2, -1)


def cases(random, count=20, mu=0.0):
    return [(random_quadratic(random, mu), random.normal(size=N + M)) for _ in range(count)]


def worst_excess(data, means, z0, weights):
    """The most, over all `(x, y)`, by which the means' gap exceeds `sum(weights * move**2) / 2`."""
    curvature = np.block([[data.P, np.zeros((N, M))], [np.zeros((M, N)), data.Q]])
    excesses = []
    for mean, weight in zip(means, np.repeat(weights, [N, M], axis=1), strict=True):
        slope = np.append(data.b[:N] - mean[N:] @ data.A, data.A @ mean[:N] - data.b[N:])
        z = np.linalg.solve(curvature + np.diag(weight), slope + weight * z0)
        found = data.value(mean[:N], z[N:]) - data.value(z[:N], mean[N:])
        excesses.append(found - weight @ (z - z0) ** 2 / 2)
    return max(excesses)


# Given step sizes


@pytest.mark.parametrize(
    ("theta", "expected"),
    [
        (0, [(0.7, 1.2), (0.38, 1.08)]),
        (0.5, [(0.68, 1.2), (0.3816, 1.064)]),
        (1, [(0.66, 1.2), (0.3844, 1.048)]),
    ],
)
def test_two_steps_by_hand(theta, expected, dtype):
    z = path(scalar_quadratic(1, 2, 1).problem(ONES), jm.GAPD((0.1, 0.2), theta=theta)).z
    assert_allclose(z[:2, [0, N]], expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("theta", [0, 0.3, 1])
def test_gapd_is_its_update(theta, random, dtype):
    for data, z in cases(random, 3):
        sizes = np.array([0.2, 0.3]) / norm(data.jacobian)
        found = path(data.problem(z), jm.GAPD(tuple(sizes), theta=theta, alpha=0.9)).z
        expected = gapd_loop(data.gradients, z[:N], z[N:], [sizes] * 300, theta, 0.9)
        assert_allclose(found, expected, atol=300 * np.finfo(dtype).eps * abs(expected).max())


def test_ogda_is_the_optimistic_update(random, x64):
    [(data, z)] = cases(random, 1)
    solver, size = jm.OGDA.from_constants(data.constants()), 0.49 / data.constants().lipschitz
    z, box = z.clip(-0.5, 0.5), jm.Box(-0.5, 0.5)
    found, before = path(data.problem(z, x_domain=box, y_domain=box), solver).z, z
    for point in found:
        before, z = z, (z - size * (2 * data.field(z) - data.field(before))).clip(-0.5, 0.5)
        assert_allclose(point, z, atol=1e-13)
    assert 0 < (abs(z) == 0.5).sum() < N + M


def test_gda_spirals_out_and_extragradient_in(dtype):
    problem, size = scalar_quadratic(0, 1, 0).problem(ONES), 0.2
    factors = {jm.GDA: 1 + size**2, jm.Extragradient: 1 - size**2 + size**4}
    for solver, factor in factors.items():
        found = squares(path(problem, solver(size)).z[:, [0, N]])
        assert_allclose(found, 2 * factor**K, rtol=500 * np.finfo(dtype).eps)


def test_gda_contracts_under_strong_monotonicity(random, x64):
    for data, z in cases(random, mu=0.5):
        constants = data.constants(with_growth=True)
        found = path(data.problem(z), jm.GDA.from_constants(constants))
        assert_allclose(found.sizes, 0.5 / constants.lipschitz**2)
        errors, factor = squares(np.vstack([z, found.z]) - data.saddle), 1 - found.sizes[0, 0] / 2
        assert (errors[1:] <= factor * errors[:-1] + 1e-26).all()


@pytest.mark.parametrize("searches", [False, True])
def test_extragradient_is_its_update_and_never_moves_away(searches, random, x64):
    for data, z in cases(random, 10):
        constants = data.constants()
        solver = jm.Extragradient() if searches else jm.Extragradient.from_constants(constants)
        found = path(data.problem(z), solver)
        expected, ahead = extragradient_loop(data.field, z, found.sizes[:, 0])
        assert_allclose(found.z, expected, atol=1e-10)
        points = np.vstack([z, found.z])
        assert (np.diff(np.sqrt(squares(points - data.saddle))) <= 1e-12).all()
        # The difference of these two points is `s (F(w) - F(z))`.
        felt, moved = np.sqrt(squares(expected - ahead)), np.sqrt(squares(ahead - points[:-1]))
        assert (felt <= 0.9 * moved + 1e-12).all()
        if searches:
            assert found.sizes.min() >= min(1, 0.7 * 0.9 / norm(data.jacobian))
        else:
            assert_allclose(found.sizes, 0.9 / constants.lipschitz)


def test_the_constants_give_the_stated_steps(x64):
    constants = jm.Constants(xx=1, xy=2, yx=3, yy=5, mu_x=0.5, mu_y=0.25)
    assert_allclose(constants.lipschitz, norm([[1, 2], [3, 5]]))
    solver = jm.GAPD.from_constants(constants, theta=0.25, balance=2, iterate="average")
    assert_allclose(solver.step_size, [0.99 / (1.75 + 2 * 4.5), 0.99 / (10 + 4.5 / 2)])
    assert_allclose(solver.alpha, 1 / (1 + 0.25 * 0.99 / 12.25))
    assert (solver.theta, solver.iterate) == (0.25, "average")
    for kind in jm.GAPD, jm.APD, jm.OGDA, jm.Extragradient:
        assert_allclose(kind.from_constants(jm.Constants(0, 0, 0, 0)).step_size, 1)


def spectral_radius(data, tau, sigma, theta, alpha=1.0):
    gradients, columns = data._replace(b=0 * data.b).gradients, []
    for z, old in np.eye(2 * (N + M)).reshape(-1, 2, N + M):
        before = gradients(old[:N], old[N:])
        moved = gapd_step(gradients, z[:N], z[N:], before, tau, sigma, theta, alpha)
        columns.append(np.concatenate([*moved, z]))
    return abs(np.linalg.eigvals(columns)).max()


def test_the_safe_steps_are_stable_and_not_timid(random, x64):
    radii = []
    for data, _ in cases(random, 100):
        theta, balance = random.choice([0, 1, random.random()]), 10 ** random.uniform(-1, 1)
        limit = np.array(data.constants().step_sizes(theta, balance)) / 0.99
        radii.append([spectral_radius(data, *(k * limit), theta) for k in (1, 2)])
    at_the_limit, doubled = np.transpose(radii)
    assert at_the_limit.max() <= 1 + 1e-9 and (doubled > 1.001).mean() > 0.5


@pytest.mark.parametrize(
    ("theta", "ours", "limit"), [(0, 1 / 2, 0.577), (0.5, 2 / 3, 0.722), (1, 1, 1.155)]
)
def test_the_limits_of_stability_on_a_product(theta, ours, limit, x64):
    data = scalar_quadratic(0, 1, 0)
    assert_allclose(jm.GAPD.from_constants(data.constants(), theta=theta).step_size, 0.99 * ours)
    solvers = (jm.GAPD((k * limit, k * limit), theta=theta) for k in (0.98, 1.02))
    below, above = (squares(path(data.problem(ONES), s).z[-1, [0, N]]) for s in solvers)
    assert below < 1e-2 and above > 1e2


def test_less_momentum_is_unsafe_without_growth(x64):
    problem = scalar_quadratic(0, 1, 0).problem(ONES)
    for alpha, radius in (1.0, 0.894), (0.5, 1.009):
        z = path(problem, jm.GAPD((0.4, 0.4), theta=0, alpha=alpha)).z[:, [0, N]]
        assert_allclose((squares(z[299]) / squares(z[199])) ** (1 / 200), radius, atol=1e-3)


@each_theta
def test_the_mean_closes_the_gap_like_one_over_k(theta, random, x64):
    for data, z in cases(random, 10):
        balance = 10 ** random.uniform(-1, 1)
        solver = jm.GAPD.from_constants(data.constants(), theta=theta, balance=balance)
        found = path(data.problem(z), solver)
        assert worst_excess(data, running_mean(found.z), z, 1 / found.sizes.cumsum(0)) <= 1e-10


@each_theta
def test_growth_gives_the_linear_rate(theta, random, x64):
    for data, z in cases(random, mu=0.3):
        L, c = data.constants(with_growth=True), 10 ** random.uniform(-0.5, 0.5)
        solver = jm.GAPD.from_constants(L, theta=theta, balance=c)
        sizes, alpha = np.array(solver.step_size), float(solver.alpha)
        assert_allclose(alpha, 1 / (1 + 0.3 * sizes.min()))
        losses = np.array([(1 - theta) * (L.xx + c * L.xy), L.yy + L.yx / c])
        weights = np.repeat(1 / sizes - alpha * losses, [N, M])
        left = (path(data.problem(z), solver).z - data.saddle) ** 2 @ weights
        right = alpha**K * ((z - data.saddle) ** 2 @ np.repeat(1 / sizes, [N, M]))
        assert weights.min() > 0 and (left <= right + 1e-25).all()


@each_theta
def test_convergence_is_linear_without_knowing_the_growth(theta, random, dtype):
    data = Quadratic(np.zeros((N, N)), np.eye(M, N), np.zeros((M, M)), np.zeros(N + M))
    z = random.normal(size=N + M)
    found = path(data.problem(z), jm.GAPD.from_constants(data.constants(), theta=theta)).z
    assert_allclose(found[-1], z * (np.arange(N + M) == M), atol=1e-15, rtol=1e-7)


# The search


@each_theta
def test_the_search_is_its_rule(theta, random, x64):
    for data, z in cases(random, 5):
        first = 10 ** random.uniform(-2, 2)
        found = path(data.problem(z), jm.GAPD(theta=theta, initial_step_size=first))
        expected = searched_gapd_loop(data.gradients, z[:N], z[N:], theta, first, 20)
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours[:20], theirs, rtol=1e-12, atol=1e-12)
        # Long steps amplify rounding until the search sees it, so two loops part in the end.
        # Later steps are each checked from the solver's own past.
        moves = np.sqrt(squares(np.diff(found.z, axis=0)))
        for k in np.arange(20, 299)[moves[20:] > 1e-8]:
            before, last = data.gradients(*np.split(found.z[k - 1], [N])), found.sizes[k, 0]
            moved, size, trials = searched_gapd_step(
                data.gradients, *np.split(found.z[k], [N]), before, theta, last, 1.05 * last
            )
            assert abs(found.z[k + 1] - np.concatenate(moved)).max() < 1e-12
            assert abs(found.sizes[k + 1, 0] / size - 1) < 1e-12
            assert found.trials[k + 1] - found.trials[k] == trials


@each_theta
def test_the_guarantees_of_the_search(theta, random, x64):
    for (data, z), first in zip(cases(random, 13), np.geomspace(1e-3, 1e3, 13), strict=True):
        found = path(data.problem(z), jm.GAPD(theta=theta, initial_step_size=first))
        means = running_mean(found.z, found.sizes[:, 0])
        assert worst_excess(data, means, z, 1 / found.sizes.cumsum(0)) <= 1e-10
        assert squares(found.z - data.saddle).max() <= 2 * squares(z - data.saddle)
        least = np.roots([norm(data.jacobian) ** 2, theta * norm(data.P), -0.225]).max()
        assert found.sizes.min() >= min(first, 0.7 * least)


def test_a_pair_of_first_sizes_rescales_y(random, x64):
    [(data, z)], scale = cases(random, 1), np.repeat([1, 4], [N, M])
    rescaled = Quadratic(data.P, 4 * data.A, 16 * data.Q, scale * data.b)
    solver = jm.GAPD(theta=0.5, initial_step_size=(1.0, 16.0), iterate="average")
    expected = searched_gapd_loop(rescaled.gradients, z[:N], z[N:] / 4, 0.5, 1.0, 20)
    means = running_mean(scale * expected.z, expected.sizes[:, 0])
    assert_allclose(path(data.problem(z), solver, 20).z, means, atol=1e-12)


def with_saddle_at(random, z, scale=1.0):
    data = Quadratic(np.eye(N), random.normal(size=(M, N)), np.eye(M), np.zeros(N + M))
    data = data._replace(b=np.concatenate(data.gradients(z[:N], z[N:])))
    return Quadratic(*(scale * part for part in data))


@each_search
@pytest.mark.parametrize("sides", [(1, 1), (1, 0), (0, 1), (0, 0)], ids=str)
def test_the_search_does_not_collapse_at_rounding_level(solver, sides, random):
    for scale in [1.0, 1e8] * 10:
        saddle = np.repeat(sides, [N, M]) * random.normal(size=N + M)
        data = with_saddle_at(random, saddle, scale)
        found = path(data.problem(ONES), solver, 2000)
        assert_allclose(found.z[-1], saddle, atol=1e-5)
        assert 0.05 < found.sizes[-1, 0] * norm(data.jacobian) < 5


@each_search
def test_the_search_grows_out_of_moves_too_short_to_show(solver, random):
    saddle = random.normal(size=N + M)
    problem = with_saddle_at(random, saddle, 1e-10).problem(ONES)
    assert_allclose(path(problem, solver, 2000).z[-1], saddle, atol=1e-5)


@each_search
def test_a_large_side_does_not_hide_the_moves_of_a_small_one(solver):
    data = Quadratic(np.zeros((N, N)), np.zeros((M, N)), 50 * np.eye(M), np.zeros(N + M))
    found = path(data.problem(np.repeat([1e12, 1], [N, M])), solver, 2000)
    assert abs(found.z[:, N:]).max() <= 1 and abs(found.z[-1, N:]).max() < 1e-6


def barrier(x, y, edge):
    """NaN below zero, and with `edge` set, everywhere but at the start."""
    wall = jnp.where((edge > 0) & ((x != 3) | (y != 0)), jnp.nan, 1)
    return wall * (x - 2 * jnp.sqrt(x) + (x - 1) * y - y**2 / 2)


@pytest.mark.parametrize("kind", [jm.GAPD, jm.Extragradient])
def test_the_search_recovers_from_nan_or_reports_it(kind):
    solver = kind(initial_step_size=1e3)
    found = jm.solve(jm.Saddle(barrier, 3.0, 0.0, 0.0), solver)
    assert_allclose([found.x, found.y], [1, 0], atol=1e-3)
    assert found.stats["trials"] > found.num_steps + 15
    with pytest.raises(jm.SolveError) as failure:
        jm.solve(jm.Saddle(barrier, 3.0, 0.0, 1.0), solver)
    stuck = failure.value.solution
    assert (stuck.x, stuck.y) == (3, 0) and stuck.num_steps < 1000


@each_search
def test_the_steps_stay_bounded_at_a_corner(solver):
    data, box = scalar_quadratic(0, 0, 0)._replace(b=ONES), jm.Box(-1.0, 1.0)
    found = path(data.problem(0 * ONES, x_domain=box, y_domain=box), solver)
    assert_array_equal(found.z[-1], np.repeat([1, -1], [N, M]))
    assert found.sizes.max() < 10


@pytest.mark.parametrize("searches", [False, True])
def test_accelerated_apd_closes_the_gap_like_one_over_k_squared(searches, random, x64):
    mu, A, b, z = 0.7, random.normal(size=(M, N)), random.normal(size=M), random.normal(size=N + M)
    data = Quadratic(mu * np.eye(N), A, np.zeros((M, M)), np.append(np.zeros(N), b))
    constants = jm.Constants(0, norm(A), norm(A), 0)
    given = jm.APD.from_constants(constants, strong_convexity=mu)
    found = path(data.problem(z), jm.APD(strong_convexity=mu) if searches else given)
    tau, sigma = found.sizes.T
    assert_allclose((sigma / tau)[1:], (sigma / tau * (1 + mu * tau))[:-1])
    if not searches:
        assert_allclose(tau * sigma, (0.99 / norm(A)) ** 2)

    def exact_step(x, direction, size):
        return (x - size * direction) / (1 + size * mu)

    gradients, alphas = data._replace(P=0 * data.P).gradients, np.append(1, sigma[:-1] / sigma[1:])
    proxes = exact_step, plain_step
    expected = gapd_loop(gradients, z[:N], z[N:], found.sizes, 1, alphas, proxes=proxes)
    assert_allclose(found.z, expected, atol=1e-9)
    totals = np.cumsum(sigma / sigma[0])
    weights = 1 / np.outer(totals, found.sizes[0])
    assert worst_excess(data, running_mean(found.z, sigma), z, weights) <= 1e-10
    assert totals[-1] > 3 * totals[149]  # doubling K would only double a plain sum


@each_theta
def test_a_problem_that_is_not_bilinear(theta, random):
    problem, constants = sextic_problem(random)
    target = 1e-9 * (squares(problem.x0) + squares(problem.y0))
    theta = jnp.asarray(theta, float)  # traced, so that all three share their compiled code
    safe = path(problem, jm.GAPD.from_constants(constants, theta=theta), 10_000)
    searched = path(problem, jm.GAPD(theta=theta), 1000)
    counts = [steps_until(squares(found.z), target) for found in (safe, searched)]
    assert counts[1] < counts[0] / 10
    assert abs(searched.z).max() <= 2 and searched.z[:, 1000:].min() >= 0


# The cost of a step


@pytest.mark.parametrize(
    ("solver", "in_x", "in_y"),
    [
        (jm.OGDA(0.1), 1, 1),
        (jm.APD(0.1), 1, 1),
        (jm.GAPD(0.1, theta=0.5), 2, 1),
        (jm.Extragradient(0.1), 2, 2),
        (jm.OGDA(initial_step_size=0.1), 1, 1),
        (jm.APD(initial_step_size=0.1), 2, 1),
        (jm.GAPD(initial_step_size=0.1, theta=0.5), 2, 1),
        (jm.Extragradient(initial_step_size=0.1), 2, 2),
    ],
)
def test_a_step_takes_only_the_gradients_that_it_needs(solver, in_x, in_y):
    """The compiler drops a pure callback whose result is unused, and never merges two."""
    calls = collections.Counter()

    def counted(side, value):
        def count(value):
            calls[side] += 1
            return value

        return jax.pure_callback(count, jax.ShapeDtypeStruct((), value.dtype), value)

    product = jax.custom_vjp(lambda x, y: x * y)
    product.defvjp(
        lambda x, y: (x * y, (x, y)),
        lambda z, weight: (weight * counted("x", z[1]), weight * counted("y", z[0])),
    )
    problem = jm.Saddle(lambda x, y, _: product(x, y), 1.0, 1.0)
    state = jax.block_until_ready(jax.jit(lambda: solver.init(problem))())
    calls.clear()
    state = jax.block_until_ready(jax.jit(lambda state: solver.step(problem, state))(state))
    assert solver.stats(state)["trials"] == 1 and calls == {"x": in_x, "y": in_y}


# Geometry and games


@each_theta
def test_the_entropic_bound_on_a_game(theta, random):
    A, theta = random.uniform(-1, 1, (30, 40)).astype(np.float32), jnp.asarray(theta, float)
    constants = jm.Constants(0, abs(A).max(), abs(A).max(), 0)
    safe = jm.GAPD.from_constants(constants, theta=theta, mirror=jm.Entropy(), iterate="average")
    for solver in safe, jm.GAPD(mirror=jm.Entropy(), theta=theta, iterate="average"):
        found = path(jm.MatrixGame(A), solver, 2000)
        gaps = gap(A, found.z[:, :30], found.z[:, 30:])
        assert (gaps <= 1 / found.sizes.cumsum(0) @ np.log([30, 40])).all() and gaps[-1] < 0.01


def test_entropy_on_one_side_only(random, x64):
    [(data, z)] = cases(random, 1)
    z[N:] = random.dirichlet(np.ones(M))
    solver = jm.GAPD((0.02, 0.05), (jm.Euclidean(), jm.Entropy()), theta=0.5)
    proxes = plain_step, entropic_step
    expected = gapd_loop(data.gradients, z[:N], z[N:], [(0.02, 0.05)] * 300, 0.5, proxes=proxes)
    assert_allclose(path(data.problem(z, y_domain=jm.Simplex()), solver).z, expected, atol=1e-12)


def in_pieces(x, y, data):
    return data.value(jnp.append(x["a"], x["b"]), jnp.append(*y))


def test_pytrees_and_products_of_domains(random, x64):
    [(data, z)] = cases(random, 1)
    x, y = z[:N].clip(-0.2, 0.2), np.append(np.full(3, 1 / 3), 0.5)
    domains = {
        "x_domain": {"a": jm.Reals(), "b": jm.Box(-0.2, 0.2)},
        "y_domain": (jm.Simplex(), jm.NonNegative()),
    }
    start = {"a": x[:4].reshape(2, 2), "b": x[4]}, (y[:3], y[3:])
    solver = jm.GAPD(mirror=(None, (jm.Entropy(), jm.Euclidean())), theta=0.5)
    found = path(jm.Saddle(in_pieces, *start, data, **domains), solver, 30)

    def x_step(x, g, size):
        return np.append(x[:4] - size * g[:4], np.clip(x[4] - size * g[4], -0.2, 0.2))

    def y_step(y, g, size):
        return np.append(entropic_step(y[:3], g[:3], size), max(y[3] - size * g[3], 0))

    alphas = np.append(1, found.sizes[:-1, 0] / found.sizes[1:, 0])
    expected = gapd_loop(data.gradients, x, y, found.sizes, 0.5, alphas, proxes=(x_step, y_step))
    assert_allclose(found.z, expected, atol=1e-10)
    assert found.sizes.min() > 0.1 / norm(data.jacobian)


@each_search
def test_a_game_keeps_its_sign(solver, random):
    A = 5 + 3 * random.normal(size=(N, M))
    value, x, y = equilibrium(A)
    found = jm.solve(jm.MatrixGame(A), solver)
    assert_allclose(np.hstack([found.value, found.x, found.y]), np.hstack([value, x, y]), atol=5e-3)


def test_a_game_with_a_temperature(random):
    A = 5 + 3 * random.normal(size=(N, M))
    expected = np.exp(np.concatenate(logit_equilibrium(A, 0.7)[1:]))
    for solver in jm.GAPD(theta=0.5), jm.Extragradient():
        assert_allclose(path(jm.MatrixGame(A, temperature=0.7), solver).z[-1], expected, atol=1e-5)


def test_a_sparse_game(random):
    A = random.normal(size=(300, 250)) * (random.random((300, 250)) < 0.05)
    game, solver = jm.MatrixGame(scipy.sparse.csr_array(A)), jm.OGDA(0.1, jm.Entropy())
    start, proxes = (np.full(300, 1 / 300), np.full(250, 1 / 250)), (entropic_step,) * 2
    expected = gapd_loop(lambda x, y: (-A @ y, -x @ A), *start, [(0.1, 0.1)] * 50, 0, proxes=proxes)
    assert not isinstance(game.A, jax.Array)
    assert_allclose(path(game, solver, 50).z, expected, rtol=1e-4)


# Through `run`


def end_of(solution):
    return jnp.append(solution.x, solution.y)


def test_derivatives_of_given_steps(random, x64):
    [(data, z)], weights = cases(random, 1), random.normal(size=N + M)

    def moved(p):
        return data._replace(A=p[4] * data.A), p[5] * z

    def ours(p):
        data, z = moved(p)
        solver = jm.GAPD((p[0], p[1]), theta=p[2], alpha=p[3])
        return weights @ end_of(jm.run(data.problem(z), solver, 20))

    def reference(p):
        data, z = moved(p)
        return weights @ gapd_loop(data.gradients, z[:N], z[N:], [p[:2]] * 20, *p[2:4])[-1]

    at = np.array([0.05, 0.08, 0.4, 0.9, 1.0, 1.0])
    expected = [difference(reference, at, direction, 1e-6) for direction in np.eye(6)]
    assert_allclose(jax.jit(jax.grad(ours))(at), expected, rtol=1e-6)


@pytest.mark.parametrize("is_gapd", [True, False])
def test_derivatives_of_searched_steps_replay_the_accepted_sizes(is_gapd, random, x64):
    [(data, z)], weights = cases(random, 1), random.normal(size=N + M)

    def ours(p):
        solver = jm.GAPD(theta=p[2]) if is_gapd else jm.Extragradient()
        found = traced_path(data._replace(A=p[0] * data.A).problem(p[1] * z), solver, 20)
        return weights @ found.z[-1], found

    at = np.array([1.0, 1.0, 0.4])
    gradient, found = jax.jit(jax.grad(ours, has_aux=True))(at)
    sizes = np.asarray(found.sizes)

    def replay(p):
        moved, start = data._replace(A=p[0] * data.A), p[1] * z
        if not is_gapd:
            return weights @ extragradient_loop(moved.field, start, sizes[:, 0])[0][-1]
        alphas = np.append(1, sizes[:-1, 0] / sizes[1:, 0])
        return weights @ gapd_loop(moved.gradients, start[:N], start[N:], sizes, p[2], alphas)[-1]

    assert found.trials[-1] > 20
    assert_allclose(gradient, [difference(replay, at, e, 1e-6) for e in np.eye(3)], rtol=1e-6)


def test_batches_and_a_schedule(random):
    (data, z), *others = cases(random, 7)
    batches = jax.tree.map(lambda *parts: np.stack(parts), *(batch for batch, _ in others))
    solver = jm.GAPD(lambda k: 0.1 / (1 + k), theta=0.5)
    found = jm.run(data.problem(z), solver, 6, batches=batches)
    x, y = z[:N], z[N:]
    before = others[0][0].gradients(x, y)
    for k, (batch, _) in enumerate(others):
        moved = gapd_step(batch.gradients, x, y, before, 0.1 / (1 + k), 0.1 / (1 + k), 0.5, 1)
        before, (x, y) = batch.gradients(x, y), moved
    assert_allclose(end_of(found), np.append(x, y), atol=1e-5)
    with pytest.raises(ValueError, match="give a `step_size`"):
        jm.run(data.problem(z), jm.GAPD(), 6, batches=batches)


@pytest.mark.parametrize(
    "solver",
    [jm.APD(strong_convexity=0.3, iterate="average"), jm.Extragradient(iterate="average")],
    ids=["apd", "eg"],
)
def test_a_run_resumes_with_its_average(solver, random, x64):
    [(data, z)] = cases(random, 1, mu=0.3)
    problem, sizes = data.problem(z), []
    state = jax.jit(lambda: solver.init(problem))()
    for _ in range(30):
        found = jm.run(problem, solver, 1, state=state)
        state = found.state
        sizes.append(found.stats["step_sizes"])
    sizes = np.array(sizes)
    if isinstance(solver, jm.APD):
        alphas = np.append(1, sizes[:-1, 1] / sizes[1:, 1])
        damped = sizes / (1 + sizes * [0.3, 0])
        points = gapd_loop(data.gradients, z[:N], z[N:], damped, 1, alphas)
    else:
        points = extragradient_loop(data.field, z, sizes[:, 0])[1]
    assert_allclose(end_of(found), running_mean(points, sizes[:, 1])[-1], atol=1e-12)


def test_new_settings_compile_nothing(random, compilations):
    def run(size, theta):
        [(data, z)] = cases(random, 1)
        jm.run(data.problem(z), jm.GAPD((size, 2 * size), theta=theta, alpha=1 - size), 5)

    run(0.01, 0.5)
    assert compilations
    compilations.clear()
    run(0.02, 0.9)
    assert not compilations


def test_vmap_searches_each_member_alone_and_marks_bad_settings(random, x64):
    problems, thetas = cases(random, 3), np.array([0.2, 1.0, 1.5])

    def run(case, theta):
        return jm.run(case[0].problem(case[1]), jm.GAPD(theta=theta), 20)

    found = jax.jit(jax.vmap(run))(jax.tree.map(lambda *a: np.stack(a), *problems), thetas)
    for k, (data, z) in enumerate(problems[:2]):
        expected = searched_gapd_loop(data.gradients, z[:N], z[N:], thetas[k], 1.0, 20)
        assert_allclose(np.append(found.x[k], found.y[k]), expected.z[-1], atol=1e-12)
        assert found.stats["trials"][k] == expected.trials[-1]
    assert np.isnan(found.x[2]).all() and (found.status == jm.Status.invalid_input)[2]


def test_float32_stays_float32_beside_float64_settings(random, x64):
    [(data, z)] = cases(random, 1)
    problem, half = data.astype(np.float32).problem(z.astype(np.float32)), jnp.float64(0.5)
    solvers = [
        jm.GAPD.from_constants(data.constants(), theta=half),
        jm.GAPD(theta=half, alpha=half, initial_step_size=half),
        jm.APD(strong_convexity=half),
        jm.APD(half, strong_convexity=half),
        jm.Extragradient(half),
    ]
    for solver in solvers:
        assert jax.eval_shape(lambda s=solver: traced_path(problem, s, 2)).z.dtype == np.float32


def start(solver):
    return jm.run(scalar_quadratic(1, 1, 1).problem(ONES), solver, 1)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: jm.GAPD(theta=1.5), ValueError, "theta"),
        (lambda: jm.GAPD(theta=-0.1), ValueError, "theta"),
        (lambda: jm.GAPD(alpha=np.nan), ValueError, "alpha"),
        (lambda: jm.GAPD(-0.1), ValueError, "step_size"),
        (lambda: jm.GAPD((0.1, 0.1, 0.1)), ValueError, "pair"),
        (lambda: jm.GAPD((0.1, None)), ValueError, "pair"),
        (lambda: jm.GAPD(initial_step_size=0), ValueError, "initial_step_size"),
        (lambda: jm.GAPD(iterate="best"), ValueError, "iterate"),
        (lambda: jm.GAPD(mirror="entropy"), TypeError, "mirror"),
        (lambda: jm.GAPD(theta=0.5, strong_convexity=1), ValueError, "theta = 1"),
        (lambda: jm.APD(strong_convexity=-1), ValueError, "strong_convexity"),
        (lambda: jm.APD(theta=0.5), ValueError, "use `GAPD`"),
        (lambda: jm.OGDA(theta=1), ValueError, "use `GAPD`"),
        (lambda: jm.GDA(), TypeError, "step_size"),
        (lambda: jm.Constants(1, 1, -1, 1), ValueError, "yx"),
        (lambda: jm.GDA.from_constants(jm.Constants(1, 1, 1, 1)), ValueError, "mu_x"),
        (
            lambda: jm.GAPD.from_constants(jm.Constants(1, 1, 1, 1), balance=0),
            ValueError,
            "balance",
        ),
        (lambda: jm.GAPD.from_constants((1, 1, 1, 1)), TypeError, "constants"),
        (lambda: jm.Extragradient.from_constants(2.0), TypeError, "constants"),
        (lambda: start(jm.GAPD(mirror=jm.AdaptiveDiagonal())), ValueError, "AdaptiveDiagonal"),
        (lambda: start(jm.APD(None, jm.Euclidean(2.0), strong_convexity=1)), ValueError, "plain"),
        (lambda: jm.run(jm.Minimize(lambda x, _: x**2, 1.0), jm.GAPD(), 1), TypeError, "Saddle"),
    ],
)
def test_bad_settings(build, error, message):
    with pytest.raises(error, match=message):
        build()
