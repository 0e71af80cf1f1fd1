import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st

from eaformer_arch import EAFormer
from eaformer_arch.errors import InputError
from eaformer_arch.inference.destinations import plan_outputs
from tests.helpers import TINY
from tests.inference.image_files import IMAGE, SRGB, list_file_names, write_file
from tests.inference.reference import assert_restored, noise


def make_cmyk_profile():
    """A minimal ICC press profile: every coloured ink prints a neutral grey, with an L* of 50."""
    table = b"".join(bytes([lightness, 128, 128]) for lightness in [255, 0, *[128, 0] * 7])
    ramp = bytes(range(256))
    matrix = struct.pack(">9i", *(np.eye(3, dtype=int).flatten() << 16))
    lookup = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + ramp * 4 + table + ramp * 3
    header = struct.pack(
        ">I4xI4s4s4s12x4s", 144 + len(lookup), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp"
    )
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(lookup)) + lookup


@pytest.mark.parametrize(
    ("name", "mode", "result_mode"),
    [
        *((f"a.{suffix}", "RGB", "RGB") for suffix in ("png", "JPG", "tif", "webp", "bmp")),
        *((f"a.{suffix}", "L", "L") for suffix in ("png", "jpeg", "tiff", "bmp")),
        ("a.png", "1", "L"),
        ("a.png", "P", "RGB"),
        ("a.bmp", "P", "RGB"),
        ("a.jpg", "CMYK", "RGB"),
        ("a.tif", "CMYK", "RGB"),
    ],
)
def test_eight_bit_forms(run, net, name, mode, result_mode):
    IMAGE.convert(mode).save(name)
    assert run(name).exit_code == 0
    result = PIL.Image.open("restored/a.png")
    assert result.mode == result_mode
    assert_restored(np.array(result), net, np.array(PIL.Image.open(name).convert(result_mode)))


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1)])
def test_the_smallest_images(run, net, size):
    IMAGE.resize(size).save("a.png")
    run("a.png")
    assert_restored(np.array(PIL.Image.open("restored/a.png")), net, np.array(IMAGE.resize(size)))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("suffix", "format"), [("png", "png"), ("tif", "png"), ("png", "tif")])
def test_sixteen_bits_stay_sixteen(run, net, channels, suffix, format):
    pixels = noise(10, 15, channels, dtype=np.uint16)
    opencv_order = [2, 1, 0, 3][:channels] if channels > 1 else [0]
    if suffix == "png":
        cv2.imwrite("a.png", pixels[..., opencv_order])
    else:
        tifffile.imwrite("a.tif", pixels.squeeze(), photometric="rgb" if channels > 1 else "minisblack")
    run(f"a.{suffix}", "--format", format)
    result = np.atleast_3d(cv2.imread(f"restored/a.{format}", cv2.IMREAD_UNCHANGED))[..., opencv_order]
    assert_restored(result[..., :3], net, pixels[..., :3])
    np.testing.assert_array_equal(result[..., 3:], pixels[..., 3:])


@pytest.mark.parametrize(
    ("name", "image", "options", "mode"),
    [
        *((name, PIL.Image.fromarray(noise(10, 15, 4)), {}, "RGBA") for name in ("a.png", "a.tif", "a.webp")),
        ("a.png", PIL.Image.fromarray(noise(10, 15, 2)), {}, "LA"),
        ("a.png", IMAGE.quantize(4), {"transparency": bytes([0, 90, 255, 255])}, "RGBA"),
        ("a.png", IMAGE, {"transparency": IMAGE.getpixel((0, 0))}, "RGBA"),
    ],
)
def test_transparency_is_unchanged(run, net, name, image, options, mode):
    image.save(name, **options)
    run(name)
    original, result = (
        np.array(PIL.Image.open(name).convert(mode)),
        np.array(PIL.Image.open("restored/a.png")),
    )
    assert original[..., -1].min() < 255
    np.testing.assert_array_equal(result[..., -1], original[..., -1])
    assert_restored(result[..., :-1], net, original[..., :-1])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_a_sideways_image_comes_out_upright_with_its_profile(run, net, name):
    exif = PIL.Image.Exif()
    exif[274] = 6
    IMAGE.save(name, exif=exif, icc_profile=SRGB)
    IMAGE.save(f"stored-{name}")
    run(name)
    result = PIL.Image.open("restored/a.png")
    assert result.info["icc_profile"] == SRGB
    assert 274 not in result.getexif()
    assert_restored(np.array(result), net, np.rot90(PIL.Image.open(f"stored-{name}"), -1))


def test_cmyk_goes_through_its_profile_to_srgb(run, net):
    PIL.Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save("a.tif", icc_profile=make_cmyk_profile())
    run("a.tif")
    result = PIL.Image.open("restored/a.png")
    assert result.info["icc_profile"][16:20] == b"RGB "
    # An L* of 50 is 119 in sRGB.
    assert_restored(np.array(result), net, np.full((8, 8, 3), 119, np.uint8))


def test_jpeg_output_keeps_the_profile_but_never_drops_alpha(run, caplog):
    IMAGE.save("a.png", icc_profile=SRGB)
    PIL.Image.fromarray(noise(10, 15, 4)).save("b.png")
    assert run("a.png", "b.png", "--format", "jpg").exit_code == 1
    assert list_file_names("restored") == {"a.jpg"}
    assert PIL.Image.open("restored/a.jpg").info["icc_profile"] == SRGB
    assert "JPEG does not support transparency" in caplog.text


def test_a_messy_directory(run, net, caplog):
    write_file("in/a.jpg", "in/a.png", "in/trip/a.png", "in/写真 [1] 50%.bmp", "in/v1.2.png", "in/cut.png")
    Path("in/cut.png").write_bytes(Path("in/a.png").read_bytes()[:150])
    Path("in/notes.txt").write_text("taken in May")
    Path("in/._a.jpg").write_text("resource fork")
    result = run("in", "missing.png", "-o", "out")
    assert (result.exit_code, result.stdout) == (1, "out: 5 restored, 0 skipped, 2 failed\n")
    assert list_file_names("out") == {
        f"in/{stem}.png" for stem in ("a.jpg", "a", "trip/a", "写真 [1] 50%", "v1.2")
    }
    for source, name in [("a.jpg", "a.jpg.png"), ("a.png", "a.png")]:
        assert_restored(
            np.array(PIL.Image.open(f"out/in/{name}")), net, np.array(PIL.Image.open(f"in/{source}"))
        )
    for line in ("cut.png: corrupt image", "missing.png: No such file", "notes.txt"):
        assert line in caplog.text


@given(
    st.sampled_from(["png", "same"]),
    st.lists(st.from_regex(r"[xy]/[aA](-2|\.jpg)?\.(png|PNG|jpg)", fullmatch=True), min_size=1, unique=True),
)
def test_every_image_gets_a_name_of_its_even_where_case_is_ignored(format, names):
    results = plan_outputs([Path(name) for name in names], Path("out"), format).results
    assert len({str(path).lower() for path in results.values()}) == len(names)


def test_earlier_results_are_replaced_only_when_asked(run, caplog):
    write_file("in/a.png", "in/b.png", "in/out/a.png")
    earlier = Path("in/out/a.png").read_bytes()
    assert run("in", "-o", "in/out").exit_code == 1
    assert "--overwrite" in caplog.text
    assert "0 restored, 1 skipped, 1 failed" in run("in", "-o", "in/out", "--skip-existing").stdout
    assert "in/out/a.png exists, but is not a recorded result" in caplog.text
    assert Path("in/out/a.png").read_bytes() == earlier
    assert run("in", "-o", "in/out", "--overwrite").exit_code == 0
    assert Path("in/out/a.png").read_bytes() != earlier
    assert list_file_names("in/out") == {"a.png", "b.png"}
    assert "0 restored, 2 skipped, 0 failed" in run("in", "-o", "in/out", "--skip-existing").stdout


def test_inputs_are_never_replaced(run):
    write_file("in/a.png")
    original = Path("in/a.png").read_bytes()
    Path("link").symlink_to("in")
    assert run("in/a.png", "-o", "link", "--overwrite").exit_code == 1
    with pytest.raises(InputError, match="contains the inputs"):
        run("in", "-o", "link", "--overwrite")
    assert Path("in/a.png").read_bytes() == original


def test_one_image_can_go_to_a_named_file(run):
    write_file("a.png", "b.png")
    run("a.png", "-o", "clean.tif")
    assert PIL.Image.open("clean.tif").format == "TIFF"
    with pytest.raises(InputError, match="need a directory"):
        run("a.png", "b.png", "-o", "both.png")


def test_an_overflowing_network_is_an_error_and_not_a_black_image(run, net, weights, caplog):
    net.stem.weight.data *= 1e38
    torch.save(net.state_dict(), weights)
    write_file("a.png")
    assert run("a.png").exit_code == 1
    assert "a.png: the network's output is not finite" in caplog.text
    assert list_file_names("restored") == set()


def test_a_dual_pixel_network_is_rejected_before_any_work(run, weights):
    torch.save(EAFormer(**TINY, inp_channels=6, dual_pixel_task=True).state_dict(), weights)
    write_file("a.png")
    with pytest.raises(InputError, match="several views"):
        run("a.png")


def test_ranks_share_a_directory_and_outlast_a_bad_file(weights, tmp_path):
    write_file(*(tmp_path / f"in/{number}.png" for number in range(6)))
    (tmp_path / "in/0.png").write_text("not an image")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--standalone"]
    command = [Path(sys.executable).with_name("eaformer"), "restore", "in", "-m", weights, "--device", "cpu"]
    done = subprocess.run(
        [*launch, "--local-addr=127.0.0.1", "--no-python", *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "restored: 5 restored, 0 skipped, 1 failed\n", done.stderr
    assert done.returncode == 1
    assert list_file_names(tmp_path / "restored") == {f"{number}.png" for number in range(1, 6)}
