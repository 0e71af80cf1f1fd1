import platform
import subprocess
import sys
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eaformer_arch.network import AFNM, BDCA, DMFEF, EAFormer, single_pass, strip_size
from eaformer_arch.network.backends import blocks, navigator
from eaformer_arch.network.backends.buffers import OutputBuffer
from eaformer_arch.network.backends.executor import TileExecutor
from eaformer_arch.network.backends.settings import Settings
from eaformer_arch.network.backends.tiles import get_tile_elements
from eaformer_arch.network.model import Block, ChannelAttention
from tests.helpers import TINY, Operations, randomise
from tests.network.backends.helpers import run_module

VARIANTS = [
    {},
    {"LayerNorm_type": "BiasFree", "use_dmfef": False},
    {"bias": True, "dual_pixel_task": True, "inp_channels": 6},
]
NETS = [randomise(EAFormer(**TINY | changes)) for changes in VARIANTS]


@given(
    net=st.sampled_from(NETS),
    size=st.tuples(st.integers(1, 26), st.integers(1, 26)),
    tile=st.tuples(st.integers(1, 20), st.integers(5, 40)),
    batch=st.integers(1, 2),
)
def test_tiles_give_the_single_pass(net, size, tile, batch):
    image = torch.rand(batch, net.config["inp_channels"], *size, generator=torch.Generator().manual_seed(0))
    original = image.clone()
    with torch.no_grad():
        with single_pass():
            expected = net(image)
        with strip_size(*tile):
            actual = net(image)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)
    assert torch.equal(image, original)


@pytest.mark.parametrize("bdca", [False, True])
@pytest.mark.parametrize("tile", [(1, 1), (2, 3)])
def test_a_block_is_exact_on_tiles_smaller_than_their_halo(bdca, tile):
    components = DMFEF(8, True), (BDCA if bdca else ChannelAttention)(8, 2, True)
    block = randomise(Block(8, *components, 2, bias=True, norm_bias=True)).double()
    x = torch.randn(3, 7, 6, 8, dtype=torch.float64).permute(0, 3, 1, 2)
    expected = block(x)
    with torch.no_grad(), strip_size(*tile):
        torch.testing.assert_close(run_module(block, x, in_place=True), expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("size", [(9, 7), (3, 401)])
@pytest.mark.parametrize("low_memory", [False, True])
@pytest.mark.parametrize("dim", [5, 6])
def test_afnm_is_exact_however_little_it_stores_and_leaves_its_input(size, low_memory, dim):
    module = randomise(AFNM(dim)).double()
    x, image = (torch.randn(2, *size, width).double().permute(0, 3, 1, 2) for width in (dim, 3))
    expected, original = module(x, image), x.clone()
    with torch.no_grad(), strip_size(2, size[1] // 2):
        torch.testing.assert_close(
            run_module(module, x, image, low_memory=low_memory), expected, rtol=0, atol=1e-11
        )
    assert torch.equal(x, original)


@pytest.mark.skipif(sys.platform != "linux", reason="only there are buffers mapped")
def test_a_consumed_input_is_released_only_after_its_last_read():
    x = OutputBuffer().get_or_allocate(torch.empty(1, 8), 1024, 512).copy_(torch.rand(1, 8, 1024, 512) + 1)
    blur = partial(torch.nn.functional.avg_pool2d, kernel_size=5, stride=1, padding=2)
    expected = blur(x)
    executor = TileExecutor(
        Settings(tile_size=(128, 256)), 1
    )  # Each row of tiles ends where a huge page does.
    with torch.no_grad():
        torch.testing.assert_close(executor.map(blur, x, halo=2, buffer=OutputBuffer(consumed=[x])), expected)
    assert not x[:, :, :768].any()


@pytest.mark.parametrize("half", [False, True])
def test_low_memory_mode_gives_the_same_output(monkeypatch, half):
    monkeypatch.setattr(blocks, "MAX_STORED_ELEMENTS", 0)
    calls, recompute = [], navigator._run_with_recomputation
    monkeypatch.setattr(
        navigator, "_run_with_recomputation", lambda *args: calls.append(1) or recompute(*args)
    )
    image = torch.rand(1, 3, 24, 16)
    with torch.no_grad(), strip_size(2, 8), torch.autocast("cpu", torch.bfloat16, half):
        actual = NETS[0](image)
    assert calls
    torch.testing.assert_close(actual, NETS[0](image), rtol=0, atol=0.05 if half else 1e-5)


def test_a_plain_call_on_a_large_image_runs_in_tiles_and_is_exact():
    net, image = randomise(EAFormer(**TINY)), torch.rand(1, 3, 501, 403)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Tiles grow with the number of cores.
    with torch.inference_mode():
        with Operations() as operations:
            actual = net(image)
        torch.set_num_threads(threads)
        with single_pass():
            expected = net(image)
    assert operations.counts["gelu"] > 3 * 8
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="about glibc's allocator")
def test_a_repeated_call_reuses_its_memory():
    script = """
import resource, torch
from eaformer_arch.network import EAFormer
net, image = EAFormer(num_blocks=[1, 0, 0, 0], use_afnm=False), torch.rand(1, 3, 64, 64)
with torch.no_grad():
    for _ in range(6):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        net(image)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    page_faults = subprocess.check_output([sys.executable, "-c", script]).split()
    assert min(map(int, page_faults)) < 200


@given(st.integers(1, 9000), st.integers(1, 9000), st.sampled_from([48, 96, 384]))
def test_planned_tiles_cover_the_image_once_and_stay_small(height, width, channels):
    x = torch.empty(()).expand(1, channels, height, width)
    executor = TileExecutor(Settings(), get_tile_elements(x.device))
    with torch.no_grad():
        areas = [tile.crop(x).numel() for tile in executor.plan_tiles(x)] or [x.numel()]
    assert sum(areas) == x.numel()
    assert max(areas) <= 3 * get_tile_elements(x.device)
