"""When a graph is captured, replayed and disabled. On a CPU, a mock replaces the capture."""

import pytest
import torch

from eaformer_arch.acceleration import cuda_graphs
from eaformer_arch.acceleration.cuda_graphs import GraphReplay
from eaformer_arch.inference.arrays import Restorer
from tests.inference.reference import noise


def count_eager_calls(monkeypatch, capture, sizes):
    """Doubles images of these sizes, and returns how many of the calls were eager."""
    monkeypatch.setattr(cuda_graphs, "capture_image_function", capture)
    eager_inputs = []
    doubled = GraphReplay(lambda image: eager_inputs.append(image) or 2 * image)
    for size in sizes:
        image = torch.rand(1, 1, size, size)
        assert torch.equal(doubled(image), 2 * image)
    return len(eager_inputs)


@pytest.mark.parametrize(
    ("sizes", "expected_count"), [([4] * 9, 3), ([4, 5] * 4, 8), ([4] * 5 + [5] * 5, 6), ([1001] * 5, 5)]
)
def test_only_a_small_size_that_repeats_is_replayed(monkeypatch, sizes, expected_count):
    assert (
        count_eager_calls(monkeypatch, lambda function, static_input: lambda image: image + image, sizes)
        == expected_count
    )


def raise_capture_error(function, static_input):
    raise RuntimeError("operation not permitted when stream is capturing\nmore")


@pytest.mark.parametrize(
    "capture",
    [
        raise_capture_error,
        lambda _, static_input: lambda image: 2 * static_input,
        lambda *_: lambda image: image * torch.nan,
    ],
    ids=["raises", "ignores its input", "not finite"],
)
def test_a_graph_that_fails_costs_one_log_line(monkeypatch, caplog, capture):
    assert count_eager_calls(monkeypatch, capture, [4] * 5 + [5] * 5) == 10
    (line,) = caplog.messages
    assert "without CUDA graphs" in line and "\n" not in line


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, None])
def test_replays_on_a_gpu_match_eager_calls_and_follow_the_weights(net, dtype, caplog):
    restorer = Restorer(net.cuda(), dtype)
    for number in range(8):
        image = noise(40, 1100, 3) // (number + 1)
        net.refinement[0].edge_filter.alpha.data *= 1.5
        actual, expected = (each(image, lambda _: None) for each in (restorer, Restorer(net, dtype)))
        assert abs(actual.astype(int) - expected).max() <= 1
    assert restorer._call.is_captured and not caplog.text
