"""What an image's pixels measure: their physical size, a panorama's projection, and a georeference."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from .xmp import encode_xmp, iter_xmp_elements

METRES_PER_INCH = 0.0254
# What viewers assume for a file without a resolution.
_DEFAULT_DPI = 72
_GPANO_NAMESPACE = "http://ns.google.com/photos/1.0/panorama/"
# The properties of Google's photo sphere metadata that determine how a viewer shows the image.
_PANORAMA_PROPERTIES = frozenset(
    {"ProjectionType", "UsePanoramaViewer", "InitialHorizontalFOVDegrees", "InitialCameraDolly"}
    | {f"FullPano{name}Pixels" for name in ("Width", "Height")}
    | {f"CroppedArea{name}Pixels" for name in ("ImageWidth", "ImageHeight", "Left", "Top")}
    | {f"{pose}{axis}Degrees" for pose in ("Pose", "InitialView") for axis in ("Heading", "Pitch", "Roll")}
)


@dataclass(frozen=True)
class Geometry:
    dpi: tuple[float, float] | None = None
    """The (x, y) pixels per inch."""
    length_unit: str | None = None
    """The unit in which a microscope's TIFF states its pixel size, such as `um`."""
    panorama: dict[str, str] = field(default_factory=dict)
    """GPano properties by name."""
    georeference: tuple[tuple[int, int, int, Any], ...] = ()
    """GeoTIFF tags, each as (code, data type, count, value)."""
    missing_value: int | None = None
    """The sample value that marks a georeferenced pixel without data."""

    def encode_xmp(self) -> bytes:
        """Return the panorama's XMP packet, or empty bytes for any other image."""
        return encode_xmp("GPano", _GPANO_NAMESPACE, self.panorama) if self.panorama else b""


def parse_panorama(packet: object) -> dict[str, str]:
    """Return the GPano properties of an XMP packet, which may be attributes or elements."""
    properties: dict[str, str] = {}
    with suppress(ElementTree.ParseError, ValueError):
        for element in iter_xmp_elements(packet):
            properties |= {element.tag: element.text or "", **element.attrib}
    values = {name: properties.get(f"{{{_GPANO_NAMESPACE}}}{name}") for name in sorted(_PANORAMA_PROPERTIES)}
    return {name: value.strip()[:64] for name, value in values.items() if value}


def parse_dpi(pair: Any, scale: float) -> tuple[float, float] | None:
    """Return `pair` times `scale`, or None if it is invalid or (1, 1), which writers use as a placeholder."""
    with suppress(TypeError, ValueError, ZeroDivisionError):
        x, y = map(float, pair)
        if (x, y) != (1, 1) and all(2**-31 < value * scale < 2**32 - 1 for value in (x, y)):
            return x * scale, y * scale
    return None


def parse_aspect_ratio(pair: Any) -> tuple[float, float] | None:
    """Convert a resolution without a unit to dpi with the same ratio. Square pixels give None."""
    if not (resolution := parse_dpi(pair, 1)) or resolution[0] == resolution[1]:
        return None
    return parse_dpi(resolution, _DEFAULT_DPI / resolution[0])
