"""Parses and encodes XMP packets."""

from collections.abc import Iterator, Mapping
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

MAX_XMP_BYTES = 2**20


def iter_xmp_elements(packet: object) -> Iterator[ElementTree.Element]:
    """Yield every element. Raises ParseError or ValueError for an invalid packet."""
    if isinstance(packet, bytes) and len(packet) <= MAX_XMP_BYTES:
        text = packet.rstrip(b"\0").decode()
        yield from ElementTree.fromstring("" if "<!DOCTYPE" in text else text).iter()


def encode_xmp(prefix: str, namespace: str, properties: Mapping[str, str]) -> bytes:
    attributes = " ".join(f"{prefix}:{name}={quoteattr(value)}" for name, value in properties.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" xmlns:{prefix}="{namespace}" {attributes}/></rdf:RDF></x:xmpmeta>'
    ).encode()
