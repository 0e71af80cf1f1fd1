"""Decodes TIFF. Every sample of every pixel is returned, or the file is rejected with the cause."""

import io
import math
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import PIL.Image
import tifffile
from PIL.TiffImagePlugin import TiffImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ..errors import InputError
from .base_decoder import (
    MULTI_FRAME_ERROR,
    Decoder,
    decode_with_opencv,
    disable_pixel_limit,
    unpremultiply_alpha,
)
from .calibration import read_calibration, read_ome_attributes
from .formats import RAW_ERROR
from .geometry import Geometry

_COLOR_COUNTS: dict[int, int] = {
    **dict.fromkeys((PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE), 1),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB), 3),
    PHOTOMETRIC.SEPARATED: 4,
}
_GRAY_OR_RGB = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
# GeoTIFF's six tags, rational polynomial coefficients, and GDAL's value for missing data.
_GEOREFERENCE_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844, 42113)


class TiffDecoder(Decoder):
    # None, the three for faxes, LZW, two each for JPEG and ZIP, PackBits, LZMA and Zstandard.
    _SUPPORTED_COMPRESSIONS = frozenset({1, 2, 3, 4, 5, 6, 7, 8, 32946, 32773, 34925, 50000})
    _MAX_PAGE_COUNT = 64

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        if self.georeference:  # It maps the stored rows and columns, so GIS programs ignore the orientation.
            self.orientation = 1

    def parse_header(self) -> None:
        self.tiff = tifffile.TiffFile(self.file, name="image.tif")
        pages = [page.aspage() for _, page in zip(range(self._MAX_PAGE_COUNT), self.tiff.pages, strict=False)]
        nested = [
            page.aspage() for _, page in zip(range(self._MAX_PAGE_COUNT), pages[0].pages or (), strict=False)
        ]
        if pages[0].is_dng or any(
            p.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for p in pages + nested
        ):
            raise InputError(RAW_ERROR)
        images = [page for page in pages if not page.is_reduced and not page.is_mask]
        if nested and not images:
            raise InputError("shows only a preview, with the image nested inside; export a single-image TIFF")
        self.page = (images or pages)[0]
        self.other_pages = [page for page in pages + nested if page is not self.page]
        self.size = int(self.page.imagewidth), int(self.page.imagelength)
        self.info = {"icc_profile": self.page.iccprofile, "xmp": self.page.tags.valueof("XMP")}
        self.georeference = tuple(
            (code, int(tag.dtype), tag.count, tag.value.encode() if isinstance(tag.value, str) else tag.value)
            for code in _GEOREFERENCE_TAGS
            if (tag := self.page.tags.get(code)) is not None
        )

    def read_geometry(self) -> Geometry:
        geometry = replace(super().read_geometry(), georeference=self.georeference)
        if (missing_value := str(self.page.tags.valueof("GDAL_NODATA")).strip()).isdecimal():
            geometry = replace(geometry, missing_value=int(missing_value))
        if calibration := read_calibration(self.tiff, self.page):
            return replace(geometry, dpi=calibration[0], length_unit=calibration[1])
        return geometry

    def read_white_level(self) -> int | None:
        """Only 2ⁿ - 1 declares a range: some writers store the image's own maximum in these tags."""
        tags, significant_bits = self.page.tags, read_ome_attributes(self.page).get("SignificantBits", "")
        declared = [np.max(tags.valueof(name, 0)) for name in ("MaxSampleValue", "SMaxSampleValue")]
        levels = {str(bit_count): 2**bit_count - 1 for bit_count in range(8, 16)}
        return next((level for level in levels.values() if level in declared), levels.get(significant_bits))

    def read_exif(self) -> PIL.Image.Exif:
        exif = PIL.Image.Exif()
        exif.bigtiff, exif.endian = self.tiff.is_bigtiff, self.tiff.byteorder
        exif.load_from_fp(self.file, self.page.offset)
        return exif

    def read_samples(self) -> np.ndarray:
        page = self.page
        if self._has_several_frames():
            raise InputError(MULTI_FRAME_ERROR)
        if page.compression not in self._SUPPORTED_COMPRESSIONS:
            name = getattr(page.compression, "name", page.compression)
            raise InputError(f"is compressed with {name}, which is not supported; save it with LZW or ZIP")
        if page.sampleformat != tifffile.SAMPLEFORMAT.UINT or page.bitspersample not in (1, 2, 4, 8, 16):
            raise InputError(f"has {page.bitspersample}-bit {page.dtype} samples; save it with 8 or 16 bits")
        if page.photometric not in _COLOR_COUNTS:
            raise self._make_layout_error()
        has_alpha = self._check_extra_samples()
        if page.photometric in _GRAY_OR_RGB and page.bitspersample >= 8:
            samples = self._read_gray_or_rgb_samples()
        elif page.bitspersample == 16 or (page.samplesperpixel > 1 and page.bitspersample < 8):
            raise self._make_layout_error()
        else:
            samples = self._read_with_pillow()
        if has_alpha and samples.shape[2] not in (2, 4):
            raise self._make_layout_error()
        return samples if has_alpha else self._append_mask(samples)

    def _has_several_frames(self) -> bool:
        """A stack may have one page, whose description states how many slices follow the first."""
        page, tiff = self.page, self.tiff
        shapes = [entry.get("shape", ()) for entry in tiff.shaped_metadata or ()] if page.is_shaped else []
        declares_slices = (
            (tiff.imagej_metadata or {}).get("images", 1) > 1
            or (page.is_stk and page.tags["UIC2tag"].count > 1)
            or any(math.prod(shape) > page.size for shape in shapes[:1])
        )
        return (
            page.imagedepth > 1
            or any(not other.is_reduced and not other.is_mask for other in self.other_pages)
            # A slice that was extracted from a stack may retain the stack's description.
            or (
                declares_slices and tiff.filehandle.size >= page.dataoffsets[0] + 2 * sum(page.databytecounts)
            )
        )

    def _check_extra_samples(self) -> bool:
        """Return whether the colour samples are followed by alpha. Raises InputError for any other sample."""
        page = self.page
        color_count = _COLOR_COUNTS[page.photometric]
        extra_count = page.samplesperpixel - color_count
        # OpenCV writes RGBA without the ExtraSamples tag.
        is_alpha = page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED if page.extrasamples else color_count == 3
        if extra_count < 0:
            raise self._make_layout_error()
        if extra_count > is_alpha:
            layout = PHOTOMETRIC(page.photometric).name + (" with alpha" if is_alpha else "")
            raise InputError(
                f"has {page.samplesperpixel} channels, but {layout} uses only {color_count + is_alpha}; "
                "save each band as a separate file, or save it without the extra channels"
            )
        return extra_count == 1

    def _read_gray_or_rgb_samples(self) -> np.ndarray:
        page = self.page
        is_contiguous = page.axes != "SYX"
        is_associated = page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,)
        # Pillow decodes every compression quickly, but only some layouts correctly.
        if page.bitspersample == 8 and (
            page.compression not in tifffile.TIFF.DECOMPRESSORS or (is_contiguous and not page.extrasamples)
        ):
            return self._read_with_pillow()
        if page.compression == COMPRESSION.LZW and is_contiguous and page.samplesperpixel != 2:
            samples = decode_with_opencv(self._copy_without_orientation().getvalue(), page.index)
        elif page.compression in tifffile.TIFF.DECOMPRESSORS:
            samples = np.atleast_3d(page.asarray() if is_contiguous else np.moveaxis(page.asarray(), 0, -1))
        else:
            raise self._make_layout_error()
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            samples[..., 0] = self._get_max_value(samples) - samples[..., 0]
        return unpremultiply_alpha(samples) if is_associated else samples

    def _get_max_value(self, samples: np.ndarray) -> int:
        white_level = self.read_white_level() or 0
        return white_level if samples[..., 0].max() <= white_level else np.iinfo(samples.dtype).max

    def _append_mask(self, samples: np.ndarray) -> np.ndarray:
        """Append a full-size transparency mask page, as GDAL writes it, as alpha."""
        masks = (page for page in self.other_pages if page.is_mask and page.shape == samples.shape[:2])
        if (mask := next(masks, None)) is None:
            return samples
        return np.dstack([samples, (mask.asarray() > 0) * samples.dtype.type(np.iinfo(samples.dtype).max)])

    def _read_with_pillow(self) -> np.ndarray:
        page = self.page
        upright = self._copy_without_orientation()
        with disable_pixel_limit() as pixel_limit:
            try:
                self.pil_image = TiffImageFile(upright)
            except SyntaxError:
                raise self._make_layout_error() from None
            self.pil_image.seek(page.index)
            # Pillow checks the limit again as it loads. A smaller image loads later, outside the lock.
            if pixel_limit is not None and math.prod(self.size) > pixel_limit:
                self.pil_image.load()
        return np.atleast_3d(self.read_8_bit_samples())

    def _copy_without_orientation(self) -> io.BytesIO:
        """Return a copy of the file without an orientation, which Pillow and OpenCV would apply."""
        copy = io.BytesIO(self.read_bytes())
        if "Orientation" in self.page.tags:
            tifffile.TiffFile(copy).pages[self.page.index].aspage().tags["Orientation"].overwrite(1)
        if (xmp := self.page.tags.get("XMP")) is not None:  # Pillow also reads an orientation from XMP.
            copy.seek(xmp.valueoffset)
            copy.write(b" " * xmp.count)
        copy.seek(0)
        return copy

    def _make_layout_error(self) -> InputError:
        page = self.page
        properties = (
            getattr(value, "name", value) for value in (page.photometric, page.planarconfig, page.compression)
        )
        return InputError(
            f"unsupported {'BigTIFF' if self.tiff.is_bigtiff else 'TIFF'} "
            f"({page.samplesperpixel} channels of {page.bitspersample} bits, "
            f"{', '.join(map(str, properties))}); save it as an ordinary grey or RGB TIFF, with ZIP "
            "compression"
        )
