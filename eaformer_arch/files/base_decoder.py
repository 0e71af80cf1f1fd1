"""The base class of the decoders, and the sample conversions that they share."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import cv2
import numpy as np
import PIL.Image
from PIL import ImageCms
from PIL.ExifTags import IFD, Base, Interop

from ..errors import InputError
from . import profiles
from .geometry import Geometry, parse_aspect_ratio, parse_dpi, parse_panorama
from .metadata import Metadata, Tags, parse_xmp_tags, select_metadata

MULTI_FRAME_ERROR = "contains several pages or frames; save each as a separate file"
_limit_lock = threading.Lock()


@contextmanager
def disable_pixel_limit() -> Iterator[int | None]:
    """Disable Pillow's `MAX_IMAGE_PIXELS`, which would reject 200 megapixels, and yield its value."""
    with _limit_lock:
        limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
        try:
            yield limit
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit


class Decoder:
    """`size` (width, height) and the samples are as stored, before the EXIF `orientation` is applied."""

    pil_image: PIL.Image.Image
    size: tuple[int, int]
    info: dict[Any, Any]

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.parse_header()
        self.orientation = self.read_tags().get(Base.Orientation, 1)

    def parse_header(self) -> None:
        raise NotImplementedError

    def set_image(self, pil_image: PIL.Image.Image) -> None:
        self.pil_image, self.size, self.info = pil_image, pil_image.size, pil_image.info

    def read_bytes(self) -> bytes:
        self.file.seek(0)
        return self.file.read()

    def read_samples(self) -> np.ndarray:
        """Return H×W or H×W×C, uint8 or uint16: grey or RGB, followed by straight alpha if present."""
        if getattr(self.pil_image, "is_animated", False):
            raise InputError(MULTI_FRAME_ERROR)
        return self.read_8_bit_samples()

    def read_8_bit_samples(self) -> np.ndarray:
        pil_image, self.info["icc_profile"] = normalize_color_mode(
            self.pil_image, self.info.get("icc_profile")
        )
        return np.array(pil_image)

    def read_profile(self, gray: bool) -> bytes | None:
        """Return the ICC profile of the decoded samples, or None for sRGB."""
        if self.info.get("icc_profile"):
            return self.info["icc_profile"]
        # Cameras mark Adobe RGB in EXIF alone (DCF 2.0), and some older ones with the value 2.
        color_space = self.read_tags(IFD.Exif).get(Base.ColorSpace)
        if color_space == 2 or (
            color_space == 0xFFFF and self.read_tags(IFD.Interop).get(Interop.InteropIndex) == "R03"
        ):
            return profiles.build_adobe_rgb_profile(gray)
        return None

    def read_metadata(self) -> Metadata:
        main_tags, exif_tags = self.read_tags(), self.read_tags(IFD.Exif)
        fallback_tags = {
            tag: text
            for tag, text in self.read_fallback_tags().items()
            if not _has_value(exif_tags, main_tags, tag)
        }
        if Base.DateTimeOriginal not in fallback_tags:
            fallback_tags.pop(Base.OffsetTimeOriginal, None)
        return select_metadata(
            main_tags | fallback_tags,
            exif_tags | fallback_tags,
            self.read_tags(IFD.GPSInfo),
            self.read_geometry(),
        )

    def read_geometry(self) -> Geometry:
        main_tags = self.read_tags()
        per_inch = {2: 1, 3: 2.54}.get(main_tags.get(Base.ResolutionUnit, 2), 0)
        resolution = main_tags.get(Base.XResolution), main_tags.get(Base.YResolution)
        dpi = (
            parse_dpi(self.info.get("dpi"), 1)
            or parse_dpi(resolution, per_inch)
            or parse_aspect_ratio(self.info.get("aspect") or resolution)
        )
        return Geometry(dpi, panorama=parse_panorama(self.info.get("xmp")))

    def read_white_level(self) -> int | None:
        """Return the largest value that the file declares for 16-bit samples, or None if it declares none."""
        return None

    def read_fallback_tags(self) -> Tags:
        """Return tags from XMP, IPTC or PNG text. EXIF takes precedence over them."""
        return parse_xmp_tags(self.info.get("xmp"))

    def read_tags(self, directory: IFD | None = None) -> Tags:
        try:
            exif = self.read_exif()
            return dict(exif if directory is None else exif.get_ifd(directory))
        except Exception:  # Corrupt EXIF data raises many exception types, and must not fail the image.
            return {}

    def read_exif(self) -> PIL.Image.Exif:
        exif = PIL.Image.Exif()
        exif.load(self.info.get("exif") or b"")
        return exif


def normalize_color_mode(
    pil_image: PIL.Image.Image, profile: bytes | None
) -> tuple[PIL.Image.Image, bytes | None]:
    """Convert an 8-bit image to L, LA, RGB or RGBA, and return it with its ICC profile."""
    if pil_image.mode == "CMYK" and profile and profile[16:20] == b"CMYK":
        srgb = profiles.build_srgb_profile()
        try:
            converted = ImageCms.profileToProfile(
                pil_image, io.BytesIO(profile), io.BytesIO(srgb), outputMode="RGB"
            )
        except ImageCms.PyCMSError as error:
            raise InputError(f"its CMYK colour profile cannot be used ({error})") from None
        assert converted is not None
        return converted, srgb
    if pil_image.mode in ("CMYK", "LAB"):
        return pil_image.convert("RGB"), None
    gray = pil_image.mode in ("1", "L", "LA", "La")
    if pil_image.mode == "P" and not profile:
        palette = np.reshape(pil_image.getpalette() or [], (-1, 3))
        gray = bool((palette == palette[:, :1]).all())
    mode = ("L" if gray else "RGB") + ("A" if pil_image.has_transparency_data else "")
    return pil_image if pil_image.mode == mode else pil_image.convert(mode), profile


def _has_value(exif_tags: Tags, main_tags: Tags, tag: int) -> bool:
    """Cameras pad an unset author or copyright tag with spaces or NUL bytes."""
    return any(str(tags.get(tag, "")).strip("\0 ") for tags in (exif_tags, main_tags))


def decode_with_opencv(
    data: bytes, page: int = 0, error_message: str = "corrupt image (truncated or invalid pixel data)"
) -> np.ndarray:
    buffer = np.frombuffer(data, np.uint8)
    if page:
        samples = next(iter(cv2.imdecodemulti(buffer, cv2.IMREAD_UNCHANGED, range=(page, page + 1))[1]), None)
    else:
        samples = cv2.imdecode(buffer, cv2.IMREAD_UNCHANGED)
    if samples is None or samples.dtype != np.uint16:
        raise InputError(error_message)
    if samples.ndim == 2 or samples.shape[2] < 3:
        return np.atleast_3d(samples)
    return cv2.cvtColor(samples, cv2.COLOR_BGR2RGB if samples.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def unpremultiply_alpha(samples: np.ndarray) -> np.ndarray:
    """Convert premultiplied alpha to straight alpha, in place."""
    max_value = np.iinfo(samples.dtype).max
    samples[..., :-1] = np.rint(
        np.minimum(samples[..., :-1] / np.maximum(samples[..., -1:], 1), 1) * max_value
    )
    return samples
