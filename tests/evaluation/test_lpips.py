"""LPIPS with a random AlexNet where torchvision caches the real one, so that nothing is downloaded."""

import math
from pathlib import Path

import lpips
import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity
from torchvision.models import AlexNet_Weights, alexnet

from eaformer_arch.evaluation.protocols import PROTOCOLS
from tests.evaluation.pairs import make_noisy_pair


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: pytest.fail("tried to download"))
    return tmp_path / "hub" / "checkpoints"


def test_dpdd_without_the_backbone_gives_its_other_metrics_and_says_why():
    warnings = []
    pair = make_noisy_pair()
    scores = PROTOCOLS["dpdd"].drop_unavailable_metrics(warnings.append).score_pair(pair)
    assert list(scores) == ["psnr", "ssim", "mae"]
    assert scores["mae"] == pytest.approx(np.abs(pair.restored - pair.clean).mean())
    assert scores["ssim"] == pytest.approx(
        structural_similarity(*pair[:2], data_range=1, channel_axis=2), abs=1e-5
    )
    assert "eaformer-setup lpips" in warnings[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lpips_is_the_package_s_on_images_mapped_to_plus_minus_one(cache):
    with torch.device("meta"):
        shapes = {key: value.shape for key, value in alexnet().state_dict().items()}
    generator = torch.Generator().manual_seed(0)
    weights = {
        key: torch.randn(shape, generator=generator) / 30
        if "features" in key
        else torch.zeros(()).expand(shape)
        for key, shape in shapes.items()
    }
    cache.mkdir(parents=True)
    torch.save(weights, cache / Path(AlexNet_Weights.IMAGENET1K_V1.url).name)

    pair = make_noisy_pair(sigma=0.2)
    random_state = torch.get_rng_state()
    protocol = PROTOCOLS["dpdd"].drop_unavailable_metrics(pytest.fail)
    assert torch.equal(torch.get_rng_state(), random_state)
    images = [torch.tensor(image).permute(2, 0, 1)[None] * 2 - 1 for image in pair[:2]]
    expected = lpips.LPIPS(net="alex", verbose=False)(*images).item()
    assert expected > 1e-3
    assert protocol.score_pair(pair)["lpips"] == pytest.approx(
        expected, rel=1e-2 if torch.cuda.is_available() else 1e-5
    )
    assert protocol.score_pair(make_noisy_pair(31, 31, channels=1))["lpips"] > 0
    assert math.isnan(protocol.score_pair(make_noisy_pair(30, 40))["lpips"])
