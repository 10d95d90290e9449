"""Workloads of smooth minimisation. Each takes a seed and returns rows of results."""

import functools
import json
import os
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt_mwu as jm

from .measure import OURS, Contender, needs, race, skipped


def _squares(x, data):
    return jnp.sum((data[0] @ x - data[1]) ** 2) / 2


class _Instance(NamedTuple):
    A: jax.Array
    b: jax.Array
    gap: jax.Array  # 1e-4 of the first
    lipschitz: jax.Array  # for a peer that wants it
    weights: jax.Array
    gradient: jax.Array  # of `weights @ x` in `b`


def _gap(A, b, x):
    """The Frank-Wolfe gap, in float64."""
    A, b, x = (np.asarray(part, np.float64) for part in (A, b, np.maximum(x, 0)))
    g = (A @ x / x.sum() - b) @ A
    return g @ x / x.sum() - g.min()


def _instance(random, shape, dtype):
    A, b, weights = (random.normal(size=size) for size in (shape, shape[0], shape[1]))
    # The solver only suggests the support. The gap below proves that it is right.
    with jax.enable_x64():
        problem = jm.Minimize(_squares, np.ones(shape[1]), (A, b), domain=jm.Simplex())
        support = np.asarray(jm.solve(problem).x) > 0
    used, ones, x = A[:, support], np.ones((support.sum(), 1)), np.zeros(shape[1])
    inverse = np.linalg.inv(np.block([[used.T @ used, ones], [ones.T, np.zeros((1, 1))]]))
    x[support] = (inverse @ np.append(b @ used, 1))[:-1]
    assert _gap(A, b, x) < 1e-9
    gradient = used @ inverse[:-1, :-1] @ weights[support]
    parts = A, b, 1e-4 * _gap(A, b, np.ones(shape[1])), np.linalg.norm(A, 2) ** 2, weights, gradient
    return _Instance(*(jnp.asarray(part, dtype) for part in parts))


def _error(case, x, gradient=None):
    """The gap over the first. It counts as missed if a gradient is off by more than 1%."""
    if gradient is not None:
        off = np.linalg.norm(gradient - case.gradient) / np.linalg.norm(case.gradient)
        if not off <= 0.01:
            return off
    return 1e-4 * _gap(case.A, case.b, x) / float(case.gap)


def _ours(case):
    start = np.full(case.A.shape[1], 1 / case.A.shape[1], case.A.dtype)
    problem = jm.Minimize(_squares, start, (case.A, case.b), domain=jm.Simplex())
    return jm.solve(problem, rtol=0, atol=case.gap).x


def _theirs(tol, searched, case):
    with warnings.catch_warnings(action="ignore"):  # that it is no longer maintained
        import jaxopt

    size = 0.0 if searched else lambda _: 1 / case.lipschitz
    solver = jaxopt.ProjectedGradient(
        _squares, jaxopt.projection.projection_simplex, stepsize=size, maxiter=1000, tol=tol
    )
    return solver.run(jnp.full_like(case.weights, 1 / len(case.weights)), 1.0, case[:2]).params


def _point(solve, case):
    return (solve(case),)


def _point_and_gradient(solve, case):
    x, backward = jax.vjp(lambda b: solve(case._replace(b=b)), case.b)
    return x, *backward(case.weights)


def _jaxopt(cases, outputs, searched):
    """With the loosest tolerance that is accurate on every case."""

    @needs("JAXopt" if searched else "JAXopt, given 1/L", "jaxopt")
    def build():
        call = jax.jit(lambda tol, case: outputs(functools.partial(_theirs, tol, searched), case))
        for tol in 0.7 ** np.arange(45):
            if all(_error(case, *call(tol, case)) <= 1.01e-4 for case in cases):
                return functools.partial(call, jnp.asarray(tol)), f"jit, tol {tol:.1g}", 7
        return functools.partial(call, tol), "jit, no tolerance is accurate", 2

    return build()


def _simplex(seed, dtype):
    random, rows = np.random.default_rng(seed), []
    for shape in (500, 5000), (200, 200):
        cases = [_instance(random, shape, dtype) for _ in range(4)]
        for suffix, outputs in ("", _point), (", with gradient", _point_and_gradient):
            call = functools.partial(outputs, _ours)
            contenders = [
                Contender(OURS, jax.jit(call), "jit", 15),
                Contender(f"{OURS}, eager", call, "", 15),
                *(_jaxopt(cases, outputs, searched) for searched in (True, False)),
            ]
            rows += race(f"{shape[0]} x {shape[1]}{suffix}", contenders, cases, _error, 1.01e-4)
    return rows


def simplex32(seed):
    """Least squares on the simplex, to 1e-4 of the first gap, float32."""
    return _simplex(seed, np.float32)


def simplex64(seed):
    """The same in float64."""
    jax.config.update("jax_enable_x64", True)
    return _simplex(seed, np.float64)


def _mean_squares(w, data):
    return _squares(w, data) / len(data[1])


def lasso(seed):
    """The LASSO problems in $JAXOPT_MWU_DATA/regression, to 1e-6 of the optimum."""
    folder = os.environ.get("JAXOPT_MWU_DATA")
    if not folder:
        return [skipped("", OURS, "JAXOPT_MWU_DATA is not set")]
    answers, rows = json.loads(Path(folder, "answers.json").read_text()), []
    for path in sorted(Path(folder, "regression").glob("*.npz")):
        X, y = (np.load(path)[key].astype(np.float64) for key in "Xy")
        for answer in answers[f"regression/{path.name}"]["lasso"]:
            case = f"{path.stem}, {answer['nonzeros']} genes"
            rows += _lasso(case, (X - X.mean(0)) / X.std(0), y - y.mean(), answer)
    return rows


def _lasso(case, Z, u, answer):
    alpha, start = answer["alpha"], jnp.zeros(Z.shape[1])
    data = jnp.asarray(Z, np.float32), jnp.asarray(u, np.float32)

    def error(_, w):
        w = np.asarray(w, np.float64)
        return (np.mean((Z @ w - u) ** 2) / 2 + alpha * np.abs(w).sum()) / answer["objective"] - 1

    def ours(data, **options):
        return (jm.solve(jm.Minimize(_mean_squares, start, data, **options)).x,)

    @needs("scikit-learn", "sklearn")
    def coordinate_descent():
        from sklearn.linear_model import Lasso

        columns, model = np.asfortranarray(Z), Lasso(alpha, fit_intercept=False, max_iter=100_000)
        for tol in 1e-2 * 0.5 ** np.arange(20):
            model.set_params(tol=tol)
            if error(None, model.fit(columns, u).coef_) <= 1e-6:
                break
        return lambda _: (model.fit(columns, u).coef_,), f"tol {tol:.0e}, float64", 7

    penalised = functools.partial(ours, regularizer=jm.L1(alpha))
    constrained = functools.partial(ours, domain=jm.L1Ball(answer["l1_norm"]))
    contenders = [
        Contender(OURS, penalised, "eager, L1, default tolerance", 7),
        Contender(f"{OURS}, L1Ball", constrained, "", 7),
        coordinate_descent(),
    ]
    return race(case, contenders, [data], error, 1e-6)


WORKLOADS = simplex32, simplex64, lasso
