"""The choice of solver when the caller names none."""

from typing import NamedTuple

from ..core.linear_map import DenseMap
from ..core.problem import Problem
from ..core.solver import Solver
from ..problems.matrix_game import MatrixGame
from ..solvers.mwu.optimistic import OptimisticMWU
from ..solvers.newton.path_following import PathFollowing
from ..solvers.saddle.restarted import RestartedPrimalDual


class Stage(NamedTuple):
    """A solver, and the steps it may take before the next stage goes on from its best point."""

    solver: Solver
    budget: int | None = None


def default_stages(problem: Problem) -> tuple[Stage, ...]:
    """The solvers to try in turn; none for a problem that this package does not know."""
    if not isinstance(problem, MatrixGame):
        return ()
    short, long = sorted(problem.shape)
    exact = problem.payoffs.temperature is None
    first_order = RestartedPrimalDual() if exact else OptimisticMWU()
    dense = isinstance(problem.payoffs.matrix, DenseMap)
    if short <= 128 and dense:
        return (Stage(PathFollowing()),)
    if short <= 4096 if dense else short * long <= 1024**2:
        return Stage(first_order, 400 + short), Stage(PathFollowing())
    return (Stage(first_order),)
