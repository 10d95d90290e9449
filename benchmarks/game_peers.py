"""Other solvers, each given a game as the LP: minimise v subject to Ay <= v, sum(y) = 1, y >= 0."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from .measure import duality_gap, needs, timed


def mpax_solve(A, eps, method="r2HPDHG", check_every=100):
    import mpax

    m, n = A.shape
    value = jnp.zeros(n + 1, A.dtype).at[n].set(1)
    lp = mpax.create_lp(
        *(value, 1 - value[None], jnp.ones(1, A.dtype)),
        *(jnp.hstack([-A, jnp.ones((m, 1), A.dtype)]), jnp.zeros(m, A.dtype)),
        *(jnp.where(value > 0, -jnp.inf, 0), jnp.full(n + 1, jnp.inf, A.dtype)),
        use_sparse_matrix=False,
    )
    solver = getattr(mpax, method)(
        eps_abs=eps,
        eps_rel=eps,
        termination_evaluation_frequency=check_every,
        iteration_limit=100_000,
    )
    # With a GPU's default products, of 10 bits, it does not converge.
    with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest"):
        result = solver.optimize(lp)
    return result.dual_solution[1:], result.primal_solution[:n]


@needs("MPAX", "mpax")
def mpax(games, gap, methods=("r2HPDHG", "raPDHG"), intervals=(40, 100), repeats=5):
    """The fastest method, check interval and tolerance that reach `gap` on all the games."""
    trials = []
    for method, interval in itertools.product(methods, intervals):
        solve = jax.jit(functools.partial(mpax_solve, method=method, check_every=interval))
        for eps in gap * 2.0 ** np.arange(2, -6, -0.5):
            call = functools.partial(solve, eps=float(eps))
            if reached := all(duality_gap(A, *call(A)) <= gap for A in games):
                break
        seconds = np.median([timed(call, A)[0] for A in games for _ in range(repeats)])
        trials.append((not reached, seconds, call, f"{method}, eps {eps:.1e}, every {interval}"))
    _, _, call, settings = min(trials, key=lambda trial: trial[:2])
    return call, settings, repeats


def _constraints(A):
    m, n = A.shape
    matrix = scipy.sparse.csc_matrix(np.block([[A, -np.ones((m, 1))], [np.ones(n), 0]]))
    cost, lower = np.append(np.zeros(n), 1), np.append(np.zeros(n), -np.inf)
    return matrix, cost, lower, np.append(np.full(m, -np.inf), 1), np.append(np.zeros(m), 1)


def highs_solve(A, method):
    import highspy

    (m, n), lp, solver = A.shape, highspy.HighsLp(), highspy.Highs()
    matrix, lp.col_cost_, lp.col_lower_, lp.row_lower_, lp.row_upper_ = _constraints(np.asarray(A))
    lp.num_row_, lp.num_col_, lp.col_upper_ = m + 1, n + 1, np.full(n + 1, np.inf)
    stored = lp.a_matrix_
    stored.start_, stored.index_, stored.value_ = matrix.indptr, matrix.indices, matrix.data
    options = {"output_flag": False, "solver": method, "presolve": "off", "run_crossover": "off"}
    for name, value in (options | {"ipm_optimality_tolerance": 1e-9}).items():
        solver.setOptionValue(name, value)
    solver.passModel(lp)
    solver.run()
    solution = solver.getSolution()
    return -np.array(solution.row_dual[:m]), np.array(solution.col_value[:n])


@needs("HiGHS", "highspy")
def highs():
    return functools.partial(highs_solve, method="ipm"), "interior point, no crossover", 1


@needs("HiGHS loop", "highspy")
def highs_loop():
    def solve(games):
        x, y = zip(*(highs_solve(A, "simplex") for A in np.asarray(games)), strict=True)
        return np.stack(x), np.stack(y), None

    return solve, "simplex, without gradients", 1


@needs("OR-Tools PDLP", "ortools")
def pdlp(gap):
    from ortools.pdlp import solvers_pb2
    from ortools.pdlp.python import pdlp

    def solve(A):
        lp = pdlp.QuadraticProgram()
        matrix, cost, lower, row_lower, row_upper = _constraints(np.asarray(A, np.float64))
        lp.constraint_matrix, lp.objective_vector = matrix, cost
        lp.variable_lower_bounds, lp.variable_upper_bounds = lower, np.full(len(cost), np.inf)
        lp.constraint_lower_bounds, lp.constraint_upper_bounds = row_lower, row_upper
        settings = solvers_pb2.PrimalDualHybridGradientParams(num_threads=2)
        settings.termination_criteria.optimality_norm = solvers_pb2.OPTIMALITY_NORM_L_INF
        criteria = settings.termination_criteria.simple_optimality_criteria
        criteria.eps_optimal_absolute, criteria.eps_optimal_relative = gap / 3, 0
        result = pdlp.primal_dual_hybrid_gradient(lp, settings)
        return -result.dual_solution[:-1], result.primal_solution[:-1]

    return solve, f"eps {gap / 3:.1e}, 2 threads", 1


@needs("cvxpylayers + Moreau", "cvxpylayers", "moreau")
def moreau(weights):
    import cvxpy as cp
    from cvxpylayers.jax import CvxpyLayer

    n = len(weights)
    A, x, value = cp.Parameter((n, n)), cp.Variable(n), cp.Variable()
    guarantee = A.T @ x >= value
    problem = cp.Problem(cp.Maximize(value), [guarantee, cp.sum(x) == 1, x >= 0])
    layer = CvxpyLayer(problem, [A], [x, guarantee.dual_variables[0]], solver="MOREAU")

    def loss(games):
        x, y = layer(games)
        return jnp.sum(x @ weights), (x, y)

    @jax.jit
    def solve(games):
        gradient, (x, y) = jax.grad(loss, has_aux=True)(games)
        return x, y, gradient

    return solve, "jit, default tolerances"
