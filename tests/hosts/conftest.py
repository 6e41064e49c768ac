import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def start(tmp_path):
    """Start a script in a real process. A keyword sets an environment variable; None unsets it."""
    started = []

    def start(source, **variables):
        script = tmp_path / f"script{len(started)}.py"
        script.write_text(textwrap.dedent(source))
        unlimited = {"NUMBA_NUM_THREADS": None, "OPENBLAS_NUM_THREADS": None}
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | unlimited | variables
        environment = {name: str(value) for name, value in environment.items() if value is not None}
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        started.append(subprocess.Popen([sys.executable, script], env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def run(start):
    """Run a script to a clean end, and return what it printed."""

    def run(source, **variables):
        process = start(source, **variables)
        out, err = process.communicate(timeout=600)
        assert process.returncode == 0, err
        return out.strip()

    return run
