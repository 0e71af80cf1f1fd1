"""A result shows what its input shows, or the input is rejected by its real cause."""

import os
import struct
import sys
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import tifffile
from PIL import ImageOps
from PIL.ExifTags import IFD, Base

from eaformer_arch.files import decoders
from tests.inference.image_files import (
    IMAGE,
    QUARTERS,
    encode_png_chunks,
    list_file_names,
    make_camera_exif,
    read_pixels,
    render_srgb,
    save_image,
    write_file,
)
from tests.inference.reference import noise

# Published matrices from linear light in each space to linear sRGB.
FROM_ADOBE_RGB = [[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]]
FROM_P3 = [[1.22494, -0.22494, 0], [-0.04206, 1.04206, 0], [-0.01964, -0.07864, 1.09827]]
P3_CHUNK = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
CENTRES = np.s_[16::32, 24::48]


def to_srgb(pixels, gamma=None, matrix=None):
    level = pixels / 255
    light = (
        level**gamma if gamma else np.where(level < 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    )
    light = np.clip(light if matrix is None else light @ np.transpose(matrix), 0, 1)
    return 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("suffix", ["jpg", "heic", "avif", "png", "webp", "tif"])
def test_every_orientation_comes_out_upright(copy, suffix):
    Path("in").mkdir()
    for orientation in range(1, 9):
        save_image(f"in/{orientation}.{suffix}", QUARTERS, exif=make_camera_exif(orientation).tobytes())
    assert copy("in").exit_code == 0
    for orientation in range(1, 9):
        stored = PIL.Image.fromarray(QUARTERS)
        stored.getexif()[Base.Orientation] = orientation
        upright, result = (
            np.array(ImageOps.exif_transpose(stored)),
            PIL.Image.open(f"restored/{orientation}.png"),
        )
        assert np.abs(np.array(result) - upright.astype(int)).mean() < 4
        assert Base.Orientation not in result.getexif()
        assert result.getexif().get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2024:05:06 07:08:09"


@pytest.mark.parametrize("format", ["png", "tif", "jpg", "webp"])
@pytest.mark.parametrize(
    ("chunks", "channels", "color_space"),
    [
        ({"gAMA": struct.pack(">I", 100000)}, 3, {"gamma": 1}),
        ({"gAMA": struct.pack(">I", 250000)}, 3, {"gamma": 0.4}),
        ({"gAMA": struct.pack(">I", 55556)}, 1, {"gamma": 1.8}),
        ({"gAMA": struct.pack(">I", 100000), "sRGB": b"\0"}, 3, {}),
        ({"gAMA": struct.pack(">I", 45455), "cHRM": P3_CHUNK}, 3, {"gamma": 2.2, "matrix": FROM_P3}),
        ({"cHRM": bytes(32)}, 3, {}),
        ({"cICP": bytes([12, 13, 0, 1]), "gAMA": struct.pack(">I", 100000)}, 3, {"matrix": FROM_P3}),
    ],
)
def test_a_pngs_colour_space(copy, chunks, channels, color_space, format):
    Path("a.png").write_bytes(
        encode_png_chunks(QUARTERS[..., :channels], 8, 2 if channels == 3 else 0, **chunks)
    )
    copy("a.png", "--format", format, "--quality", 100)
    expected = to_srgb(np.broadcast_to(QUARTERS[..., :channels], QUARTERS.shape), **color_space)
    np.testing.assert_allclose(render_srgb(f"restored/a.{format}")[CENTRES], expected[CENTRES], atol=2.5)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize(
    ("index", "color_space"), [("R03", {"gamma": 2.2, "matrix": FROM_ADOBE_RGB}), ("R98", {})]
)
def test_adobe_rgb_marked_in_exif_alone(copy, name, index, color_space):
    exif = PIL.Image.Exif()
    exif[IFD.Exif] = {Base.ColorSpace: 0xFFFF, IFD.Interop: {1: index}}
    save_image(name, QUARTERS, exif=exif.tobytes())
    copy(name, "--no-metadata")
    expected = to_srgb(read_pixels(name), **color_space)
    np.testing.assert_allclose(render_srgb("restored/a.png")[CENTRES], expected[CENTRES], atol=1.5)


def save_with_code_points(name, primaries, transfer):
    if name.endswith(".heic"):
        codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
        save_image(name, QUARTERS, matrix_coefficients=6, full_range_flag=1, **codes)
        return
    save_image(name, QUARTERS)
    data = bytearray(Path(name).read_bytes())
    struct.pack_into(">HH", data, data.index(b"colrnclx") + 8, primaries, transfer)
    Path(name).write_bytes(data)


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_wide_gamut_by_code_points_is_kept_and_hdr_is_rejected(copy, name, caplog):
    save_with_code_points(name, 12, 13)
    copy(name)
    expected = to_srgb(QUARTERS, matrix=FROM_P3)
    np.testing.assert_allclose(render_srgb("restored/a.png")[CENTRES], expected[CENTRES], atol=4)
    save_with_code_points(name, 9, 16)
    assert copy(name, "--overwrite").exit_code == 1
    assert "is an HDR image (PQ)" in caplog.text


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_ten_bits_come_out_as_sixteen(copy, name):
    ramp = np.broadcast_to(np.arange(1024, dtype=np.uint16)[None, :, None], (16, 1024, 3)).copy()
    if name == "a.heic":
        heif = pytest.importorskip("pillow_heif")
        heif.encode("RGB;16", (1024, 16), (ramp << 6).tobytes(), name, quality=-1, chroma=444)
    elif not cv2.haveImageWriter(name):
        pytest.skip("this OpenCV cannot write the AVIF input")
    else:
        cv2.imwrite(name, ramp, [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 100])
    copy(name)
    np.testing.assert_allclose(
        cv2.imread("restored/a.png", cv2.IMREAD_UNCHANGED), ramp / 1023 * 65535, atol=0.6
    )


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_alpha_in_phone_formats(copy, name):
    alpha = QUARTERS[..., 0]
    save_image(name, np.dstack([QUARTERS, alpha]), quality=100)
    copy(name)
    np.testing.assert_allclose(read_pixels("restored/a.png")[..., 3], alpha, atol=2)


@pytest.mark.parametrize(("depth", "channels"), [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)])
def test_a_transparent_colour_at_every_depth(copy, depth, channels):
    samples = np.random.default_rng(0).integers(0, 2**depth, (9, 14, channels))
    samples[0, 0], samples[0, 1] = 2**depth - 1, 0
    key = samples[0, 0].astype(">u2").tobytes()
    Path("a.png").write_bytes(encode_png_chunks(samples, depth, 2 if channels == 3 else 0, tRNS=key))
    copy("a.png")
    alpha = cv2.imread("restored/a.png", cv2.IMREAD_UNCHANGED)[..., 3]
    np.testing.assert_array_equal(alpha, (samples != samples[0, 0]).any(axis=2) * np.iinfo(alpha.dtype).max)


@pytest.mark.parametrize("format", ["png", "tif", "jpg", "webp"])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp"])
def test_the_print_size(copy, name, format):
    IMAGE.save(name, dpi=(300, 150))
    copy(name, "--format", format, "--no-metadata")
    result = PIL.Image.open(f"restored/a.{format}")
    dpi = [result.getexif()[tag] for tag in (282, 283)] if format == "webp" else result.info["dpi"]
    assert list(map(float, dpi)) == pytest.approx([300, 150], abs=0.02)


def test_the_print_size_turns_with_the_image_and_is_never_made_up(copy):
    exif = make_camera_exif(6)
    IMAGE.save("none.jpg", exif=exif)
    exif.update({Base.XResolution: 100, Base.YResolution: 50, Base.ResolutionUnit: 3})
    IMAGE.save("turned.jpg", exif=exif)
    copy("none.jpg", "turned.jpg")
    assert "dpi" not in PIL.Image.open("restored/none.png").info
    assert PIL.Image.open("restored/turned.png").info["dpi"] == pytest.approx((127, 254), abs=0.02)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_that_starts_with_its_thumbnail(copy, dtype):
    image = noise(12, 18, 3, dtype=dtype)
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(noise(4, 6, 3), photometric="rgb", subfiletype=1)
        writer.write(image, photometric="rgb")
    copy("a.tif", "--format", "tif")
    np.testing.assert_array_equal(tifffile.imread("restored/a.tif"), image, strict=True)


def make_raw_with_thumbnail(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(noise(4, 6, 3), photometric="rgb", subfiletype=1, subifds=1)
        writer.write(noise(32, 48, dtype=np.uint16), photometric="cfa")


def make_webp_tiff(path):
    tifffile.imwrite(path, noise(4, 6, 3), photometric="rgb")
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(50001)


def make_bit_field_bmp(path):
    header = struct.pack("<IiiHHI20x3I", 40, 1, 1, 1, 32, 3, 0xFF000000, 0xFF0, 0xFF0000)
    path.write_bytes(struct.pack("<2sI4xI", b"BM", 70, 66) + header + bytes(4))


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("x.dng", make_raw_with_thumbnail, "camera RAW is not supported; develop it"),
        ("x.tif", make_raw_with_thumbnail, "camera RAW"),
        ("x.jpg", lambda path: path.write_bytes(b"II*\0\x10\0\0\0CR\x02\0" + bytes(99)), "camera RAW"),
        ("x.MOV", Path.touch, "video is not supported; save the frames"),
        ("x.jpg", lambda path: path.write_bytes(b"\0\0\0\x14ftypqt  \0\0\0\0qt  "), "video is not supported"),
        ("x.jpg", lambda path: IMAGE.save(path, "GIF"), "GIF is not supported"),
        ("x.tif", make_webp_tiff, "is compressed with WEBP"),
        (
            "x.tif",
            lambda path: tifffile.imwrite(path, np.zeros((5, 6, 3), "f4"), photometric="rgb"),
            "has 32-bit float32",
        ),
        ("x.bmp", make_bit_field_bmp, "unsupported BMP"),
        ("x.heic", lambda path: path.write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"), "corrupt image"),
        ("x.png", lambda path: os.mkfifo(path), "is a directory, pipe or device"),
        ("x.png", lambda path: path.symlink_to(path), "Too many levels of symbolic links"),
    ],
)
def test_a_rejection_gives_the_cause_and_costs_that_file_only(copy, name, make, cause, caplog):
    if name.endswith(".heic"):
        pytest.importorskip("pillow_heif")
    write_file("good.jpg")
    make(Path(name))
    assert copy(name, "good.jpg").stdout == "restored: 1 restored, 0 skipped, 1 failed\n"
    assert f"{name}: {cause}" in caplog.text


def test_heic_under_another_name_is_read_and_a_missing_decoder_is_named(copy, monkeypatch, caplog):
    save_image("a.heic", QUARTERS)
    Path("a.heic").rename("a.jpg")
    assert copy("a.jpg").exit_code == 0
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert copy("a.jpg", "--overwrite").exit_code == 1
    assert "a.jpg: is HEIC, which needs a decoder: pip install" in caplog.text


def test_a_heic_with_scrambled_labels_does_not_end_the_process(copy):
    save_image("a.heic", QUARTERS, xmp=b"<a/>")
    Path("a.heic").write_bytes(Path("a.heic").read_bytes().replace(b"rdf+xml", b"\xff" * 7))
    assert copy("a.heic").exit_code == 0


@pytest.mark.parametrize("error", [TypeError, KeyError, MemoryError, RecursionError, cv2.error])
def test_whatever_a_decoder_raises(copy, monkeypatch, error):
    def raise_error(self):
        raise error("no")

    write_file("a.bmp", "b.png")
    monkeypatch.setattr(decoders.BmpDecoder, "read_samples", raise_error)
    assert copy("a.bmp", "b.png").exit_code == 1
    assert list_file_names("restored") == {"b.png"}


def test_a_directory_with_odd_entries(copy, caplog, monkeypatch):
    write_file("in/a.png", "in/private/b.png")
    os.mkfifo("in/9.png")
    Path("in/loop").symlink_to("loop")
    Path("in/b.CR3").touch()
    Path("in/c.mp4").touch()
    scandir = os.scandir

    def raise_permission_error(path):
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", raise_permission_error)
    assert copy("in").stdout == "restored: 1 restored, 0 skipped, 2 failed\n"
    for line in (
        "9.png: is a",
        "(in/loop): not",
        "b.CR3): camera RAW",
        "c.mp4): video",
        "private: Permission",
    ):
        assert line in caplog.text


@pytest.mark.parametrize(
    ("xmp", "trailer", "left"),
    [
        ('<a xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/"/>', b"", "HDR gain map"),
        ('<a xmlns:GCamera="g" GCamera:MotionPhoto="1"/>', b"\0\0\0\x18ftypmp42", "motion photo's video"),
        ("<a/>", b"MotionPhoto_Data\0\0\0\x18ftypmp42", "motion photo's video"),
        ('<a xmlns:GCamera="g" GCamera:MotionPhoto="0"/>', b"", None),
    ],
)
def test_what_is_left_behind_is_said(copy, xmp, trailer, left, caplog):
    IMAGE.save("a.jpg", "MPO", save_all=True, append_images=[IMAGE.resize((4, 4))], xmp=xmp.encode())
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes() + trailer)
    assert copy("a.jpg").exit_code == 0
    assert read_pixels("restored/a.png").shape == (10, 15, 3)
    warnings = [line for line in caplog.messages if "not copied" in line]
    assert warnings == ([f"a.jpg: its {left} is not copied; keep the original"] if left else [])
