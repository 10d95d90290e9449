import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import jaxopt_mwu as jm

from .objectives import density_projection, l1_projection, sorted_projection, trace_projection
from .reference import difference

# Each domain of a radius, with its shape, its projection and the least inner product with `g`.
DOMAINS = {
    "box": (
        lambda r: jm.Box(-r, 2 * r),
        (6,),
        lambda v, r: np.clip(v, -r, 2 * r),
        lambda g, r: np.minimum(-r * g, 2 * r * g).sum(),
    ),
    "simplex": (
        lambda r: jm.Simplex(),
        (6,),
        lambda v, r: sorted_projection(v),
        lambda g, r: min(g),
    ),
    "l1": (jm.L1Ball, (6,), l1_projection, lambda g, r: -r * np.abs(g).max()),
    "l2": (
        jm.L2Ball,
        (6,),
        lambda v, r: v * min(1, r / np.linalg.norm(v)),
        lambda g, r: -r * np.linalg.norm(g),
    ),
    "trace": (jm.TraceBall, (3, 5), trace_projection, lambda g, r: -r * np.linalg.norm(g, 2)),
    "density": (
        lambda r: jm.Spectrahedron(),
        (4, 4),
        lambda v, r: density_projection(v),
        lambda g, r: np.linalg.eigvalsh((g + g.T) / 2)[0],
    ),
}


@pytest.mark.parametrize("name", DOMAINS)
def test_projection_and_oracle_match_numpy(name, dtype, random):
    make, shape, project, least = DOMAINS[name]
    tolerance = 30 * np.finfo(dtype).eps
    for size in 0.01, 0.3, 1, 3:
        v = (size * random.normal(size=shape)).astype(dtype)
        found, vertex = make(0.7).project(v), make(0.7).lmo(v)
        assert found.dtype == vertex.dtype == dtype
        assert_allclose(found, project(v.astype(float), 0.7), atol=tolerance)
        assert_allclose(np.vdot(v, vertex), least(v.astype(float), 0.7), atol=size * tolerance)
        assert_allclose(project(np.asarray(vertex, float), 0.7), vertex, atol=tolerance)


@pytest.mark.parametrize("name", DOMAINS)
def test_derivatives_match_differences_and_are_finite_at_ties(name, x64, random):
    make, shape, _, _ = DOMAINS[name]
    direction, weights, somewhere = random.normal(size=(3, *shape))

    @jax.jit
    def both(t, v):
        domain, v = make(0.7 + t), v + t * direction
        return jnp.stack([jnp.vdot(weights, domain.project(v)), jnp.vdot(weights, domain.lmo(v))])

    slopes = jax.jit(jax.jacrev(both))
    for v in somewhere, 0.01 * somewhere:
        expected = difference(lambda t, v=v: both(t, v), 0.0, 1.0, 1e-7)
        assert_allclose(slopes(0.0, v), expected, rtol=1e-5, atol=1e-7)
    tied = np.ones(shape) if len(shape) == 1 else np.eye(*shape)
    for v in 0 * tied, tied:
        assert np.isfinite(slopes(0.0, v)).all()
        # The projection is smooth at these ties; only the oracle jumps.
        expected = difference(lambda t, v=v: both(t, v), 0.0, 1.0, 1e-7)
        assert_allclose(slopes(0.0, v)[0], expected[0], rtol=1e-5, atol=1e-7)
        vertex = make(0.7).lmo(v)
        assert_allclose(make(0.7).project(vertex), vertex, atol=1e-14)


def test_distant_points_keep_their_digits():
    assert jm.Simplex().project([3e7, 3e7, -5]).tolist() == [0.5, 0.5, 0]
    assert jm.Simplex().project([0.5] * 4).tolist() == [0.25] * 4
    assert jm.L1Ball(2).project([3e30, -3e30, 1]).tolist() == [1, -1, 0]
    assert_allclose(jm.L1Ball(2).project([1e5, -1e5 - 0.5, 1]), [0.75, -1.25, 0])
    for size in 1e-25, 1e25:
        assert_allclose(jm.L2Ball(1).lmo([3 * size, 4 * size]), [-0.6, -0.8], rtol=1e-6)
    assert_allclose(jm.L2Ball(1).project([3e25, 4e25]), [0.6, 0.8], rtol=1e-6)


def test_a_million_weights_sum_to_one(random):
    v = random.random(10**6).astype(np.float32) * 4e-6
    assert_allclose(jm.Simplex().project(v), sorted_projection(v.astype(float)), atol=1e-10)


def test_a_tie_does_not_double_the_oracle():
    vertex = jm.L1Ball(2).lmo([3, -3, 1])
    assert (vertex @ np.float32([3, -3, 1]), np.abs(vertex).sum()) == (-6, 2)
    for g, least in (np.diag([3, -3, 1]), -3), (np.array([[2, -2], [-2, 2]]), -4):
        assert_allclose(np.vdot(g, jm.TraceBall(1).lmo(g)), least, rtol=1e-6)


def test_oracles_of_large_matrices(dtype, random):
    noise, signs = random.normal(size=(70, 70)), np.resize([1.0, -1.0], 70)
    for g in noise, np.outer(signs, signs), np.diag(3 * signs), 0 * noise, 1e-25 * noise:
        for name in "trace", "density":
            make, _, project, least = DOMAINS[name]
            vertex = np.asarray(make(1.0).lmo(g.astype(dtype)), float)
            slack = 100 * np.finfo(dtype).eps
            assert abs(np.vdot(g, vertex) - least(g, 1.0)) <= slack * np.linalg.norm(g, 2)
            assert_allclose(project(vertex, 1.0), vertex, atol=slack)


def test_the_oracle_of_a_large_matrix_has_its_derivative(x64, random):
    g, direction, weights = random.normal(size=(3, 64, 70))

    def measured(t):
        return jnp.vdot(weights, jm.TraceBall(2.0).lmo(g + t * direction))

    assert_allclose(jax.grad(measured)(0.0), difference(measured, 0.0, 1.0, 1e-4), rtol=1e-4)


def test_balls_take_all_leaves_together_and_simplices_each_row(random):
    tree = {"a": random.normal(size=(2, 3)), "b": random.normal(size=3)}
    flat = np.append(tree["a"], tree["b"])
    for domain, name in (jm.L1Ball(1), "l1"), (jm.L2Ball(1), "l2"), (jm.Simplex(None), "simplex"):
        found = domain.project(tree)
        assert_allclose(np.append(found["a"], found["b"]), DOMAINS[name][2](flat, 1), atol=1e-6)
    for axis in 0, -1:
        expected = np.apply_along_axis(sorted_projection, axis, tree["a"])
        assert_allclose(jm.Simplex(axis).project(tree)["a"], expected, atol=1e-6)
    found = jm.Box({"a": 0, "b": -np.inf}, [0.1, 0.2, 0.3]).project
    with pytest.raises(ValueError, match="`upper`"):
        found({"a": np.zeros(2), "b": np.zeros(3)})
    assert_allclose(found(tree)["b"], np.minimum(tree["b"], [0.1, 0.2, 0.3]), rtol=1e-6)
    stack = random.normal(size=(2, 3, 5))
    expected = [trace_projection(M, 1) for M in stack]
    assert_allclose(jm.TraceBall(1).project(stack), expected, atol=2e-6)


def test_a_model_is_projected_as_a_model():
    model = jm.L2Ball(0.1).project(eqx.nn.MLP(2, 1, 3, 1, key=jax.random.key(0)))
    weights = jax.tree.leaves(eqx.filter(model, eqx.is_array))
    assert_allclose(sum(np.sum(w**2) for w in weights), 0.01, rtol=1e-5)
    assert model(jnp.ones(2)).shape == (1,)


@pytest.mark.parametrize("name", ["simplex", "l1", "l2"])
def test_weighted_projections_match_a_generic_solver(name, x64, random):
    v, mobility = random.normal(size=5), np.logspace(-1, 1, 5)
    found = DOMAINS[name][0](0.7).prox(jnp.asarray(v), jnp.asarray(mobility), jnp.ones(5))
    signs = np.ones(5) if name == "simplex" else np.sign(v)
    size = {"simplex": lambda z: 1 - z.sum(), "l1": lambda z: 0.7 - z.sum()}
    constraint = {"type": "eq", "fun": size.get(name, lambda z: 0.49 - z @ z)}
    expected = minimize(
        lambda z: np.sum((signs * z - v) ** 2 / mobility),
        np.full(5, 0.2),
        bounds=[(0, None)] * 5,
        constraints=constraint,
        tol=1e-13,
    )
    assert_allclose(found, signs * expected.x, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jm.L1Ball(-1), "`radius`"),
        (lambda: jm.L2Ball(np.nan), "`radius`"),
        (lambda: jm.TraceBall([1, 2]), "`radius`"),
        (lambda: jm.Box(1, 0), "empty"),
        (lambda: jm.Box([0, np.nan], 1), "empty"),
        (lambda: jm.Box(np.inf, None), "empty"),
        (lambda: jm.Box([0, 0], [1, 1, 1]), "do not fit"),
        (lambda: jm.Simplex(1).project([1, 2]), "axis 1"),
        (lambda: jm.Simplex().project([]), "no numbers"),
        (lambda: jm.Simplex().project([[1, 2], [3]]), "rectangular"),
        (lambda: jm.TraceBall(1).project([1, 2]), "matrices"),
        (lambda: jm.Spectrahedron().lmo(np.ones((2, 3))), "square"),
        (lambda: jm.Reals().lmo([1.0]), "unbounded"),
        (lambda: jm.NonNegative().lmo([1.0]), "unbounded"),
        (lambda: jm.L1(-1), "`weight`"),
        (lambda: jm.SquaredL2([1, np.inf]), "`weight`"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
