"""Python in a process of its own, for tests that could hang or that need several devices."""

import os
import subprocess
import sys
import textwrap

_PREAMBLE = "import jax, jax.numpy as jnp, numpy as np, jaxopt_mwu as jm\n"


def start_python(*pieces, **environment):
    command = [sys.executable, "-c", _PREAMBLE + "".join(map(textwrap.dedent, pieces))]
    return subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    with process:
        try:
            _, errors = process.communicate(timeout=400)
        finally:
            process.kill()
    assert process.returncode == 0, errors[-3000:]


def run_python(*pieces, **environment):
    finish(start_python(*pieces, **environment))
