"""Both forms of the low-pass against masking NumPy's spectrum."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eaformer_arch.network import EAFormer, model
from eaformer_arch.network.backends.executor import TileExecutor
from eaformer_arch.network.backends.lowpass import run_low_pass
from eaformer_arch.network.backends.settings import Settings
from tests.helpers import TINY, Operations


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 20))
def test_either_form_masks_the_spectrum(height, width, max_matrix_length):
    x, cutoffs = (
        torch.randn(2, 3 + height % 2, height, width, dtype=torch.float64),
        torch.rand(2, 2, dtype=torch.float64),
    )
    rows, columns = (
        1 / (1 + np.exp((abs(np.fft.fftfreq(length)) - cutoff[:, None] / 2) / 0.02))
        for length, cutoff in zip((height, width), cutoffs.numpy().T, strict=True)
    )
    expected = np.fft.ifft2(np.fft.fft2(x) * rows[:, None, :, None] * columns[:, None, None]).real
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(model, "MAX_MATRIX_LENGTH", max_matrix_length)
        executor = TileExecutor(Settings(tile_size=(8, 8)), 100)
        np.testing.assert_allclose(
            run_low_pass(executor, x, cutoffs, max_matrix_length), expected, atol=1e-12
        )
        np.testing.assert_allclose(model.apply_low_pass(x, cutoffs), expected, atol=1e-12)


def test_the_fft_has_the_right_gradients_and_takes_half_precision(monkeypatch):
    monkeypatch.setattr(model, "MAX_MATRIX_LENGTH", 0)
    x, cutoffs = torch.randn(1, 2, 4, 5, dtype=torch.float64), torch.rand(1, 2, dtype=torch.float64)
    assert torch.autograd.gradcheck(model.apply_low_pass, (x.requires_grad_(), cutoffs.requires_grad_()))
    half = model.apply_low_pass(x.bfloat16(), cutoffs.float())
    torch.testing.assert_close(half, model.apply_low_pass(x, cutoffs).bfloat16(), rtol=0.02, atol=0.02)


@torch.no_grad()
def test_a_long_thin_image_takes_about_the_work_of_a_square_one():
    net, written = EAFormer(**TINY).to("meta"), []
    for size in [(568, 568), (8, 40_000)]:
        with Operations() as operations:
            net(torch.empty(1, 3, *size, device="meta"))
        written.append(operations.elements)
    assert written[1] < 1.2 * written[0]
