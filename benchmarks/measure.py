"""Timing, and accuracy checks that use nothing from the package."""

import functools
import importlib.util
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

OURS = "jaxopt_mwu"


class Contender(NamedTuple):
    name: str
    call: Callable
    settings: str = ""
    repeats: int = 5


def needs(name, *modules):
    """Makes a peer's builder return just its name when it is not installed."""

    def decorate(build):
        @functools.wraps(build)
        def checked(*args, **kwargs):
            installed = all(map(importlib.util.find_spec, modules))
            return Contender(name, *build(*args, **kwargs)) if installed else name

        return checked

    return decorate


def in_fresh_process(fn, *args):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(fn, *args).result()


def peak_gigabytes():
    """Of this process so far, or of the accelerator if there is one."""
    if jax.default_backend() != "cpu":
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"] / 1e9
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e6)


def timed(call, *args):
    start = time.perf_counter()
    result = jax.block_until_ready(call(*args))
    return time.perf_counter() - start, result


def race(case, contenders, inputs, error_of, target):
    """One row for each contender: its median time, and its worst error over the inputs.

    The contenders take turns, so that a slow spell of the machine hits them all. A string in
    place of a contender names a peer that is not installed.
    """
    present = [c for c in contenders if isinstance(c, Contender)]
    for contender in present:
        if contender.repeats > 1:
            timed(contender.call, inputs[0])
    times, errors = ([[] for _ in present] for _ in range(2))
    for repeat in range(max(c.repeats for c in present)):
        for data in inputs:
            for index, contender in enumerate(present):
                if repeat < contender.repeats:
                    seconds, result = timed(contender.call, data)
                    times[index].append(seconds)
                    if repeat == 0:
                        errors[index].append(error_of(data, *result))
    rows = [
        row(case, c.name, np.median(seconds), np.max(error), target, c.settings)
        for c, seconds, error in zip(present, times, errors, strict=True)
    ]
    return rows + [skipped(case, c, "not installed") for c in contenders if isinstance(c, str)]


def row(case, name, seconds, error, target, note=""):
    return {
        "case": case,
        "solver": name,
        "seconds": float(seconds),
        "error": float(error) if np.isfinite(error) else None,
        "accurate": bool(error <= target),
        "note": note,
    }


def skipped(case, name, reason):
    return row(case, name, 0, np.nan, 0, f"skipped: {reason}") | {"seconds": None}


def duality_gap(A, x, y):
    """In float64, of the nearest distributions. `A` may be sparse."""
    x, y = (np.maximum(np.asarray(p, np.float64), 0) for p in (x, y))
    A = A.astype(np.float64) if hasattr(A, "tocoo") else np.asarray(A, np.float64)
    return (A @ (y / y.sum())).max() - (x / x.sum() @ A).min()


def exact_gradient(A, x, y, weights):
    """The gradient of `weights @ x` in `A`, from the indifference equations on the supports."""
    rows, columns = np.flatnonzero(x > 1e-9), np.flatnonzero(y > 1e-9)
    ones = np.ones((len(rows), 1))
    system = np.block([[A[np.ix_(rows, columns)], ones], [-ones.T, np.zeros((1, 1))]])
    multipliers = np.zeros(len(y))
    multipliers[columns] = np.linalg.solve(system, np.append(weights[rows], 0))[:-1]
    return -np.outer(x, multipliers)
