"""Every sample of a TIFF is read, or the file is rejected by name."""

import io
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from eaformer_arch.errors import InputError
from eaformer_arch.files.images import decode_image, encode_image

XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"/>'
GRAY = np.random.default_rng(0).integers(0, 4096, (6, 9), dtype=np.uint16)
COLOR_COUNTS = {"minisblack": 1, "miniswhite": 1, "rgb": 3, "separated": 4}


def encode_lzw(data):
    """Emit literals only, with a clear code often enough that all codes have 9 bits."""
    codes = [code for start in range(0, len(data), 200) for code in (256, *data[start : start + 200])]
    return np.packbits([int(bit) for code in (*codes, 257) for bit in f"{code:09b}"]).tobytes()


def encode_packbits(data):
    return b"".join(
        bytes([len(run) - 1]) + run for run in (data[i : i + 100] for i in range(0, len(data), 100))
    )


CODECS = {
    "lzw": (5, encode_lzw),
    "zip": (8, zlib.compress),
    "packbits": (32773, encode_packbits),
}


def encode_tiff(array, codec="none", **options):
    """tifffile writes few codecs by itself, so the strips are compressed afterwards."""
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    if codec == "none":
        return file.getvalue()
    data, (code, compress), offsets, byte_counts = file.getvalue(), CODECS[codec], [], []
    file.seek(0)
    page = tifffile.TiffFile(file).pages.first
    for offset, byte_count in zip(page.dataoffsets, page.databytecounts, strict=True):
        offsets.append(file.seek(0, io.SEEK_END))
        byte_counts.append(file.write(compress(data[offset : offset + byte_count])))
    for name, value in {"Compression": code, "StripOffsets": offsets, "StripByteCounts": byte_counts}.items():
        page.tags[name].overwrite(value)
    return file.getvalue()


def compute_expected_samples(stored, photometric, extra_samples):
    max_value, color_count = np.iinfo(stored.dtype).max, COLOR_COUNTS[photometric]
    color, extra = stored[..., :color_count].astype(float), stored[..., color_count:]
    if photometric == "miniswhite":
        color = max_value - color
    if photometric == "separated":
        color = (max_value - color[..., :3]) * (1 - color[..., 3:] / max_value)
    if extra_samples == ["assocalpha"]:
        color = np.minimum(color / extra, 1) * max_value
    return np.dstack([color, extra])


@settings(max_examples=600)
@given(
    photometric=st.sampled_from(list(COLOR_COUNTS)),
    first_extra=st.sampled_from([[], ["unassalpha"], ["assocalpha"], ["unspecified"]]),
    band_count=st.sampled_from([0, 0, 0, 1, 2]),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    is_planar=st.booleans(),
    codec=st.sampled_from(["none", *CODECS]),
    has_xmp=st.booleans(),
)
def test_every_sample_is_kept_or_the_file_is_rejected(
    photometric, first_extra, band_count, dtype, is_planar, codec, has_xmp
):
    extra_samples = first_extra + ["unspecified"] * band_count
    sample_count = COLOR_COUNTS[photometric] + len(extra_samples)
    stored = np.random.default_rng(0).integers(1, np.iinfo(dtype).max, (6, 9, sample_count), dtype=dtype)
    data = encode_tiff(
        (np.moveaxis(stored, 2, 0) if is_planar else stored).squeeze(),
        codec,
        photometric=photometric,
        planarconfig=None if sample_count == 1 else "separate" if is_planar else "contig",
        extrasamples=extra_samples,
        extratags=[(700, "B", len(XMP), XMP, True)] if has_xmp else [],
    )
    try:
        image = decode_image(data, "a.tif")
    except InputError as error:
        assert str(error).startswith(("a.tif: unsupported TIFF (", f"a.tif: has {sample_count} channels"))
        is_unusual_lzw = codec == "lzw" and (is_planar or extra_samples)
        assert "unspecified" in extra_samples or photometric == "separated" or is_unusual_lzw
        return
    result = np.atleast_3d(tifffile.imread(io.BytesIO(encode_image(Path("a.tif"), image))))
    expected = compute_expected_samples(stored, photometric, extra_samples)
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    is_converted = photometric == "separated" or extra_samples == ["assocalpha"]
    np.testing.assert_allclose(result, expected, atol=1 if is_converted else 0, rtol=0)


@pytest.mark.parametrize("options", [{"imagej": True}, {}])
@pytest.mark.parametrize(
    ("photometric", "frame"), [("minisblack", GRAY), ("rgb", np.zeros((6, 9, 3), np.uint8))]
)
def test_a_stack_with_only_one_page_header_is_rejected(options, photometric, frame):
    data = encode_tiff(np.stack([frame] * 2), truncate=True, photometric=photometric, **options)
    with pytest.raises(InputError, match=r"a\.tif: contains several pages"):
        decode_image(data, "a.tif")


def test_a_single_slice_with_its_stacks_description_is_read():
    data = encode_tiff(GRAY, description="ImageJ=1.54f\nimages=5\nslices=5\n", metadata=None)
    np.testing.assert_array_equal(decode_image(data, "a.tif").pixels[..., 0], GRAY)


def test_a_georeference_with_non_ascii_text_is_written_back():
    image = decode_image(encode_tiff(GRAY, extratags=[(34737, "s", 0, "Réseau|".encode(), True)]), "a.tif")
    assert "Réseau|\0".encode() in encode_image(Path("a.tif"), image)


def test_a_full_size_image_in_a_subdirectory_is_rejected():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(GRAY, subifds=1)
        writer.write(GRAY)
    with pytest.raises(InputError, match="several pages"):
        decode_image(file.getvalue(), "a.tif")


def test_a_mask_page_becomes_alpha():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(GRAY)
        writer.write(GRAY > 2000, photometric="mask", subfiletype=4)
    np.testing.assert_array_equal(decode_image(file.getvalue(), "a.tif").alpha, (GRAY > 2000) * 65535)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"extratags": [(281, "H", 1, 4095, True)]}, GRAY / 4095),
        ({"extratags": [(341, "H", 1, 16383, True)]}, GRAY / 16383),
        ({"ome": True, "metadata": {"SignificantBits": 12}}, GRAY / 4095),
        ({"extratags": [(281, "H", 1, 4095, True)], "photometric": "miniswhite"}, 1 - GRAY / 4095),
        ({"extratags": [(281, "H", 1, 255, True)]}, GRAY / 65535),
        ({"extratags": [(281, "H", 1, 4200, True)]}, GRAY / 65535),
    ],
)
def test_a_declared_range_is_scaled_unless_it_is_false_or_a_statistic(options, expected):
    image = decode_image(encode_tiff(GRAY, **options), "a.tif")
    np.testing.assert_allclose(image.pixels[..., 0], expected * 65535, atol=0.51)
