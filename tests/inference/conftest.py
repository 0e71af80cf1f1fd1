import pytest


@pytest.fixture
def run(eaformer, weights):
    return lambda *arguments: eaformer("restore", "-m", weights, "--device", "cpu", *arguments)


@pytest.fixture
def copy(run):
    """Takes files through reading and writing alone."""
    return lambda *arguments: run("--strength", 0, *arguments)
