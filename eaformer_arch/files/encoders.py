"""One encoder for each output format.

Each takes H×W×C samples: grey or RGB, then any alpha.
"""

import io
import struct
import zlib
from typing import Any

import numpy as np
import PIL.Image
import tifffile

from .calibration import METRES_PER_UNIT
from .geometry import METRES_PER_INCH
from .metadata import Metadata, encode_exif, encode_subdirectories, to_rational
from .profiles import to_rgb_profile

_MAX_CHUNK_BYTES = 2**20
_XMP_TAG, _MAX_SAMPLE_VALUE_TAG = 700, 281


def encode_png(
    samples: np.ndarray,
    profile: bytes | None = None,
    metadata: Metadata | None = None,
    white_level: int | None = None,
) -> bytes:
    """Encode at zlib level 1. Neither Pillow nor OpenCV writes every bit depth with every channel count.

    The samples are at full range. A `white_level` is recorded as their number of significant bits.
    """
    samples = np.atleast_3d(samples)
    height, width, channels = samples.shape
    rows = np.ascontiguousarray(samples, samples.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    # Filter 2 stores each row's difference from the one above.
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = 2, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    data = compressor.compress(filtered.data) + compressor.flush()

    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    chunks = [(b"IHDR", struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, colour_type))]
    if profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(profile)))
    if white_level:
        color_count = 1 if channels < 3 else 3
        chunks.append(
            (b"sBIT", bytes([white_level.bit_length()] * color_count + [16] * (channels - color_count)))
        )
    metadata = metadata or Metadata()
    per_metre = [round(dots / METRES_PER_INCH) for dots in metadata.geometry.dpi or (0, 0)]
    # Outside this range pHYs would round too coarsely or overflow, so EXIF stores the resolution.
    if fits_chunk := all(100 <= value < 2**31 for value in per_metre):
        chunks.append((b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    if xmp := metadata.geometry.encode_xmp():
        chunks.append((b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp))
    if exif := encode_exif(metadata, with_dpi=not fits_chunk):
        chunks.append((b"eXIf", exif))
    chunks += [
        (b"IDAT", data[start : start + _MAX_CHUNK_BYTES]) for start in range(0, len(data), _MAX_CHUNK_BYTES)
    ]
    pieces = [b"\x89PNG\r\n\x1a\n"]
    for chunk_type, body in [*chunks, (b"IEND", b"")]:
        pieces += [
            struct.pack(">I", len(body)),
            chunk_type,
            body,
            struct.pack(">I", zlib.crc32(body, zlib.crc32(chunk_type))),
        ]
    return b"".join(pieces)


def encode_tiff(
    samples: np.ndarray, profile: bytes | None, metadata: Metadata, white_level: int | None = None
) -> bytes:
    """The samples are stored as they are, and `white_level` declares their range."""
    channels, geometry = samples.shape[2], metadata.geometry
    # tifffile does not write the pointer tags of EXIF subdirectories. Each is written under its tag number
    # minus 1, which keeps the tags sorted, and is patched afterwards.
    tags: list[Any] = [(tag, "s", 0, text, True) for tag, text in metadata.main.items()]
    tags += [(pointer - 1, "I", 1, 0, True) for pointer in encode_subdirectories(metadata, 0)[1]]
    tags += [(*tag, True) for tag in geometry.georeference]
    if xmp := geometry.encode_xmp():
        tags.append((_XMP_TAG, "B", len(xmp), xmp, True))
    if white_level:
        tags.append((_MAX_SAMPLE_VALUE_TAG, "H", channels, (white_level,) * channels, True))
    unit = geometry.length_unit
    inches_per_unit = METRES_PER_UNIT[unit] / METRES_PER_INCH if unit else 1
    resolution: Any = geometry.dpi and tuple(to_rational(dots * inches_per_unit) for dots in geometry.dpi)
    file = io.BytesIO()
    tifffile.imwrite(
        file,
        samples[..., 0] if channels == 1 else samples,
        byteorder="<",
        photometric="minisblack" if channels < 3 else "rgb",
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
        compression="zlib",
        predictor=True,
        iccprofile=profile,
        resolution=resolution,
        resolutionunit="none" if unit else None,
        description=f"ImageJ=1.11a\nunit={unit}\n" if unit else None,
        metadata=None,
        software=False,
        extratags=tags,
    )
    file.write(bytes(file.seek(0, io.SEEK_END) % 2))
    directories, pointers = encode_subdirectories(metadata, file.tell())
    file.write(directories)
    file.seek(0)
    stored_tags = tifffile.TiffFile(file).pages.first.tags
    for pointer, offset in pointers.items():
        file.seek(stored_tags[pointer - 1].offset)
        file.write(struct.pack("<HHII", pointer, tifffile.DATATYPE.LONG, 1, offset))
    return file.getvalue()


def encode_jpeg(samples: np.ndarray, profile: bytes | None, metadata: Metadata, quality: int) -> bytes:
    dpi = metadata.geometry.dpi or (0, 0)
    # JFIF stores 16-bit integers. EXIF stores any other resolution.
    fits_jfif = all(20 <= dots < 65535 for dots in dpi)
    exif = encode_exif(metadata, with_dpi=not fits_jfif)
    return _encode_with_pillow(
        samples,
        "JPEG",
        quality=quality,
        subsampling="4:4:4",
        icc_profile=profile,
        exif=exif and b"Exif\0\0" + exif,
        dpi=dpi if fits_jfif else (0, 0),
        xmp=metadata.geometry.encode_xmp(),
    )


def encode_webp(samples: np.ndarray, profile: bytes | None, metadata: Metadata, quality: int) -> bytes:
    """Quality 100 is lossless. WebP has no grayscale mode, and stores dpi only in EXIF."""
    # In lossless mode, Pillow's `quality` is the compression effort.
    options = {"lossless": True, "exact": True, "quality": 25} if quality == 100 else {"quality": quality}
    exif = encode_exif(metadata, with_dpi=True)
    return _encode_with_pillow(
        samples,
        "WEBP",
        icc_profile=to_rgb_profile(profile),
        exif=exif,
        xmp=metadata.geometry.encode_xmp(),
        method=2,
        **options,
    )


def _encode_with_pillow(samples: np.ndarray, format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    PIL.Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples).save(file, format, **options)
    return file.getvalue()
