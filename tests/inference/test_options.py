"""Self-ensemble and local attention in `restore()` and `eaformer restore`."""

import cv2
import numpy as np
import pytest
import torch

from eaformer_arch import restore
from eaformer_arch.errors import InputError
from eaformer_arch.inference.arrays import Restorer
from eaformer_arch.inference.options import InferenceOptions, list_orientations
from eaformer_arch.network.backends.local_attention import local_attention


@torch.no_grad()
def test_the_ensemble_is_the_mean_over_rotations_and_flips(net):
    image, results = torch.rand(1, 3, 13, 20), []
    for rotation_count in range(4):
        rotated = image.rot90(rotation_count, (2, 3))
        results += [y.rot90(-rotation_count, (2, 3)) for y in (net(rotated), net(rotated.flip(3)).flip(3))]
    torch.testing.assert_close(restore(net, image, ensemble=True), torch.stack(results).mean(0).clamp(0, 1))


@pytest.mark.parametrize(
    ("augmentations", "transforms"),
    [
        ((), []),
        (("hflip",), [lambda x: x.flip(3)]),
        (("transpose",), [lambda x: x.mT]),
        (("hflip", "vflip"), [lambda x: x.flip(2), lambda x: x.flip(3), lambda x: x.flip(2, 3)]),
    ],
)
@torch.no_grad()
def test_the_ensemble_uses_only_the_augmentations_of_training(net, augmentations, transforms):
    net.augmentations, image = augmentations, torch.rand(1, 3, 13, 20)
    outputs = [net(image), *(transform(net(transform(image))) for transform in transforms)]
    torch.testing.assert_close(restore(net, image, ensemble=True), torch.stack(outputs).mean(0).clamp(0, 1))


def test_the_log_names_the_model_as_it_was_given_and_derain_is_only_mirrored(eaformer, caplog):
    image = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    cv2.imwrite("a.png", image[..., ::-1])
    eaformer("restore", "a.png", "-m", "derain", "--ensemble", "--device", "cpu")
    assert "with derain; self-ensemble" in caplog.text
    direct, mirrored = (restore("derain", view / 255, device="cpu") for view in (image, image[:, ::-1]))
    error = cv2.imread("restored/a.png")[..., ::-1] - 255 * (direct + mirrored[:, ::-1]) / 2
    assert np.median(np.abs(error)) < 0.5


def test_one_flip_and_the_transpose_generate_all_eight_orientations():
    assert list_orientations(("hflip", "transpose")) == list_orientations(None)


@torch.no_grad()
def test_local_attention_lasts_for_one_call(net):
    image = torch.rand(1, 3, 16, 70)
    with local_attention(32):
        expected = net(image).clamp(0, 1)
    torch.testing.assert_close(restore(net, image, local_window=32), expected)
    assert (restore(net, image) - expected).abs().max() > 1e-4


def test_progress_counts_all_eight_passes(net):
    steps = []
    Restorer(net, options=InferenceOptions(ensemble=True))(np.zeros((8, 8, 3), np.uint8), steps.append)
    assert len(steps) == 8 * 8 and 0.95 < sum(steps) < 1


@pytest.mark.parametrize("wrong", [{"local_window": 8}, {"local_window": 64.0}, {"ensemble": "no"}])
def test_wrong_settings_are_rejected(net, wrong):
    with pytest.raises(InputError, match=r"local window|ensemble"):
        restore(net, torch.rand(3, 8, 8), **wrong)


def test_the_command_labels_its_results_and_keeps_them_apart(eaformer, net, weights, caplog):
    image = np.random.default_rng(0).integers(256, size=(8, 40, 3), dtype=np.uint8)
    cv2.imwrite("a.png", image[..., ::-1])
    result = eaformer("restore", "a.png", "-m", weights, "--ensemble", "--local-window", 32)
    assert "with self-ensemble; with local attention 32" in result.stdout and "self-ensemble" in caplog.text
    assert (cv2.imread("restored/a.png")[..., ::-1] == restore(net, image, 1, True, 32)).all()
    assert eaformer("restore", "a.png", "-m", weights, "--skip-existing").exit_code == 1
    assert "other settings" in caplog.text
