"""Runs the kernels' tests on the CPU. Triton chooses its interpreter at import, so it needs a subprocess."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["test_operators.py", "test_backend.py"])
def test_the_kernels_pass_under_the_interpreter(name):
    command = [sys.executable, "-m", "pytest", "-q", "-x", str(Path(__file__).with_name(name))]
    result = subprocess.run(
        command,
        env=os.environ | {"TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout[-6000:] + result.stderr
