import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import jaxopt_mwu as jm

from .reference import difference

ROUNDS, ARMS = SHAPE = 1000, 3
KEY = jax.random.key(5)


@pytest.fixture
def losses(random):
    return np.float32(random.random(SHAPE) < [0.9, 0.3, 0.9])


def test_exp3_is_hedge_on_the_importance_weighted_loss(losses, dtype):
    result = jm.play(jm.Exp3(), losses.astype(dtype), key=KEY)
    size, totals = np.sqrt(2 * np.log(ARMS) / (ARMS * ROUNDS)), np.zeros(ARMS)
    assert result.weights.dtype == dtype
    for played, arm, loss in zip(
        *map(np.asarray, (result.weights, result.arms)), losses, strict=True
    ):
        assert_allclose(played, softmax(-size * totals), atol=100 * np.finfo(dtype).eps)
        totals[arm] += loss[arm] / played[arm]
    assert_allclose(result.bound, np.log(ARMS) / size + size * losses.sum() / 2, rtol=1e-5)


def test_only_the_drawn_loss_is_read(losses):
    first = jm.play(jm.Exp3(), losses, key=KEY)
    drawn = np.arange(ARMS) == np.asarray(first.arms)[:, None]
    second = jm.play(jm.Exp3(), np.where(drawn, losses, 50), key=KEY)
    assert_array_equal(second.weights, first.weights)


def test_the_mean_regret_meets_its_bound(losses):
    results = jax.vmap(lambda key: jm.play(jm.Exp3(), losses, key=key))(jax.random.split(KEY, 200))
    assert results.regret.mean() <= results.bound[0] <= np.sqrt(2 * ARMS * ROUNDS * np.log(ARMS))
    incurred = losses[np.arange(ROUNDS), np.asarray(results.arms)].sum(1) - losses.sum(0).min()
    noise = np.asarray(results.regret) - incurred
    assert abs(noise.mean()) < 4 * noise.std() / np.sqrt(200)


def test_your_own_loop_needs_only_the_drawn_loss(losses, random):
    mask = (random.random(SHAPE) < 0.5) | [True, False, False]
    learner, losses = jm.Exp3(0.1), np.where(mask, losses, np.nan)
    result, state = jm.play(learner, losses, mask=mask, key=KEY), learner.init(ARMS)
    assert mask[np.arange(ROUNDS), np.asarray(result.arms)].all() and result.bound == np.inf
    for t, key in enumerate(jax.random.split(KEY, ROUNDS)[:30]):
        assert_allclose(learner.weights(state, mask[t]), result.weights[t], atol=1e-6)
        arm = learner.draw(state, key, mask[t])
        assert arm == result.arms[t]
        state = learner.update(state, losses[t, arm], mask[t], arm=arm)


def test_derivatives_hold_the_draws_fixed(random, x64):
    losses, direction = random.random((2, 30, ARMS))
    regret = jax.jit(
        jax.value_and_grad(
            lambda t: jm.play(jm.Exp3(0.3 + t), losses + t * direction, key=KEY).regret
        )
    )
    assert_allclose(regret(0.0)[1], difference(lambda t: regret(t)[0], 0.0, 1.0, 1e-7), rtol=1e-6)


def test_bad_input_is_refused(losses):
    learner = jm.Exp3(0.1)
    state = learner.init([1, 1, 0])
    for key in None, 0, jax.random.split(KEY):
        with pytest.raises(TypeError, match="`key`"):
            jm.play(learner, losses, key=key)
    with pytest.raises(ValueError, match="1 - reward"):
        jm.play(jm.Exp3(), -losses, key=KEY)
    with pytest.raises(ValueError, match="1 - reward"):
        learner.update(state, -1.0, arm=0)
    for arm in None, 0.5:
        with pytest.raises(TypeError, match="arm"):
            learner.update(state, 1.0, arm=arm)
    for arm in -1, 2, 3:
        with pytest.raises(ValueError, match="`arm`"):
            learner.update(state, 1.0, arm=arm)
    after = jax.vmap(lambda arm: learner.weights(learner.update(state, 1.0, arm=arm)))
    assert np.isnan(after(jnp.array([0, 2, 3]))).all(1).tolist() == [False, True, True]
