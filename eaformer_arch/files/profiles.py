"""Builds ICC profiles from colour code points and PNG chunks, so that every output format can store them.

The layout is that of ICC.1:2001-04 (version 2) for a display: three colorants and a tone curve.
"""

import re
import struct
from functools import cache

import numpy as np

from ..errors import InputError

Chromaticities = tuple[float, ...]
"""x and y of white, red, green and blue, in the order of PNG's cHRM chunk."""

_D65 = (0.3127, 0.3290)
_SRGB: Chromaticities = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_ADOBE_RGB: Chromaticities = (*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
_NTSC = (*_D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070)
# ITU-T H.273's code points, which HEIC, AVIF and PNG's cICP chunk share. 2 is "unspecified".
_PRIMARIES: dict[int, tuple[str, Chromaticities]] = {
    1: ("sRGB", _SRGB),
    2: ("sRGB", _SRGB),
    5: ("BT.601", (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06)),
    6: ("SMPTE 170M", _NTSC),
    7: ("SMPTE 240M", _NTSC),
    9: ("BT.2020", (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046)),
    11: ("DCI-P3", (0.314, 0.351, *_P3)),
    12: ("Display P3", (*_D65, *_P3)),
}
# None is sRGB's curve, which browsers also use to show still images with the video curves.
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0} | dict.fromkeys((1, 2, 6, 13, 14, 15))
_HDR_CURVES = {16: "PQ", 18: "HLG"}
# An HDR profile's name has a gamut and a curve, as in "Rec. ITU-R BT.2100 PQ" and "ITUR_2100_PQ_FULL".
_HDR_GAMUT_NAMES = rb"2100|2020|_202_|709|P3|HDR"
_HDR_CURVE_NAMES = {
    16: rb"(?<![A-Za-z])(PQ|PeQ)(?![A-Za-z])|ST[ .]?2084",
    18: rb"(?<![A-Za-z])HLG(?![A-Za-z])",
}

_D50 = np.array([0.9642, 1.0, 0.8249])
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


def build_srgb_profile() -> bytes:
    return _encode_profile("sRGB", _SRGB, _encode_curve(None), gray=False)


def build_adobe_rgb_profile(gray: bool) -> bytes:
    return _encode_profile("Compatible with Adobe RGB (1998)", _ADOBE_RGB, _encode_curve(563 / 256), gray)


def check_transfer(transfer: int | None) -> None:
    """Raise InputError if the H.273 code point `transfer` is an HDR curve."""
    if transfer in _HDR_CURVES:
        raise InputError(
            f"is an HDR image ({_HDR_CURVES[transfer]}), whose range the output cannot store; "
            "export it in standard range"
        )


def check_profile_transfer(profile: bytes) -> None:
    """Raise InputError if an ICC profile declares HDR: in its `cicp` tag or, without one, in its name."""
    tag_count = min(int.from_bytes(profile[128:132]), (len(profile) - 132) // 12)
    entries = struct.iter_unpack(">4sII", profile[132 : 132 + 12 * max(tag_count, 0)])
    tags = {name: memoryview(profile)[offset : offset + length] for name, offset, length in entries}
    if len(code_points := tags.get(b"cicp", b"")) >= 12:
        check_transfer(code_points[9])
        return
    # Removing the NUL bytes turns a UTF-16 name into ASCII.
    name = bytes(tags.get(b"desc", b"")).replace(b"\0", b"")
    if profile[16:20] == b"RGB " and re.search(_HDR_GAMUT_NAMES, name):
        for transfer, pattern in _HDR_CURVE_NAMES.items():
            if re.search(pattern, name):
                check_transfer(transfer)


def build_code_point_profile(primaries: int, transfer: int, gray: bool) -> bytes | None:
    """None for sRGB, which needs no profile."""
    check_transfer(transfer)
    if primaries not in _PRIMARIES or transfer not in _GAMMAS:
        raise InputError(
            f"has an unsupported colour space (H.273 {primaries}/{transfer}); export it with an ICC profile"
        )
    (name, chromaticities), gamma = _PRIMARIES[primaries], _GAMMAS[transfer]
    if gamma is None:
        return (
            None
            if chromaticities == _SRGB
            else _encode_profile(name, chromaticities, _encode_curve(None), gray)
        )
    return _encode_profile(f"{name}, gamma {gamma}", chromaticities, _encode_curve(gamma), gray)


def build_png_profile(
    encoding_gamma: float | None, chromaticities: Chromaticities | None, gray: bool
) -> bytes | None:
    """The profile for gAMA and cHRM. Viewers ignore impossible values, and take those near sRGB's as sRGB."""
    gamma = 1 / encoding_gamma if encoding_gamma and 0.01 < encoding_gamma < 100 else None
    if not chromaticities or not _is_gamut(chromaticities) or np.allclose(chromaticities, _SRGB, atol=0.002):
        chromaticities = _SRGB
    if chromaticities == _SRGB and (gamma is None or abs(gamma - 2.2) < 0.03):
        return None
    return _encode_profile(
        "From a PNG's gamma and chromaticities", chromaticities, _encode_curve(gamma), gray
    )


def to_rgb_profile(profile: bytes | None) -> bytes | None:
    """Convert a grayscale profile to RGB with the same tone curve. Viewers ignore it otherwise."""
    if profile is None or profile[16:20] != b"GRAY":
        return profile
    entry = profile.find(b"kTRC", 132)
    if entry < 0 or len(profile) < entry + 12:
        return None
    offset, length = struct.unpack_from(">II", profile, entry + 4)
    return _encode_profile("From a grey profile", _SRGB, profile[offset : offset + length], gray=False)


@cache
def _build_srgb_table() -> bytes:
    level = np.linspace(0, 1, 1024)
    light = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return np.rint(light * 65535).astype(">u2").tobytes()


def _encode_curve(gamma: float | None) -> bytes:
    values = _build_srgb_table() if gamma is None else struct.pack(">H", round(gamma * 256))
    return struct.pack(">4s4xI", b"curv", len(values) // 2) + values


def _is_gamut(chromaticities: Chromaticities) -> bool:
    """Whether white lies inside the triangle of the primaries."""
    white, primaries = _to_xyz(chromaticities)
    if max(chromaticities) > 1 or white.min() < 0.1 or abs(np.linalg.det(primaries)) < 0.01:
        return False
    return bool(np.linalg.solve(primaries, white).min() > 0 and (_BRADFORD @ white).min() > 0.01)


def _to_xyz(chromaticities: Chromaticities) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.reshape(chromaticities, (4, 2)).T
    points = np.array([x, y, 1 - x - y])
    return points[:, 0], points[:, 1:]


def _compute_colorants(chromaticities: Chromaticities) -> np.ndarray:
    """One row of XYZ for each primary, adapted to the D50 white that ICC profiles assume."""
    white, primaries = _to_xyz(chromaticities)
    to_xyz = primaries * np.linalg.solve(primaries, white)
    cone_gains = (_BRADFORD @ _D50) / (_BRADFORD @ white)
    return np.linalg.solve(_BRADFORD, cone_gains[:, None] * (_BRADFORD @ to_xyz)).T


def _encode_profile(name: str, chromaticities: Chromaticities, curve: bytes, gray: bool) -> bytes:
    def to_fixed_point(xyz: np.ndarray) -> bytes:
        return np.rint(xyz * 65536).astype(">i4").tobytes()

    tags = {
        b"desc": struct.pack(">4s4xI", b"desc", len(name) + 1) + name.encode() + bytes(79),
        b"cprt": b"text\0\0\0\0No copyright\0",
        b"wtpt": b"XYZ \0\0\0\0" + to_fixed_point(_D50),
    }
    if gray:
        tags[b"kTRC"] = curve
    else:
        for letter, colorant in zip((b"r", b"g", b"b"), _compute_colorants(chromaticities), strict=True):
            tags |= {letter + b"XYZ": b"XYZ \0\0\0\0" + to_fixed_point(colorant), letter + b"TRC": curve}
    start = 132 + 12 * len(tags)
    table, body, offsets = struct.pack(">I", len(tags)), b"", {}
    for signature, data in tags.items():
        if data not in offsets:
            offsets[data] = start + len(body)
            body += data + bytes(-len(data) % 4)
        table += struct.pack(">4sII", signature, offsets[data], len(data))
    signatures = b"mntr" + (b"GRAY" if gray else b"RGB ") + b"XYZ "
    header = struct.pack(">I4xI12s3H6x4s28x", start + len(body), 0x02400000, signatures, 2000, 1, 1, b"acsp")
    return (header + to_fixed_point(_D50)).ljust(128, b"\0") + table + body
