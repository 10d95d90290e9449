import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxopt_mwu as jm


def split_the_living(count, weights):
    return jnp.cumsum(weights > 0) % 2


def contradict(count, prediction):
    return ~prediction


@pytest.mark.parametrize(("experts", "halvings"), [(8, 3), (8192, 13)])
def test_halving_can_be_forced_to_its_bound(experts, halvings):
    result = jm.vote(jm.Halving(), split_the_living, contradict, experts, num_rounds=halvings)
    assert result.mistakes == result.bound == halvings
    assert np.sum(result.expert_mistakes == 0) == 1


@pytest.mark.parametrize(("prior", "bound"), [(15, 3), ([0.1] * 8 + [0] * 7, 3), (range(1, 16), 6)])
def test_halving_finds_a_perfect_expert(prior, bound, random):
    advice = random.integers(2, size=(50, 15))
    result = jm.vote(jm.Halving(), advice, advice[:, 0], prior)
    assert result.mistakes <= result.bound == bound and result.weights[-1, 0] > 0


def test_halving_removes_experts_only_after_a_mistake():
    voter = jm.Halving()
    state = voter.update(voter.init(3), [1, 1, 0], 1)
    assert_allclose(voter.weights(state), 1 / 3)
    state = voter.update(state, [1, 1, 0], 0)
    assert voter.weights(state).tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match="run out of experts"):
        voter.update(state, [1, 1, 0], 1)
    with pytest.raises(ValueError, match="revive=True"):
        jm.vote(voter, split_the_living, contradict, 8, num_rounds=4)


def test_revival_costs_one_more_mistake_than_the_halvings():
    result = jm.vote(jm.Halving(revive=True), split_the_living, contradict, 8, num_rounds=100)
    assert (result.mistakes, result.state.revivals, result.bound) == (100, 25, 103)
    assert result.expert_mistakes.min() >= 25
    assert np.all(result.running_mistakes <= result.running_bound)


@pytest.mark.parametrize("size", [0.1, 0.5])
def test_weighted_majority_meets_its_bound_in_every_round(size, random, dtype):
    advice, prior = random.integers(2, size=(300, 6)), random.random(6)
    result = jm.vote(jm.WeightedMajority(size), advice, contradict, prior)
    wrong = advice != np.asarray(result.outcomes)[:, None]
    weights = prior * (1 - size) ** (wrong.cumsum(0) - wrong)
    weights /= weights.sum(1, keepdims=True)
    bounds = 2 * (1 + size) * wrong.cumsum(0) + 2 * np.log(prior.sum() / prior) / size

    assert result.weights.dtype == result.bound.dtype == dtype
    assert_allclose(result.weights, weights, atol=20 * np.finfo(dtype).eps)
    assert np.all(result.predictions == (np.sum(weights * advice, axis=1) >= 0.5))
    assert_allclose(result.running_bound, bounds.min(1), rtol=1e-5)
    assert result.mistakes == 300 and np.all(result.running_mistakes <= bounds.min(1))


@pytest.mark.parametrize("voter", [jm.Halving(revive=True), jm.WeightedMajority()])
def test_no_deterministic_vote_beats_the_factor_two(voter):
    result = jm.vote(voter, [[0, 1]] * 2000, contradict)
    assert result.predictions[0]  # a tie
    assert (result.mistakes, result.expert_mistakes.min()) == (2000, 1000)
    assert result.mistakes <= result.bound


def test_no_deterministic_pick_beats_the_factor_n():
    result = jm.play(jm.Hedge(), lambda _, w: jnp.arange(5) == w.argmax(), 5, num_rounds=500)
    assert result.losses[np.arange(500), result.weights.argmax(1)].sum() == 500
    assert result.losses.sum(0).min() <= 100
    assert np.sum(result.weights * result.losses) <= 100 + np.sqrt(500 * np.log(5) / 2)


def test_weights_are_differentiable_in_the_step_size():
    slope = jax.grad(lambda s: jm.vote(jm.WeightedMajority(s), [[0, 1]] * 2, [0, 0]).weights[1, 0])
    assert_allclose(slope(0.25), 1 / (2 - 0.25) ** 2, rtol=1e-6)


def test_bad_traced_members_fail_alone():
    advice = np.array([[[0, 1]], [[0, 2]], [[0, 1]]])
    sized = jax.vmap(lambda x, size: jm.vote(jm.WeightedMajority(size), x, [0]))
    halved = jax.vmap(lambda x: jm.vote(jm.Halving(), x, [0]))
    for result in (
        sized(advice, np.float32([0.1, 0.1, 0.6])),
        halved(advice | [[[0]], [[0]], [[1]]]),
    ):
        assert (result.status == jm.Status.invalid_input).tolist() == [False, True, True]
        assert_allclose(result.mistakes, [1, np.nan, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jm.WeightedMajority(0.0), "`step_size`"),
        (lambda: jm.WeightedMajority(0.6), "`step_size`"),
        (lambda: jm.vote(jm.Halving(), [[-1, 1]], [1]), "`advice` must hold only"),
        (lambda: jm.vote(jm.Halving(), [[0, 1]], [np.nan]), "`outcomes` must hold only"),
        (lambda: jm.vote(jm.Halving(), [[0, 1]], lambda *_: 2), "must return only"),
        (lambda: jm.vote(jm.Halving(), [[0, 1]], [1, 1]), "`outcomes` is for 2 rounds"),
        (lambda: jm.vote(jm.Halving(), split_the_living, [1]), "give `prior`"),
        (lambda: jm.Halving().predict(jm.Halving().init(3), [0, 1]), "`advice` is for 2"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
