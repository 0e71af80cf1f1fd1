"""The PyTorch operators fold weights once for each call, and match the modules as written."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from eaformer_arch import restore
from eaformer_arch.network import EAFormer, strip_size
from eaformer_arch.network.backends.operators import compute_gram_by_line, compute_statistics
from eaformer_arch.network.precision import autocast
from tests.helpers import TINY, Operations, randomise
from tests.inference.reference import noise

VARIANTS = [{}, {"bias": True, "dual_pixel_task": True}, {"use_dmfef": False, "use_bdca": False}]


@torch.no_grad()
def test_tiles_do_not_fold_again(net):
    counts = []
    for size in (64, 8):
        with strip_size(size, size), Operations() as operations:
            net(torch.rand(1, 3, 16, 16))
        counts.append(operations.counts)
    assert counts[1]["convolution"] > counts[0]["convolution"] and counts[1]["abs"] == counts[0]["abs"]


@pytest.mark.parametrize("changes", VARIANTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@torch.no_grad()
def test_folded_weights_differ_only_by_rounding(monkeypatch, changes, dtype):
    net, image = randomise(EAFormer(**TINY | changes)), torch.rand(1, 3, 19, 24)
    with autocast(image.device, dtype):
        actual = net(image)
        monkeypatch.setenv("EAFORMER_BACKEND", "eager")
        eager = net(image)
    rounding = (eager - net.double()(image.double())).abs().max().item()
    torch.testing.assert_close(actual, eager, rtol=0, atol=2 * rounding)


def test_weights_changed_without_a_version_bump_are_used_at_once(net):
    image = noise(9, 14, 3)
    before = restore(net, image, dtype=torch.bfloat16)
    for parameter in net.parameters():
        parameter.data.neg_()  # as BasicSR's moving average writes: no version counter moves
    after = restore(net, image, dtype=torch.bfloat16)
    assert (after == restore(copy.deepcopy(net), image, dtype=torch.bfloat16)).all() and (
        after != before
    ).any()


@given(st.integers(1, 3), st.sampled_from([1, 2, 4]), st.integers(1, 12), st.integers(1, 12))
def test_the_gram_matrix_by_line_equals_the_direct_sum(batch, heads, height, width):
    left, right = torch.randn(2, batch, 8, height, width, dtype=torch.float64)
    expected = torch.einsum("nhiyx,nhjyx->nhij", *(x.unflatten(1, (heads, -1)) for x in (left, right)))
    torch.testing.assert_close(compute_gram_by_line(left, right, heads), expected)


@pytest.mark.parametrize("heads", [1, 2])
def test_a_720p_frame_gives_hundreds_of_matmuls_and_no_copy(heads):
    x = torch.empty(1, 360, 640, 96, device="meta", dtype=torch.bfloat16).permute(0, 3, 1, 2)
    with Operations() as operations:
        assert compute_gram_by_line(x, x, heads).dtype == torch.float32
    assert operations.counts == {"bmm": 1, "sum": 1} and operations.shapes["bmm"][0] >= 360


def test_statistics_do_not_overflow_float16():
    query, key = (100 * torch.rand(2, 1, 4, 300, 300)).half()
    expected = compute_statistics(query.double(), key.double(), 1, None)
    assert expected.min() > torch.finfo(torch.float16).max
    with autocast(query.device, torch.float16):
        torch.testing.assert_close(
            compute_statistics(query, key, 1, None).double(), expected, rtol=1e-3, atol=0
        )


def test_a_swapped_layer_runs_its_own_forward(net):
    class Doubled(nn.Conv2d):
        def forward(self, x):
            return 2 * super().forward(x) + 1

    net.refinement[0].attention.stream.query.pointwise = Doubled(16, 16, 1)
    net.refinement[0].feed_forward.gate.pointwise = Doubled(16, 48, 1)
    image = torch.rand(1, 3, 16, 16)
    with autocast(image.device, torch.bfloat16):
        expected = net(image)
        with torch.no_grad():
            torch.testing.assert_close(net(image), expected, rtol=0, atol=5e-3)
