"""Where multiplicative methods start."""

from ...core.problem import Point
from ...problems.matrix_game import MatrixGame

_UNIFORM_SHARE = 1e-4


def interior_start(game: MatrixGame) -> Point:
    """The game's start with a little uniform play mixed in, since a zero weight never grows."""
    x, y = (p + _UNIFORM_SHARE * (1 / len(p) - p) for p in (game.x0, game.y0))
    return x, y
