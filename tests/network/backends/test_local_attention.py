"""Local attention, against a plain window-by-window reference and against global attention."""

import math
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from eaformer_arch.network import EAFormer, strip_size
from eaformer_arch.network.backends.local_attention import local_attention
from tests.helpers import TINY, Operations, randomise
from tests.network import reference
from tests.network.backends.helpers import run_module


def compute_starts(length, size):
    count = math.ceil(length / size)
    step = math.ceil((length - size) / max(count - 1, 1))
    return {max(min(index * step, length - size), 0) for index in range(count)}


def attend_by_window(w, x, size):
    """Q, K and V come from the whole image. Each window then attends alone, and overlaps are averaged."""
    is_bdca = "first.temperature" in w
    streams = [(w.under(n), reference.conv(w, f"{n}_input", x)) for n in ("first", "second") if is_bdca]
    streams = streams or [(w.under("stream"), x)]
    projected = [[reference.project(s, n, y) for n in ("query", "key", "value")] for s, y in streams]
    total, count = torch.zeros_like(x), torch.zeros_like(x)
    for top, left in product(compute_starts(x.shape[2], size), compute_starts(x.shape[3], size)):
        index = ..., slice(top, top + size), slice(left, left + size)
        logits, values = 0, []
        for (s, _), tensors in zip(streams, projected, strict=True):
            q, k, v = (t[index].flatten(2).unflatten(1, (len(s["temperature"]), -1)) for t in tensors)
            logits = logits + s["temperature"] * F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT
            values.append(v)
        y = [(logits.softmax(-1) @ v).reshape(x[index].shape) for v in values]
        y = x.shape[1] * (y[1] * y[0].softmax(1) + y[0] * y[1].softmax(1)) if is_bdca else y[0]
        total[index] += reference.conv(w, "output", y)
        count[index] += 1
    return total / count


@settings(max_examples=6)
@example(72, 33, 32, (20, 20), 1)
@given(
    st.integers(9, 72),
    st.integers(41, 72),
    st.sampled_from([32, 40]),
    st.sampled_from([(99, 99), (28, 30)]),
    st.integers(1, 2),
)
@torch.no_grad()
def test_it_equals_the_plain_reference(height, width, window, tile_size, batch):
    net = randomise(EAFormer(**TINY, bias=True)).double()
    image = torch.rand(batch, 3, height, width).double()

    def attention(w, x):
        return attend_by_window(w, x, window * x.shape[3] // (width + -width % 8))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reference, "bdca", attention)
        patch.setattr(reference, "channel_attention", attention)
        expected = reference.eaformer(reference.weights_of(net), image)
    assert (net(image) - expected).abs().max() > 1e-4
    with local_attention(window), strip_size(*tile_size):
        torch.testing.assert_close(net(image), expected, rtol=1e-9, atol=1e-9)
        for module in (
            net.encoders[0][0],
            net.bottleneck[0].attention.first.key,
        ):  # These are called as written.
            module.register_forward_hook(lambda *_: None)
        torch.testing.assert_close(net(image), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("window", [43, 48, 1000])
@torch.no_grad()
def test_a_window_that_covers_the_image_gives_global_attention(net, window):
    image = torch.rand(1, 3, 37, 43)
    with local_attention(window):
        local = net(image)
    assert local.equal(net(image))


@torch.no_grad()
def test_only_the_sum_is_as_large_as_the_features(net):
    class Large(Operations):
        allocation_count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = super().__torch_dispatch__(function, types, args, kwargs)
            if isinstance(result, torch.Tensor) and not (function.is_view or function._schema.is_mutable):
                self.allocation_count += result.numel() > x.numel() / 2
            return result

    x = torch.rand(1, 128, 128, 8).permute(0, 3, 1, 2)
    with local_attention(32), strip_size(32, 32), Large() as operations:
        run_module(net.encoders[0][0], x, in_place=True)
    assert operations.allocation_count == 1
