"""Public games with known values, from the folder named by JAXOPT_MWU_DATA."""

import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxopt_mwu as jm

from .reference import assert_certified

FOLDER = os.environ.get("JAXOPT_MWU_DATA")
ANSWERS = json.loads(Path(FOLDER, "answers.json").read_text()) if FOLDER else {}
NAMES = [name for name in ANSWERS if name.startswith("games/")]

pytestmark = [
    pytest.mark.real_data,
    pytest.mark.skipif(not FOLDER, reason="JAXOPT_MWU_DATA is not set"),
    pytest.mark.parametrize("name", NAMES or [None]),
]


def test_the_default_solver_finds_the_value(name, dtype):
    A = np.load(Path(FOLDER, name))["A"]
    solution = jm.solve(jm.MatrixGame(A))
    assert solution.x.dtype == dtype
    assert_certified(A, solution)
    assert abs(solution.value - ANSWERS[name]["value"]) <= solution.tolerance + 1e-11


def test_every_temperature_in_float32(name):
    A = np.load(Path(FOLDER, name))["A"]
    for temperature in 10, 1, 0.1, 0.01, 0.001:
        solution = jm.solve(jm.MatrixGame(A, temperature=temperature))
        assert_certified(A, solution, temperature)
        assert np.isfinite(solution.log_x).all() and np.isfinite(solution.log_y).all()


def test_gradients_respect_shift_and_scale(name):
    A = np.load(Path(FOLDER, name))["A"].astype(np.float32)

    def outputs(A):
        solution = jm.solve(jm.MatrixGame(A))
        return jax.numpy.stack([solution.value, solution.x @ np.linspace(0, 1, len(A))])

    value, weighted = np.asarray(jax.jacrev(outputs)(A), float)
    assert abs(value.sum() - 1) < 1e-4
    assert abs(np.sum(value * A) - ANSWERS[name]["value"]) < 1e-4 * max(1, np.ptp(A))
    assert abs(weighted.sum()) <= 1e-3 * np.abs(weighted).sum() + 1e-7
