import pytest
import torch
from hypothesis import settings
from typer.testing import CliRunner

from eaformer_arch import EAFormer
from eaformer_arch.cli.eaformer import app
from tests.helpers import TINY, randomise

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def net():
    """Every module is active, and the residual is small enough that clipping hides little of it."""
    net = randomise(EAFormer(**TINY))
    net.output.weight.data *= 0.2
    return net


@pytest.fixture
def weights(net, tmp_path):
    torch.save({"params": net.state_dict()}, tmp_path / "net_g.pth")
    return tmp_path / "net_g.pth"


@pytest.fixture
def eaformer(tmp_path, monkeypatch):
    """Runs the command in this process, from the test's own directory."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    """The real torch.compile, on a machine without a C++ compiler or anything compiled before."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    torch.compiler.reset()
    with torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "g++"),)}):
        yield
    torch.compiler.reset()
