import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.linalg import matrix_power, norm
from numpy.testing import assert_allclose, assert_array_equal

import jaxopt_mwu as jm

from .agents import (
    RING,
    LeastSquares,
    chebyshev_matrix,
    convex_steps,
    defw,
    history,
    metropolis,
    modulus,
    ring_edges,
    rounding,
    weighted,
)
from .objectives import distance, iterates, linear, squares
from .reference import difference

slow = pytest.mark.slow

STEPS = 10_000
TURNS = [ring_edges(10)[0::2], ring_edges(10)[1::2], [(0, 5), (5, 2)]]
CENTRES = np.array([[2, 0, 0], [0, 1, 0], [0, 0, -1], [1.6, 1, -0.6]])


def bounded_losses(x, data):
    A, b = data
    return jnp.sum(1 - jnp.exp(-((A @ x - b) ** 2) / 2))


class BoundedLosses(LeastSquares):
    """Not convex. The loss's second derivative is within 1, so `smoothness` still holds."""

    def loss(self, residuals):
        return 1 - np.exp(-(residuals**2) / 2)

    def slope(self, residuals):
        return residuals * np.exp(-(residuals**2) / 2)


class Measured:
    """What the theorems speak of, for the steps t = 1, 2, ... of a run."""

    def __init__(self, case, found, sizes, W=RING):
        self.case, self.sizes, self.diameter = case, sizes, 2 * case.radius
        self.X = np.concatenate([case.start[None], found["agents"]])
        self.Y = W @ self.X[:-1]
        self.own = case.gradients(self.Y)
        self.G = found["correction"] + self.own
        means = self.X.mean(1)
        self.values, self.gaps = case.value(means), case.gap(means[:-1])
        self.errors = norm(self.G - case.gradient(means[:-1])[:, None], axis=2).max(1)
        self.S = self.diameter * (case.smoothness * self.diameter / 2 + (self.errors / sizes).max())

    def excess(self):
        return self.values - self.case.value(self.case.minimum())

    def assert_invariants(self, tolerance):
        for points in self.X, self.Y:
            assert np.abs(points).sum(2).max() <= self.case.radius * (1 + tolerance)
        assert_allclose(self.G.mean(1), self.own.mean(1), atol=tolerance * np.abs(self.own).max())


def measured(case, power=None, fn=squares):
    solver = jm.DeFW.textbook(power) if power else jm.DeFW()
    sizes = np.arange(1, STEPS + 1) ** -power if power else convex_steps(STEPS)
    with jax.enable_x64():
        return Measured(case, history(case.problem(fn=fn), solver, STEPS), sizes)


@pytest.fixture(scope="module")
def boundary():
    return measured(LeastSquares(0.5))


@pytest.fixture(scope="module")
def interior():
    return measured(LeastSquares(2))


@pytest.fixture(scope="module")
def square_root_steps():
    return measured(BoundedLosses(), 0.5, bounded_losses)


@pytest.fixture(scope="module")
def shorter_steps():
    return measured(BoundedLosses(), 0.75, bounded_losses)


NOT_CONVEX = [pytest.param(name, marks=slow) for name in ("square_root_steps", "shorter_steps")]
RUNS = ["boundary", "interior", *NOT_CONVEX]


@pytest.fixture
def run(request):
    return request.getfixturevalue(request.param)


def spread(stack):
    return norm(stack - stack.mean(1, keepdims=True), axis=(1, 2))


def envelope_slope(series):
    """Of the greatest value still to come, on log-log axes, from step 100 on."""
    envelope = np.maximum.accumulate(series[::-1])[::-1]
    steps = np.geomspace(100, STEPS / 2, 30).astype(int)
    return np.polyfit(np.log(steps), np.log(envelope[steps - 1]), 1)[0]


def test_three_steps_by_hand(dtype):
    W, centres = np.array([[3, 1], [1, 3]]) / 4, np.array([[2, 0], [0, -1.5]], dtype)
    pair = jm.Network.from_weights(W)
    problem = jm.Decentralized(distance, np.zeros(2, dtype), centres, pair, domain=jm.L1Ball(1))
    found, atol = history(problem, jm.DeFW(), 3), rounding(dtype, 4)
    X = found["agents"]
    tracked = found["correction"][1] + W @ X[0] - centres
    assert_allclose(X[0], [[1, 0], [0, -1]], atol=atol)
    assert_allclose(tracked, [[-5 / 8, 3 / 16], [-3 / 8, 5 / 16]], atol=atol)
    assert_allclose(X[1], [[11 / 12, -1 / 12], [3 / 4, -1 / 4]], atol=atol)
    assert_allclose(X[2], [[7 / 16, -9 / 16], [19 / 48, -29 / 48]], atol=atol)
    assert_array_equal([found["reals_sent"], found["rounds"]], [[4, 8, 12], [2, 4, 6]])


@pytest.mark.parametrize("run", RUNS, indirect=True)
def test_the_steps_are_those_of_the_paper(run):
    case = run.case
    expected = defw(RING, case.gradients, case.vertices, case.start, run.sizes[:300])
    assert_allclose(run.X[1:301], expected, atol=1e-11)


@pytest.mark.parametrize("run", RUNS, indirect=True)
def test_the_agents_stay_feasible_and_track_the_mean_gradient(run):
    run.assert_invariants(1e-12)


@slow
def test_a_long_run_in_float32():
    case = LeastSquares()
    found = history(case.problem(dtype=np.float32), jm.DeFW(), STEPS)
    run = Measured(case, found, convex_steps(STEPS))
    expected = defw(RING, case.gradients, case.vertices, case.start, run.sizes[:30])
    assert_allclose(run.X[1:31], expected, atol=1e-5)
    run.assert_invariants(2e-5)
    assert run.excess()[-1] < 1e-4


@pytest.mark.parametrize("run", RUNS, indirect=True)
def test_the_consensus_errors_obey_their_recursions(run):
    P, Q, sizes = spread(run.Y), spread(run.G), run.sizes[:-1]
    rate, L, moves = modulus(RING), run.case.smoothness, norm(np.diff(run.Y, axis=0), axis=(1, 2))
    assert np.all(P[1:] <= rate * ((1 - sizes) * P[:-1] + sizes * np.sqrt(10) * run.diameter))
    assert np.all(Q[1:] <= rate * (Q[:-1] + L * moves))
    assert np.all(run.errors <= Q + L * P / np.sqrt(10))


@pytest.mark.parametrize("run", ["boundary", "interior"], indirect=True)
def test_the_consensus_errors_fall_like_the_steps(run):
    for errors in spread(run.Y), run.errors:
        assert -1.2 < envelope_slope(errors) < -0.8
        assert (errors / run.sizes)[1000:].max() < 2 * (errors / run.sizes)[:1000].max()


@pytest.mark.parametrize("run", RUNS, indirect=True)
def test_each_step_descends_as_an_inexact_frank_wolfe_step(run):
    sizes, D, L = run.sizes, run.diameter, run.case.smoothness
    allowed = sizes * (D * run.errors - run.gaps) + sizes**2 * L * D**2 / 2
    assert np.all(np.diff(run.values) <= allowed)


@pytest.mark.parametrize("run", ["boundary", "interior"], indirect=True)
def test_the_rate_on_a_convex_function(run):
    excess, t = run.excess(), np.arange(1, STEPS + 2)
    assert np.all(excess[1:] <= 4 * run.S / (t[1:] + 1))
    assert np.all(excess[:-1] <= run.gaps)


def test_the_error_after_a_long_run(boundary):
    assert 0 <= boundary.excess()[-1] < 1e-4


def test_the_rate_is_squared_for_a_minimum_inside(interior):
    case, excess, t = interior.case, interior.excess(), np.arange(1, STEPS + 2)
    convexity = np.linalg.eigvalsh(case.hessian)[0]
    room = (case.radius - np.abs(case.free).sum()) / np.sqrt(20)
    constant = max(9 * interior.S, 2 * interior.S**2 / (convexity * room**2))
    assert np.all(excess[1:] <= constant / (t[1:] + 1) ** 2)
    assert envelope_slope(excess) < -1.6


@pytest.mark.parametrize("run", NOT_CONVEX, indirect=True)
def test_the_least_gap_of_a_function_that_is_not_convex(run):
    least = {}
    for T in range(2, STEPS + 1, 2):
        sizes, least[T] = run.sizes[T // 2 : T], run.gaps[T // 2 : T].min()
        descent = run.values[T // 2] - run.values[T]
        assert least[T] <= (descent + run.S * (sizes**2).sum()) / sizes.sum()
    assert least[10_000] < least[1000] < least[100] and least[10_000] < least[100] / 5


def test_the_solution_describes_the_mean_and_not_an_agent(x64):
    case = LeastSquares()
    solution = jm.run(case.problem(), jm.DeFW(), 20)
    X = defw(RING, case.gradients, case.vertices, case.start, convex_steps(20))[-1]
    mean = X.mean(0)
    assert_allclose(solution.agents, X, atol=1e-13)
    assert_allclose(solution.x, mean, atol=1e-13)
    assert_allclose([solution.value, solution.gap], [case.value(mean), case.gap(mean)])
    assert_allclose(solution.consensus_error, norm(X - mean, axis=1).max())
    assert not solution.success


@pytest.mark.parametrize("power", [None, pytest.param(0.75, marks=slow)])
@pytest.mark.parametrize("size", [pytest.param(1, marks=slow), 5])
def test_exact_averaging_gives_frank_wolfe(size, power, x64, random):
    A, b, start = random.normal(size=(20, 6)), random.normal(size=20), np.eye(6)[2] / 2
    domain, shares = jm.L1Ball(0.8), (A.reshape(size, -1, 6), b.reshape(size, -1))
    problem = jm.Decentralized(squares, start, shares, jm.Network.complete(size), domain=domain)
    central = jm.Minimize(squares, start, (A, b), domain=domain)
    expected = iterates(central, jm.FrankWolfe.textbook(power), 40)
    found = history(problem, jm.DeFW.textbook(power), 40)["agents"]
    assert_allclose(found, np.stack([expected] * size, 1), atol=1e-13)


@pytest.mark.parametrize(
    ("ball", "dual_norm", "own_norm"),
    [
        (jm.L1Ball, lambda g: np.abs(g).max(), lambda x: np.abs(x).sum()),
        (jm.TraceBall, lambda g: norm(g, 2), lambda x: norm(x, "nuc")),
    ],
    ids=["l1", "trace"],
)
@slow
def test_the_first_step_lands_on_each_agents_vertex(ball, dual_norm, own_norm, dtype, random):
    slopes = random.normal(size=(6, 4, 3)).astype(dtype)
    slopes[:3] = 0  # so agent 1 hears of no slope
    ring, start = jm.Network.ring(6), np.zeros((4, 3), dtype)
    problem = jm.Decentralized(linear, start, slopes, ring, domain=ball(2.5))
    vertices = np.asarray(jm.run(problem, jm.DeFW(), 1).agents, float)
    mixed = np.tensordot(metropolis(ring_edges(6), 6), slopes, 1)
    for vertex, g in zip(vertices, mixed, strict=True):
        assert_allclose(np.vdot(g, vertex), -2.5 * dual_norm(g), rtol=rounding(dtype))
        assert_allclose(own_norm(vertex), 2.5 * g.any(), rtol=rounding(dtype))


@slow
@pytest.mark.parametrize("chebyshev", [False, True])
def test_several_rounds_replace_the_matrix(chebyshev, x64):
    case, network = LeastSquares(), jm.Network.ring(10).with_rounds(3, chebyshev=chebyshev)
    found = history(case.problem(network), jm.DeFW(), 50)
    W = (chebyshev_matrix if chebyshev else matrix_power)(RING, 3)
    expected = defw(W, case.gradients, case.vertices, case.start, convex_steps(50))
    assert_allclose(found["agents"], expected, atol=1e-11)
    assert_array_equal(found["rounds"], 2 * 3 * np.arange(1, 51))
    assert_array_equal(found["reals_sent"], 2 * 3 * 20 * np.arange(1, 51))


@pytest.mark.parametrize(
    ("network", "talking"),
    [
        pytest.param(jm.Network.ring(10).with_link_failures(0.5), 1, marks=slow, id="failures"),
        pytest.param(jm.Network.ring(10).pairwise(), 2 / 10, marks=slow, id="pairwise"),
        pytest.param(jm.Network.time_varying(TURNS, 10), 1, marks=slow, id="sequence"),
    ],
)
def test_a_network_that_changes(network, talking, x64):
    case, key, sizes = LeastSquares(), jax.random.key(5), convex_steps(STEPS)
    found = history(case.problem(network), jm.DeFW(), STEPS, key=key)
    W = np.asarray(jax.jit(jax.vmap(lambda step: network.to_dense(step, key)))(np.arange(STEPS)))
    expected = defw(W[:200], case.gradients, case.vertices, case.start, sizes[:200])
    assert_allclose(found["agents"][:200], expected, atol=1e-11)
    run = Measured(case, found, sizes, W)
    run.assert_invariants(1e-12)
    assert run.excess()[-1] < 1e-3
    assert_allclose(found["reals_sent"], talking * 2 * 20 * np.arange(1, STEPS + 1))
    assert_array_equal(found["rounds"], 2 * np.arange(1, STEPS + 1))


def test_a_sequence_starts_with_its_first_graph(x64):
    case, W = LeastSquares(), np.array([metropolis(edges, 10) for edges in TURNS] * 7)
    found = history(case.problem(jm.Network.time_varying(TURNS, 10)), jm.DeFW(), 21)
    expected = defw(W, case.gradients, case.vertices, case.start, convex_steps(21))
    assert_allclose(found["agents"], expected, atol=1e-12)


GOSSIPS = {
    "DeFW": (jm.DeFW(), 2),
    "DPG": (jm.DPG(0.3), 1),
    "PGExtra": (jm.PGExtra(0.3), 1),
    "HardThresholding": (jm.HardThresholding(0.3, sparsity=2), 2),
}


@pytest.mark.parametrize("name", GOSSIPS)
@pytest.mark.parametrize(
    ("size", "rounds", "chebyshev"),
    [
        (14, 1, False),
        pytest.param(40, 1, False, marks=slow),
        pytest.param(14, 2, False, marks=slow),
        pytest.param(260, 3, True, marks=slow),
    ],
)
def test_news_travels_one_hop_a_round(name, size, rounds, chebyshev, x64, random):
    (solver, gossips), centres = GOSSIPS[name], random.normal(size=(size, 3))
    path = jm.Network.grid(1, size).with_rounds(rounds, chebyshev=chebyshev)

    def agents(centres):
        # On a round ball the vertex follows the gradient's least change.
        problem = jm.Decentralized(distance, np.zeros(3), centres, path, domain=jm.L2Ball(2))
        return history(problem, solver, 3)["agents"]

    differs = (agents(centres) != agents(centres + np.eye(size)[:, :1])).any(2)
    # The first gossip of all comes before any gradient.
    reach = rounds * (gossips * np.arange(1, 4) - 1)
    assert_array_equal(differs, np.arange(size) <= reach[:, None])


def distances(x, centres):
    return distance(x["w"], centres["w"]) + distance(x["b"], centres["b"])


@slow
def test_a_message_holds_every_leaf(random):
    centres = {"w": random.normal(size=(4, 2, 3)), "b": random.normal(size=4)}
    start, ring = {"w": np.zeros((2, 3)), "b": 0.0}, jm.Network.ring(4).with_rounds(3)
    problem = jm.Decentralized(distances, start, centres, ring, domain=jm.L2Ball(1))
    solution = jm.run(problem, jm.DeFW(), 5)
    assert solution.stats == {"reals_sent": 5 * 2 * 3 * 7, "rounds": 5 * 2 * 3}
    flat = np.column_stack([centres["b"], centres["w"].reshape(4, 6)])
    W = matrix_power(metropolis(ring_edges(4), 4), 3)
    expected = defw(W, lambda X: X - flat, against, 0 * flat, convex_steps(5))[-1]
    assert_allclose(solution.agents["b"], expected[:, 0], atol=1e-4)
    assert_allclose(solution.agents["w"], expected[:, 1:].reshape(4, 2, 3), atol=1e-4)


@slow
def test_the_count_of_reals_goes_on_past_the_digits_of_float32():
    problem = jm.Decentralized(
        distance, np.zeros(101), np.eye(2, 101), jm.Network.ring(2), domain=jm.L1Ball(1)
    )
    stats = jm.run(problem, jm.DeFW(), 400_000).stats
    assert stats == {"reals_sent": 400_000 * 202, "rounds": 800_000}


@pytest.mark.parametrize(
    "solver",
    [
        jm.DeFW(),
        jm.SparsifiedDeFW(selection="random", rounds=2),
        jm.DPG(),
        jm.PGExtra(),
        jm.HardThresholding(sparsity=4, broadcast=True),
    ],
    ids=lambda solver: type(solver).__name__,
)
@slow
def test_resuming_is_exact(solver):
    network = jm.Network.time_varying(TURNS, 10).with_link_failures(0.2)
    problem, key = LeastSquares().problem(network, np.float32), jax.random.key(3)
    whole = jm.run(problem, solver, 14, key=key)
    first = jm.run(problem, solver, 7, key=key)
    second = jm.run(problem, solver, 7, state=first.state)
    assert_array_equal(second.agents, whole.agents)
    assert second.stats == whole.stats
    other = jm.run(problem, solver, 14, key=jax.random.key(4))
    assert not np.array_equal(other.agents, whole.agents)


def against(G):
    """The vertices of the unit Euclidean ball."""
    return -G / norm(G, axis=1, keepdims=True)


def on_a_ball(centres, network):
    return jm.Decentralized(distance, np.zeros(3), centres, network, domain=jm.L2Ball(1))


def test_each_step_sees_its_batch_and_the_certificate_does_not(x64, random):
    batches, problem = random.normal(size=(12, 4, 3)), on_a_ball(CENTRES, jm.Network.ring(4))
    solution, turn = jm.run(problem, jm.DeFW(), 12, batches=batches), iter(batches)
    W = metropolis(ring_edges(4), 4)
    X = defw(W, lambda X: X - next(turn), against, 0 * CENTRES, convex_steps(12))[-1]
    assert_allclose(solution.agents, X, atol=1e-12)
    assert_allclose(solution.value, ((X.mean(0) - CENTRES) ** 2).sum() / 8)
    with pytest.raises(ValueError, match=r"`batches\[k\]` needs the 4 agents on axis 0"):
        jm.run(problem, jm.DeFW(), 12, batches=batches[:, :3])


@pytest.mark.parametrize(
    "kind", ["step size", *(pytest.param(k, marks=slow) for k in ("edges", "matrix", "sparse"))]
)
def test_the_derivative_of_a_run(kind, x64, random):
    size = 40 if kind == "sparse" else 5
    edges, weights = ring_edges(size), random.uniform(0.2, 0.4, size)
    centres, probe = random.normal(size=(2, size, 3))
    direction, W = random.normal(size=size), weighted(edges, weights, size)

    def probed(network, step_size=0.3):
        return jnp.vdot(probe, jm.run(on_a_ball(centres, network), jm.DeFW(step_size), 6).agents)

    def reference(weights, step_size=0.3):
        W = weighted(edges, weights, size)
        X = defw(W, lambda X: X - centres, against, 0 * centres, [step_size] * 6)
        return np.vdot(probe, X[-1])

    def slope(fn, at):
        return np.asarray(jax.jit(jax.grad(fn))(at))

    expected = difference(reference, weights, direction, 1e-6)
    if kind == "step size":
        found = slope(lambda step_size: probed(jm.Network.from_weights(W), step_size), 0.3)
        expected = difference(lambda step_size: reference(weights, step_size), 0.3, 1, 1e-6)
    elif kind == "matrix":
        in_matrix = slope(lambda W: probed(jm.Network.from_weights(W)), W)
        assert_allclose(in_matrix, in_matrix.T)
        assert not np.diag(in_matrix).any()
        found = np.vdot(in_matrix, weighted(edges, direction, size) - np.eye(size))
    else:
        found = slope(lambda w: probed(jm.Network.from_edges(edges, size, w)), weights) @ direction
    assert_allclose(found, expected, rtol=1e-6)


def on_the_simplex(centres, network):
    return jm.Decentralized(distance, np.ones(3) / 3, centres, network, domain=jm.Simplex())


def test_four_agents_on_a_ring_all_reach_the_projection_of_their_mean():
    solution = jm.solve(on_the_simplex(CENTRES, jm.Network.ring(4)), jm.DeFW())
    assert solution.success
    assert_allclose(solution.agents, [[0.7, 0.3, 0]] * 4, atol=3e-3)
    assert solution.stats["rounds"] == 2 * solution.num_steps


def test_two_separate_pairs_are_refused():
    with pytest.raises(ValueError, match="disconnected"):
        on_the_simplex(CENTRES, jm.Network.from_edges([(0, 1), (2, 3)], 4))


def test_an_even_ring_mixes_only_if_agents_keep_some_weight():
    with pytest.raises(ValueError, match="eigenvalue -1"):
        on_the_simplex(CENTRES, jm.Network.from_weights(weighted(ring_edges(4), [0.5] * 4, 4)))
    assert_allclose(1 - jm.Network.ring(4).spectral_gap, 1 / 3)


def test_one_agent_finds_the_centralised_answer_and_sends_nothing():
    problem = on_the_simplex(np.array([[0.9, 0.5, -0.4]]), jm.Network.from_weights([[1]]))
    solution = jm.solve(problem, jm.DeFW())
    assert_allclose([*solution.x, solution.value], [0.7, 0.3, 0, 0.12], atol=3e-3)
    assert solution.consensus_error == 0 and solution.stats["reals_sent"] == 0


def test_a_ring_of_two_counts_its_one_link_once():
    assert_array_equal(jm.Network.ring(2).mix([0, 10]), [5, 5])


def test_weights_that_would_agree_on_the_wrong_mean_are_refused():
    with pytest.raises(ValueError, match="columns do not sum to 1"):
        jm.Network.from_weights([[0.9, 0.1], [0.4, 0.6]])


def test_what_frank_wolfe_steps_cannot_do_is_refused():
    ring = jm.Network.ring(4)
    with pytest.raises(ValueError, match="`step_size` of DeFW must be at most 1"):
        jm.DeFW(1.5)
    with pytest.raises(ValueError, match="unbounded"):
        jm.run(
            jm.Decentralized(distance, np.ones(3), CENTRES, ring, domain=jm.Reals()), jm.DeFW(), 1
        )
    with pytest.raises(TypeError, match="Decentralized"):
        jm.run(jm.Minimize(distance, np.ones(3), CENTRES[0], domain=jm.Simplex()), jm.DeFW(), 1)
