import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ImageCms, ImageOps
from PIL.ExifTags import Base

from eaformer_arch.errors import InputError
from eaformer_arch.files import images
from eaformer_arch.files.boxes import read_exif_item
from eaformer_arch.files.images import (
    Image,
    decode_image,
    encode_png,
    read_image,
    read_image_size,
    write_image,
)
from tests.inference.image_files import make_camera_exif

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RGBA16 = np.random.default_rng(0).integers(0, 65536, (12, 17, 4), dtype=np.uint16)
RGB = (RGBA16[..., :3] >> 8).astype(np.uint8)

samples = arrays(
    st.sampled_from([np.uint8, np.uint16]), st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(1, 4))
)


def encode_with_pillow(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def encode_with_tifffile(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def stack_channels(image):
    return image.pixels if image.alpha is None else np.dstack([image.pixels, image.alpha])


@given(samples)
def test_png_round_trip_is_exact(array):
    np.testing.assert_array_equal(stack_channels(decode_image(encode_png(array), "a")), array, strict=True)


@pytest.mark.parametrize("view", [images.to_gray(RGB), RGB[None, 0], RGB[:, None, 0], RGB[::-1, ::2]])
def test_views_with_any_strides_encode(view):
    np.testing.assert_array_equal(decode_image(encode_png(view), "a").pixels, view)


@pytest.mark.parametrize("array", [RGB, RGBA16[..., :3]])
def test_png_agrees_with_opencv_in_both_directions(array):
    expected = cv2.imdecode(np.frombuffer(encode_png(array), np.uint8), cv2.IMREAD_UNCHANGED)
    actual = decode_image(cv2.imencode(".png", array[..., ::-1])[1].tobytes(), "a")
    np.testing.assert_array_equal(expected[..., ::-1], array, strict=True)
    np.testing.assert_array_equal(actual.pixels, array, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@given(array=samples)
def test_written_files_keep_samples_and_profile(tmp_path_factory, suffix, array):
    colours = 1 if array.shape[2] < 3 else 3
    alpha = array[..., colours] if array.shape[2] > colours else None
    path = tmp_path_factory.mktemp("written") / f"a{suffix}"
    write_image(path, Image(array[..., :colours], alpha, SRGB))
    image = read_image(path)
    np.testing.assert_array_equal(stack_channels(image), array, strict=True)
    assert image.icc_profile == SRGB


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_applies_it(tmp_path, format, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    data = encode_with_pillow(PIL.Image.fromarray(RGB), format, exif=exif)
    expected = np.array(ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data))))
    np.testing.assert_array_equal(decode_image(data, "a").pixels, expected)
    (tmp_path / "a").write_bytes(data)
    assert (
        read_image_size(tmp_path / "a") == expected.shape[:2] == ((17, 12) if orientation > 4 else (12, 17))
    )


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (RGBA16[..., :3], {"compression": "zlib", "predictor": True, "tile": (16, 16)}, RGBA16[..., :3]),
        (RGBA16[..., :3], {"byteorder": ">"}, RGBA16[..., :3]),
        (RGBA16[..., :3].transpose(2, 0, 1), {"planarconfig": "separate"}, RGBA16[..., :3]),
        (RGBA16[..., :3], {"extratags": [(274, "H", 1, 6)]}, np.rot90(RGBA16[..., :3], -1)),
        (RGBA16[..., 0], {"photometric": "miniswhite"}, 65535 - RGBA16[..., :1]),
        (np.uint16([[[100, 200, 0, 13107]]]), {"extrasamples": ["assocalpha"]}, [[[500, 1000, 0, 13107]]]),
    ],
)
def test_sixteen_bit_tiff_layouts(tmp_path, stored, options, expected):
    data = encode_with_tifffile(stored, **{"photometric": "rgb", **options})
    np.testing.assert_array_equal(stack_channels(decode_image(data, "a")), expected)
    (tmp_path / "a").write_bytes(data)
    assert read_image_size(tmp_path / "a") == np.shape(expected)[:2]


@pytest.mark.parametrize("order", [[0], [2, 1, 0], [2, 1, 0, 3]])
def test_sixteen_bit_lzw_tiff(order):
    data = cv2.imencode(".tif", RGBA16[..., order], [cv2.IMWRITE_TIFF_COMPRESSION, 5])[1].tobytes()
    assert tifffile.TiffFile(io.BytesIO(data)).pages.first.compression == tifffile.COMPRESSION.LZW
    np.testing.assert_array_equal(
        stack_channels(decode_image(data, "a")), RGBA16[..., : len(order)], strict=True
    )


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "BMP", "WEBP"])
@pytest.mark.filterwarnings("error")
def test_pillows_limit_on_size_does_not_apply(format, monkeypatch):
    data = encode_with_pillow(PIL.Image.fromarray(RGB), format)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    assert decode_image(data, "a").pixels.shape == RGB.shape
    assert PIL.Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF"])
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=6))
@pytest.mark.filterwarnings("ignore")
def test_corrupt_metadata_is_dropped_or_named_and_what_is_kept_can_be_written(format, changes):
    data = bytearray(encode_with_pillow(PIL.Image.fromarray(RGB), format, exif=make_camera_exif().tobytes()))
    start = data.index(b"Maker") - 60
    for offset, value in changes:
        data[(start + offset) % len(data)] = value
    try:
        image = decode_image(bytes(data), "photo")
    except InputError as error:
        assert str(error).startswith("photo: ")
        return
    for name in ("a.png", "a.tif"):
        again = decode_image(images.encode_image(Path(name), image), name)
        assert again.metadata.exif.keys() == image.metadata.exif.keys()


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_broken_exif_data_does_not_spoil_an_image(format):
    image = PIL.Image.fromarray(RGB)
    broken = decode_image(encode_with_pillow(image, format, exif=b"Exif\0\0scrambled"), "a")
    np.testing.assert_array_equal(broken.pixels, decode_image(encode_with_pillow(image, format), "a").pixels)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_an_8_bit_tiff_with_xmp_is_read_and_its_xmp_orientation_is_ignored(compression):
    xmp = b'<x xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6" tiff:Make="Maker"/>'
    data = encode_with_pillow(PIL.Image.fromarray(RGB), "TIFF", tiffinfo={700: xmp}, compression=compression)
    image = decode_image(data, "a")
    np.testing.assert_array_equal(image.pixels, RGB)
    assert image.metadata.main == {Base.Make: b"Maker"}


@pytest.mark.parametrize("version", [0, 1, 2])
def test_an_exif_item_is_assembled_from_its_extents(version):
    def make_box(box_type, content):
        return struct.pack(">I4s", 8 + len(content), box_type) + content

    payload = b"\0\0\0\6Exif\0\0II*\0tags"
    id_format, method = (">I" if version == 2 else ">H"), (b"\0\1" if version else b"")
    entries = [
        make_box(b"infe", struct.pack(">B3xHH4s", 2, item_id, 0, item_type))
        for item_id, item_type in ((1, b"av01"), (2, b"Exif"))
    ]
    locations = struct.pack(">B3xBB", version, 0x44, 0x40) + struct.pack(id_format, 2)
    base = 0 if version else 8  # Version 0 points into the file, and later ones here into `idat`.
    for item_id, extents in ((1, (0, 1, 1, 1)), (2, (0, 5, 5, len(payload) - 5))):
        locations += struct.pack(id_format, item_id) + method + struct.pack(">HIH4I", 0, base, 2, *extents)
    meta = make_box(b"iinf", struct.pack(">4xH", 2) + b"".join(entries)) + make_box(b"iloc", locations)
    data = make_box(b"mdat", b"" if version else payload)
    data += make_box(b"meta", bytes(4) + meta + make_box(b"idat", payload if version else b""))
    assert read_exif_item(data) == b"II*\0tags"


def test_a_scanner_thumbnail_is_not_a_second_page():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(RGB, photometric="rgb")
        writer.write(RGB[::2, ::2], photometric="rgb", subfiletype=1)
    np.testing.assert_array_equal(decode_image(file.getvalue(), "a").pixels, RGB)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a readable"),
        (b"some notes", "not a readable"),
        (encode_png(RGB)[:200], "corrupt"),
        (encode_png(RGBA16)[:200], "corrupt"),
        (encode_with_pillow(PIL.Image.fromarray(RGB), "JPEG", quality=100)[:-100], "corrupt"),
        (encode_with_tifffile(RGBA16[..., :3], photometric="rgb")[:-100], "corrupt"),
        (encode_with_tifffile(np.zeros((5, 5), np.float32)), "float32"),
        (encode_with_tifffile(np.zeros((2, 5, 5), np.uint8), photometric="minisblack"), "several pages"),
    ],
    ids=range(8),
)
def test_bad_files_are_named(data, message):
    with pytest.raises(InputError, match=f"^photo: .*{message}"):
        decode_image(data, "photo")


@pytest.mark.parametrize("size", [16_000, 60_000])
def test_an_image_past_the_limit_is_rejected_from_its_header(size):
    png = encode_png(RGB)
    header = b"IHDR" + struct.pack(">II", size, size) + png[24:29]
    with pytest.raises(InputError, match="limit of 250 megapixels"):
        decode_image(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "huge")


def test_listing_skips_ignored_files_and_survives_a_link_to_a_parent(tmp_path):
    for name in ["b.PNG", "a.jpg", "._a.jpg", "notes.txt", "sub/c.tif", "__MACOSX/d.png", ".git/e.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/up").symlink_to(tmp_path)
    assert images.list_images(tmp_path) == [tmp_path / "a.jpg", tmp_path / "b.PNG"]
    assert images.list_images(tmp_path, recursive=True)[2:] == [tmp_path / "sub/c.tif"]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_every_level_survives_floating_point(dtype):
    levels = np.arange(np.iinfo(dtype).max + 1).astype(dtype)
    np.testing.assert_array_equal(images.from_float(images.to_float(levels), dtype), levels, strict=True)
    assert images.from_float(np.float32([-0.5, 1.5]), dtype).tolist() == [0, levels[-1]]
