"""Fused kernels match the modules as written."""

import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from eaformer_arch import AFNM, BDCA, DMFEF, EAFormer
from eaformer_arch.acceleration.halide.executor import HalideExecutor
from eaformer_arch.acceleration.halide.quantization import has_int16_matmul
from eaformer_arch.network.backends import blocks, tiles
from eaformer_arch.network.backends.buffers import OutputBuffer
from eaformer_arch.network.backends.settings import override_settings
from eaformer_arch.network.ecb import ECB
from eaformer_arch.network.model import Block, ChannelAttention
from tests.helpers import randomise
from tests.network.backends.helpers import run_module

# Each takes seconds to compile, so a few cover every width, heads, components, bias and the norm's bias.
BLOCKS = [
    (48, 1, DMFEF, ChannelAttention, False, True),
    (24, 2, DMFEF, BDCA, True, False),
    (10, 5, ECB, ChannelAttention, True, True),
    (128, 4, torch.nn.Identity, ChannelAttention, False, False),
]
SIZES = st.one_of(st.integers(1, 7), st.integers(8, 100))
shares_fixtures = settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])


def compute_block_error(block_spec, height, width, seed, low_memory=False):
    dim, heads, edge_filter, attention, bias, norm_bias = block_spec
    components = edge_filter(dim, bias), attention(dim, heads, bias)
    module = randomise(Block(dim, *components, 2.66, bias=bias, norm_bias=norm_bias), seed)
    x = torch.randn(1, height, width, dim, generator=torch.Generator().manual_seed(seed)).permute(0, 3, 1, 2)
    expected = module(x)
    actual = run_module(module, x, executor_class=HalideExecutor, low_memory=low_memory, in_place=True)
    return (actual - expected).abs().max()


@pytest.mark.parametrize("block_spec", BLOCKS)
@shares_fixtures
@given(height=SIZES, width=SIZES, seed=st.integers(0, 99))
@example(height=1, width=1, seed=0)
@example(height=31, width=93, seed=0)
def test_a_block_is_within_rounding_of_the_module(runs, block_spec, height, width, seed):
    runs.clear()
    assert compute_block_error(block_spec, height, width, seed) <= 1e-4
    assert len(runs) == 2 or (height, width) == (11, 13)


@shares_fixtures
@given(height=SIZES, width=SIZES)
@example(height=31, width=93)
def test_a_large_image_stores_no_values(runs, monkeypatch, height, width):
    monkeypatch.setattr(blocks, "MAX_STORED_ELEMENTS", 0)
    runs.clear()
    assert compute_block_error(BLOCKS[0], height, width, 0, low_memory=True) <= 1e-4
    assert [len(graph.results) for graph in runs] == [0, 1] or (height, width) == (11, 13)


@pytest.mark.skipif(not has_int16_matmul(), reason="needs AVX2")
@pytest.mark.parametrize("scale", [0, 1e-6, 1, 1e6])
def test_int16_matmuls_neither_overflow_nor_lose_small_features(runs, run_fused, scale):
    weight = torch.randn(64, 48, 1, 1, generator=torch.Generator().manual_seed(0))
    weight[0], weight[1] = 0, torch.eye(48)[5, :, None, None]
    # Each pixel lies along one output's weights, which gives that output the largest sum there can be.
    x = torch.cat([weight, -weight]).view(1, 8, 16, 48).permute(0, 3, 1, 2) * scale
    with override_settings(allow_int16=True):
        actual = run_fused(lambda x: F.conv2d(x, weight), x)
    assert any(node.op_type == "round" for node in runs[0].nodes)
    lengths = x.norm(dim=1, keepdim=True) * weight.norm(dim=1)
    assert ((actual - F.conv2d(x, weight)).abs() <= 1e-4 * lengths).all()


@pytest.mark.skipif(not has_int16_matmul(), reason="needs AVX2")
def test_a_block_in_integers_is_far_within_an_8_bit_level(runs):
    with override_settings(allow_int16=True):
        assert 1e-5 < compute_block_error(BLOCKS[0], 31, 93, 0) < 1e-3


@pytest.mark.parametrize("low_memory", [False, True])
def test_afnm_is_within_rounding_of_the_module(runs, monkeypatch, low_memory):
    monkeypatch.setattr(tiles, "CPU_TILE_ELEMENTS", 1)
    module, x, image = randomise(AFNM(8)), torch.randn(1, 8, 50, 101), torch.rand(1, 3, 50, 101)
    actual = run_module(module, x, image, executor_class=HalideExecutor, low_memory=low_memory)
    torch.testing.assert_close(actual, module(x, image), rtol=0, atol=1e-5)
    assert len(set(runs)) == 3


@pytest.mark.parametrize(
    "changes",
    [{"inp_channels": 1, "out_channels": 1}, {"inp_channels": 6, "dual_pixel_task": True, "bias": True}],
)
def test_the_last_layer_of_other_networks(runs, changes):
    net = randomise(EAFormer(dim=8, num_blocks=[0] * 4, num_refinement_blocks=0, use_afnm=False, **changes))
    image = torch.rand(1, changes["inp_channels"], 21, 101)
    with torch.no_grad():
        torch.testing.assert_close(net(image), torch.enable_grad()(net)(image), rtol=0, atol=1e-5)
    assert len(runs) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only there are buffers mapped")
def test_a_consumed_input_is_released_only_after_its_last_read(runs, run_fused):
    x = OutputBuffer().get_or_allocate(torch.empty(1, 8), 64, 8192).copy_(torch.rand(1, 8, 64, 8192) + 1)
    blur = partial(F.conv2d, weight=torch.ones(8, 1, 3, 3), padding=1, groups=8)
    expected = blur(x)
    torch.testing.assert_close(run_fused(blur, x, halo=1, buffer=OutputBuffer(consumed=[x])), expected)
    assert runs and not x[:, :, :48].any()


def test_gelu_is_the_exact_one_and_passes_on_what_is_not_finite(runs, run_fused):
    x = torch.cat([torch.linspace(-20, 20, 4093), torch.tensor([-1e30, 1e30, torch.nan])]).view(1, 16, 16, 16)
    actual = run_fused(F.gelu, x)
    assert runs
    torch.testing.assert_close(actual.double(), F.gelu(x.double()), rtol=1e-6, atol=2e-6, equal_nan=True)
