"""Each learner against its textbook loop and its theorem, with masks and adversaries."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import logsumexp, softmax

import jaxopt_mwu as jm

from .reference import difference

ROUNDS, EXPERTS = SHAPE = 200, 4
PRIOR = np.array([0.1, 0.2, 0.3, 0.4])
SIZE, SHARE = 0.3, 0.02


# Each rule gives the next weights from the losses and the full distributions so far.
def hedge(losses, _):
    return softmax(np.log(PRIOR) - SIZE * losses.sum(0))


def linear(losses, _):
    return softmax(np.log(PRIOR) + np.log(1 - SIZE * losses).sum(0))


def optimistic(losses, _):
    return hedge(np.vstack([losses, losses[-1]]), _)


def fixed_share(losses, earlier):
    kept = earlier[-1] * np.exp(-SIZE * losses[-1])
    return (1 - SHARE) * kept / kept.sum() + SHARE * PRIOR


class AdaHedgeRule:
    def __call__(self, losses, earlier):
        weights, loss = earlier[-1], losses[-1]
        if len(losses) == 1:
            self.gap = weights @ loss - loss.min()
        else:
            size = np.log(EXPERTS) / self.gap
            self.gap += weights @ loss + logsumexp(-size * loss, b=weights) / size
        return softmax(np.log(PRIOR) - np.log(EXPERTS) / self.gap * losses.sum(0))


def ranges(losses):
    return np.ptp(losses, axis=1)


# Each theorem bounds the regret against expert i.
def hedge_bound(losses, i):
    return -np.log(PRIOR[i]) / SIZE + SIZE * np.sum(ranges(losses) ** 2) / 8


def linear_bound(losses, i):
    return -np.log(PRIOR[i]) / SIZE + SIZE * np.sum(losses[:, i] ** 2)


def optimistic_bound(losses, i):
    return hedge_bound(np.diff(losses, axis=0, prepend=0), i)


def fixed_share_bound(losses, i):
    return hedge_bound(losses, i) - (len(losses) - 1) * np.log(1 - SHARE + SHARE * PRIOR[i]) / SIZE


def adahedge_bound(losses, i):
    nats, spans = np.log(EXPERTS), ranges(losses)
    uniform = np.sqrt(nats * np.sum(spans**2)) + (4 / 3 * nats + 2) * spans.max()
    return uniform * (1 - np.log(PRIOR[i]) / nats) / 2


CASES = {
    "Hedge": (jm.Hedge(SIZE), hedge, hedge_bound),
    "MultiplicativeWeights": (jm.MultiplicativeWeights(SIZE), linear, linear_bound),
    "OptimisticHedge": (jm.OptimisticHedge(SIZE), optimistic, optimistic_bound),
    "FixedShare": (jm.FixedShare(SIZE, SHARE), fixed_share, fixed_share_bound),
    "AdaHedge": (jm.AdaHedge(), AdaHedgeRule(), adahedge_bound),
}
UNTUNED = [jm.Hedge, jm.MultiplicativeWeights, jm.OptimisticHedge, jm.FixedShare, jm.AdaHedge]


def textbook(rule, losses, mask):
    full, played, charged = [PRIOR], [], []
    for loss, present in zip(losses, mask, strict=True):
        played.append(full[-1] * present / (full[-1] @ present))
        charged.append(np.where(present, loss, played[-1][present] @ loss[present]))
        full.append(rule(np.array(charged), full))
    return np.array(played), np.array(charged), full[-1]


def some_absent(random):
    mask = random.random(SHAPE) < 0.7
    mask[np.arange(ROUNDS), random.integers(EXPERTS, size=ROUNDS)] = True
    mask[0] = True
    return mask


def hit_the_favourite(scale, count, weights):
    return scale * (jnp.arange(len(weights)) == weights.argmax())


@pytest.mark.parametrize("name", CASES)
def test_weights_regret_and_bound_are_the_textbook_ones(name, random, dtype):
    learner, rule, theorem = CASES[name]
    mask, losses = some_absent(random), random.uniform(-1, 1, SHAPE).astype(dtype)
    losses[~mask] = np.nan
    result = jm.play(learner, losses, PRIOR, mask=mask)
    weights, charged, last = textbook(rule, losses.astype(float), mask)
    close = {"rtol": 0, "atol": 300 * np.finfo(dtype).eps}

    assert {a.dtype for a in jax.tree.leaves(result) if a.dtype.kind == "f"} == {np.dtype(dtype)}
    assert not result.weights[~mask].any()
    assert_allclose(result.weights, weights, **close)
    assert_allclose(result.losses, charged, **close)
    assert_allclose(learner.weights(result.state), last, **close)
    paid = np.nansum(weights * losses, axis=1, keepdims=True)
    regrets = np.cumsum(np.where(mask, paid - losses, 0), axis=0)
    assert_allclose(result.running_regret, regrets.max(1), **close)
    bounds = [theorem(charged[: t + 1], i) for t, i in enumerate(regrets.argmax(1))]
    assert_allclose(result.running_bound, bounds, rtol=1e-5)
    assert (result.regret, result.bound) == (result.running_regret[-1], result.running_bound[-1])
    for expert in range(EXPERTS):
        assert regrets[-1, expert] <= theorem(charged, expert)


@pytest.mark.parametrize("name", CASES)
def test_your_own_loop_agrees_with_play(name, random):
    learner, mask = CASES[name][0], some_absent(random)
    losses = np.where(mask, random.random(SHAPE), np.nan).astype(np.float32)
    expected, state = jm.play(learner, losses, PRIOR, mask=mask).weights, learner.init(PRIOR)
    for t in range(20):
        assert_allclose(learner.weights(state, mask[t]), expected[t], atol=1e-6)
        state = learner.update(state, losses[t], mask[t])


@pytest.mark.parametrize("rule", UNTUNED)
def test_defaults_keep_regret_low_against_an_adversary_of_any_scale(rule):
    results = [
        jm.play(rule(), Partial(hit_the_favourite, scale), EXPERTS, num_rounds=ROUNDS)
        for scale in (1.0, 1024.0)
    ]
    for result in results:
        assert np.all(result.losses.argmax(1) == result.weights.argmax(1))
        assert np.all(result.running_regret <= result.running_bound)
    assert results[0].regret > 0 and results[0].bound <= 2 * np.sqrt(ROUNDS * np.log(EXPERTS))
    assert_allclose(results[1].regret, 1024 * results[0].regret, rtol=1e-5)


@pytest.mark.parametrize(
    "name", ["Hedge", "MultiplicativeWeights", "OptimisticHedge", "FixedShare"]
)
def test_the_bound_is_nearly_attained(name):
    """With one good expert a small step loses all of `ln(1 / prior) / step_size`."""
    learner = type(CASES[name][0])(1e-3, *([0.0] if name == "FixedShare" else []))
    result = jm.play(learner, np.tile(np.float32([0, 1]), (10_000, 1)))
    assert np.all(result.running_regret <= result.running_bound)
    assert result.regret >= 0.99 * result.bound


def test_no_bound_is_claimed_where_no_theorem_applies():
    losses = np.tile(np.float32([1, 0]), (10_000, 1))
    varying = jm.play(jm.Hedge(optax.piecewise_constant_schedule(1.0, {3: 0.5})), losses)
    assert np.isfinite(varying.running_bound).tolist() == [True] * 3 + [False] * 9997
    assert jm.play(jm.Hedge(0.0), losses).bound == np.inf
    assert jm.play(jm.Hedge(1.0), losses, [1, 0]).bound == np.inf
    assert jm.play(jm.Hedge(1.0), losses, [0, 1]).bound < np.inf
    assert jm.play(jm.MultiplicativeWeights(0.9), 0.1 * losses + 1).bound == np.inf
    losses[5, 0] = np.inf
    ruined = jm.play(jm.Hedge(1.0), losses)
    for running in ruined.running_regret, ruined.running_bound:
        assert np.isfinite(running[:5]).all() and np.isposinf(running[5:]).all()


def test_a_ruled_out_expert_costs_the_others_no_digits():
    result = jm.play(jm.Hedge(1.0), np.float32([[np.inf, 0, 0], [-1e9, 0, 1], [0, 0, 0]]))
    assert_allclose(result.weights[2], [0, *softmax([0, -1])], atol=1e-6)


def test_no_learner_beats_coin_flips(random):
    rounds, experts = 2000, 1000
    learner = jm.Hedge(np.sqrt(2 * np.log(experts) / rounds))
    flips = (2 * random.integers(2, size=(rounds, experts), dtype=np.int8) - 1 for _ in range(50))
    mean = np.mean([jm.play(learner, np.float32(losses)).regret for losses in flips])
    assert 0.7 <= mean / np.sqrt(2 * rounds * np.log(experts)) <= 1


def test_optimism_pays_when_losses_change_slowly():
    losses = np.sin(np.arange(10_000)[:, None] / 5000 + [0, 0.3]).astype(np.float32)
    assert jm.play(jm.OptimisticHedge(), losses).bound < 1
    assert jm.play(jm.OptimisticHedge(), losses).regret < 1 < jm.play(jm.Hedge(), losses).regret


def test_fixed_share_tracks_a_switching_expert():
    mask, leaders = np.ones(SHAPE, bool), np.repeat([0, 3, 1, 2], ROUNDS // 4)
    losses = np.float32(np.arange(EXPERTS) != leaders[:, None])
    shared, plain = (
        np.sum(jm.play(learner, losses, mask=mask).weights * losses)
        for learner in (jm.FixedShare(1.0, SHARE), jm.Hedge(1.0))
    )
    nats = 4 * np.log(EXPERTS) - 3 * np.log(SHARE) - (ROUNDS - 4) * np.log(1 - SHARE)
    assert shared <= nats + ROUNDS / 8 < plain


def test_fixed_share_revives_a_crushed_expert_but_not_a_zero_prior():
    learner = jm.FixedShare(1.0, 0.1)
    state = learner.update(learner.init([1, 1, 0, 0]), [1e9, 0, -5, 0], [True] * 4)
    assert_allclose(learner.weights(state), [0.05, 0.95, 0, 0], rtol=1e-6)


def test_adahedge_ignores_scale_and_shift_and_settles_on_a_leader(random):
    losses = (random.random((10_000, 2)) + np.array([0, 0.2])).astype(np.float32)
    result = jm.play(jm.AdaHedge(), losses)
    assert_allclose(result.regret, result.running_regret[1000], rtol=1e-5)
    for changed in 1e-25 * losses, 1e25 * losses, losses + random.normal(size=(10_000, 1)):
        other = jm.play(jm.AdaHedge(), changed)
        assert_allclose(other.weights, result.weights, atol=1e-5)
        assert_allclose(other.bound / other.regret, result.bound / result.regret, rtol=1e-4)


@pytest.mark.parametrize("rule", UNTUNED)
def test_derivatives_match_differences(rule, random, x64):
    mask, (losses, direction) = some_absent(random), random.random((2, *SHAPE))
    losses[~mask] = np.nan
    # AdaHedge has no settings, and the default step of FixedShare follows its share.
    settings = {jm.AdaHedge: lambda t: (), jm.FixedShare: lambda t: (None, SHARE + t)}

    def total(t):
        learner = rule(*settings.get(rule, lambda t: (SIZE + t,))(t))
        result = jm.play(learner, losses + t * direction, jnp.array([1 + t, 2, 3, 4]), mask=mask)
        return result.regret + result.bound

    value_and_slope = jax.jit(jax.value_and_grad(total))
    expected = difference(lambda t: value_and_slope(t)[0], 0.0, 1.0, 1e-7)
    assert_allclose(value_and_slope(0.0)[1], expected, rtol=1e-6)


def test_an_adversary_may_close_over_traced_values(random, x64):
    prices, direction = np.exp(0.1 * random.normal(size=(2, *SHAPE)))

    def log_wealth(prices):
        def slope(count, weights):
            return -prices[count] / (weights @ prices[count])

        weights = jm.play(jm.Hedge(0.5), slope, EXPERTS, num_rounds=ROUNDS).weights
        return jnp.log(jnp.sum(weights * prices, axis=1)).sum()

    def by_hand(prices):
        weights, total = np.full(EXPERTS, 1 / EXPERTS), 0
        for day in prices:
            total += np.log(weights @ day)
            weights = softmax(np.log(weights) + 0.5 * day / (weights @ day))
        return total

    values, slopes = jax.vmap(jax.value_and_grad(log_wealth))(np.stack([prices, direction]))
    assert_allclose(values, [by_hand(prices), by_hand(direction)], rtol=1e-12)
    expected = difference(by_hand, prices, direction, 1e-6)
    assert_allclose(np.sum(slopes[0] * direction), expected, rtol=1e-7)


def test_an_adversary_that_ignores_the_weights_is_an_array(random, x64):
    mask = some_absent(random)
    losses = jnp.where(mask, 7 * random.random(SHAPE), np.nan).astype(np.float32)
    found = jm.play(jm.Hedge(), lambda count, _: losses[count], mask=mask)
    assert found.weights.dtype == np.float32
    assert_allclose(found.weights, jm.play(jm.Hedge(), losses, mask=mask).weights, atol=1e-6)


def test_hedge_approaches_the_replicator_flow():
    payoffs, start = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]]), [0.5, 0.3, 0.2]
    exact = solve_ivp(lambda _, x: -x * (payoffs @ x), (0, 5), start, rtol=1e-11, atol=1e-13)
    field = solve_ivp(lambda _, x: jm.replicator(x, payoffs @ x + 3), (0, 5), start, rtol=1e-6)
    assert_allclose(field.y[:, -1], exact.y[:, -1], atol=2e-5)

    adversary = Partial(lambda matrix, _, x: matrix @ x, np.float32(payoffs))
    ends = [
        jm.play(jm.Hedge(size), adversary, start, num_rounds=5001).weights[round(5 / size)]
        for size in (0.1, 0.01, 0.001)
    ]
    assert_allclose(np.abs(ends - exact.y[:, -1]).max(1), [9.9e-3, 9.8e-4, 9.8e-5], rtol=0.02)
    divergences = -np.log(3 * np.array([start, field.y[:, -1], ends[0]])).mean(1)
    assert_allclose(divergences, [0.07024, 0.07024, 0.08134], atol=2e-5)


def test_new_values_compile_nothing(random, compilations):
    def run(size):
        mask, losses = some_absent(random), random.random(SHAPE)
        jm.play(jm.FixedShare(size, size / 10), losses, random.random(EXPERTS), mask=mask)
        jm.play(jm.Hedge(), Partial(hit_the_favourite, size), EXPERTS, num_rounds=ROUNDS)

    run(0.1)
    compilations.clear()
    run(0.2)
    assert not compilations


def test_bad_traced_members_fail_alone():
    losses, mask = np.tile(np.float32([0, 1]), (5, 2, 1)), np.ones((5, 2, 2), bool)
    shares, priors = np.float32([0.1, 0.1, 0.1, 1, 0.1]), np.ones((5, 2), np.float32)
    losses[1, 1, 0], mask[2, 1], priors[4, 0] = np.nan, False, -1
    result = jax.vmap(lambda x, m, s, p: jm.play(jm.FixedShare(1.0, s), x, p, mask=m))(
        losses, mask, shares, priors
    )
    assert (result.status == jm.Status.invalid_input).tolist() == [False] + [True] * 4
    for values in result.weights, result.regret, result.bound, result.running_regret:
        assert np.isfinite(values[0]).all() and np.isnan(values[1:]).all()


def test_a_wide_level_costs_no_accuracy_beside_an_absent_expert():
    losses, mask = np.array([[1e9, 1e9 + 1, np.nan, -1e300]] * ROUNDS), np.ones(SHAPE, bool)
    mask[:, 2:] = False
    assert_allclose(jm.play(jm.Hedge(1.0), losses, mask=mask).weights[1, 0], 0.731059, rtol=1e-5)


ZEROS, HEDGE = np.zeros(SHAPE, np.float32), jm.Hedge(1.0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jm.play(HEDGE, ZEROS, mask=ZEROS), TypeError, "`mask` must hold booleans"),
        (lambda: jm.play(HEDGE, ZEROS, mask=ZEROS[1:] == 0), ValueError, "`mask` is for 199"),
        (lambda: jm.play(HEDGE, ZEROS, mask=ZEROS > 0), ValueError, "`mask` must leave"),
        (lambda: HEDGE.weights(HEDGE.init([1, 0]), [False, True]), ValueError, "`mask` must leave"),
        (lambda: HEDGE.update(HEDGE.init(2), [0, 1], [True]), ValueError, "`mask` has shape"),
        (lambda: jm.play(HEDGE, ZEROS, num_rounds=3), ValueError, "`num_rounds` is for 3"),
        (lambda: jm.play(HEDGE, lambda t, w: w, 2), ValueError, "give `num_rounds`"),
        (lambda: jm.play(HEDGE, lambda t, w: w, num_rounds=2), ValueError, "give `prior`"),
        (lambda: jm.play(HEDGE, lambda t, w: t, 2, num_rounds=2), ValueError, "must return shape"),
        (lambda: jm.play(HEDGE, lambda t, w: ZEROS[t], 4, num_rounds=2), TypeError, "jnp.asarray"),
        (lambda: jm.play(HEDGE, lambda t, w: w / 0, 2, num_rounds=2), ValueError, "`losses`"),
        (lambda: jm.play(jm.Halving(), ZEROS), TypeError, "`vote`"),
        (lambda: jm.FixedShare(1.0, 1.0), ValueError, "`share`"),
        (lambda: jm.FixedShare(1.0).update(jm.FixedShare().init(1), [0]), ValueError, "`share`"),
        (lambda: jm.replicator([1, 0], [1]), ValueError, "`loss` is for 1"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
