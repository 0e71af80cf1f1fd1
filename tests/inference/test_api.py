import doctest
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eaformer_arch import EAFormer, load, restore, restore_files
from eaformer_arch.errors import InputError
from eaformer_arch.inference.model_chain import ModelChain
from eaformer_arch.inference.source_image import restore_file
from tests.helpers import TINY, randomise
from tests.inference.image_files import (
    IMAGE,
    SRGB,
    list_file_names,
    make_camera_exif,
    read_pixels,
    write_file,
)
from tests.inference.reference import assert_restored, noise, run_reference

NET = EAFormer(**TINY)


@pytest.mark.parametrize("strength", [0, 0.3, 1])
def test_models_run_in_order_without_rounding_and_are_blended_with_the_input(run, net, strength):
    second = randomise(EAFormer(**TINY), seed=1)
    second.output.weight.data *= 0.2
    torch.save(second.state_dict(), "second.pth")
    write_file("a.png")
    run("a.png", "-m", "second.pth", "--strength", strength)
    image = np.array(IMAGE)
    chained = 255 * run_reference(second, run_reference(net, image / 255))
    np.testing.assert_allclose(
        read_pixels("restored/a.png"), (1 - strength) * image + strength * chained, atol=0.502
    )
    np.testing.assert_array_equal(
        restore([net, "second.pth"], image, strength, device="cpu"), read_pixels("restored/a.png")
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, np.float64])
def test_strength_leaves_alpha_and_the_input_alone(net, dtype):
    image = noise(9, 14, 4, dtype=dtype)
    np.testing.assert_array_equal(restore(net, image, 0), image, strict=True)
    np.testing.assert_array_equal(restore(net, image, 0.5)[..., 3], image[..., 3], strict=True)
    np.testing.assert_array_equal(image, noise(9, 14, 4, dtype=dtype))


@pytest.mark.parametrize("strength", [-0.1, 50, float("nan")])
def test_other_strengths_are_rejected(strength):
    with pytest.raises(InputError, match="from 0 to 1"):
        restore(NET, noise(4, 4), strength)


@pytest.mark.parametrize(
    ("mode", "result_mode"),
    [("RGB", "RGB"), ("L", "L"), ("RGBA", "RGBA"), ("P", "RGB"), ("CMYK", "RGB"), ("1", "L")],
)
def test_pil_images(net, mode, result_mode):
    image = IMAGE.convert(mode)
    result = restore(net, image, device="cpu")
    assert result.mode == result_mode
    assert_restored(np.atleast_3d(result)[..., :3], net, np.atleast_3d(image.convert(result_mode))[..., :3])


def test_a_sixteen_bit_pil_image(net):
    image = noise(9, 14, dtype=np.uint16)
    assert_restored(np.array(restore(net, PIL.Image.fromarray(image), device="cpu")), net, image)


def test_an_opened_image_gives_what_the_command_gives(run, net):
    IMAGE.save("a.jpg", exif=make_camera_exif(6), icc_profile=SRGB)
    run("a.jpg")
    result = restore(net, PIL.Image.open("a.jpg"), device="cpu")
    np.testing.assert_array_equal(result, read_pixels("restored/a.png"))
    assert result.info["icc_profile"] == SRGB and 274 not in result.getexif()


@pytest.mark.parametrize("shape", [(9, 14), (1, 9, 14), (3, 9, 14), (2, 3, 9, 14)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_tensors(net, shape, dtype):
    top = 255 if dtype == torch.uint8 else 1
    image = (torch.from_numpy(noise(*shape, dtype=np.float32)) * top).to(dtype).requires_grad_(top == 1)
    result = restore(net, image, device="cpu")
    assert (result.shape, result.dtype, result.requires_grad) == (image.shape, dtype, False)
    last, restored = (
        x.detach().reshape(-1, *(1, *shape)[-3:])[-1].permute(1, 2, 0) / top for x in (image, result)
    )
    tolerance = 1e-5 if dtype == torch.float32 else 0.0021
    np.testing.assert_allclose(restored.float(), run_reference(net, last.float().numpy()), atol=tolerance)


def test_a_tensor_with_its_channels_last_and_a_path_are_rejected():
    with pytest.raises(InputError, match=r"C×H×W.*\(9, 14, 3\)"):
        restore(NET, torch.rand(9, 14, 3))
    with pytest.raises(TypeError, match="restore_files takes paths"):
        restore(NET, "a.png")


@pytest.mark.parametrize("convention", [lambda x: x * 2 - 1, lambda x: (x - 0.45) / 0.225, lambda x: x * 3])
def test_other_conventions_for_levels_are_rejected(convention):
    image = np.tile(np.linspace(0.2, 0.8, 64)[:, None, None], (1, 48, 3))
    for converted in (convention(image), torch.from_numpy(convention(image)).permute(2, 0, 1)):
        with pytest.raises(InputError, match=r"must lie in \[0, 1\]"):
            restore(NET, converted)


@given(st.sampled_from([0, 0.5, 1]), st.integers(1, 100), st.integers(4, 300), st.integers(4, 300))
def test_unclipped_noise_passes(level, sigma, height, width):
    image = level + np.random.default_rng(sigma).normal(0, sigma / 255, (height, width, 3))
    np.testing.assert_array_equal(restore(NET, image, 0, device="cpu"), image)


def test_files_from_python_are_the_commands_and_can_be_cancelled(run, weights):
    def raise_cancellation(done):
        raise InterruptedError

    IMAGE.save("a.jpg", exif=make_camera_exif())
    run("a.jpg", "--strength", 0.5)
    assert restore_files("a.jpg", weights, "second", strength=0.5, device="cpu").restored == 1
    pipeline, steps = ModelChain(weights, 0.5, device="cpu"), []
    with pytest.raises(InterruptedError):
        restore_file(pipeline, Path("a.jpg"), Path("third/a.png"), progress_callback=raise_cancellation)
    assert list_file_names("third") == set()
    restore_file(pipeline, Path("a.jpg"), Path("third/a.png"), progress_callback=steps.append)
    assert 0.8 < sum(steps) <= 1
    assert len({Path(directory, "a.png").read_bytes() for directory in ("restored", "second", "third")}) == 1


@pytest.mark.parametrize("function", [load, restore])
def test_the_docstrings_examples(function):
    (example,) = doctest.DocTestFinder().find(function, globs={function.__name__: function})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_host_programs_settings_are_left_alone(weights, tmp_path):
    code = f"""
import logging, os, random, signal, warnings
import cv2, numpy, PIL.Image, PIL.ImageFile, torch
import sympy  # torch imports it on demand, and it adds a filter for its own warnings.

def settings():
    return dict(
        pillow=(PIL.Image.MAX_IMAGE_PIXELS, PIL.ImageFile.LOAD_TRUNCATED_IMAGES, "HEIF" in PIL.Image.OPEN),
        random=(random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        threads=(torch.get_num_threads(), cv2.getNumThreads()),
        torch=(torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_float32_matmul_precision()),
        logging=(logging.root.level, list(logging.root.handlers)),
        signals=[signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        process=(os.getcwd(), numpy.geterr()),
        warnings=list(warnings.filters),
        **os.environ,
    )

os.environ["TORCHELASTIC_RUN_ID"] = "the host's own job"
PIL.Image.new("RGB", (8, 8)).save("a.jpg")
before = settings()
from eaformer_arch import load, restore, restore_files
net = load({str(weights)!r}).train()
restore(net, PIL.Image.open("a.jpg"), device="cpu")
assert restore_files("a.jpg", net).restored == 1 and net.training
changed = {{name: value for name, value in settings().items() if value != before.get(name)}}
assert not changed, changed
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
