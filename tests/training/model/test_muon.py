"""Muon's batching, and its part in GradScaler's protocol."""

import copy
import math

import pytest
import torch

from eaformer_arch.training.model import muon

SHAPES = [(8, 8, 1, 1), (21, 8, 1, 1), (8, 21, 1, 1), (16, 9, 3, 3), (8, 8, 1, 1), (8,)]


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    monkeypatch.setattr(muon, "has_bfloat16", lambda device: False)


def run_steps(gradient_factor=1.0, **attributes):
    generator = torch.Generator().manual_seed(0)
    parameters = [torch.nn.Parameter(torch.randn(shape, generator=generator)) for shape in SHAPES]
    optimizer = muon.Muon(parameters, lr=0.1, weight_decay=0.1)
    vars(optimizer).update(attributes)
    for _ in range(2):
        for parameter in parameters:
            parameter.grad = gradient_factor * torch.randn(parameter.shape, generator=generator)
        optimizer.step()
    return parameters, optimizer


def test_one_padded_batch_gives_the_updates_of_separate_batches(monkeypatch):
    batch_sizes, orthogonalize = [], muon.orthogonalize_matrices
    monkeypatch.setattr(
        muon, "orthogonalize_matrices", lambda batch: batch_sizes.append(len(batch)) or orthogonalize(batch)
    )
    expected, _ = run_steps()
    monkeypatch.setitem(muon.MAX_PADDING_ELEMENT_COUNTS, "cpu", 10**6)
    actual, _ = run_steps()
    assert batch_sizes == [2, 1, 1, 1] * 2 + [5] * 2
    torch.testing.assert_close(actual, expected)


def test_grad_scale_divides_the_gradients():
    (_, actual), (_, expected) = run_steps(4.0, grad_scale=torch.tensor(4.0)), run_steps()
    torch.testing.assert_close(actual.state_dict()["state"], expected.state_dict()["state"])


def test_found_inf_leaves_the_weights_and_the_state_unchanged():
    parameters, optimizer = run_steps()
    expected = copy.deepcopy((parameters, optimizer.state_dict()["state"]))
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, math.nan)
    optimizer.found_inf, optimizer.grad_scale = torch.tensor(1.0), torch.tensor(math.nan)
    optimizer.step()
    torch.testing.assert_close((parameters, optimizer.state_dict()["state"]), expected, rtol=0, atol=0)
