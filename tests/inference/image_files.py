"""Builds image files, and reads results without the project's decoders."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from PIL import ImageCms
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from tests.inference.reference import noise

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
IMAGE = PIL.Image.fromarray(noise(10, 15, 3))
# Four flat quarters, which lossy formats keep, and which tell all eight orientations apart.
QUARTERS = (
    np.uint8([[[200, 70, 60], [80, 190, 90]], [[70, 80, 200], [150, 150, 150]]]).repeat(32, 0).repeat(48, 1)
)


def write_file(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        IMAGE.save(name)


def list_file_names(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix() for path in paths} - {".lock", ".eaformer-results"}


def read_pixels(path):
    return np.array(PIL.Image.open(path))


def save_image(name, pixels, **options):
    image = PIL.Image.fromarray(pixels)
    if Path(name).suffix == ".heic":
        pillow_heif = pytest.importorskip("pillow_heif")
        pillow_heif.encode(image.mode, image.size, image.tobytes(), name, **options)
    else:
        image.save(name, **options)


def encode_png_chunks(samples, depth, colour_type, **chunks):
    """`samples` is H×W×C, at the file's own depth."""
    bits = np.uint8(samples[..., None] >> np.arange(depth)[::-1] & 1).reshape(len(samples), -1)
    rows = np.pad(np.packbits(bits, axis=1), [(0, 0), (1, 0)])
    header = struct.pack(">IIBB3x", samples.shape[1], len(samples), depth, colour_type)
    chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows.tobytes()), "IEND": b""}
    named = [name.encode() + body for name, body in chunks.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in named
    )


def render_srgb(path):
    """sRGB levels, as littleCMS shows the file."""
    image = PIL.Image.open(path)
    if profile := image.info.get("icc_profile"):
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), io.BytesIO(SRGB), outputMode="RGB")
    return np.array(image.convert("RGB")).astype(float)


def make_camera_exif(orientation=1):
    """What a camera writes: facts to keep, a location, and secrets."""
    exif = PIL.Image.Exif()
    exif.update({Base.Make: "Maker", Base.Model: "One", Base.Orientation: orientation})
    exif.update({Base.Artist: "Zoë".encode(), Base.Copyright: "© 2024".encode()})
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "2024:05:06 07:08:09",
        Base.OffsetTimeOriginal: "+02:00",
        Base.ExposureTime: IFDRational(1, 250),
        Base.ExposureBiasValue: IFDRational(-2, 3),
        Base.ISOSpeedRatings: 3200,
        Base.LensModel: "35mm F2",
        Base.BodySerialNumber: "SECRET-body",
        Base.LensSerialNumber: "SECRET-lens",
        Base.MakerNote: b"SECRET-note",
    }
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "N",
        GPS.GPSLatitude: (48.0, 51.0, 29.5),
        GPS.GPSAltitudeRef: b"\1",
    }
    return exif
