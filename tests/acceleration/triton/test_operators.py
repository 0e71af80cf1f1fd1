"""Each operator's outputs and gradients against plain float64 PyTorch."""

import pytest
import torch
import torch.nn.functional as F
import triton
from hypothesis import example, given, settings
from hypothesis import strategies as st

from eaformer_arch.acceleration.triton import attention, braid, depthwise, norm, statistics

IS_INTERPRETED = triton.knobs.runtime.interpret
pytestmark = [] if IS_INTERPRETED else [pytest.mark.cuda]

# The interpreter's bfloat16 arithmetic is incomplete.
DTYPES = st.sampled_from([torch.float32, torch.float16, *([] if IS_INTERPRETED else [torch.bfloat16])])
SIZES = st.tuples(st.integers(1, 2), st.integers(1, 6), st.integers(1, 19))
few_examples = settings(max_examples=6)


def assert_same_outputs_and_gradients(device, actual_function, expected_function, inputs, dtype):
    """`inputs` are shapes with dtypes, or None. The bound is a few roundings of `dtype`."""
    torch.manual_seed(0)
    tensors = [spec and torch.randn(spec[0], device=device).to(spec[1]).requires_grad_() for spec in inputs]
    references = [x if x is None else x.detach().double().requires_grad_() for x in tensors]
    results = []
    for function, arguments in (actual_function, tensors), (expected_function, references):
        outputs = function(*arguments)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        torch.manual_seed(1)
        grads = [torch.randn(x.shape, device=device).to(dtype).to(x.dtype) for x in outputs]
        results.append(
            [*outputs, *torch.autograd.grad(outputs, [x for x in arguments if x is not None], grads)]
        )
    tolerance = max(8 * torch.finfo(dtype).eps, 2e-5)
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() <= tolerance * (expected.norm() + expected.numel() ** 0.5 / 4)


@pytest.mark.parametrize("mode", ["plain", "sum", "gelu_gate", "product_gate"])
@few_examples
@example((1, 1, 1), 3, False, torch.float32)
@example((1, 9, 35), 32, True, torch.float32)
@given(SIZES, st.sampled_from([2, 6, 8, 48, 64]), st.booleans(), DTYPES)
def test_projection(device, mode, size, channels, has_bias, dtype):
    rows = channels * (2 if "gate" in mode else 1)

    def project(x, matrix, bias, taps):
        return depthwise.apply_projection(x, matrix / channels**0.5, bias, taps, mode)

    def project_plainly(x, matrix, bias, taps):
        projected = F.linear(x, matrix / channels**0.5, bias)
        stacked = (torch.cat([x, projected], 3) if mode == "sum" else projected).permute(0, 3, 1, 2)
        kernel = taps[:9].T.reshape(-1, 1, 3, 3)
        y = F.conv2d(stacked, kernel, taps[9], padding=1, groups=len(kernel)).permute(0, 2, 3, 1)
        if mode == "plain":
            return y
        first, second = y.chunk(2, 3)
        return {"sum": first + second, "gelu_gate": F.gelu(first) * second, "product_gate": first * second}[
            mode
        ]

    inputs = [((*size, channels), dtype), ((rows, channels), dtype), ((rows,), dtype) if has_bias else None]
    inputs.append(((10, channels * (1 if mode == "plain" else 2)), torch.float32))
    assert_same_outputs_and_gradients(device, project, project_plainly, inputs, dtype)


def test_gelu_is_exact_and_propagates_nan(device):
    x = torch.cat([torch.linspace(-12, 12, 61), torch.tensor([-1e18, 1e18, torch.nan])]).view(1, 1, 1, 64)
    taps = torch.eye(10, device=device)[:, 4:5].repeat(1, 128)
    actual = depthwise.convolve_depthwise(x.to(device), torch.ones_like(x, device=device), taps, "gelu_gate")
    torch.testing.assert_close(
        actual.cpu().double(), F.gelu(x.double()), rtol=1e-6, atol=2e-6, equal_nan=True
    )


@settings(max_examples=12)
@given(SIZES, st.sampled_from([3, 8, 48, 100, 384]), st.booleans(), st.booleans(), DTYPES)
def test_add_and_normalize(device, size, channels, has_residual, has_bias, dtype):
    def normalize_plainly(x, residual, weight, bias):
        x = x if residual is None else x + residual
        deviation = (x.var(3, keepdim=True, unbiased=False) + 1e-5).sqrt()
        return x, x / deviation * weight if bias is None else F.layer_norm(x, (channels,), weight, bias)

    vector = (channels,), torch.float32
    inputs = [((*size, channels), torch.float32), ((*size, channels), dtype) if has_residual else None]
    inputs += vector, vector if has_bias else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(norm, "MAX_BACKWARD_PROGRAMS", 2)  # so that a program takes several tiles
        assert_same_outputs_and_gradients(
            device, lambda *tensors: norm.add_and_normalize(*tensors, dtype), normalize_plainly, inputs, dtype
        )


@few_examples
@given(SIZES, st.sampled_from([2, 10, 64, 384]), DTYPES)
def test_braid(device, size, channels, dtype):
    def braid_plainly(first, second):
        return channels * (second * first.softmax(3) + first * second.softmax(3))

    inputs = [((*size, channels), dtype)] * 2
    assert_same_outputs_and_gradients(device, braid.apply_braid, braid_plainly, inputs, dtype)


@few_examples
@example((1, 17, 19), 1, 96, 1, torch.float16)
@example((2, 3, 5), 2, 48, 2, torch.float32)
@example((1, 2, 3), 1, 136, 1, torch.float16)
@given(
    SIZES.filter(lambda size: size[1] * size[2] > 4),
    st.integers(1, 3),
    st.sampled_from([1, 5, 16, 24]),
    st.integers(1, 2),
    DTYPES,
)
def test_attention(device, size, heads, head_size, stream_count, dtype):
    channels = heads * head_size

    def attend(matrix, *tensors):
        return attention.attend_streams(list(zip(tensors[::2], tensors[1::2], strict=True)), matrix)

    def attend_plainly(matrix, *tensors):
        logits, values = 0, []
        for projection, temperature in zip(tensors[::2], tensors[1::2], strict=True):
            q, k, v = projection.flatten(1, 2).mT.unflatten(1, (3, heads, -1)).unbind(1)
            logits = logits + temperature * F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT
            values.append(v)
        outputs = [(logits.softmax(-1) @ v).flatten(1, 2).mT.reshape(*size, channels) for v in values]
        return tuple(x if matrix is None else x @ matrix.T for x in outputs)

    inputs = [((channels, channels), dtype) if stream_count == 1 else None]
    inputs += [((*size, 3 * channels), dtype), ((heads, 1, 1), torch.float32)] * stream_count
    assert_same_outputs_and_gradients(device, attend, attend_plainly, inputs, dtype)


def test_statistics_skip_masked_pixels_and_do_not_overflow_float16(device):
    query, key = (100 * torch.rand(2, 20, 30, 16, device=device)).half().chunk(2, dim=3)
    mask = torch.rand(20, 30, device=device) < 0.5
    actual = statistics.compute_statistics(query, key, mask, 1, True)[:, 0]
    q, k = query[:, mask].double(), key[:, mask].double()
    expected = torch.cat([q.mT @ k, q.square().sum(1, keepdim=True), k.square().sum(1, keepdim=True)], 1)
    assert expected.min() > torch.finfo(torch.float16).max
    torch.testing.assert_close(actual.double(), expected, rtol=1e-5, atol=0)


@pytest.mark.skipif(not IS_INTERPRETED, reason="tests the interpreter's bounds check")
def test_the_bounds_check_detects_a_tensor_that_is_too_short(device):
    with pytest.raises(Exception, match="out of bounds"):
        braid.braid(torch.rand(1, 2, 4, 8), torch.rand(1, 1, 4, 8))
