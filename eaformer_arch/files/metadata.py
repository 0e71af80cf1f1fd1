"""The image metadata that is copied to an output: read from EXIF or XMP, and written as EXIF.

The tags listed here are an allowlist, so serial numbers, maker notes and previews are never copied.
"""

import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Literal
from xml.etree import ElementTree

from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational, ImageFileDirectory_v2
from PIL.TiffTags import ASCII, BYTE, LONG, RATIONAL, SHORT, SIGNED_RATIONAL, UNDEFINED

from .geometry import Geometry
from .xmp import iter_xmp_elements

Tags = dict[int, Any]
MetadataLevel = Literal["none", "camera", "location"]

MAX_TEXT_BYTES = 2000

_MAIN_TYPES: dict[int, int] = dict.fromkeys(
    (Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright), ASCII
)
_EXIF_TYPES: dict[int, int] = {
    Base[name]: tag_type
    for tag_type, names in {
        ASCII: "DateTimeOriginal DateTimeDigitized OffsetTime OffsetTimeOriginal OffsetTimeDigitized "
        "SubsecTime SubsecTimeOriginal SubsecTimeDigitized LensMake LensModel",
        RATIONAL: "ExposureTime FNumber ApertureValue MaxApertureValue FocalLength DigitalZoomRatio "
        "LensSpecification",
        SIGNED_RATIONAL: "ShutterSpeedValue BrightnessValue ExposureBiasValue",
        SHORT: "ExposureProgram ExposureMode ISOSpeedRatings SensitivityType MeteringMode LightSource Flash "
        "WhiteBalance FocalLengthIn35mmFilm SceneCaptureType",
        LONG: "RecommendedExposureIndex ISOSpeed",
    }.items()
    for name in names.split()
}
_LOCATION_TYPES: dict[int, int] = {
    GPS[f"GPS{name}"]: tag_type
    for tag_type, names in {
        BYTE: "VersionID AltitudeRef",
        ASCII: "LatitudeRef LongitudeRef ImgDirectionRef MapDatum DateStamp",
        RATIONAL: "Latitude Longitude Altitude ImgDirection TimeStamp HPositioningError",
    }.items()
    for name in names.split()
}
_RANGES = {BYTE: range(2**8), SHORT: range(2**16), LONG: range(2**32)}
_RANGES |= {RATIONAL: _RANGES[LONG], SIGNED_RATIONAL: range(-(2**31), 2**31)}
_XMP_NAMES = {
    "{http://purl.org/dc/elements/1.1/}creator": Base.Artist,
    "{http://purl.org/dc/elements/1.1/}rights": Base.Copyright,
    "{http://ns.adobe.com/tiff/1.0/}Make": Base.Make,
    "{http://ns.adobe.com/tiff/1.0/}Model": Base.Model,
    "{http://ns.adobe.com/exif/1.0/aux/}Lens": Base.LensModel,
    "{http://ns.adobe.com/exif/1.0/}DateTimeOriginal": Base.DateTimeOriginal,
    "{http://ns.adobe.com/photoshop/1.0/}DateCreated": Base.DateTimeOriginal,
}


@dataclass(frozen=True)
class Metadata:
    """The three EXIF directories (text as bytes, numbers as tuples), and the pixels' geometry."""

    main: Tags = field(default_factory=dict)
    exif: Tags = field(default_factory=dict)
    location: Tags = field(default_factory=dict)
    geometry: Geometry = field(default_factory=Geometry)

    def filter_tags(self, level: MetadataLevel) -> "Metadata":
        """Return the subset that `level` selects. The pixel size and the projection are always retained."""
        if level == "location":
            return self
        panorama = {name: value for name, value in self.geometry.panorama.items() if "Heading" not in name}
        geometry = replace(self.geometry, panorama=panorama, georeference=())
        return (
            Metadata(geometry=geometry) if level == "none" else replace(self, location={}, geometry=geometry)
        )


def select_metadata(main: Tags, exif: Tags, location: Tags, geometry: Geometry) -> Metadata:
    """Keep the allowlisted tags whose values have the right type."""
    # Some programs put a tag in the wrong one of the two directories.
    return Metadata(
        _filter_by_type(exif | main, _MAIN_TYPES),
        _filter_by_type(main | exif, _EXIF_TYPES),
        _filter_by_type(location, _LOCATION_TYPES),
        geometry,
    )


def parse_xmp_tags(packet: object) -> Tags:
    """Map XMP properties to their EXIF tags. An invalid packet gives an empty dictionary."""
    tags: Tags = {}
    with suppress(ElementTree.ParseError, ValueError):
        for element in iter_xmp_elements(packet):
            tags |= {_XMP_NAMES[name]: value for name, value in element.attrib.items() if name in _XMP_NAMES}
            if (tag := _XMP_NAMES.get(element.tag)) and tag not in tags:
                tags[tag] = "; ".join(filter(None, map(str.strip, element.itertext())))
    date = re.match(
        r"(\d{4})-(\d\d)-(\d\d)T(\d\d:\d\d)(:\d\d)?[.\d]*([+-]\d\d:\d\d)?",
        tags.pop(Base.DateTimeOriginal, ""),
    )
    if date:
        tags[Base.DateTimeOriginal] = f"{date[1]}:{date[2]}:{date[3]} {date[4]}{date[5] or ':00'}"
        tags[Base.OffsetTimeOriginal] = date[6] or ""
    return {tag: text.encode() for tag, text in tags.items() if text}


def encode_exif(metadata: Metadata, *, with_dpi: bool) -> bytes:
    """Encode the TIFF structure that JPEG, PNG and WebP embed as EXIF. Empty if there are no tags."""
    body, pointers = encode_subdirectories(metadata, 8)
    main = metadata.main | pointers
    types = _MAIN_TYPES | dict.fromkeys(pointers, LONG)
    if (dpi := metadata.geometry.dpi) and (main or with_dpi):
        x_dpi, y_dpi = (IFDRational(*to_rational(dots)) for dots in dpi)
        main |= {Base.XResolution: x_dpi, Base.YResolution: y_dpi, Base.ResolutionUnit: 2}
        types |= {Base.XResolution: RATIONAL, Base.YResolution: RATIONAL, Base.ResolutionUnit: SHORT}
    if not main:
        return b""
    # The main directory comes first, as some readers assume, and its length does not depend on the offsets.
    body, pointers = encode_subdirectories(metadata, 8 + len(_encode_directory(main, types, 8)))
    return b"II*\0" + struct.pack("<I", 8) + _encode_directory(main | pointers, types, 8) + body


def encode_subdirectories(metadata: Metadata, offset: int) -> tuple[bytes, Tags]:
    """Encode the Exif and GPS directories, little-endian, for `offset`. Also returns their pointers."""
    exif = metadata.exif and metadata.exif | {Base.ExifVersion: b"0232"}
    body, pointers = b"", {}
    for pointer, tags, types in [
        (IFD.Exif, exif, _EXIF_TYPES | {Base.ExifVersion: UNDEFINED}),
        (IFD.GPSInfo, metadata.location, _LOCATION_TYPES),
    ]:
        if tags:
            pointers[int(pointer)] = offset + len(body)
            body += _encode_directory(tags, types, offset + len(body), group=pointer)
    return body, pointers


def _encode_directory(tags: Tags, types: Mapping[int, int], offset: int, group: int | None = None) -> bytes:
    directory = ImageFileDirectory_v2(prefix=b"II", group=group)
    for tag, value in tags.items():
        directory.tagtype[tag] = types[tag]
        directory[tag] = value
    return directory.tobytes(offset)


def _filter_by_type(tags: Tags, types: Mapping[int, int]) -> Tags:
    values = {int(tag): _coerce_value(tags[tag], tag_type) for tag, tag_type in types.items() if tag in tags}
    return {tag: value for tag, value in values.items() if value}


def _coerce_value(value: Any, tag_type: int) -> bytes | tuple[Any, ...] | None:
    if tag_type == ASCII:
        # Pillow reads text as Latin-1, so this gives back the file's bytes, whatever their encoding.
        text = value.encode("latin-1", "replace") if isinstance(value, str) else value
        return text.rstrip(b"\0 ")[:MAX_TEXT_BYTES] if isinstance(text, bytes) else None
    numbers = tuple(value[:4]) if isinstance(value, tuple | bytes) else (value,)
    allowed_types = (int, IFDRational) if tag_type in (RATIONAL, SIGNED_RATIONAL) else int
    for number in numbers:
        if (
            not isinstance(number, allowed_types)
            or number.numerator not in _RANGES[tag_type]
            or number.denominator < 0
        ):
            return None
    return bytes(numbers) if tag_type == BYTE else numbers


def to_rational(value: float) -> tuple[int, int]:
    """Return the nearest numerator and denominator that fit in 32 bits each."""
    return Fraction(value).limit_denominator(max(int((2**31 - 1) / max(value, 1)), 1)).as_integer_ratio()
