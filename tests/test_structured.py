"""The structured family, its constants, and the probe of growth."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxopt_mwu as jm

from .reference import difference
from .saddles import (
    M,
    N,
    experiment,
    linear_system,
    nearest_saddle,
    norm,
    path,
    random_quadratic,
    sextic_problem,
    steps_until,
)

SMALL = (N, M, 3, 2)


def least(matrix):
    values = np.linalg.svd(matrix, compute_uv=False)
    return values[values > 1e-10].min()


def listed(constants):
    return jnp.stack(jax.tree.leaves(constants))


def expected_constants(C1, A, C2, *_):
    squares = np.array([norm(C1), norm(C2), least(C1), least(C2)]) ** 2
    return np.insert(squares, 1, [norm(A), norm(A)])


def smooth_abs(u):
    """Its curvature is from 0.5 to 1.5."""
    return jnp.sum(u**2 / 4 + jnp.sqrt(1 + u**2))


OWN = {"h": smooth_abs, "h_smoothness": 1.5, "h_convexity": 0.5}


def test_the_function_and_its_constants(random, dtype):
    C1, A, C2, b1, b2 = data = experiment(random, SMALL, scaled=False)
    problem, x, y = jm.StructuredSaddle(*data), random.normal(size=N), random.normal(size=M)
    value = np.sum((C1 @ x - b1) ** 2) / 2 + y @ A @ x - np.sum((C2 @ y - b2) ** 2) / 2
    tolerance = 100 * np.finfo(dtype).eps
    assert_allclose(problem.value(x.astype(dtype), y.astype(dtype)), value, rtol=tolerance)
    assert_allclose(listed(problem.constants), expected_constants(*data), rtol=tolerance)
    assert problem.has_growth() and not problem.x0.any() and not problem.y0.any()


def test_growth_is_claimed_only_where_it_is_proved(random, dtype):
    for _ in range(20):
        C1, A, C2, *_ = experiment(random, SMALL, scaled=False)
        C1[2] = C1[0] - 2 * C1[1]  # a singular value that is zero only up to rounding
        A = 10 ** random.uniform(-6, 6) * C2.T @ random.normal(size=(2, 3)) @ C1
        assert_allclose(jm.StructuredSaddle(C1, A, C2).constants.mu_x, least(C1) ** 2, rtol=1e-4)
    unseen_x, unseen_y = np.linalg.svd(C1)[2][-1], np.linalg.svd(C2)[2][-1]
    for problem in [
        jm.StructuredSaddle(C1, A + 1e-3 * norm(A) * np.outer(C2[0], unseen_x), C2),
        jm.StructuredSaddle(C1, A + 1e-3 * norm(A) * np.outer(unseen_y, C1[0]), C2),
        jm.StructuredSaddle(C1, A, C2, y_domain=jm.NonNegative()),
        jm.StructuredSaddle(C1, A, C2, h=smooth_abs, h_smoothness=1.5),
    ]:
        assert not problem.has_growth() and problem.constants.mu_x == problem.constants.mu_y == 0


def test_zero_matrices():
    problem = jm.StructuredSaddle(np.zeros((3, N)), np.zeros((M, N)), np.zeros((2, M)))
    assert not listed(problem.constants).any()
    assert_allclose(np.concatenate(problem.nearest_saddle_point(np.ones(N), np.ones(M))), 1)


@pytest.mark.parametrize("structured", [True, False])
def test_the_nearest_saddle_point(structured, random, dtype):
    for scaled in True, False:
        data = experiment(random, SMALL, structured=structured, scaled=scaled)
        z = random.normal(size=N + M)
        found = np.concatenate(jm.StructuredSaddle(*data).nearest_saddle_point(z[:N], z[N:]))
        matrix, right = linear_system(*data)
        assert np.linalg.matrix_rank(matrix) == (5 if structured else N + M)
        assert_allclose(matrix @ found, right, atol=300 * np.finfo(dtype).eps)
        assert_allclose(found, nearest_saddle(data, z), atol=3000 * np.finfo(dtype).eps)


def test_the_moduli_hold_and_are_attained(random, dtype):
    data = experiment(random, SMALL, scaled=False)
    problem, z = jm.StructuredSaddle(*data), 3 * random.normal(size=(50, N + M))
    z[:2] = nearest_saddle(data, z[:2])
    z[0, :N] += 3 * np.linalg.svd(data[0])[2][2]
    z[1, N:] += 3 * np.linalg.svd(data[2])[2][1]
    moduli = {"mu_x": problem.constants.mu_x, "mu_y": problem.constants.mu_y}
    for ratios in jm.growth_ratios(problem, z[:, :N], z[:, N:], **moduli):
        assert ratios.dtype == dtype and ratios[2:].min() >= 1
        assert_allclose(ratios[:2], 1, rtol=1000 * np.finfo(dtype).eps)


def test_generic_data_do_not_grow(random, x64):
    data = experiment(random, SMALL, structured=False)
    z = np.tile(nearest_saddle(data, np.zeros(N + M)), (50, 1))
    z[:, :N] += random.normal(size=(50, 2)) @ np.linalg.svd(data[0])[2][3:]
    assert_allclose(jm.growth_ratios(jm.StructuredSaddle(*data), z[:, :N], z[:, N:]), 0, atol=1e-9)


def test_your_own_outer_function(random, x64):
    C1, A, C2, b1, b2 = data = experiment(random, SMALL)
    problem = jm.StructuredSaddle(*data, **OWN)
    constants = problem.constants
    assert_allclose(listed(constants), expected_constants(*data) * [1.5, 1, 1, 1, 0.5, 1])
    u, v = np.split(path(problem, jm.GAPD.from_constants(constants), 3000).z[-1], [N])
    r = C1 @ u - b1
    assert_allclose((r / 2 + r / np.sqrt(1 + r**2)) @ C1, -v @ A, atol=1e-9)
    assert_allclose(A @ u, (C2 @ v - b2) @ C2, atol=1e-9)

    def nearest(x, y):
        return x - np.linalg.pinv(C1) @ C1 @ (x - u), y - np.linalg.pinv(C2) @ C2 @ (y - v)

    points = random.normal(size=(50, N)), random.normal(size=(50, M))
    ratios = jm.growth_ratios(problem, *points, nearest, mu_x=constants.mu_x, mu_y=constants.mu_y)
    assert np.min(ratios) >= 1


def test_the_ratios_of_a_quadratic_in_closed_form(random, x64):
    data = random_quadratic(random, mu=0.1)
    u, v = np.split(data.saddle, [N])
    x, y = random.normal(size=(3, 1, N)), random.normal(size=(2, M))
    x[0, 0], y[0] = u, v
    found = jm.growth_ratios(data.problem(data.saddle), x, y, (u, v), mu_x=2, mu_y=0.5)
    curved = ((x - u) @ data.P * (x - u)).sum(-1) + ((y - v) @ data.Q * (y - v)).sum(-1)
    distance = 2 * ((x - u) ** 2).sum(-1) + 0.5 * ((y - v) ** 2).sum(-1)
    expected = np.divide(curved, distance, out=np.full((3, 2), np.inf), where=distance > 0)
    assert_allclose(found, [expected, expected])


def test_growth_without_strong_convexity(random, x64):
    problem, _ = sextic_problem(random, n=1)
    a, b, _ = problem.args
    x, y = np.linspace(-2, 2, 81)[:, None, None], np.linspace(0, 2.05, 42).round(2)[:, None]
    found = np.array(jm.growth_ratios(problem, x, y, ([0.0], [0.0]), mu_x=a[0], mu_y=b[0]))
    assert np.isnan(found[..., -1]).all()  # outside the box
    lowest = found[..., :-1].min((1, 2))
    assert (lowest >= [7 / 12, 4 / 9]).all()
    assert_allclose(lowest, [7 / 12, 4 / 9], rtol=2e-3)


@pytest.mark.parametrize("structured", [True, False])
def test_the_experiment_of_the_paper(structured, random, x64):
    data = experiment(random, structured=structured)
    problem, saddle = jm.StructuredSaddle(*data), nearest_saddle(data, np.zeros(135))
    constants = problem.constants
    assert problem.has_growth() == structured
    assert_allclose(listed(constants)[:4], 1)

    def count(solver):
        errors = np.linalg.norm(path(problem, solver, 5000).z - saddle, axis=1)
        return steps_until(errors, 1e-8 * np.linalg.norm(saddle))

    # As arrays they are traced, and share their compiled code.
    thetas = jnp.array([0, 0.5, 0.9, 0.99, 1])
    counts = [count(jm.GAPD.from_constants(constants, theta=theta)) for theta in thetas]
    assert counts == sorted(counts, reverse=True) and counts[3] < 1.05 * counts[4]
    assert max(count(jm.GAPD(theta=theta)) for theta in thetas[1::3]) < counts[0]
    untuned = count(jm.GAPD.from_constants(constants, theta=thetas[4], alpha=1.0))
    assert_allclose(untuned, counts[4], rtol=0.02)


def test_the_linear_rate_holds_with_many_saddle_points(random, x64):
    for _ in range(10):
        data, z = experiment(random, SMALL, scaled=False), random.normal(size=N + M)
        problem, saddle = jm.StructuredSaddle(*data, x0=z[:N], y0=z[N:]), nearest_saddle(data, z)
        L = problem.constants
        solver = jm.GAPD.from_constants(L)
        sizes, alpha = np.repeat(np.array(solver.step_size), [N, M]), float(solver.alpha)
        weights = 1 / sizes - alpha * np.repeat([0, L.yy + L.yx], [N, M])
        bounds = alpha ** np.arange(1, 301) * np.sum((z - saddle) ** 2 / sizes)
        assert alpha < 1 and ((path(problem, solver).z - saddle) ** 2 @ weights <= bounds).all()


def test_jit_vmap_and_derivatives_in_the_matrices(random, x64):
    (C1, A, C2, b1, b2), z = experiment(random, SMALL), random.normal(size=N + M)
    turn, weights = random.normal(size=(N, N)), random.normal(size=6 + N + M)

    def data(t):  # the null space turns, and the structure stays
        return C1 + t * C1 @ turn, A + t * A @ turn, (1 + t) * C2, b1 + t, b2

    def ours(t):
        problem = jm.StructuredSaddle(*data(t))
        nearest = problem.nearest_saddle_point(z[:N], z[N:])
        return weights @ jnp.concatenate([listed(problem.constants), *nearest])

    def reference(t):
        return weights @ np.append(expected_constants(*data(t)), nearest_saddle(data(t), z))

    at = np.array([0.0, 0.1])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(ours)))(at)
    assert_allclose(values, [reference(t) for t in at])
    assert_allclose(slopes, [difference(reference, t, 1, 1e-6) for t in at], rtol=1e-6)


def test_the_same_shapes_compile_nothing(random, compilations):
    def use(smoothness):
        data = experiment(random, (3, 2, 2, 1))
        problem = jm.StructuredSaddle(*data, h=smooth_abs, h_smoothness=smoothness)
        path(problem, jm.GAPD.from_constants(problem.constants))

    use(1.5)
    assert compilations
    compilations.clear()
    use(2.0)
    assert not compilations


def test_lists_and_integers_follow_the_floats(random, x64):
    C1, A, C2, *_ = experiment(random, SMALL)
    problem = jm.StructuredSaddle(C1.astype(np.float32), A.tolist(), C2.astype(int), [1.0, 2, 3])
    assert {leaf.dtype.name for leaf in (*problem.args, listed(problem.constants))} == {"float32"}
    assert jm.StructuredSaddle(C1.astype(np.float32), A, C2).dtype == np.float64


def test_bad_traced_data_are_invalid(random):
    C1, A, C2, *_ = experiment(random, SMALL)

    def is_valid(factor, convexity):
        return jm.StructuredSaddle(
            C1, factor * A, C2, **OWN | {"h_convexity": convexity}
        ).is_valid()

    cases = np.array([[1, 0.5], [np.nan, 0.5], [1, 2], [1, -1]])
    assert jax.jit(jax.vmap(is_valid))(*cases.T).tolist() == [True, False, False, False]


GOOD = {"C1": np.ones((3, N)), "A": np.ones((M, N)), "C2": np.ones((2, M))}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"C1": np.ones((3, M))}, ValueError, "`C1` must have 5 columns"),
        ({"C2": np.ones((2, N))}, ValueError, "`C2` must have 4 columns"),
        ({"A": np.ones(N)}, ValueError, "`A` must be a matrix"),
        ({"A": np.ones((M, N), complex)}, TypeError, "`A` must hold real"),
        ({"A": np.full((M, N), np.inf)}, ValueError, "`A` has a NaN"),
        ({"A": np.full((M, N), 1e60)}, ValueError, "`A` has entries of size"),
        ({"b1": np.ones(2)}, ValueError, "`b1` must have 3"),
        ({"b2": [1, np.nan]}, ValueError, "`b2` has a NaN"),
        ({"y0": np.ones(N)}, ValueError, "`y0` must have 4"),
        ({"x_domain": "box"}, TypeError, "`x_domain`"),
        ({"h": 2.0}, TypeError, "`h` must be a function"),
        ({"g": smooth_abs}, TypeError, "`g_smoothness`"),
        ({"g": jnp.square, "g_smoothness": 2}, TypeError, "`g` must return one"),
        ({"h_convexity": 0.5}, ValueError, "your own `h`"),
        (OWN | {"h_convexity": 2}, ValueError, "`h_convexity` cannot be more"),
        (OWN | {"h_smoothness": -1}, ValueError, "`h_smoothness` must be"),
    ],
)
def test_bad_problems(change, error, message):
    with pytest.raises(error, match=message):
        jm.StructuredSaddle(**GOOD | change)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": np.ones(M)}, ValueError, "`x` has shape"),
        ({"x": np.ones((2, N)), "y": np.ones((3, M))}, ValueError, "`y` has shape"),
        ({"nearest": (np.ones(N), np.ones(N))}, ValueError, r"`nearest\[1\]` has shape"),
        ({"nearest": np.ones(N + M)}, TypeError, "`nearest` must be a pair"),
        ({"nearest": lambda x, y: x}, TypeError, "`nearest` must be a pair"),
        ({"mu_x": -1}, ValueError, "`mu_x`"),
        ({"mu_x": 0, "mu_y": 0}, ValueError, "must be positive"),
        ({"problem": lambda: jm.MatrixGame([[1]])}, TypeError, "`Saddle`"),
        ({"problem": lambda: jm.Saddle(lambda x, y, _: x * y, 1, 1)}, TypeError, "`nearest`"),
        ({"problem": lambda: jm.StructuredSaddle(**GOOD, **OWN)}, ValueError, "default `h`"),
    ],
)
def test_bad_probes(change, error, message):
    settings = {"x": np.ones(N), "y": np.ones(M)} | change
    problem = settings.pop("problem", lambda: jm.StructuredSaddle(**GOOD))()
    with pytest.raises(error, match=message):
        jm.growth_ratios(problem, **settings)
