"""Parses the boxes of an AVIF or HEIC file (ISO 23008-12) that the decoders do not report unchanged."""

import io
import struct
from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

# OpenCV identifies a format from this many leading bytes.
_OPENCV_SIGNATURE_LENGTH = 500


class _ItemLocation(NamedTuple):
    item_id: int
    construction_method: int
    """0 if the extents are offsets into the file, and 1 if they are offsets into the `idat` box."""
    extents: list[tuple[int, int]]


def read_properties(data: bytes) -> list[tuple[bytes, bytes]]:
    """Return the box type and content of every item's properties."""
    container = dict(_iter_boxes(_read_meta_boxes(data)[b"iprp"]))[b"ipco"]
    return [(box_type, bytes(content)) for box_type, content in _iter_boxes(container)]


def read_primary_properties(data: bytes) -> list[tuple[bytes, bytes]]:
    """Return each property's box type and content. Alpha planes, thumbnails and gain maps are excluded."""
    meta = _read_meta_boxes(data)
    primary = int.from_bytes(meta[b"pitm"][4:])
    properties, table = read_properties(data), dict(_iter_boxes(meta[b"iprp"]))[b"ipma"]
    id_size, index_size = 4 if table[0] else 2, 2 if table[3] & 1 else 1
    offset = 8
    while offset < len(table):
        first = offset + id_size + 1
        end = first + table[first - 1] * index_size
        if int.from_bytes(table[offset : first - 1]) == primary:
            # An index counts from 1, below a bit that says whether the property is essential.
            entries = (
                int.from_bytes(table[position : position + index_size])
                for position in range(first, end, index_size)
            )
            indices = (entry % 2 ** (8 * index_size - 1) for entry in entries)
            return [properties[index - 1] for index in indices if index]
        offset = end
    return []


def read_exif_item(data: bytes) -> bytes:
    """Return the TIFF structure of the first Exif item, or empty bytes if there is none."""
    item = read_first_item(data, b"Exif")
    return item[4 + int.from_bytes(item[:4]) :]  # It starts with the TIFF header's offset.


def read_first_item(data: bytes, item_type: bytes) -> bytes:
    """Return the content of the first item of `item_type`, or empty bytes if there is none."""
    meta = _read_meta_boxes(data)
    table = meta[b"iinf"]
    for _, entry in _iter_boxes(table[8 if table[0] else 6 :]):
        id_end = 8 if entry[0] > 2 else 6
        if entry[id_end + 2 : id_end + 6] == item_type:
            return _read_item(data, meta, int.from_bytes(entry[4:id_end]))
    return b""


def move_metadata_first(data: bytes) -> bytes:
    """Return an equivalent file that starts with a `meta` box which is longer than OpenCV's signature.

    OpenCV parses only the signature. It accepts a truncated box, but no box or item that starts beyond it.
    """
    meta = _read_meta_boxes(data)
    locations = list(_iter_item_locations(meta))

    def encode_header(data_offset: int) -> bytes:
        table = struct.pack(">B3xBxI", 2, 0x88, len(locations))
        for item_id, method, extents in locations:
            table += struct.pack(">IH2xH", item_id, method, len(extents))
            shift = 0 if method else data_offset
            table += b"".join(struct.pack(">QQ", offset + shift, length) for offset, length in extents)
        boxes = {**meta, b"iloc": table, b"free": bytes(_OPENCV_SIGNATURE_LENGTH)}
        return (
            _encode_box(b"ftyp", dict(_iter_boxes(data))[b"ftyp"])
            + _encode_box(b"meta", bytes(4) + b"".join(starmap(_encode_box, boxes.items())))
            + struct.pack(">I4sQ", 1, b"mdat", 16 + len(data))
        )

    return encode_header(len(encode_header(0))) + data


def _encode_box(box_type: bytes, content: bytes | memoryview) -> bytes:
    return struct.pack(">I4s", 8 + len(content), box_type) + content


def _read_item(data: bytes, meta: dict[bytes, memoryview], item_id: int) -> bytes:
    """Concatenate the extents that the `iloc` box lists for an item."""
    item = bytearray()
    for location in _iter_item_locations(meta):
        if location.item_id == item_id:
            source = meta[b"idat"] if location.construction_method else memoryview(data)
            for offset, length in location.extents:
                item += source[offset:][: min(length, len(data) - len(item))]
    return bytes(item)


def _iter_item_locations(meta: dict[bytes, memoryview]) -> Iterator[_ItemLocation]:
    table = io.BytesIO(meta[b"iloc"])

    def read_integer(byte_count: int) -> int:
        if len(field := table.read(byte_count)) < byte_count:
            raise ValueError("the iloc box is truncated")
        return int.from_bytes(field)

    version = read_integer(4) >> 24
    offset_size, length_size = divmod(read_integer(1), 16)
    base_size, index_size = divmod(read_integer(1), 16)
    id_size, index_size = 4 if version > 1 else 2, index_size if version else 0
    for _ in range(read_integer(id_size)):
        entry_id, construction_method = read_integer(id_size), read_integer(2 if version else 0) & 15
        _reference, base, extent_count = read_integer(2), read_integer(base_size), read_integer(2)
        extents = []
        for _ in range(extent_count if length_size else 0):
            _index, offset, length = map(read_integer, (index_size, offset_size, length_size))
            extents.append((base + offset, length))
        yield _ItemLocation(entry_id, construction_method, extents)


def _read_meta_boxes(data: bytes) -> dict[bytes, memoryview]:
    return dict(_iter_boxes(dict(_iter_boxes(data))[b"meta"][4:]))


def _iter_boxes(data: bytes | memoryview) -> Iterator[tuple[bytes, memoryview]]:
    view = memoryview(data)
    while len(view) >= 8:
        size, box_type = struct.unpack_from(">I4s", view)
        header = 16 if size == 1 else 8
        size = int.from_bytes(view[8:16]) if size == 1 else size or len(view)
        yield box_type, view[header:size]
        view = view[max(size, header) :]
