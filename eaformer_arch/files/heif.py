"""Decodes AVIF and HEIC, which share the HEIF container."""

import struct
from importlib import import_module
from typing import BinaryIO

import numpy as np
from PIL import features

from ..errors import InputError
from . import profiles
from .base_decoder import (
    MULTI_FRAME_ERROR,
    Decoder,
    decode_with_opencv,
    unpremultiply_alpha,
)
from .bitstreams import read_av1_transfer, read_hevc_transfer
from .boxes import (
    move_metadata_first,
    read_exif_item,
    read_first_item,
    read_primary_properties,
    read_properties,
)
from .white_level import scale_to_16_bits

_UNSPECIFIED = 2


class HeifDecoder(Decoder):
    def read_profile(self, gray: bool) -> bytes | None:
        data = self.read_bytes()
        code_points = _read_code_points(data)
        transfer = code_points[1] if code_points else _UNSPECIFIED
        profiles.check_transfer(self.read_bitstream_transfer(data) if transfer == _UNSPECIFIED else transfer)
        if self.info.get("icc_profile") or not code_points:
            return super().read_profile(gray)
        return profiles.build_code_point_profile(*code_points, gray)

    def read_bitstream_transfer(self, data: bytes) -> int | None:
        """Return the transfer characteristics in the codec's own header, if it states them."""
        raise NotImplementedError

    def read_white_level(self) -> int | None:
        return 65535  # `read_samples` has applied the file's bit depth.


class AvifDecoder(HeifDecoder):
    def parse_header(self) -> None:
        if "avif" not in features.get_supported_modules():
            raise InputError("is AVIF, which this Pillow cannot read: pip install --upgrade pillow")
        self.set_image(import_module("PIL.AvifImagePlugin").AvifImageFile(self.file))

    def read_samples(self) -> np.ndarray:
        if self.pil_image.is_animated:  # type: ignore[attr-defined]
            raise InputError(MULTI_FRAME_ERROR)
        data = self.read_bytes()
        # Pillow rewrites EXIF to report the container's orientation, which corrupts non-ASCII text.
        self.info["exif"] = read_exif_item(data)
        # A grid's tiles have the codec configuration, and its `pixi` property is optional.
        properties = dict(reversed(read_properties(data))) | dict(read_primary_properties(data))
        depth = {0x40: 10, 0x60: 12}.get(properties[b"av1C"][2] & 0x60, 8)
        if depth == 8:
            return self.read_8_bit_samples()
        error_message = f"is {depth}-bit AVIF that is corrupt, or that this OpenCV cannot decode"
        samples = decode_with_opencv(move_metadata_first(data), error_message=error_message)
        return scale_to_16_bits(samples, 2**depth - 1)

    def read_bitstream_transfer(self, data: bytes) -> int | None:
        return read_av1_transfer(read_first_item(data, b"av01"))


class HeicDecoder(HeifDecoder):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.orientation = 1  # libheif applies the container's orientation, which overrides EXIF.

    def parse_header(self) -> None:
        try:
            import pillow_heif
        except ImportError:
            raise InputError("is HEIC, which needs a decoder: pip install pillow-heif") from None
        self.heif = pillow_heif.open_heif(self.file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        self.size, self.info = self.heif.size, self.heif.info

    def read_samples(self) -> np.ndarray:
        if len(self.heif) > 1:
            raise InputError(MULTI_FRAME_ERROR)
        samples = np.array(self.heif[self.heif.primary_index])
        if samples.dtype != np.uint8:
            samples = scale_to_16_bits(samples, 2 ** self.info["bit_depth"] - 1)
        return unpremultiply_alpha(samples) if self.heif.premultiplied_alpha else samples

    def read_bitstream_transfer(self, data: bytes) -> int | None:
        return read_hevc_transfer(dict(reversed(read_properties(data))).get(b"hvcC", b""))


def _read_code_points(data: bytes) -> tuple[int, int] | None:
    """Return (primaries, transfer) from the primary image's `nclx` box. An ICC profile may accompany it."""
    for box_type, content in read_primary_properties(data):
        if box_type == b"colr" and content[:4] == b"nclx":
            return struct.unpack(">HH", content[4:8])
    return None
