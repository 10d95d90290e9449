"""Weak learners for boosting: the protocol, and decision stumps."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array


class WeakLearner(eqx.Module):
    """What `adaboost` boosts. The methods are pure JAX; a hypothesis is any pytree of arrays."""

    def prepare(self, features: Array) -> Any:
        """Work done once, whose result `fit` receives. By default, the features themselves."""
        return features

    @abc.abstractmethod
    def fit(self, prepared: Any, labels: Array, weights: Array) -> Any:
        """A hypothesis with a small weighted error. The labels are ±1 and the weights sum to 1."""

    @abc.abstractmethod
    def predict(self, hypothesis: Any, features: Array) -> Array:
        """One number for each sample: positive for the class +1, and otherwise -1."""


class Stump(NamedTuple):
    """Predicts `sign` where the feature is above the threshold, and `-sign` elsewhere."""

    feature: Array
    threshold: Array
    sign: Array


class _Splits(NamedTuple):
    """Features x samples. Split k puts the k smallest values below its threshold."""

    order: Array
    thresholds: Array
    separates: Array


class Stumps(WeakLearner):
    """Finds the threshold on a single feature with the least weighted error, exactly.

    The features are sorted once, and a round then costs samples x features. Thresholds lie midway
    between neighbouring values, and the two constant classifiers are included.

    >>> model = jm.adaboost([[0.0], [1.0], [3.0]], [-1, -1, 1], 1, jm.Stumps())
    >>> model.hypotheses.threshold.tolist()
    [2.0]
    """

    def prepare(self, features: Array) -> _Splits:
        order = jnp.argsort(features.T, axis=1)
        above = jnp.take_along_axis(features.T, order, axis=1)
        below = jnp.pad(above[:, :-1], ((0, 0), (1, 0)), constant_values=-jnp.inf)
        middle = below / 2 + above / 2  # which rounds onto `above` for some neighbouring floats
        return _Splits(order, jnp.where(middle < above, middle, below), below < above)

    def fit(self, prepared: _Splits, labels: Array, weights: Array) -> Stump:
        signed = weights * labels
        in_order = signed[prepared.order]
        edges = signed.sum() - 2 * (jnp.cumsum(in_order, axis=1) - in_order)
        sizes = jnp.where(prepared.separates, jnp.abs(edges), -1)
        feature = jnp.argmax(sizes.max(axis=1))  # one `argmax` over all is slower
        split = jnp.argmax(sizes[feature])
        sign = jnp.where(edges[feature, split] < 0, -1, 1).astype(weights.dtype)
        return Stump(feature, prepared.thresholds[feature, split], sign)

    def predict(self, hypothesis: Stump, features: Array) -> Array:
        feature, threshold, sign = hypothesis
        return jnp.where(features[:, feature] > threshold, sign, -sign)
