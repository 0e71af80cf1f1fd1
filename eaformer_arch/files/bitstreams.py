"""Reads the transfer characteristics (ITU-T H.273) from the headers of AV1 and HEVC bitstreams."""

from contextlib import suppress

_AV1_SEQUENCE_HEADER, _HEVC_SPS = 1, 33
_MAX_HEADER_BYTES = 4096


class _BitReader:
    """Reading past the end raises ValueError."""

    def __init__(self, data: bytes) -> None:
        self.bits, self.position = "".join(f"{byte:08b}" for byte in data[:_MAX_HEADER_BYTES]), 0

    def read_bits(self, bit_count: int = 1) -> int:
        self.position += bit_count
        if self.position > len(self.bits):
            raise ValueError("the header is truncated")
        return int(self.bits[self.position - bit_count : self.position] or "0", 2)

    def skip_if_flagged(self, bit_count: int) -> None:
        self.read_bits(bit_count * self.read_bits())

    def read_golomb(self, code_count: int = 1) -> int:
        """Read `code_count` exponential-Golomb codes, and return the last one."""
        value = 0
        for _ in range(code_count):
            value = self.read_bits(2 * (self.bits.index("1", self.position) - self.position) + 1) - 1
        return value


def read_av1_transfer(data: bytes) -> int | None:
    """`data` is an image item: a sequence of open bitstream units (OBUs)."""
    reader = _BitReader(data)
    with suppress(ValueError):
        while True:
            header, size = reader.read_bits(8), 0
            reader.read_bits(8 if header & 4 else 0)
            for shift in range(0, 56 if header & 2 else 0, 7):
                size |= (byte := reader.read_bits(8)) % 128 << shift
                if byte < 128:
                    break
            if header >> 3 == _AV1_SEQUENCE_HEADER:
                return _parse_av1_sequence_header(reader)
            reader.read_bits(8 * size)
    return None


def _parse_av1_sequence_header(reader: _BitReader) -> int | None:
    """Follow section 5.5 of the AV1 specification. Still images have no timing information."""
    profile, is_reduced = reader.read_bits(3), reader.read_bits(2) & 1
    if is_reduced:
        reader.read_bits(5)
    elif reader.read_bits():
        return None
    else:
        has_display_delay = reader.read_bits()
        for _ in range(reader.read_bits(5) + 1):  # Operating points: an index, a level and a tier.
            reader.read_bits(reader.read_bits(17) % 32 > 7)
            if has_display_delay:
                reader.skip_if_flagged(4)
    reader.read_bits(reader.read_bits(4) + reader.read_bits(4) + 2)  # The maximum frame size.
    if not is_reduced:
        reader.skip_if_flagged(7)
    reader.read_bits(3)
    if not is_reduced:
        has_order_hint = reader.read_bits(5) & 1
        reader.read_bits(2 * has_order_hint)
        if (reader.read_bits() or reader.read_bits()) and not reader.read_bits():  # Screen content tools.
            reader.read_bits()
        reader.read_bits(3 * has_order_hint)
    is_high_depth = reader.read_bits(4) & 1
    reader.read_bits((profile == 2 and is_high_depth) + (profile != 1))
    return reader.read_bits(16) % 256 if reader.read_bits() else None


def read_hevc_transfer(configuration: bytes) -> int | None:
    """`configuration` is the content of an `hvcC` box, which lists the parameter sets."""
    reader = _BitReader(configuration[22:])
    with suppress(ValueError):
        for _ in range(reader.read_bits(8)):
            unit_type = reader.read_bits(8) % 64
            for _ in range(reader.read_bits(16)):
                size = reader.read_bits(16)
                unit = reader.read_bits(8 * size).to_bytes(size)
                if unit_type == _HEVC_SPS:
                    return _parse_hevc_sps(_BitReader(unit[2:].replace(b"\0\0\3", b"\0\0")))
    return None


def _parse_hevc_sps(reader: _BitReader) -> int | None:
    """Follow section 7.3.2.2 of ITU-T H.265. Still images have no sub-layers or predicted reference sets."""
    if reader.read_bits(8) & 0b1110:
        return None
    reader.read_bits(96)  # The profile, tier and level.
    reader.read_bits(reader.read_golomb(2) == 3)
    reader.read_golomb(2)
    reader.read_golomb(4 * reader.read_bits())  # The conformance window.
    order_count_bits = reader.read_golomb(3) + 4
    reader.read_bits()
    reader.read_golomb(9)
    if reader.read_bits() and reader.read_bits():  # Scaling lists.
        for code_count in [16] * 6 + [64] * 6 + [65] * 8:
            reader.read_golomb(code_count if reader.read_bits() else 1)
    if reader.read_bits(3) & 1:  # PCM.
        reader.read_bits(8)
        reader.read_golomb(2)
        reader.read_bits()
    for index in range(reader.read_golomb()):  # Short-term reference sets.
        if index and reader.read_bits():
            return None
        for _ in range(reader.read_golomb() + reader.read_golomb()):
            reader.read_golomb()
            reader.read_bits()
    if reader.read_bits():
        reader.read_bits(reader.read_golomb() * (order_count_bits + 1))
    if not reader.read_bits(3) & 1:  # Whether video usability information follows.
        return None
    if reader.read_bits() and reader.read_bits(8) == 255:
        reader.read_bits(32)
    reader.skip_if_flagged(1)
    return reader.read_bits(16) % 256 if reader.read_bits() and reader.read_bits(5) & 1 else None
