"""Workloads of smooth minimisation. Each takes a seed and returns rows of results."""

import functools
import json
import os
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt_mwu as jm

from .measure import OURS, Contender, needs, race, skipped, timed


def _squares(x, data):
    return jnp.sum((data[0] @ x - data[1]) ** 2) / 2


def _relative_gap(data, x, *_):
    """The Frank-Wolfe gap over that of the uniform start, in float64."""
    A, b = (np.asarray(part, np.float64) for part in data[:2])

    def gap(x):
        g = (A @ x - b) @ A
        return g @ x - g.min()

    x = np.maximum(np.asarray(x, np.float64), 0)
    return gap(x / x.sum()) / gap(np.full(len(x), 1 / len(x)))


def _instances(seed, shape, dtype):
    """Each is `A`, `b`, the gap to reach, and the Lipschitz constant for a peer that wants it."""
    random = np.random.default_rng(seed)
    for _ in range(4):
        A, b = random.normal(size=shape), random.normal(size=shape[0])
        g = (A.mean(1) - b) @ A
        parts = A, b, 1e-4 * (g.mean() - g.min()), np.linalg.norm(A, 2) ** 2
        yield tuple(jnp.asarray(part, dtype) for part in parts)


def _ours(start, data):
    problem = jm.Minimize(_squares, start, data[:2], domain=jm.Simplex())
    return jm.solve(problem, rtol=0, atol=data[2]).x


def _theirs(start, tol, searched, data):
    with warnings.catch_warnings(action="ignore"):  # that it is no longer maintained
        import jaxopt

    size = 0.0 if searched else lambda _: 1 / data[3]
    solver = jaxopt.ProjectedGradient(
        _squares, jaxopt.projection.projection_simplex, stepsize=size, maxiter=500, tol=tol
    )
    return solver.run(start, 1.0, data[:2]).params


def _with_gradient(solve, weights, data):
    def measured(b):
        x = solve((data[0], b, *data[2:]))
        return x @ weights.astype(x.dtype), x

    return jax.grad(measured, has_aux=True)(data[1])[::-1]


def _alone(solve, data):
    return (solve(data),)


def _jaxopt(start, instances, wrap, searched):
    """With the loosest tolerance that reaches the gap on every instance."""

    @needs("JAXopt" if searched else "JAXopt, given 1/L", "jaxopt")
    def build():
        trial = jax.jit(_theirs, static_argnums=2)
        for tol in 10 * 0.7 ** np.arange(30):
            if all(_relative_gap(d, trial(start, tol, searched, d)) <= 1e-4 for d in instances):
                break
        solve = functools.partial(_theirs, start, tol, searched)
        return jax.jit(functools.partial(wrap, solve)), f"jit, accelerated, tol {tol:.1g}", 7

    return build()


def _gradient_error(call, data, weights):
    """Against the normal equations on the support, in float64, of a very accurate solution."""
    A, b = (np.asarray(part, np.float64) for part in data[:2])
    with jax.enable_x64():
        x = np.asarray(_ours(np.ones(A.shape[1]), (A, b, 1e-11)))
    assert _relative_gap(data, x) < 1e-10
    used, ones = A[:, x > 0], np.ones(((x > 0).sum(), 1))
    system = np.block([[used.T @ used, ones], [ones.T, np.zeros((1, 1))]])
    exact = used @ np.linalg.solve(system, np.append(weights[x > 0], 0))[:-1]
    return np.linalg.norm(call(data)[1] - exact) / np.linalg.norm(exact)


def _simplex(seed, dtype):
    rows = []
    for shape in (500, 5000), (200, 200):
        instances, start = list(_instances(seed, shape, dtype)), jnp.ones(shape[1], dtype) / shape[1]
        weights, ours = np.random.default_rng(seed).normal(size=shape[1]), functools.partial(_ours, start)
        for suffix, wrap in [
            ("", _alone),
            (", with gradient", lambda solve, data, w=weights: _with_gradient(solve, w, data)),
        ]:
            call = functools.partial(wrap, ours)
            contenders = [Contender(OURS, jax.jit(call), "jit", 15)]
            contenders += [Contender(f"{OURS}, eager", call, "", 15)]
            contenders += [_jaxopt(start, instances, wrap, searched) for searched in (True, False)]
            found = race(f"{shape[0]} x {shape[1]}{suffix}", contenders, instances, _relative_gap, 1.01e-4)
            for contender, row in zip(contenders, found, strict=True):
                if suffix and isinstance(contender, Contender):
                    worst = max(_gradient_error(contender.call, d, weights) for d in instances)
                    row["note"] = f"{row['note']}; gradient off by {worst:.0e}".lstrip("; ")
            rows += found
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

        columns = np.asfortranarray(Z)
        for tol in 1e-2 * 0.5 ** np.arange(20):
            model = Lasso(alpha, fit_intercept=False, tol=tol, max_iter=100_000)
            if error(None, timed(lambda m=model: m.fit(columns, u).coef_)[1]) <= 1e-6:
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
