"""Certified, differentiable solvers in JAX."""

from .core.problem import Assessment, Problem
from .core.solution import Solution, SolveError
from .core.solver import Solver, Stopping
from .core.status import Status
from .driver.implicit import Implicit
from .driver.run import run
from .driver.solve import solve
from .online.learners import Hedge, MultiplicativeWeights
from .online.play import Play, play
from .problems.matrix_game import GameSolution, MatrixGame
from .solvers.mwu.best_response import BestResponseMWU
from .solvers.mwu.optimistic import OptimisticMWU
from .solvers.mwu.regret_matching import PredictiveRegretMatching
from .solvers.newton.path_following import PathFollowing
from .solvers.saddle.restarted import RestartedPrimalDual

__version__ = "0.1.0"

__all__ = [
    "Assessment",
    "BestResponseMWU",
    "GameSolution",
    "Hedge",
    "Implicit",
    "MatrixGame",
    "MultiplicativeWeights",
    "OptimisticMWU",
    "PathFollowing",
    "Play",
    "PredictiveRegretMatching",
    "Problem",
    "RestartedPrimalDual",
    "Solution",
    "SolveError",
    "Solver",
    "Status",
    "Stopping",
    "play",
    "run",
    "solve",
]
