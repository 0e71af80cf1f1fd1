"""Identifies a file's format from its signature or suffix, and holds the errors for unsupported formats."""

import re
from pathlib import PurePath

from ..errors import InputError

READABLE_FORMATS = "JPEG, HEIC, AVIF, PNG, WebP, TIFF or BMP"
IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".heic", ".heif", ".hif", ".avif"}
)
RAW_ERROR = "camera RAW is not supported; develop it in a RAW editor, and export a 16-bit TIFF or a JPEG"
VIDEO_ERROR = "video is not supported; save the frames that you want as images"
SIGNATURE_LENGTH = 64

_UNSUPPORTED_SUFFIXES = {
    RAW_ERROR: r"\.(3fr|arw|cr[23w]|dcr|dng|erf|gpr|iiq|kdc|mos|mrw|nef|nrw|orf|pef"
    r"|raf|raw|rw[2l]|sr[2fw]|x3f)",
    VIDEO_ERROR: r"\.(3gp|avi|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|webm|wmv)",
}
# The first match wins: RAW uses TIFF's container, and HEIC and AVIF use MP4's.
_SIGNATURES = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    "WebP": rb"RIFF....WEBP",
    "BMP": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    RAW_ERROR: rb"II\*\0....CR\x02|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|....ftypcrx |II....HEAPCCDR|FOVb",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftyp(....)*?avi[fs]",
    "HEIC": rb"....ftyp(....)*?(hei[cxms]|mif1)",
    VIDEO_ERROR: rb"....(ftyp|moov|mdat|wide)|\x1a\x45\xdf\xa3|RIFF....AVI ",
    "GIF is not supported; save it as PNG": rb"GIF8[79]a",
    "JPEG XL is not supported; save it as PNG": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG 2000 is not supported; save it as PNG": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "Photoshop documents are not supported; export a TIFF or PNG": rb"8BPS",
    "PDF is not supported; export its pages as images": rb"%PDF",
}
_FORMATS = ("PNG", "JPEG", "WebP", "BMP", "TIFF", "AVIF", "HEIC")
# The markers that Google, Apple, Samsung and ISO 21496 use.
_ATTACHMENTS = {
    "HDR gain map": (b"/hdr-gain-map/", b"aux:hdrgainmap", b"iso:ts:21496", b"\0\0tmap"),
    "motion photo's video": (
        *(name + end for name in (b":MotionPhoto", b":MicroVideo") for end in (b'="1"', b"='1'", b">1<")),
        b"MotionPhoto_Data",
    ),
}


def identify_format(header: bytes) -> str:
    """Return the format that the leading bytes identify. Raises InputError for an unsupported one."""
    detected = next(
        (name for name, signature in _SIGNATURES.items() if re.match(signature, header, re.DOTALL)), None
    )
    if detected not in _FORMATS:
        raise InputError(
            detected or f"not a readable {READABLE_FORMATS} image" + ("" if header else ": it is empty")
        )
    return detected


def get_unsupported_reason(path: PurePath) -> str | None:
    """Return the error message for a RAW or video suffix, or None for any other."""
    suffix = path.suffix.lower()
    return next(
        (reason for reason, suffixes in _UNSUPPORTED_SUFFIXES.items() if re.fullmatch(suffixes, suffix)), None
    )


def list_attachments(data: bytes) -> list[str]:
    """List the embedded gain maps and videos, which are not copied to the output."""
    if identify_format(data[:SIGNATURE_LENGTH]) not in ("JPEG", "HEIC", "AVIF"):
        return []
    return [name for name, markers in _ATTACHMENTS.items() if any(marker in data for marker in markers)]


def is_lossless_webp(data: bytes) -> bool:
    offset = 12 if re.match(_SIGNATURES["WebP"], data, re.DOTALL) else len(data)
    while offset < len(data) and not data.startswith(b"VP8L", offset):
        size = int.from_bytes(data[offset + 4 : offset + 8], "little")
        offset += 8 + size + size % 2
    return offset < len(data)
