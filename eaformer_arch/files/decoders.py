"""Selects a file's decoder. Its constructor parses only the header; `read_samples` decodes the pixels.

Pillow reads 8-bit files. 16-bit samples come from OpenCV or tifffile. Pillow's plugin classes
are used directly, because `PIL.Image.open` applies the host program's `MAX_IMAGE_PIXELS`.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import IptcImagePlugin
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile
from PIL.MpoImagePlugin import MpoImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ..errors import InputError
from . import profiles
from .base_decoder import (
    MULTI_FRAME_ERROR,
    Decoder,
    decode_with_opencv,
    disable_pixel_limit,
)
from .formats import SIGNATURE_LENGTH, identify_format
from .heif import AvifDecoder, HeicDecoder
from .metadata import Tags
from .tiff import TiffDecoder


def open_decoder(file: BinaryIO) -> Decoder:
    format_name = identify_format(file.read(SIGNATURE_LENGTH))
    file.seek(0)
    decoders = {
        "PNG": PngDecoder,
        "JPEG": JpegDecoder,
        "TIFF": TiffDecoder,
        "WebP": WebPDecoder,
        "BMP": BmpDecoder,
        "AVIF": AvifDecoder,
        "HEIC": HeicDecoder,
    }
    return decoders[format_name](file)


class JpegDecoder(Decoder):
    """Decodes the first image, and ignores previews, depth maps and gain maps."""

    def parse_header(self) -> None:
        try:
            with disable_pixel_limit():
                self.set_image(JpegImageFile(self.file))
        except SyntaxError as error:
            if "cannot handle" not in str(error):
                raise
            raise InputError(f"unsupported JPEG ({error}); save it as PNG or TIFF") from None
        if self.info.get("jfif_unit") not in (1, 2):
            self.info.pop("dpi", None)  # Without a JFIF unit, Pillow reports a default.
            self.info["aspect"] = self.info.get("jfif_density")

    def read_samples(self) -> np.ndarray:
        if "mp" in self.info and self._has_several_views():
            raise InputError(MULTI_FRAME_ERROR)
        return self.read_8_bit_samples()

    def _has_several_views(self) -> bool:
        """Whether the multi-picture index (CIPA DC-007) lists stereo, panorama or multi-angle frames."""
        try:
            with disable_pixel_limit():
                entries = MpoImageFile(io.BytesIO(self.read_bytes())).mpinfo[0xB002]  # type: ignore[index]
        except Exception:  # A corrupt index raises many exception types, and must not fail the image.
            return False
        return sum(entry["Attribute"]["MPType"].startswith("Multi-Frame") for entry in entries) > 1

    def read_fallback_tags(self) -> Tags:
        tags: Tags = {}
        with suppress(Exception):
            iptc = IptcImagePlugin.getiptcinfo(self.pil_image) or {}  # type: ignore[arg-type]
            tags = {Base.Artist: iptc.get((2, 80)), Base.Copyright: iptc.get((2, 116))}
        return tags | super().read_fallback_tags()


class WebPDecoder(Decoder):
    def parse_header(self) -> None:
        with disable_pixel_limit():
            self.set_image(WebPImageFile(self.file))


class BmpDecoder(Decoder):
    def parse_header(self) -> None:
        try:
            self.set_image(BmpImageFile(self.file))
        except OSError as error:
            if not str(error).startswith("Unsupported"):
                raise
            raise InputError(f"unsupported BMP ({error}); save it as PNG") from None

    def read_profile(self, gray: bool) -> bytes | None:
        data = self.read_bytes()
        if data[14] != 124 or data[70:74] != b"DEBM":  # The version 5 header's flag for an embedded profile.
            return None
        offset, length = struct.unpack_from("<II", data, 126)
        return data[14 + offset : 14 + offset + length] or None


class PngDecoder(Decoder):
    def parse_header(self) -> None:
        self.set_image(PngImageFile(self.file))
        if text := self.info.get("Raw profile type exif"):  # As ImageMagick and GIMP used to store it.
            with suppress(ValueError):
                self.info.setdefault("exif", bytes.fromhex("".join(text.split("\n")[3:])))

    def read_samples(self) -> np.ndarray:
        if self.pil_image.is_animated:  # type: ignore[attr-defined]
            raise InputError(MULTI_FRAME_ERROR)
        data = self.read_bytes()
        self.chunks = dict(_iter_png_chunks(data))
        if b"eXIf" in self.chunks:  # Viewers ignore the orientation in an eXIf chunk that follows the pixels.
            self.info["exif"] = self.chunks[b"eXIf"]
        depth, colour_type = data[24:26]
        has_key = colour_type in (0, 2) and self.info.pop("transparency", None) is not None
        channels = {0: [0], 2: [0, 1, 2], 4: [0, 3]}.get(colour_type, slice(None))
        samples = decode_with_opencv(data)[..., channels] if depth == 16 else self.read_8_bit_samples()
        if not has_key:
            return samples
        # tRNS gives the transparent colour at the file's bit depth, so scale it like the samples.
        samples, max_value = np.atleast_3d(samples), np.iinfo(samples.dtype).max
        key = np.frombuffer(self.chunks[b"tRNS"], ">u2", samples.shape[2]) & (2**depth - 1)
        opaque = (samples != key * (max_value // (2**depth - 1))).any(axis=2)
        return np.dstack([samples, opaque * samples.dtype.type(max_value)])

    def read_profile(self, gray: bool) -> bytes | None:
        if len(code_points := self.chunks.get(b"cICP", b"")) == 4:
            if not code_points[3]:
                raise InputError("has video levels (a narrow range); export it in full range")
            return profiles.build_code_point_profile(code_points[0], code_points[1], gray)
        if self.info.get("icc_profile") or b"sRGB" in self.chunks:
            return self.info.get("icc_profile") or None
        gamma = self.info.get("gamma") if b"gAMA" in self.chunks else None
        chromaticities = self.info.get("chromaticity") if b"cHRM" in self.chunks else None
        return profiles.build_png_profile(gamma, chromaticities, gray) or super().read_profile(gray)

    def read_fallback_tags(self) -> Tags:
        texts = {Base.Artist: self.info.get("Author"), Base.Copyright: self.info.get("Copyright")}
        return {tag: text.encode() for tag, text in texts.items() if text} | super().read_fallback_tags()


def _iter_png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset = 8
    while offset + 12 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        if chunk_type == b"IEND":
            return
        if chunk_type != b"IDAT":
            yield chunk_type, data[offset + 8 : offset + 8 + length]
        offset += 12 + length
