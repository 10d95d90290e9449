"""The generalized accelerated primal-dual (GAPD) update, for any saddle function and geometry."""

from typing import NamedTuple, Protocol

import jax
from jaxtyping import Array, ArrayLike, PyTree

from ...geometry.simplex import project_simplex
from ...problems.matrix_game import MatrixGame


class SaddleView(Protocol):
    """A problem seen as `min_x max_y f(x, y)`, with a proximal step along a direction."""

    def grad_x(self, x: PyTree, y: PyTree) -> PyTree: ...

    def grad_y(self, x: PyTree, y: PyTree) -> PyTree: ...

    def descend(self, x: PyTree, direction: PyTree, step_size: Array) -> PyTree: ...

    def ascend(self, y: PyTree, direction: PyTree, step_size: Array) -> PyTree: ...


class Iterate(NamedTuple):
    """A point with its two partial gradients."""

    x: PyTree
    y: PyTree
    grad_x: PyTree
    grad_y: PyTree

    @classmethod
    def at(cls, view: SaddleView, x: PyTree, y: PyTree) -> "Iterate":
        return cls(x, y, view.grad_x(x, y), view.grad_y(x, y))


def primal_dual_step(
    view: SaddleView,
    now: Iterate,
    x_step: Array,
    y_step: Array,
    theta: ArrayLike,
    momentum: tuple[ArrayLike, Iterate] | None = None,
) -> Iterate:
    """`y` moves first; `x` then sees a share `theta` of that move.

    `momentum` is a factor `alpha` and the iterate before `now`. With `theta = 1, alpha = 1` this
    is the accelerated primal-dual method. With `theta = 2` and no momentum it is the same method
    with the two players' turns exchanged, which needs no history and so is a fixed-point map.
    """
    ascent, descent = now.grad_y, jax.tree.map(lambda g: (1 - theta) * g, now.grad_x)
    if momentum is not None:
        alpha, before = momentum
        ascent = _add_change(ascent, alpha, now.grad_y, before.grad_y)
        descent = _add_change(descent, alpha * (1 - theta), now.grad_x, before.grad_x)
    y = view.ascend(now.y, ascent, y_step)
    descent = jax.tree.map(lambda d, g: d + theta * g, descent, view.grad_x(now.x, y))
    return Iterate.at(view, view.descend(now.x, descent, x_step), y)


def _add_change(base: PyTree, factor: ArrayLike, new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda b, n, o: b + factor * (n - o), base, new, old)


class GameView(NamedTuple):
    """A game as `f = -x'Ay`. An action with a large downside moves by that much less."""

    game: MatrixGame
    x_mobility: Array
    y_mobility: Array

    def grad_x(self, x: Array, y: Array) -> Array:
        return -(self.game.payoffs.matrix @ y)

    def grad_y(self, x: Array, y: Array) -> Array:
        return -(x @ self.game.payoffs.matrix)

    def descend(self, x: Array, direction: Array, step_size: Array) -> Array:
        return project_simplex(x - step_size * self.x_mobility * direction, self.x_mobility)

    def ascend(self, y: Array, direction: Array, step_size: Array) -> Array:
        return project_simplex(y + step_size * self.y_mobility * direction, self.y_mobility)
