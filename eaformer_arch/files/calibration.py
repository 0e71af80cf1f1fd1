"""The pixel size and bit depth that ImageJ and OME-TIFF files state in their description."""

from contextlib import suppress
from xml.etree import ElementTree

import tifffile

from .geometry import METRES_PER_INCH, parse_dpi

METRES_PER_UNIT = {"pm": 1e-12, "A": 1e-10, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3}
_UNIT_SPELLINGS = dict.fromkeys(("\u00b5m", "\u03bcm", "\\u00B5m", "micron", "microns", "micrometer"), "um")
_UNIT_SPELLINGS |= dict.fromkeys(("\u00c5", "\u212b", "\\u00C5"), "A") | {"meter": "m"}


def read_ome_attributes(page: tifffile.TiffPage) -> dict[str, str]:
    """Return the attributes of the first `Pixels` element, or an empty dictionary if there is none."""
    if page.is_ome and "<!DOCTYPE" not in page.description:
        with suppress(ElementTree.ParseError):
            pixels = ElementTree.fromstring(page.description).find(".//{*}Pixels")
            return {} if pixels is None else pixels.attrib
    return {}


def read_calibration(
    tiff: tifffile.TiffFile, page: tifffile.TiffPage
) -> tuple[tuple[float, float], str] | None:
    """Return the (x, y) dpi and the unit that the file uses, or None if it has no calibration."""
    with suppress(KeyError, ValueError, ZeroDivisionError):
        if attributes := read_ome_attributes(page):
            units = [attributes.get(f"PhysicalSize{axis}Unit", "um") for axis in "XY"]
            resolution = [1 / float(attributes[f"PhysicalSize{axis}"]) for axis in "XY"]
        else:
            description = tiff.imagej_metadata or {}
            units = [description["unit"], description.get("yunit", description["unit"])]
            resolution = list(page.resolution)
        units = [_UNIT_SPELLINGS.get(unit, unit) for unit in units]
        per_metre = (value / METRES_PER_UNIT[unit] for value, unit in zip(resolution, units, strict=True))
        if dpi := parse_dpi((value * METRES_PER_INCH for value in per_metre), 1):
            return dpi, units[0]
    return None
