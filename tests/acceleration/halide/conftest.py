import pytest
import torch

from eaformer_arch.acceleration.halide import executor
from eaformer_arch.network.backends.executor import KernelKey
from eaformer_arch.network.backends.settings import get_settings


@pytest.fixture(scope="module")
def kernel_cache():
    """A module's tests share their kernels, which other tests never use."""
    return {}


@pytest.fixture
def runs(monkeypatch, kernel_cache):
    """Tiny images run as bounds-checked kernels, in several tiles and row chunks. Lists their graphs."""
    pytest.importorskip("halide")
    from eaformer_arch.acceleration.halide import kernels, tiles

    graphs, run_kernel = [], tiles.run_kernel

    def record_run(kernel, trace, inputs, buffer):
        if inputs[0].shape[2:] != executor._SELF_TEST_SIZE:
            graphs.append(trace.graph)
        return run_kernel(kernel, trace, inputs, buffer)

    monkeypatch.setenv(executor.MODE_VARIABLE, "always")
    monkeypatch.setattr(executor, "_cache", kernel_cache)
    for name in "MIN_SIZE", "MIN_ELEMENTS", "CHANNEL_MULTIPLE":
        monkeypatch.setattr(executor, name, 1)
    monkeypatch.setattr(executor, "MIN_SIZE_PER_CHANNEL", 0)
    monkeypatch.setattr(kernels, "CHECKED", True)
    monkeypatch.setattr(tiles, "TILE_ROWS", 9)
    monkeypatch.setattr(tiles, "ROW_CHUNK_ELEMENTS", 20_000)
    monkeypatch.setattr(tiles, "run_kernel", record_run)
    return graphs


@pytest.fixture
def run_fused():
    """Applies a function to a tensor as one pass, with the current settings."""

    @torch.no_grad()
    def run_function(function, x, halo=0, **options):
        tile_executor = executor.HalideExecutor(get_settings(), 1 << 20)
        return tile_executor.map(function, x, halo=halo, key=KernelKey("test", 8), **options)

    return run_function
