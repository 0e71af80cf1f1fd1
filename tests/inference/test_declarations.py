"""The range, geometry and transfer curve that a file declares survive, or the file is rejected."""

import struct
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import tifffile

from eaformer_arch import restore
from eaformer_arch.errors import InputError
from eaformer_arch.files.images import decode_image, read_image
from tests.inference.image_files import IMAGE, QUARTERS, SRGB, save_image
from tests.inference.reference import noise

TWELVE_BITS = noise(10, 15, dtype=np.uint16) >> 4
GEOTIFF_TAGS = [
    (33550, "d", 3, (10, 10, 0), True),
    (33922, "d", 6, (0, 0, 0, 500000, 0, 0), True),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32632), True),
    (34737, "s", 0, "WGS 84|", True),
]
PANORAMA = b"""<x xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"
GPano:ProjectionType="equirectangular">
<GPano:FullPanoWidthPixels>15</GPano:FullPanoWidthPixels><GPano:PoseHeadingDegrees>77</GPano:PoseHeadingDegrees>
<GPano:CaptureSoftware>SECRET</GPano:CaptureSoftware></x>"""


def test_a_declared_range_is_restored_at_full_range_and_declared_again(run, net):
    tifffile.imwrite("a.tif", TWELVE_BITS, extratags=[(281, "H", 1, 4095, True)])
    expected = restore(net, TWELVE_BITS / 4095)
    run("a.tif", "-o", "b.tif", "--white-level", 16383)
    with tifffile.TiffFile("b.tif") as tiff:
        assert tiff.pages.first.tags.valueof("MaxSampleValue") == 4095
        np.testing.assert_allclose(tiff.asarray(), expected * 4095, atol=0.7)
    run("a.tif", "-o", "b.png")
    np.testing.assert_allclose(cv2.imread("b.png", cv2.IMREAD_UNCHANGED), expected * 65535, atol=3)
    assert b"sBIT\x0c" in Path("b.png").read_bytes()


def test_white_level_scales_an_undeclared_range(run, net, caplog):
    cv2.imwrite("a.png", TWELVE_BITS)
    run("a.png", "--white-level", 4095)
    result = cv2.imread("restored/a.png", cv2.IMREAD_UNCHANGED)
    np.testing.assert_allclose(result, restore(net, TWELVE_BITS / 4095) * 4095, atol=0.7)
    assert run("a.png", "--skip-existing").exit_code == 1
    assert run("a.png", "--white-level", 1023, "--overwrite").exit_code == 1
    assert f"a.png: has samples up to {TWELVE_BITS.max()}, above --white-level 1023" in caplog.text


@pytest.mark.parametrize("format", ["png", "tif", "jpg", "webp"])
def test_a_panorama_keeps_its_projection_and_its_heading_counts_as_location(copy, format):
    IMAGE.save("a.jpg", xmp=PANORAMA)
    copy("a.jpg", "-o", f"bare.{format}", "--no-metadata")
    copy("a.jpg", "-o", f"located.{format}", "--keep-location")
    bare, located = (PIL.Image.open(f"{name}.{format}").info["xmp"] for name in ("bare", "located"))
    assert b'GPano:FullPanoWidthPixels="15" GPano:ProjectionType="equirectangular"' in bare
    assert b"Heading" not in bare and b'PoseHeadingDegrees="77"' in located and b"SECRET" not in located


def test_a_georeference_follows_keep_location(copy, caplog):
    tifffile.imwrite("a.tif", TWELVE_BITS, extratags=[*GEOTIFF_TAGS, (274, "H", 1, 6, True)])
    copy("a.tif", "-o", "private.tif")
    copy("a.tif", "-o", "located.tif", "--keep-location")
    with tifffile.TiffFile("private.tif") as private, tifffile.TiffFile("located.tif") as located:
        assert not private.is_geotiff
        np.testing.assert_array_equal(located.asarray(), TWELVE_BITS)
        for code, _, _, value, _ in GEOTIFF_TAGS:
            assert located.pages.first.tags.valueof(code) == value
    assert copy("a.tif").exit_code == 0
    assert copy("a.tif", "-o", "a.png", "--keep-location").exit_code == 1
    assert "PNG cannot store a georeference" in caplog.text


def test_a_geotiffs_missing_data_stays_missing(run):
    pixels = TWELVE_BITS * 16
    pixels[:4] = 0
    tifffile.imwrite("a.tif", pixels, extratags=[*GEOTIFF_TAGS, (42113, "s", 0, "0", True)])
    run("a.tif", "-o", "b.tif", "--keep-location")
    np.testing.assert_array_equal(tifffile.imread("b.tif") == 0, pixels == 0)


@pytest.mark.parametrize("format", ["png", "tif", "jpg", "webp"])
@pytest.mark.parametrize(
    ("options", "metres_per_pixel"),
    [
        ({"imagej": True, "resolution": (8, 4), "metadata": {"unit": "um"}}, (1.25e-7, 2.5e-7)),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "micron"}}, (1e-6, 1e-6)),
        ({"imagej": True, "resolution": (20, 20), "metadata": {"unit": "nm"}}, (5e-11, 5e-11)),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}}, (5e-7, 2.5e-7)),
        ({"resolution": (80000, 80000), "resolutionunit": "centimeter"}, (1.25e-7, 1.25e-7)),
    ],
)
def test_a_pixel_size_survives_in_every_format(copy, options, metres_per_pixel, format):
    tifffile.imwrite("a.tif", TWELVE_BITS, **options)
    copy("a.tif", "--format", format, "--no-metadata")
    dpi = read_image(Path(f"restored/a.{format}")).metadata.geometry.dpi
    np.testing.assert_allclose(0.0254 / np.array(dpi), metres_per_pixel, rtol=1e-6)


def test_a_tiff_result_keeps_imagejs_unit(copy):
    tifffile.imwrite("a.tif", TWELVE_BITS, imagej=True, resolution=(8, 8), metadata={"unit": "um"})
    copy("a.tif", "-o", "b.tif")
    with tifffile.TiffFile("b.tif") as tiff:
        assert (tiff.imagej_metadata["unit"], tiff.pages.first.resolution) == ("um", (8, 8))


def test_non_square_pixels_keep_their_aspect_ratio(copy):
    tifffile.imwrite("a.tif", TWELVE_BITS, resolution=(2, 1), resolutionunit="none")
    copy("a.tif")
    assert PIL.Image.open("restored/a.png").info["dpi"] == pytest.approx((72, 36), abs=0.02)


def make_profile(tag_name, content):
    return SRGB[:128] + struct.pack(">I4sII", 1, tag_name, 144, len(content)) + content


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.avif"])
@pytest.mark.parametrize(
    ("tag_name", "content", "curve"),
    [
        (b"cicp", b"cicp\0\0\0\0\x09\x10\0\1", "PQ"),
        (b"cicp", b"cicp\0\0\0\0\x0c\x0d\0\1", None),
        (b"desc", b"mluc" + "Rec. ITU-R BT.2100 HLG".encode("utf-16-be"), "HLG"),
        (b"desc", b"desc\0\0\0\0ITUR_2100_PQ_FULL\0", "PQ"),
        (b"desc", b"desc\0\0\0\0ASUS PQ321\0", None),
    ],
)
def test_hdr_in_an_icc_profile_is_rejected(tmp_path, name, tag_name, content, curve):
    IMAGE.save(tmp_path / name, icc_profile=make_profile(tag_name, content))
    if curve is None:
        assert read_image(tmp_path / name).icc_profile == make_profile(tag_name, content)
    else:
        with pytest.raises(InputError, match=rf"{name}: is an HDR image \({curve}\)"):
            read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
@pytest.mark.parametrize(("transfer", "curve"), [(13, None), (16, "PQ"), (18, "HLG")])
def test_hdr_in_the_bitstream_alone_is_rejected(tmp_path, name, transfer, curve):
    path = tmp_path / name
    codes = {"color_primaries": 9, "transfer_characteristics": transfer}
    if name == "a.heic":
        save_image(str(path), QUARTERS, matrix_coefficients=9, full_range_flag=1, **codes)
    else:
        advanced = {"color-primaries": "9", "transfer-characteristics": str(transfer)}
        save_image(path, QUARTERS, advanced=advanced)
    data = path.read_bytes().replace(b"colr", b"free")
    if curve is None:
        assert decode_image(data, name).pixels.shape == QUARTERS.shape
    else:
        with pytest.raises(InputError, match=rf"is an HDR image \({curve}\)"):
            decode_image(data, name)


def test_hdr_code_points_beside_an_icc_profile_are_rejected(tmp_path):
    save_image(tmp_path / "a.avif", QUARTERS, icc_profile=SRGB)
    data = bytearray((tmp_path / "a.avif").read_bytes())
    struct.pack_into(">HH", data, data.index(b"colrnclx") + 8, 9, 16)
    with pytest.raises(InputError, match="is an HDR image"):
        decode_image(bytes(data), "a.avif")


def move_xmp_last(data, xmp):
    extent = struct.pack(">II", data.index(xmp), len(xmp))
    data = data.replace(extent, struct.pack(">II", len(data) + 8, len(xmp)))
    return data + struct.pack(">I4s", 8 + len(xmp), b"mdat") + xmp


def move_meta_box_last(data, xmp):
    start = data.index(b"meta") - 4
    return data.replace(b"meta", b"free", 1) + data[start:][: int.from_bytes(data[start : start + 4])]


@pytest.mark.skipif(not hasattr(cv2, "imencodeWithMetadata"), reason="this OpenCV cannot write the input")
@pytest.mark.parametrize("depth", [10, 12])
@pytest.mark.parametrize("rearrange", [move_xmp_last, move_meta_box_last])
def test_a_deep_avif_with_its_metadata_after_the_pixels(depth, rearrange):
    pixels, xmp = noise(32, 32, 3, dtype=np.uint16) >> 16 - depth, b"<x>packet</x>"
    encoded = cv2.imencodeWithMetadata(
        ".avif",
        pixels,
        [cv2.IMAGE_METADATA_XMP],
        [np.frombuffer(xmp, np.uint8)],
        [cv2.IMWRITE_AVIF_DEPTH, depth],
    )[1]
    expected = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)[..., ::-1] / (2**depth - 1) * 65535
    np.testing.assert_allclose(
        decode_image(rearrange(encoded.tobytes(), xmp), "a").pixels, expected, atol=0.51
    )


def test_a_heic_burst_is_rejected(tmp_path):
    heif = pytest.importorskip("pillow_heif").from_pillow(IMAGE)
    heif.add_from_pillow(IMAGE)
    heif.save(tmp_path / "a.heic")
    with pytest.raises(InputError, match="several pages or frames"):
        read_image(tmp_path / "a.heic")


def test_a_stereo_jpeg_is_rejected(tmp_path):
    IMAGE.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[IMAGE])
    data = bytearray((tmp_path / "a.jpg").read_bytes())
    first_entry = data.index(struct.pack("<I", 0x030000), data.index(b"MPF\0") + 50)
    for offset in (first_entry, first_entry + 16):
        struct.pack_into("<I", data, offset, 0x020002)
    with pytest.raises(InputError, match="several pages or frames"):
        decode_image(bytes(data), "a.jpg")
