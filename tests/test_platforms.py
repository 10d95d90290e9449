"""Batching, sharding and lowering. Tests that could hang or need devices get their own process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxopt_mwu as jm
from jaxopt_mwu.core.batching import when
from jaxopt_mwu.core.chunks import in_chunks
from jaxopt_mwu.geometry.simplex import project_simplex

from .objectives import distance
from .processes import run_python
from .reference import assert_certified


@pytest.mark.parametrize(
    ("shape", "devices"), [((256, 20, 20), 1), ((4, 100, 100), 1), ((256, 20, 20), 2)]
)
@pytest.mark.slow
def test_two_batched_layers_do_not_hang(shape, devices):
    run_python(
        f"""
        layer = jax.vmap(lambda A: jm.solve(jm.MatrixGame(A)).value)
        both = jax.jit(lambda a, b: layer(a) + layer(b))
        # Duplicated rows bring in the LU factorisation too.
        games = np.random.default_rng(0).normal(size={shape}).astype(np.float32)
        games[:, 1::2] = games[:, ::2]
        for _ in range(10):
            assert np.abs(both(games, -games.transpose(0, 2, 1))).max() < 1e-4
        """,
        JAX_NUM_CPU_DEVICES=str(devices),
        JAX_PLATFORMS="cpu",
    )


def test_sharded_input_stays_sharded():
    run_python(
        """
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        by_first_axis = NamedSharding(Mesh(np.array(jax.devices()), "d"), PartitionSpec("d"))
        random = np.random.default_rng(0)
        games = jax.device_put(random.normal(size=(8, 6, 6)).astype(np.float32), by_first_axis)
        batch = jax.jit(jax.vmap(lambda A: jm.solve(jm.MatrixGame(A))))(games)
        assert batch.success.all() and batch.x.sharding.is_equivalent_to(by_first_axis, 2)
        A = jax.device_put(random.normal(size=(64, 40)).astype(np.float32), by_first_axis)
        game = jm.MatrixGame(A)
        assert game.payoffs.matrix.matrix.sharding.is_equivalent_to(by_first_axis, 2)
        assert jm.solve(game, jm.RestartedPrimalDual()).success
        """,
        JAX_NUM_CPU_DEVICES="2",
        JAX_PLATFORMS="cpu",
    )


def test_nested_and_uneven_batches(random):
    games = random.normal(size=(43, 20, 20)).astype(np.float32)
    temperatures = np.float32([1, 0.1, 0.01])

    def solve(A, temperature):
        return jm.solve(jm.MatrixGame(A, temperature=temperature))

    grid = jax.vmap(jax.vmap(solve, (0, None)), (None, 0))(games, temperatures)
    for index, temperature in enumerate(temperatures):
        assert_certified(games, jax.tree.map(lambda a, i=index: a[i], grid), float(temperature))


@pytest.mark.parametrize("size", [0, 1, 7, 12])
@pytest.mark.parametrize("flops", [None, 25_000, 10**6])
def test_chunks_keep_the_order(size, flops):
    found = jax.vmap(lambda a, b: in_chunks(lambda: a * b, flops), (0, None))(jnp.arange(size), 3)
    assert found.tolist() == list(range(0, 3 * size, 3))


def test_when_is_per_member():
    found = jax.vmap(lambda a: when(a > 0, lambda: jnp.log(a), a))(jnp.array([-2.0, np.e]))
    assert_allclose(found, [-2, 1], rtol=1e-6)


@pytest.mark.parametrize(("size", "temperature"), [(8, None), (600, None), (200, 0.1)])
def test_lowers_for_cuda_in_full_precision_without_callbacks(size, temperature):
    def loss(A):
        return jm.solve(jm.MatrixGame(A, temperature=temperature)).x[0]

    games = jax.ShapeDtypeStruct((2, size, size), np.float32)
    text = (
        jax.jit(jax.vmap(jax.grad(loss))).trace(games).lower(lowering_platforms=("cuda",)).as_text()
    )
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in p or "lhs_precision_type = f32" in p for p in products)
    assert "callback" not in text


@pytest.mark.slow
def test_works_inside_shard_map():
    run_python(
        """
        from jax.sharding import Mesh, PartitionSpec

        def loss(A):
            game = jm.MatrixGame(A)
            unrolled = jm.run(game, jm.RestartedPrimalDual(), 20).value
            fit = jm.Minimize(lambda x, A: jnp.sum((A @ x) ** 2), A[0], A, domain=jm.Simplex())
            fitted = jm.solve(fit).x[0] + jm.run(fit, jm.FrankWolfe(), 3).value
            pair = jm.Saddle(lambda x, y, A: x @ x + x @ A @ y - y @ y + x[0], A[0], A[1], A)
            fitted += jm.solve(pair).x[0] + jm.run(pair, jm.GAPD(), 3).value
            return jm.solve(game).x[0] + unrolled + fitted + jm.play(jm.Hedge(), A).regret

        games = np.float32([[[4, -1], [-2, 3]], [[1, -2], [0, 3]]])
        gradient, spec = jax.vmap(jax.grad(loss)), PartitionSpec("d")
        mesh = Mesh(np.array(jax.devices()), "d")
        sharded = jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=spec, out_specs=spec))
        np.testing.assert_allclose(sharded(games), jax.jit(gradient)(games), atol=1e-4)
        """,
        JAX_NUM_CPU_DEVICES="2",
        JAX_PLATFORMS="cpu",
    )


@pytest.mark.parametrize("shape", [(3, 9), (600, 600)])
@pytest.mark.parametrize("temperature", [None, 0.1])
def test_traces_under_strict_promotion(shape, temperature):
    gradient = jax.grad(lambda A: jm.solve(jm.MatrixGame(A, temperature=temperature)).log_x[0])
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(gradient, jax.ShapeDtypeStruct(shape, np.float32)).shape == shape


@pytest.mark.parametrize(
    ("solver", "domain", "regularizer"),
    [
        (None, jm.Simplex(), jm.NegativeEntropy(0.1)),
        (jm.PairwiseFrankWolfe(), jm.L1Ball(1), None),
        (jm.FrankWolfe(), jm.TraceBall(1), None),
        (jm.MirrorDescent(), jm.Spectrahedron(), jm.SquaredL2(1)),
        (jm.DualAveraging(mirror=jm.AdaptiveDiagonal()), jm.Box(0, 1), jm.L1(1)),
    ],
)
def test_minimize_lowers_for_cuda_under_strict_promotion(solver, domain, regularizer):
    def loss(centre):
        problem = jm.Minimize(distance, 0 * centre, centre, domain=domain, regularizer=regularizer)
        return jm.solve(problem, solver).x[0, 0]

    centres = jax.ShapeDtypeStruct((2, 64, 64), np.float32)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        traced = jax.jit(jax.vmap(jax.grad(loss))).trace(centres)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in p or "lhs_precision_type = f32" in p for p in products)
    assert "callback" not in text


@pytest.mark.parametrize("solver", [None, jm.Restarted(jm.Anderson(jm.GAPD())), jm.Extragradient()])
@pytest.mark.slow
def test_saddle_lowers_for_cuda_under_strict_promotion(solver):
    def loss(c):
        domains = {"x_domain": jm.L2Ball(1), "y_domain": jm.Simplex()}
        problem = jm.Saddle(lambda x, y, c: distance(x, c) + jnp.sum(x * y), c, c, c, **domains)
        return jm.solve(problem, solver).x[0]

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        traced = jax.jit(jax.vmap(jax.grad(loss))).trace(jax.ShapeDtypeStruct((2, 64), np.float32))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in p or "lhs_precision_type = f32" in p for p in products)
    assert "callback" not in text


def test_the_objective_is_multiplied_in_full_precision_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    def solve(A):
        return jm.solve(jm.Minimize(lambda x, A: jnp.sum((A @ x) ** 2), A[0], A)).x

    traced = jax.jit(jax.vmap(solve)).trace(jax.ShapeDtypeStruct((2, 8, 8), np.float32))
    lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    assert all("HIGHEST" in p or "precision_type = f32" in p for p in lines if "dot_general" in p)


def test_the_paths_for_an_accelerator_give_the_same_answers(monkeypatch, random):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    v = np.float32(np.append(random.normal(size=300).round(1), -np.inf))  # with ties
    mobility = np.float32(10 ** random.uniform(-2, 2, 301))
    z = np.float64(jax.jit(lambda: project_simplex(v, mobility, mobility))())
    threshold = np.median(((v - z) / mobility)[z > 0])
    assert_allclose(z, np.maximum(v - mobility * threshold, 0), atol=1e-5)
    assert_allclose(z.sum(), 1, atol=1e-5)
    A = random.normal(size=(33, 47))
    assert_certified(A, jm.solve(jm.MatrixGame(A), jm.RestartedPrimalDual()))
