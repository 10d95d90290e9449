"""Several CPU devices and several processes. Each test starts its own."""

import socket

import numpy as np
import pytest
from numpy.testing import assert_allclose

from .processes import finish, run_python, start_python

FOUR = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
TOOLS = r"""
import re
from jax.sharding import Mesh, NamedSharding, PartitionSpec
import equinox as eqx

mesh, random = Mesh(np.array(jax.devices()), "d"), np.random.default_rng(0)
by_rows = NamedSharding(mesh, PartitionSpec("d"))
A, b = np.float32(random.normal(size=(60, 20))), np.float32(random.normal(size=60))
ring = jm.Network.ring(12)

def lasso(network=ring, mesh=None, b=b):
    return jm.DistributedLasso(A, b, network, radius=0.5, mesh=mesh)

def messages(fn, *args):
    "The kind and the number of entries of everything that passes between devices."
    arrays, rest = eqx.partition(args, eqx.is_array)
    text = jax.jit(lambda a: fn(*eqx.combine(a, rest))).lower(arrays).compile().as_text()
    found = re.findall(r"= (.*?) (all-gather|all-reduce|all-to-all|collective-permute)\(", text)
    return [
        (kind, int(np.prod([int(n) for n in re.findall(r"\d+", shape)])))
        for result, kind in found
        for shape in re.findall(r"\[([\d,]*)\]", result)
    ]
"""


def test_defw_exchanges_only_the_rows_of_neighbours():
    run_python(
        TOOLS,
        """
        problem, solver = lasso(mesh=jax.make_mesh((4,), ("agents",))), jm.DeFW()
        found = jm.run(problem, solver, 30)
        np.testing.assert_allclose(found.agents, jm.run(lasso(), solver, 30).agents, atol=1e-6)
        assert [shard.data.shape for shard in found.agents.addressable_shards] == [(3, 20)] * 4
        # Two gossips, each with one row to either side.
        assert messages(solver.step, problem, found.state) == [("collective-permute", 20)] * 4
        """,
        **FOUR,
    )


@pytest.mark.slow
def test_all_solvers_and_networks_give_the_same_iterates_on_four_devices():
    run_python(
        TOOLS,
        """
        square = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
        for network, solver, devices in [
            (jm.Network.erdos_renyi(12, 0.3).with_link_failures(0.3), jm.DeFW(), mesh),
            (jm.Network.star(12).with_rounds(4, chebyshev=True), jm.PGExtra(), square),
            (jm.Network.complete(12).pairwise(), jm.DPG(), mesh),
            (jm.Network.grid(3, 4), jm.SparsifiedDeFW(selection="random"), mesh),
            (jm.Network.star(60), jm.HardThresholding(sparsity=3, broadcast=True), mesh),
            (jm.Network.ring(5), jm.DeFW(), mesh),
            (jm.Network.ring(10), jm.AcceleratedTracking(), mesh),
        ]:
            one, four = (jm.run(lasso(network, m), solver, 20) for m in (None, devices))
            np.testing.assert_allclose(four.agents, one.agents, atol=1e-5)
            assert four.stats["reals_sent"] == one.stats["reals_sent"]

        seen = np.arange(200) % 13, np.arange(200) % 17, np.sin(np.arange(200)), (13, 17)
        one, four = (
            jm.run(jm.MatrixCompletion(*seen, radius=5, network=ring, mesh=m), jm.DeFW(), 5)
            for m in (None, mesh)
        )
        np.testing.assert_allclose(four.x.to_dense(), one.x.to_dense(), atol=1e-4)
        """,
        **FOUR,
    )


@pytest.mark.slow
def test_answers_and_derivatives_on_four_devices():
    run_python(
        TOOLS,
        """
        centres = np.float32([[2, 0, 0], [0, 1, 0], [0, 0, -1], [1.6, 1, -0.6]])
        fn, four = lambda x, c: jnp.sum((x - c) ** 2) / 2, jm.Network.ring(4)
        problem = jm.Decentralized(fn, [1, 1, 1], centres, four, domain=jm.Simplex(), mesh=mesh)
        np.testing.assert_allclose(jm.solve(problem).agents, [[0.7, 0.3, 0]] * 4, atol=1e-5)

        def implicit(b, mesh):
            return jm.solve(lasso(ring, mesh, b)).x @ np.arange(20.0)

        def unrolled(weights, mesh):
            network = jm.Network.from_edges(ring.links, 12, weights)
            return jm.run(lasso(network, mesh), jm.DPG(0.02), 10).value

        for loss, at in (implicit, b), (unrolled, np.full(12, 0.3, "f")):
            one, four = (jax.grad(loss)(at, m) for m in (None, mesh))
            np.testing.assert_allclose(four, one, atol=1e-3 * abs(one).max())
        """,
        **FOUR,
    )


@pytest.mark.slow
def test_a_sharded_game_and_a_sharded_batch_are_not_gathered():
    run_python(
        TOOLS,
        """
        def solve(A):
            return jm.solve(jm.MatrixGame(A), rtol=1e-3)

        def gap(A, x, y):
            return (A @ np.float64(y)).max() - (np.float64(x) @ A).min()

        game = np.float32(random.normal(size=(4400, 1000)))
        rows = jax.device_put(game, by_rows)
        assert max(size for _, size in messages(solve, rows)) <= 4400
        found = solve(rows)
        assert gap(game, found.x, found.y) <= 1.01 * found.tolerance

        games = np.float32(random.normal(size=(512, 20, 20)))
        batch, solve_all = jax.device_put(games, by_rows), jax.jit(jax.vmap(solve))
        assert {size for _, size in messages(solve_all, batch)} <= {1}
        found = solve_all(batch)
        assert found.x.sharding.is_equivalent_to(by_rows, 2)
        gaps = list(map(gap, games, np.asarray(found.x), np.asarray(found.y)))
        assert (gaps <= 1.01 * np.asarray(found.tolerance)).all()
        """,
        **FOUR,
    )


def test_meshes_that_cannot_work_are_refused():
    run_python(
        TOOLS,
        """
        import pytest

        with pytest.raises(TypeError, match="Mesh"):
            lasso(ring, jax.devices())
        explicit = NamedSharding(jax.make_mesh((4,), ("d",)), PartitionSpec("d"))
        with pytest.raises(ValueError, match="explicit axes"):
            jm.MatrixGame(jax.device_put(A, explicit))
        """,
        **FOUR,
    )


@pytest.mark.slow
def test_two_processes_give_the_same_iterates(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    joining = f"""
        import os
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(
            "{address}", 2, int(os.environ["RANK"]), coordinator_bind_address="{address}",
            cluster_detection_method="deactivate",
        )
        """
    work = f"""
        from jax.experimental.multihost_utils import process_allgather

        # Each process hands over only its own agents' rows.
        mine = slice(6 * jax.process_index(), 6 * jax.process_index() + 6)
        local = A.reshape(12, 5, 20)[mine], b.reshape(12, 5)[mine]
        data = jax.make_array_from_process_local_data(by_rows, local)
        fn = lambda x, rows: jnp.sum((rows[0] @ x - rows[1]) ** 2) / 2
        problem = jm.Decentralized(fn, np.zeros(20), data, ring, domain=jm.L1Ball(0.5), mesh=mesh)
        stepped, solved = jm.run(problem, jm.DeFW(), 30), jm.solve(problem)
        assert len(stepped.agents.addressable_shards) == 2 and "within" in str(solved)
        np.savez(
            {str(tmp_path)!r} + f"/{{jax.process_index()}}",
            together=process_allgather(stepped.agents, tiled=True),
            alone=jm.run(lasso(), jm.DeFW(), 30).agents,
            solved=solved.x,
            pooled=jm.solve(lasso().pooled).x,
        )
        jax.distributed.shutdown()
        """
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    processes = [start_python(joining, TOOLS, work, RANK=rank, **settings) for rank in "01"]
    try:
        for process in processes:
            finish(process)
    finally:
        for process in processes:
            process.kill()
    for rank in "01":
        saved = np.load(tmp_path / f"{rank}.npz")
        assert_allclose(saved["together"], saved["alone"], atol=1e-6)
        assert_allclose(saved["solved"], saved["pooled"], atol=1e-4)
