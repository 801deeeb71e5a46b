"""Camera, lens, rating, position and words, from files that exiftool wrote."""

import struct
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational
from raw_files import dng
from test_metadata import exiftool, photo, pytestmark  # noqa: F401

from gcapdb.images import FileAttributes
from gcapdb.sources import ReadOptions, read_items

SAID = FileAttributes(
    taken="2024-05-01T09:30:00",
    camera="NIKON D750",
    lens="24-70mm f/2.8",
    rating=4,
    position=(-33.875, -70.625),
    title="Föhr",
    caption="A heron at the café",
    place_names=("Harbour", "Wyk", "Holstein", "Germany"),
)
CAMERA = {
    "DateTimeOriginal": "2024:05:01 09:30:00",
    "Make": "NIKON CORPORATION",
    "Model": "NIKON D750",
    "LensModel": SAID.lens,
    "Rating": 4,
    "GPSLatitude": -33.875,
    "GPSLongitude": -70.625,
}
SIDES = {"GPSLatitudeRef": "S", "GPSLongitudeRef": "W"}
EXIF = CAMERA | SIDES | {"XPTitle": SAID.title, "ImageDescription": SAID.caption}
XMP = CAMERA | {"Title": SAID.title, "Description": SAID.caption}
XMP |= dict(zip(("Location", "City", "State", "Country"), SAID.place_names))
IPTC = {"ObjectName": SAID.title, "Caption-Abstract": SAID.caption}
IPTC |= dict(
    zip(("Sub-location", "City", "Province-State", "Country-PrimaryLocationName"), SAID.place_names)
)


def fields(group, values):
    return [f"-{group}:{name}={value}" for name, value in values.items()]


def read(path):
    [item] = read_items(path, ReadOptions())
    return item.in_file


def image(path):
    pixels = np.full((32, 48, 3), 90, "u1")
    if path.suffix == ".dng":
        path.write_bytes(dng(pixels, pixels))
    elif path.suffix == ".jxl":
        path.write_bytes(imagecodecs.jpegxl_encode(pixels))
    elif path.stem == "float":
        tifffile.imwrite(path, pixels.astype("f4"), photometric="rgb")
    else:
        Image.fromarray(pixels).save(path)
    return path


def with_exif(path, first, gps=()):
    exif = Image.Exif()
    exif.update(first)
    exif.get_ifd(IFD.GPSInfo).update(gps)
    Image.new("RGB", (8, 6)).save(path, exif=exif)
    return path


def test_exif_is_read_from_every_format(tmp_path):
    names = "a.jpg", "a.png", "a.tif", "float.tif", "a.webp", "a.avif", "a.jxl", "a.dng"
    paths = [image(tmp_path / name) for name in names]
    paths.append(heic := tmp_path / "a.heic")
    heic.write_bytes((Path(__file__).parent / "sources/corners.heic").read_bytes())
    exiftool(*fields("EXIF", EXIF), *paths)
    assert list(map(read, paths)) == [replace(SAID, place_names=())] * len(paths)


def test_xmp_is_read_from_the_file_or_its_sidecar(tmp_path):
    paths = [image(tmp_path / f"a.{suffix}") for suffix in ("jpg", "png", "tif", "gif", "webp")]
    exiftool(*fields("XMP", XMP), *paths)
    exiftool(*fields("XMP", XMP), "-api", "Compact=Shorthand", tmp_path / "b.bmp.xmp")
    assert list(map(read, [*paths, image(tmp_path / "b.bmp")])) == [SAID] * 6


def test_iptc_is_read_where_xmp_is_silent_or_older(tmp_path):
    path = photo(tmp_path / "a.jpg", *fields("IPTC", IPTC), "-XMP:Title=Sylt", "-IPTCDigest=new")
    words = FileAttributes(title="Sylt", caption=SAID.caption, place_names=SAID.place_names)
    assert read(path) == words
    exiftool("-IPTC:ObjectName=Amrum", path)
    assert read(path) == replace(words, title="Amrum")


def test_a_sidecar_wins_field_by_field(tmp_path):
    path = photo(tmp_path / "a.jpg", *fields("EXIF", EXIF), *fields("XMP", XMP))
    changes = {"Rating": -1, "GPSLatitude": 1.5, "GPSLongitude": 2.25, "Lens": "50mm"}
    exiftool(*fields("XMP", changes), "-XMP:City=Rome", tmp_path / "a.xmp")
    changed = {"rating": None, "position": (1.5, 2.25), "lens": "50mm", "place_names": ("Rome",)}
    assert read(path) == replace(SAID, **changed)


def test_a_cr3_has_a_block_for_each_directory(tmp_path):
    def block(name, tags):
        (exif := Image.Exif()).update(tags)
        data = exif.tobytes().removeprefix(b"Exif\0\0")
        return struct.pack(">I4s", len(data) + 8, name) + data

    half = IFDRational(1), IFDRational(30), IFDRational(0)
    (path := tmp_path / "a.cr3").write_bytes(
        b"\0\0\0\x0cftypcrx "
        + block(b"CMT1", {Base.Make: "Canon", Base.Model: "Canon EOS R5"})
        + block(b"CMT2", {Base.LensModel: "RF50mm"})
        + block(b"CMT4", {1: "N", 2: half, 3: "W", 4: half})
    )
    assert read(path) == FileAttributes(camera="Canon EOS R5", lens="RF50mm", position=(1.5, -1.5))


@pytest.mark.parametrize(
    ("latitude", "longitude", "expected"),
    [
        ([(0, 0)] * 3, [(0, 0)] * 3, None),
        ([(0, 1)] * 3, [(0, 1)] * 3, None),
        ([(0, 0)] * 3, [(8, 1), (30, 1), (0, 1)], None),
        ([(91, 1), (0, 1), (0, 1)], [(8, 1), (30, 1), (0, 1)], None),
        ([(0, 1)] * 3, [(8, 1), (30, 1), (0, 0)], (0, 8.5)),
    ],
)
def test_a_position_needs_a_fix(tmp_path, latitude, longitude, expected):
    north, east = (tuple(IFDRational(*x) for x in angle) for angle in (latitude, longitude))
    path = with_exif(tmp_path / "a.jpg", {Base.Make: "Ricoh"}, {1: "N", 2: north, 3: "E", 4: east})
    assert read(path) == FileAttributes(camera="Ricoh", position=expected)


@pytest.mark.parametrize(
    "junk",
    [
        "OLYMPUS DIGITAL CAMERA  ",
        "SONY DSC",
        " " * 31,
        "\0" * 9,
        "----",
        "DCIM\\100GOPRO",
        "IMG_0412",
    ],
)
def test_padding_and_a_cameras_defaults_say_nothing(tmp_path, junk):
    padded = {Base.Make: "SONY \0\0x", Base.Model: "ILCE-7M3\0\0\0", Base.Rating: 0}
    path = with_exif(
        tmp_path / "a.jpg", padded | {Base.ImageDescription: junk, Base.LensModel: junk}
    )
    assert read(path) == FileAttributes(camera="SONY ILCE-7M3")
