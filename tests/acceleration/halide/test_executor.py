"""When fused kernels run, and when PyTorch tiles do."""

import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import get_ident

import numpy as np
import PIL.Image
import pytest
import torch
from torch import nn

from eaformer_arch import EAFormer, register_part, restore, restore_files
from eaformer_arch.acceleration.halide import executor, threads
from eaformer_arch.errors import InputError
from eaformer_arch.network import single_pass, strip_size
from eaformer_arch.network.backends.eager import EagerBackend
from tests.helpers import Operations, randomise

# One block in the encoder and one in the decoder, at one width, so two kernels serve.
ONE_BLOCK_SHAPE = {"dim": 8, "num_blocks": [0, 1, 0, 0], "num_refinement_blocks": 0, "use_afnm": False}
IMAGE = torch.rand(1, 3, 40, 120, generator=torch.Generator().manual_seed(0))
BLOCK_ELEMENTS = 16 * 20 * 60


@pytest.fixture
def net():
    return randomise(EAFormer(**ONE_BLOCK_SHAPE)).eval()


@pytest.fixture
def thread_count():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@torch.no_grad()
def is_exact(net, image=IMAGE):
    with single_pass():
        expected = net(image)
    return (net(image) - expected).abs().max() <= 1e-4


def count_block_passes(runs):
    """How many first passes of a block ran as kernels, and how many second ones."""
    second = sum(any(node.op_type == "gelu" for node in graph.nodes) for graph in runs)
    return sum(bool(graph.statistics) for graph in runs), second


def test_changed_weights_take_effect_at_once(runs, net):
    assert is_exact(net)
    before = net(IMAGE)
    for parameter in net.encoders.parameters():
        parameter.data *= 1.5  # This leaves no trace in the tensor's version.
    assert (net(IMAGE) - before).abs().max() > 1e-2
    assert is_exact(net) and count_block_passes(runs) == (4, 4)


def test_only_restoring_at_the_automatic_precision_may_round_to_integers(runs, net, monkeypatch):
    requested = []
    monkeypatch.setattr(executor, "has_int16_matmul", lambda: True)
    monkeypatch.setattr(executor, "quantize_trace", lambda trace: requested.append(trace) or trace)
    monkeypatch.setattr(executor, "_cache", {})
    monkeypatch.setattr(executor, "_compile_kernel", lambda *_: None)
    restore(net, IMAGE, dtype=torch.float32)
    assert is_exact(net) and not requested
    restore(net, IMAGE)
    assert requested


def test_diverged_weights_are_reported(runs, net):
    assert is_exact(net)
    net.encoders[1][0].feed_forward.gate.pointwise.weight.data[0] = torch.nan
    with pytest.raises(InputError, match="not finite"):
        restore(net, IMAGE, dtype=torch.float32)


@pytest.mark.parametrize("borrowed", [True, False])
def test_the_work_goes_to_as_many_threads_as_torch_has(runs, net, monkeypatch, thread_count, borrowed):
    from eaformer_arch.acceleration.halide.tiles import _KernelRun

    workers, work = [], _KernelRun._process_tiles
    monkeypatch.setattr(
        _KernelRun, "_process_tiles", lambda *arguments: (workers.append(get_ident()), work(*arguments))
    )
    if not borrowed:
        monkeypatch.setattr(threads, "_find_openmp_parallel", lambda: None)
    assert is_exact(net)
    calls = []
    for count in 1, 3:
        thread_count(count)
        workers.clear()
        assert is_exact(net)
        calls.append(len(workers))
        assert (set(workers) == {get_ident()}) == (count == 1)
    assert calls[1] == 3 * calls[0]


def test_an_interrupt_on_any_thread_reaches_the_caller():
    caller = get_ident()

    def work():
        if get_ident() != caller:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.run_on_threads(work, 2)


def test_threads_with_other_weights_share_the_kernels(runs):
    nets = [randomise(EAFormer(**ONE_BLOCK_SHAPE), seed) for seed in range(4)]
    assert is_exact(nets[0])
    runs.clear()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_exact, nets * 3))
    assert runs


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_continues_although_a_lock_was_held(runs, net):
    def run_child():
        torch.set_num_threads(1)  # As torch itself needs after a fork.
        runs.clear()
        assert is_exact(net) and count_block_passes(runs) == (0, 2)

    assert is_exact(net)
    process = multiprocessing.get_context("fork").Process(target=run_child, daemon=True)
    with (
        executor._compile_lock,
        executor._cache[next(graph for graph in runs if graph.statistics), False].run_lock,
    ):
        process.start()
    process.join(60)
    assert process.exitcode == 0


def test_what_must_see_torchs_operations_gets_them(runs, net, monkeypatch):
    layer, outputs = net.encoders[1][0].feed_forward, []
    with torch.no_grad():
        with torch.autocast("cpu", torch.bfloat16):
            net(IMAGE[..., :16, :16])
        assert count_block_passes(runs) == (0, 0)
        for context in strip_size(8, 8), Operations():
            with context:
                net(IMAGE[..., :16, :16])
        assert not runs
        with layer.register_forward_hook(lambda _, __, output: outputs.append(output)):
            net(IMAGE)
        with monkeypatch.context() as patch:
            patch.setattr(layer, "forward", lambda x: outputs.append(x) or x)
            net(IMAGE)
        assert count_block_passes(runs) == (2, 2)  # The decoder's block is unmodified.
        runs.clear()
        net.double()(IMAGE)
    assert net.float()(IMAGE).requires_grad
    assert not runs and [type(x) for x in outputs] == [torch.Tensor] * 2


def test_a_custom_component_runs_in_torch_and_the_rest_of_its_block_does_not(runs):
    @register_part("edge_filter", "typed")
    class Typed(nn.Conv2d):
        halo = 1

        def __init__(self, dim):
            super().__init__(dim, dim, 3, padding=1)

        def forward(self, x):
            types.add(type(x))
            return super().forward(x)

    types = set()
    assert is_exact(randomise(EAFormer(**ONE_BLOCK_SHAPE, edge_filter="typed")).eval())
    assert types == {torch.Tensor} and count_block_passes(runs) == (0, 2)


def test_a_step_without_a_rule_runs_in_tiles(runs, run_fused):
    assert torch.equal(run_fused(torch.sin, IMAGE), IMAGE.sin())
    assert not runs


def test_a_kernel_that_disagrees_with_torch_is_not_used(runs, run_fused, monkeypatch, caplog):
    from eaformer_arch.acceleration.halide.formulas import ELEMENTWISE

    monkeypatch.setitem(ELEMENTWISE, "square", lambda value: value * 2)
    for _ in range(2):
        assert torch.equal(run_fused(lambda x: x.square(), IMAGE), IMAGE.square())
    assert not runs and caplog.text.count("differs from PyTorch") == 1


def test_without_halide_or_when_told_not_to_the_tiles_run(runs, net, monkeypatch):
    monkeypatch.setenv(executor.MODE_VARIABLE, "no")
    with pytest.raises(InputError, match="auto, always or never"):
        restore(net, IMAGE)
    monkeypatch.setenv(executor.MODE_VARIABLE, "never")
    assert is_exact(net)
    monkeypatch.setenv(executor.MODE_VARIABLE, "always")
    monkeypatch.setattr(executor, "_has_halide", lambda: False)
    assert is_exact(net) and not runs


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="the cache needs a linker")
def test_a_kernel_is_compiled_once_on_a_machine(runs, run_fused, monkeypatch, tmp_path):
    import halide

    from eaformer_arch.acceleration.halide import kernels

    def run_as_new_process():
        monkeypatch.setattr(executor, "_cache", {})
        runs.clear()
        weight = torch.randn(8, 3, 3, 3)
        convolve = partial(nn.functional.conv2d, weight=weight, padding=1)
        torch.testing.assert_close(run_fused(convolve, IMAGE, halo=1), convolve(IMAGE))
        assert len(runs) == 1

    monkeypatch.delenv(executor.MODE_VARIABLE)
    monkeypatch.setattr(executor, "CACHED_BREAK_EVEN_ELEMENTS", IMAGE.numel())
    monkeypatch.setattr(kernels, "CHECKED", False)
    monkeypatch.setattr(kernels, "find_cache_directory", lambda: tmp_path / "a file")
    (tmp_path / "a file").touch()
    run_as_new_process()  # An unusable cache falls back to compiling in memory.
    monkeypatch.setattr(kernels, "find_cache_directory", lambda: tmp_path)
    run_as_new_process()
    for name in "compile_jit", "compile_to_object":
        monkeypatch.delattr(halide.Pipeline, name)
    run_as_new_process()
    assert len(list(tmp_path.glob("*.so"))) == 1


class TestCompilationThreshold:
    """The break-even point is five images, with their two blocks."""

    @pytest.fixture
    def requested(self, runs, monkeypatch, thread_count):
        """At which block, counted from 1, its first pass is first given to the compiler."""
        done, blocks = [], []
        thread_count(1)
        monkeypatch.delenv(executor.MODE_VARIABLE)
        monkeypatch.setattr(executor, "_cache", {})
        monkeypatch.setattr(executor, "BREAK_EVEN_ELEMENTS", 10 * BLOCK_ELEMENTS)
        monkeypatch.setattr(EagerBackend, "report_progress", lambda _: done.append(1))
        monkeypatch.setattr(
            executor,
            "_compile_kernel",
            lambda _, trace, *__: trace.graph.statistics and blocks.append(len(done)),
        )
        return lambda: blocks[0] + 1 if blocks else None

    def test_earlier_calls_do_not_count(self, requested, net):
        for _ in range(6):
            restore(net, IMAGE)
        assert requested() is None
        restore(net, IMAGE.expand(5, -1, -1, -1))
        assert requested() == 13

    def test_more_threads_need_more_work(self, requested, net, thread_count):
        thread_count(2)
        restore(net, IMAGE.expand(5, -1, -1, -1))
        assert requested() is None

    @pytest.mark.parametrize("count", [4, 5])
    def test_a_directory_decides_at_its_first_image(self, requested, net, tmp_path, count):
        (tmp_path / "in").mkdir()
        for number in range(count):
            PIL.Image.fromarray(np.zeros((40, 120, 3), np.uint8)).save(tmp_path / f"in/{number}.png")
        restore_files(tmp_path / "in", net, tmp_path / "out")
        assert requested() == (1 if count == 5 else None)

    def test_an_ensemble_decides_at_its_first_pass(self, requested, net):
        restore(net, IMAGE, ensemble=True)
        assert requested() == 1
