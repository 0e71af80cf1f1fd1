"""The formats of results, and which metadata they keep."""

import os
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
from PIL.ExifTags import GPS, IFD, Base
from PIL.PngImagePlugin import PngInfo

from eaformer_arch.errors import InputError
from tests.inference.image_files import (
    IMAGE,
    QUARTERS,
    list_file_names,
    make_camera_exif,
    read_pixels,
    save_image,
    write_file,
)
from tests.inference.reference import noise

FORMATS = ["png", "tif", "jpg", "webp"]
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<r:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:ps="http://ns.adobe.com/photoshop/1.0/"
  ps:DateCreated="2020-01-02T03:04:05.67-05:00" ps:City="SECRET">
<dc:creator><r:Seq><r:li>Zoë</r:li><r:li>Li</r:li></r:Seq></dc:creator></r:Description></r:RDF></x:xmpmeta>"""


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.heic"])
def test_dates_camera_and_author_are_kept_and_nothing_private(copy, name, format):
    save_image(name, QUARTERS, exif=make_camera_exif().tobytes(), xmp=XMP.encode())
    if name == "a.tif":  # Pillow writes only ASCII there.
        Path(name).write_bytes(
            Path(name).read_bytes().replace(b"o??", "oë".encode()).replace(b"?? ", "© ".encode())
        )
    os.utime(name, (1e9, 1e9))
    copy(name, "--format", format)
    result = Path(f"restored/a.{format}")
    image = PIL.Image.open(result)
    main, exif = image.getexif(), image.getexif().get_ifd(IFD.Exif)
    texts = [
        main[tag].encode("latin-1").decode() for tag in (Base.Make, Base.Model, Base.Artist, Base.Copyright)
    ]
    assert texts == ["Maker", "One", "Zoë", "© 2024"]
    assert exif == {
        Base.ExifVersion: b"0232",
        Base.DateTimeOriginal: "2024:05:06 07:08:09",
        Base.OffsetTimeOriginal: "+02:00",
        Base.ExposureTime: pytest.approx(1 / 250),
        Base.ExposureBiasValue: pytest.approx(-2 / 3),
        Base.ISOSpeedRatings: 3200,
        Base.LensModel: "35mm F2",
    }
    assert IFD.GPSInfo not in main
    assert b"SECRET" not in result.read_bytes()
    assert result.stat().st_mtime == 1e9


@pytest.mark.parametrize("format", FORMATS)
def test_location_only_when_asked_and_nothing_when_asked(copy, format):
    IMAGE.save("a.jpg", exif=make_camera_exif())
    os.utime("a.jpg", (1e9, 1e9))
    located, stripped = Path(f"located.{format}"), Path(f"bare.{format}")
    copy("a.jpg", "-o", located, "--keep-location")
    image = PIL.Image.open(located)
    location = image.getexif().get_ifd(IFD.GPSInfo)
    assert location == {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48, 51, 29.5), GPS.GPSAltitudeRef: b"\1"}
    assert b"SECRET" not in located.read_bytes()
    copy("a.jpg", "-o", stripped, "--no-metadata")
    assert not any(word in stripped.read_bytes() for word in (b"Maker", b"2024", b"Exif", b"eXIf"))
    assert stripped.stat().st_mtime > 1e9
    assert copy("a.jpg", "--no-metadata", "--keep-location").exit_code == 2


def test_a_rotated_avif_keeps_text_that_is_not_ascii(copy):
    save_image("a.avif", QUARTERS, exif=make_camera_exif(6).tobytes())
    Path("a.avif").write_bytes(Path("a.avif").read_bytes().replace(b"Zo??", "Zoë".encode()))
    copy("a.avif")
    assert "Zoë".encode() in Path("restored/a.png").read_bytes()


def test_facts_outside_exif_count_where_exif_is_silent(copy):
    text = PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP)
    text.add_text("Copyright", "CC0")
    IMAGE.save("a.png", pnginfo=text)
    copy("a.png")
    exif = PIL.Image.open("restored/a.png").getexif()
    assert (exif[Base.Artist].encode("latin-1").decode(), exif[Base.Copyright]) == ("Zoë; Li", "CC0")
    tags = exif.get_ifd(IFD.Exif)
    assert (tags[Base.DateTimeOriginal], tags[Base.OffsetTimeOriginal]) == ("2020:01:02 03:04:05", "-05:00")


def test_a_date_from_exif_never_gets_the_time_zone_of_another(copy):
    exif = PIL.Image.Exif()
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2024:05:06 07:08:09"}
    IMAGE.save("a.jpg", exif=exif, xmp=XMP.encode())
    copy("a.jpg")
    assert Base.OffsetTimeOriginal not in PIL.Image.open("restored/a.png").getexif().get_ifd(IFD.Exif)


def test_same_keeps_each_format_that_can_be_written(copy):
    write_file("in/a.JPG", "in/a.png", "in/b.jpeg", "in/c.tiff", "in/d.webp", "in/e.bmp", "in/f.avif")
    IMAGE.save("in/exact.webp", lossless=True)
    copy("in", "--format", "same")
    formats = {name: PIL.Image.open(f"restored/{name}").format for name in list_file_names("restored")}
    assert formats == {
        "a.JPG": "JPEG",
        "b.jpeg": "JPEG",
        "c.tiff": "TIFF",
        "d.webp": "WEBP",
        "exact.webp": "WEBP",
    } | dict.fromkeys(("a.png", "e.png", "f.png"), "PNG")
    np.testing.assert_array_equal(read_pixels("restored/exact.webp"), IMAGE)


@pytest.mark.parametrize("format", ["jpg", "webp"])
def test_quality_trades_size_for_fidelity(copy, format):
    save_image("a.png", noise(64, 64))
    sizes, errors = [], []
    for quality in (30, 95, 100):
        result = Path(f"{quality}.{format}")
        copy("a.png", "-o", result, "--quality", quality)
        sizes.append(result.stat().st_size)
        errors.append(np.abs(np.array(PIL.Image.open(result).convert("L"), int) - noise(64, 64)).mean())
    assert sizes[0] < sizes[1] and errors[0] > errors[1] > errors[2]
    assert (errors[2] == 0) == (format == "webp")


def test_sixteen_bits_and_opaque_alpha_go_into_a_jpeg(copy):
    cv2.imwrite("a.png", np.dstack([QUARTERS[..., ::-1], np.full((64, 96), 255)]).astype(np.uint16) * 257)
    copy("a.png", "-o", "a.jpg")
    np.testing.assert_allclose(read_pixels("a.jpg"), QUARTERS, atol=2)


def test_what_a_format_cannot_hold_is_rejected(copy, caplog):
    IMAGE.resize((16384, 1)).save("a.png")
    assert copy("a.png", "--format", "webp").exit_code == 1
    assert "WebP supports at most 16383 pixels per dimension" in caplog.text
    with pytest.raises(InputError, match=r"b\.heic: unsupported output suffix"):
        copy("a.png", "-o", "b.heic")
