"""What the driver gives to any solver and any problem, shown on ones that a user might write."""

from typing import Any

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxopt_mwu as jm

from .reference import G, assert_certified


class Nearest(jm.Problem):
    """min |x - args|**2 / 2, over a dictionary of arrays."""

    args: Any
    x0: Any
    y0: None = None

    def certify(self, x, y):
        squared = sum(jnp.sum(r**2) for r in jax.tree.leaves(self.optimality(x, y)))
        return squared / 2, jnp.sqrt(squared)

    def optimality(self, x, y):
        return jax.tree.map(jnp.subtract, x, self.args), None


class Descent(eqx.Module):
    """Not a subclass of `Solver`: the methods are enough."""

    step_size: float
    noise: float = 0.0

    def init(self, problem, key=None):
        return problem.x0, key

    def step(self, problem, state):
        x, key = state
        gradient, _ = problem.optimality(x, None)
        if key is not None:
            key, draw = jax.random.split(key)
            gradient = jax.tree.map(lambda g: g + self.noise * jax.random.normal(draw), gradient)
        return jax.tree.map(lambda x, g: x - self.step_size * g, x, gradient), key

    def point(self, problem, state):
        return state[0], None


def nearest(target=1.0, size=2):
    return Nearest({"w": target * jnp.ones(size)}, {"w": jnp.zeros(size)})


def test_a_users_problem_and_solver_get_solve_and_derivatives():
    solution = jm.solve(nearest(), Descent(0.5))
    assert solution.success and solution.y is None
    assert_allclose(solution.x["w"], 1, atol=1e-4)
    cube = jax.hessian(lambda t: jm.solve(nearest(t**3), Descent(0.5)).x["w"][0])
    assert_allclose(jax.vmap(cube)(jnp.array([1.0, 2.0])), [6, 12], rtol=1e-5)


def test_a_users_problem_needs_a_solver():
    with pytest.raises(TypeError, match="`solver`"):
        jm.solve(nearest())
    with pytest.raises(TypeError, match="MatrixGame"):
        jm.solve(nearest(), jm.PathFollowing())


def test_divergence_is_named():
    solution = jm.solve(nearest(), Descent(5.0), strict=False)
    assert solution.status == jm.Status.diverged and solution.num_steps < 200
    assert solution.x["w"].tolist() == [0, 0]
    assert jm.run(nearest(), Descent(5.0), 200).status == jm.Status.diverged


class WithRay(jm.Solution):
    ray: Any


class Downhill(Nearest):
    """Unbounded wherever a point beyond 5 is found."""

    solution_type = WithRay

    def assess(self, x, y):
        verdict = jm.Status.where(x["w"][0] > 5, jm.Status.unbounded, jm.Status.max_steps_reached)
        return super().assess(x, y)._replace(verdict=verdict)

    def extras(self, x, y):
        return {"ray": jnp.sign(x["w"])}


def test_a_verdict_does_not_raise():
    solution = jm.solve(Downhill({"w": jnp.array([10.0])}, {"w": jnp.zeros(1)}), Descent(0.1))
    assert solution.status == jm.Status.unbounded and not solution.success
    assert (solution.value, solution.ray) == (-np.inf, 1) and np.isnan(solution.x["w"])


@pytest.mark.parametrize("steps", [0, 7, 100, 101])
def test_run_and_its_derivative_in_the_step_size(steps):
    def final(size):
        return jm.run(nearest(), Descent(size), steps).x["w"][0]

    expected = 1 - 0.99**steps, steps * 0.99 ** (steps - 1)
    assert_allclose(jax.value_and_grad(final)(0.01), expected, rtol=1e-4)


@pytest.mark.parametrize(("steps", "every"), [(10, 3), (101, 1), (205, 41), (2, 5)])
def test_traces(steps, every):
    solution = jm.run(nearest(size=1), Descent(0.01), steps, trace_every=every)
    distances = 0.99 ** np.arange(every, steps + 1, every)
    assert_allclose(
        [solution.trace["gap"], solution.trace["value"]], [distances, distances**2 / 2], rtol=1e-4
    )
    assert_allclose(solution.gap, 0.99**steps, rtol=1e-4)
    assert solution.num_steps == steps and not solution.success


def test_batches_feed_the_steps_and_not_the_certificate():
    batches = {"w": jnp.arange(47.0)[:, None]}
    options = {"batches": batches, "trace_every": 4, "trace_fn": lambda _, state: state[0]["w"][0]}
    solution = jm.run(nearest(size=1), Descent(1.0), 47, **options)
    assert (solution.trace.tolist(), solution.gap) == (list(range(3, 47, 4)), 45)
    with pytest.raises(ValueError, match="`batches`"):
        jm.run(nearest(size=1), Descent(1.0), 46, batches=batches)
    with pytest.raises(TypeError, match="`batches`"):
        jm.run(jm.MatrixGame(G), jm.OptimisticMWU(), 1, batches=G[None])


def test_a_state_resumes_a_random_run_exactly():
    problem, solver, key = nearest(), Descent(0.1, noise=1.0), jax.random.key(0)
    half = jm.run(problem, solver, 20, key=key)
    resumed = jm.run(problem, solver, 20, state=half.state)
    chex.assert_trees_all_equal(resumed.x, jm.run(problem, solver, 40, key=key).x)


def test_run_is_the_bare_scan_and_refuses_a_foreign_state():
    game, solver = jm.MatrixGame(G), jm.PredictiveRegretMatching()
    state, _ = jax.lax.scan(lambda s, _: (solver.step(game, s), None), solver.init(game), length=9)
    solution = jm.run(game, solver, 9)
    chex.assert_trees_all_close(solver.point(game, state), (solution.x, solution.y), rtol=1e-6)
    with pytest.raises(ValueError, match="`state`"):
        jm.run(game, jm.OptimisticMWU(), 9, state=state)


def test_reverse_memory_grows_like_the_square_root():
    def memory(steps):
        gradient = jax.grad(lambda size: jm.run(nearest(size=10_000), Descent(size), steps).value)
        return jax.jit(gradient).lower(0.01).compile().memory_analysis().temp_size_in_bytes

    assert memory(10_000) < 20e6
    assert memory(40_000) < 2.5 * memory(10_000)


def test_max_steps_is_exact_for_each_member():
    def steps(limit):
        return jm.solve(nearest(), Descent(1e-3), max_steps=limit).num_steps

    assert jax.vmap(steps)(jnp.array([0, 5, 37, 500])).tolist() == [0, 5, 37, 500]
    negative = jax.jit(lambda limit: jm.solve(nearest(), Descent(0.5), max_steps=limit))(-1)
    assert negative.status == jm.Status.invalid_input


def test_warm_starts_save_steps(random):
    A = random.uniform(-1, 1, (30, 40)).astype(np.float32)
    cold = jm.solve(jm.MatrixGame(A))
    assert jm.solve(jm.MatrixGame(A), warm_start=cold).num_steps <= 2
    A += 1e-3 * random.normal(size=A.shape).astype(np.float32)
    warm = jm.solve(jm.MatrixGame(A), warm_start=cold)
    assert_certified(A, warm)
    assert warm.num_steps < cold.num_steps
    failed = jm.solve(jm.MatrixGame(A), warm_start=(np.nan * cold.x, cold.y))
    assert_certified(A, failed)


def test_new_values_compile_nothing(compilations):
    def solve(A, temperature, step_size, **options):
        game = jm.MatrixGame(A, temperature=temperature)
        jm.solve(game, jm.OptimisticMWU(step_size), **options)
        jm.run(game, jm.OptimisticMWU(step_size), 5)

    solve(G, 1.0, 0.1, rtol=1e-3)
    compilations.clear()
    solve(2 * G, 2, np.float32(0.05), rtol=1e-4, atol=1e-6, max_steps=5000)
    assert not compilations


@pytest.mark.parametrize(
    "call",
    [
        lambda t: jm.solve(nearest(t), Descent(0.1), progress=True).value,
        lambda t: jm.run(nearest(t), Descent(0.1), 300, progress=True).value,
        jax.grad(
            lambda t: jm.run(nearest(t), Descent(0.1), 300, trace_every=3, progress=True).value
        ),
        lambda t: jax.vmap(lambda t: jm.solve(nearest(t), Descent(0.1), progress=True).value)(
            jnp.full(3, t)
        ),
    ],
    ids=["solve", "run", "grad", "vmap"],
)
def test_each_call_shows_one_finished_bar(call, capsys):
    for _ in range(2):
        jax.block_until_ready(call(1.0))
        jax.effects_barrier()
        shown = capsys.readouterr().err
        assert shown.count("\n") == 1 and "100%" in shown and "gap=" in shown


def test_printing_gives_a_short_summary(random):
    text = repr(jm.solve(jm.MatrixGame(random.uniform(-1, 1, (30, 40)).astype(np.float32))))
    assert "within the tolerance" in text and "gap" in text and len(text) < 400
