import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxopt_mwu as jm
from jaxopt_mwu.core.summation import Mean

from .reference import difference


def after(losses, step_size=1.0, prior=None):
    learner = jm.Hedge(step_size)
    return learner.weights(jm.play(learner, losses, prior).state)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [(jm.MultiplicativeWeights, [1 / 6, 1 / 3, 1 / 2]), (jm.Hedge, [0.186324, 0.307196, 0.506480])],
)
def test_one_step(rule, expected, dtype):
    learner = rule(0.5)
    weights = learner.weights(learner.update(learner.init(3), [1, 0, -1]))
    assert weights.dtype == dtype
    assert_allclose(weights, expected, atol=1e-6)


def hard_losses(learner, kind, low, random, dtype, rounds=300, experts=8):
    if kind == "random":
        return random.uniform(low, 1, (rounds, experts)).astype(dtype)
    if kind == "one good expert":
        return np.tile(np.where(np.arange(experts) == 0, low, 1), (rounds, 1)).astype(dtype)

    def punish_the_heavier_half(state, _):
        ranks = jnp.argsort(jnp.argsort(learner.weights(state)))
        loss = jnp.where(ranks >= experts // 2, 1, low).astype(dtype)
        return learner.update(state, loss), loss

    return np.asarray(
        jax.lax.scan(punish_the_heavier_half, learner.init(experts), length=rounds)[1]
    )


@pytest.mark.parametrize("kind", ["random", "one good expert", "adaptive"])
@pytest.mark.parametrize("size", [0.02, 0.5])
def test_regret_bounds_hold_at_every_prefix(kind, size, random, dtype):
    def totals(learner, low, sign=1):
        losses = sign * hard_losses(learner, kind, low, random, dtype)
        paid = np.sum(jm.play(learner, losses).weights * losses, axis=1, keepdims=True)
        return (
            np.cumsum(paid, 0, float),
            np.cumsum(losses, 0, float),
            np.cumsum(losses**2, 0, float),
        )

    start, linear = np.log(8) / size, jm.MultiplicativeWeights(size)
    ours, theirs, squares = totals(linear, -1)
    assert np.all(ours <= theirs + size * squares + start)
    ours, theirs, _ = totals(linear, 0)
    assert np.all(ours <= (1 + size) * theirs + start)
    ours, theirs, _ = totals(linear, 0, sign=-1)
    assert np.all(-ours >= (1 - size) * -theirs - start)
    ours, theirs, _ = totals(jm.Hedge(size), -1)
    assert np.all(ours <= theirs + start + size * np.arange(1, 301)[:, None] * 2**2 / 8)


def test_default_step_sizes(random):
    losses = random.uniform(-1, 1, (300, 8)).astype(np.float32)
    tuned = jm.Hedge(np.sqrt(8 * np.log(8) / 300) / np.ptp(losses))
    assert_allclose(
        jm.play(jm.Hedge(), 50 * losses).weights, jm.play(tuned, losses).weights, rtol=1e-4
    )
    tuned = jm.MultiplicativeWeights(np.sqrt(np.log(8) / 300))
    found = jm.play(jm.MultiplicativeWeights(), losses)
    assert_allclose(found.weights, jm.play(tuned, losses).weights, rtol=1e-4)
    assert found.regret <= 2 * np.sqrt(300 * np.log(8))


@pytest.mark.parametrize("rule", [jm.Hedge, jm.MultiplicativeWeights])
@pytest.mark.parametrize("losses", [[[1.0], [0.0]], [[9.0] * 50], [[0.0, 0.0]]])
def test_defaults_survive_one_expert_one_round_and_equal_losses(rule, losses):
    assert jm.play(rule(), losses).regret == 0


def test_an_infinite_loss_rules_an_expert_out():
    losses = jnp.array([[0, np.inf, np.log(3)]])
    assert_allclose(after(losses), [0.75, 0, 0.25], atol=1e-6)
    in_loss, in_step = jax.grad(lambda *args: after(*args)[0], (0, 1))(losses, 1.0)
    assert_allclose([*in_loss[0], in_step], [-0.1875, 0, 0.1875, 0.20599], atol=1e-5)
    later = jm.play(jm.Hedge(1.0), [[1, np.inf, 0], [1, -5, 0]], prior=[1, 0, 1])
    assert_allclose(later.regret, 0.5 + 1 / (1 + np.e), rtol=1e-6)
    assert jm.play(jm.Hedge(1.0), losses).regret == np.inf


def test_a_zero_prior_stays_zero():
    losses, prior = jnp.array([[-50, 0, np.log(3)]]), [0, 0.25, 0.75]
    weights = after(losses, prior=prior)
    assert weights[0] == 0
    assert_allclose(weights, [0, 0.5, 0.5], atol=1e-6)
    assert_allclose(
        jax.grad(lambda x: after(x, prior=prior)[1])(losses), [[0, -0.25, 0.25]], atol=1e-6
    )


def test_an_underflowed_weight_comes_back():
    assert after([[300, 0], [0, 300]]).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("level", [1e4, -1e4])
def test_a_common_level_costs_no_accuracy(level):
    assert_allclose(after([[level, level + 1]]), [0.731059, 0.268941], atol=1e-6)


def test_a_million_small_differences_add_up():
    learner = jm.Hedge(0.01)
    result = jm.play(learner, np.tile(np.float32([0.7, 0.7001]), (10**6, 1)))
    assert_allclose(
        [*learner.weights(result.state), result.regret], [0.7311, 0.2689, 37.99], rtol=1e-3
    )


def test_the_mean_of_a_million_iterates():
    iterate = jnp.array([0.1, 0.9])
    mean = jax.lax.fori_loop(0, 10**6, lambda _, mean: mean.add(iterate), Mean.empty(iterate))
    assert_allclose(mean.value(iterate * np.nan), [0.1, 0.9], atol=1e-6)


def test_weights_are_played_before_the_loss_is_seen():
    losses = np.float32([[0.5, 0]] + [[0, 1], [1, 0]] * 5000)[:10_000]
    result = jm.play(jm.Hedge(np.sqrt(8 * np.log(2) / 1e4)), losses)
    assert result.weights[0].tolist() == [0.5, 0.5]
    assert_allclose(result.regret, 29.68, atol=0.01)


def test_a_schedule_is_used_as_given(random):
    losses, schedule = random.random((5, 3)), optax.linear_schedule(1.0, 0.0, 5)
    assert_allclose(after(losses, schedule), softmax(-schedule(np.arange(5)) @ losses), rtol=1e-5)


@pytest.mark.parametrize("rule", [jm.Hedge, jm.MultiplicativeWeights])
def test_regret_is_differentiable(rule, random, x64):
    losses, direction = random.random((2, 40, 4))

    def regret(t):
        return jm.play(rule(0.3 + t), losses + t * direction, jnp.ones(4).at[0].add(t)).regret

    assert_allclose(jax.grad(regret)(0.0), difference(regret, 0.0, 1.0, 1e-6), rtol=1e-6)


@pytest.mark.parametrize(
    ("learner", "loss"),
    [
        (jm.Hedge(1.0), [np.inf, np.inf]),
        (jm.Hedge(1.0), [0, np.nan]),
        (jm.Hedge(1.0), [0, -np.inf]),
        (jm.Hedge(lambda _: -1.0), [0, 1]),
        (jm.MultiplicativeWeights(0.5), [0, 2]),
        (jm.MultiplicativeWeights(0.5), [0, np.inf]),
    ],
)
def test_bad_losses_are_refused(learner, loss):
    with pytest.raises(ValueError, match="`loss`"):
        learner.update(learner.init(2), loss)
    with pytest.raises(ValueError, match="`losses`"):
        jm.play(learner, [loss, [0, 0]])


def test_a_bad_traced_member_fails_alone():
    losses = np.float32([[[0, 1]], [[0, np.nan]], [[0, 1]]])
    result = jax.vmap(lambda x, size: jm.play(jm.Hedge(size), x))(losses, np.float32([1, 1, -1]))
    assert (result.status == jm.Status.invalid_input).tolist() == [False, True, True]
    assert_allclose(result.regret, [0.5, np.nan, np.nan])


@pytest.mark.parametrize("prior", [[0, 0], [-0.1, 1.1], [np.nan, 1], 0, [1, 1, 1]])
def test_bad_priors_are_refused(prior):
    with pytest.raises(ValueError, match="`prior`"):
        jm.play(jm.Hedge(1.0), [[0, 1]], prior)


@pytest.mark.parametrize("step_size", [-1, np.nan, np.inf, [0.1, 0.2]])
def test_bad_step_sizes_are_refused(step_size):
    with pytest.raises(ValueError, match="`step_size`"):
        jm.Hedge(step_size)


def test_update_needs_a_step_size():
    with pytest.raises(ValueError, match="`step_size`"):
        jm.Hedge().update(jm.Hedge().init(2), [0, 1])


def test_wide_numpy_input_is_neither_wrapped_nor_rounded():
    assert_allclose(after([[0, 3 * 10**9]], 1e-9), softmax([0, -3]), rtol=1e-5)
    assert_allclose(after(np.array([[0, 1.0]]) + 1e9), softmax([0, -1]), rtol=1e-5)
    learner = jm.Hedge(1.0)
    state = learner.update(learner.init(np.array([1e-60, 1])), np.array([0, 60 * np.log(10)]) + 1e9)
    assert_allclose(learner.weights(state), 0.5, rtol=1e-4)
    with pytest.raises(ValueError, match="float32 cannot hold"):
        after([[0, 1e40]])


def test_bad_constants_are_refused_inside_jit():
    with pytest.raises(ValueError, match="`losses`"):
        jax.jit(lambda: jm.play(jm.Hedge(1.0), [[0, np.nan]]))()
