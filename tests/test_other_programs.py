"""Files as phones, scanners and editors leave them, and what those programs need of ours."""

import hashlib
import io
import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import made_up
import numpy as np
import pytest
import tifffile
from lxml import etree
from PIL import Image, PngImagePlugin
from raw_files import dng
from test_managers import read
from test_metadata import exiftool, photo, pytestmark, tags  # noqa: F401

import gcapdb
from gcapdb.media.decode import load_picture

XMP = b"http://ns.adobe.com/xap/1.0/\0"
RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
SPACES = {
    "rdf": RDF[1:-1],
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "GCamera": "http://ns.google.com/photos/1.0/camera/",
    "Container": "http://ns.google.com/photos/1.0/container/",
    "Item": "http://ns.google.com/photos/1.0/container/item/",
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def library(file_db):
    with gcapdb.open(file_db, extractor=made_up.Palette(2)) as photos:
        yield photos


def packet(body, attributes=""):
    spaces = " ".join(f'xmlns:{prefix}="{space}"' for prefix, space in SPACES.items())
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {spaces}>
<rdf:Description rdf:about="" {attributes}>{body}</rdf:Description>
</rdf:RDF></x:xmpmeta>""".encode()


def bag(name, *items):
    return f"<{name}><rdf:Bag>{''.join(f'<rdf:li>{x}</rdf:li>' for x in items)}</rdf:Bag></{name}>"


def ancestors(count):
    return bag("photoshop:DocumentAncestors", *(f"xmp.did:{n:032x}" for n in range(count)))


def jpeg(path, *blocks, trailer=b""):
    """With an APP1 segment for each block, after the JFIF header."""
    data = photo(path).read_bytes()
    segments = b"".join(b"\xff\xe1" + struct.pack(">H", len(x) + 2) + x for x in blocks)
    path.write_bytes(data[:20] + segments + data[20:] + trailer)
    return path


def extension(data):
    """The digest of an extended packet, and its parts."""
    digest = hashlib.md5(data).hexdigest().upper()
    start = b"http://ns.adobe.com/xmp/extension/\0" + digest.encode()
    offsets = range(0, len(data), 65_000)
    return digest, [start + struct.pack(">II", len(data), n) + data[n:][:65_000] for n in offsets]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def faces(count):
    area = "Area={X=0.5,Y=0.5,W=0.1,H=0.1,Unit=normalized}"
    regions = ",".join(f"{{Name=Face {n},Type=Face,{area}}}" for n in range(count))
    return f"-RegionInfo={{RegionList=[{regions}]}}"


@pytest.mark.parametrize("embed", [False, True])
@pytest.mark.parametrize(
    ("name", "originals"), [("Photos.photoslibrary", "originals"), ("Old.aplibrary", "Masters")]
)
def test_a_programs_library_gives_its_originals_and_is_never_written(
    library, folder, name, originals, embed
):
    original = photo(folder / name / originals / "A/a.jpg")
    photo(folder / name / "resources/derivatives/masters/A/a_4_5005_c.jpg")
    photo(folder / "garden.jpg")
    (folder / "link.jpg").symlink_to(original)
    before, inside = contents(folder / name), f"{name}/{originals}/A/a.jpg"
    library.add(folder)
    assert set(tags(library)) == {inside, "garden.jpg", "link.jpg"}
    library.tag(folder, "holiday")
    for dry_run in True, False:
        done = library.write_xmp(embed=embed, dry_run=dry_run)
        [problem] = done.problems
        assert (problem.place, "another program" in problem.cause) == (inside, True)
        assert {*done.sidecars, *done.embedded} == {"garden.jpg", "link.jpg"}
    library.add(folder)
    assert (contents(folder / name), tags(library)[inside]) == (before, ["holiday"])


def test_the_sidecars_of_darktables_duplicates_are_said_to_be_unread(library, folder, caplog):
    photo(folder / "a.jpg"), photo(folder / "a_02.jpg")
    exiftool("-Subject=otter", folder / "a_02.jpg.xmp")
    library.add(folder)
    assert "darktable" not in caplog.text
    exiftool("-Subject=heron", folder / "a_01.jpg.xmp")
    library.add(folder)
    assert "darktable's duplicates" in caplog.text
    assert tags(library) == {"a.jpg": [], "a_02.jpg": ["otter"]}


@pytest.mark.parametrize(
    ("field", "taken"),
    [
        ("-XMP-exif:DateTimeOriginal=2023:06:10 14:00:00+02:00", "2023-06-10T14:00:00"),
        ("-XMP-exif:DateTimeOriginal=2000:01:01 00:03:10", "2000-01-01T00:03:10.250000"),
        ("-XMP-xmp:CreateDate=2021:02:03 20:15:00", "2000-01-01T00:03:10.250000"),
    ],
    ids=["corrected", "copied", "scanned"],
)
def test_a_sidecar_corrects_the_cameras_clock(library, folder, field, taken):
    photo(folder / "a.jpg", "-EXIF:DateTimeOriginal=2000:01:01 00:03:10", "-SubSecTimeOriginal=25")
    exiftool(field, folder / "a.jpg.xmp")
    library.add(folder)
    assert library.images("a.jpg")["a.jpg"].taken == taken


def test_a_dng_whose_samples_cannot_be_checked_gets_a_sidecar(library, folder):
    pixels = np.random.default_rng(0).integers(256, size=(384, 512, 3), dtype="u1")
    camera = [(50706, "B", 4, (1, 7, 0, 0)), (271, "s", 0, "Test"), (272, "s", 0, "Phone")]
    with tifffile.TiffWriter(image := folder / "a.dng") as file:
        preview = {"compression": "jpeg", "subfiletype": 1, "rowsperstrip": 384}
        file.write(pixels, **preview, subifds=1, extratags=camera, metadata=None)
        jpeg_xl = {"compression": 52546, "photometric": 34892, "tile": (128, 128)}
        file.write(np.zeros(pixels.shape, "u2"), **jpeg_xl, planarconfig="contig", metadata=None)
    before = image.read_bytes()
    library.add(folder)
    library.tag("a.dng", "heron")
    assert not library.write_xmp(embed=True).problems
    assert (read(folder / "a.dng.xmp")["Subject"], image.read_bytes()) == (["heron"], before)


def test_a_file_with_the_wrong_suffix_is_written_as_what_it_is(library, folder):
    inside = {"jpeg.HEIC": "JPEG", "jpeg.DNG": "JPEG", "jpeg.tif": "JPEG", "tiff.jpg": "TIFF"}
    beside = {"png.jpg": "PNG", "webp.jpg": "WEBP"}
    for n, (name, kind) in enumerate((inside | beside).items()):
        Image.new("RGB", (40 + n, 30), "red").save(folder / name, kind)
    pixels = np.full((32, 48, 3), 90, "u1")
    (folder / "raw.tif").write_bytes(dng(pixels, pixels))
    library.add(folder)
    library.tag(folder, "holiday")
    done = library.write_xmp(embed=True)
    assert (done.problems, set(done.sidecars)) == ((), set(beside))
    assert set(done.embedded) == {*inside, "raw.tif"}
    for path in *done.embedded.values(), *done.sidecars.values():
        assert read(path, "Subject") == {"Subject": ["holiday"]}


def test_a_jpegs_standard_and_extended_xmp_count_as_one(library, folder):
    more = packet(bag("lr:hierarchicalSubject", "Birds|heron") + ancestors(1500), 'xmp:Rating="4"')
    digest, parts = extension(more)
    standard = XMP + packet(bag("dc:subject", "heron"), f'xmpNote:HasExtendedXMP="{digest}"')
    image = jpeg(folder / "a.jpg", standard, *parts)
    jpeg(folder / "left-over.jpg", XMP + packet(bag("dc:subject", "otter")), *parts)
    library.add(folder)
    assert tags(library) == {"a.jpg": ["Birds|heron"], "left-over.jpg": ["otter"]}
    library.tag("a.jpg", "river")
    fields = "HierarchicalSubject", "Rating"
    expected = {"HierarchicalSubject": ["Birds|heron", "river"], "Rating": ["4"]}
    [sidecar] = library.write_xmp().sidecars.values()
    assert read(sidecar, *fields, "HasExtendedXMP", "DocumentAncestors", "Warning") == expected
    sidecar.unlink()
    assert not library.write_xmp(embed=True).problems
    assert read(image, *fields) == expected
    assert image.read_bytes().count(b"xmp.did:") >= 1499  # one may span two segments


def test_a_heic_that_is_turned_by_exif_alone_is_upright():
    data = (Path(__file__).parent / "sources/corners.heic").read_bytes()
    # Its rotation box becomes an unknown one, which is not marked as essential.
    bare = data.replace(b"irot", b"free").replace(b"\x03\x04\x85", b"\x03\x04\x05")
    turned, by_exif = (load_picture(io.BytesIO(x), 96) for x in (data, bare))
    assert (by_exif.width, by_exif.height) == (96, 64)
    assert np.abs(np.asarray(by_exif.image, int) - np.asarray(turned.image)).mean() < 2


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_iptc_that_was_edited_after_xmp_is_read_and_stays_the_newer(library, folder, name):
    whole = ["heron", "Łódź", "long" * 20]
    both = [f"-{field}={x}" for x in whole for field in ("Subject", "IPTC:Keywords")]
    captions = "-Description=old", "-Caption-Abstract=old"
    image = photo(folder / name, *both, *captions, "-IPTC:Keywords=stale", "-IPTCDigest=new")
    library.add(folder)
    assert set(tags(library)[name]) == set(whole)
    edits = "-IPTC:Keywords-=stale", "-IPTC:Keywords+=river", "-Caption-Abstract=new"
    exiftool(*edits, image)
    library.add(folder)
    assert set(tags(library)[name]) == {*whole, "river"}
    library.tag(name, "bird")
    library.untag(name, "heron", *whole[1:])
    assert not library.write_xmp(embed=True).problems
    [found] = json.loads(exiftool("-j", "-use", "MWG", "-Keywords", "-Description", image))
    assert ({"bird", "river"} <= {*found["Keywords"]}, found["Description"]) == (True, "new")
    library.add(folder)
    assert tags(library)[name] == read(image)["Subject"] == sorted(found["Keywords"])


@pytest.mark.parametrize("keyword", ["holiday; summer", "sun;sand;sea", "sun, sand, sea"])
def test_keywords_in_one_string_are_warned_of(library, folder, caplog, keyword):
    library.add(photo(folder / "a.jpg", "-Subject=Smith, John"))
    assert "look like lists" not in caplog.text
    library.add(photo(folder / "b.jpg", f"-IPTC:Keywords={keyword}"))
    assert (tags(library)["b.jpg"], caplog.text.count("look like lists")) == ([keyword], 1)


def test_a_motion_photo_keeps_the_form_of_xmp_that_android_reads(library, folder):
    video = struct.pack(">I4s4sI", 24, b"ftyp", b"mp42", 0) + b"mp42isom" + bytes(1000)
    item = '<rdf:li rdf:parseType="Resource"><Container:Item Item:Mime="{}" Item:Length="{}"/>'
    items = [("image/jpeg", "0"), ("video/mp4", str(len(video)))]
    listed = "".join(f"{item.format(*its)}</rdf:li>" for its in items)
    body = f"<Container:Directory><rdf:Seq>{listed}</rdf:Seq></Container:Directory>"
    image = jpeg(folder / "a.jpg", XMP + packet(body, 'GCamera:MotionPhoto="1"'), trailer=video)
    library.add(folder)
    library.tag("a.jpg", "heron")
    assert library.write_xmp(embed=True).embedded
    [description] = etree.fromstring(exiftool("-b", "-XMP", image).encode()).iter(
        f"{RDF}Description"
    )
    assert description.xpath("@GCamera:MotionPhoto", namespaces=SPACES) == ["1"]
    found = [description.xpath(f".//@Item:{x}", namespaces=SPACES) for x in ("Mime", "Length")]
    assert list(zip(*found)) == items
    assert image.read_bytes().endswith(video)


def test_a_pngs_xmp_may_be_large_or_share_a_name_with_its_exif(library, folder):
    def png(name, *profiles):
        notes = PngImagePlugin.PngInfo()
        for kind, data in profiles:
            notes.add_text(
                f"Raw profile type {kind}", f"\n{kind}\n{len(data):8}\n{data.hex()}\n", 1
            )
        Image.open(photo(folder / name)).save(folder / name, pnginfo=notes)

    heron, exif = bag("dc:subject", "heron"), Image.Exif()
    exif[0x9C9E] = "river".encode("utf-16-le")
    png("large.png", ("xmp", packet(heron + ancestors(10_000))))
    png("app1.png", ("APP1", XMP + packet(heron)), ("APP1", exif.tobytes()))
    assert not library.add(folder).problems
    assert tags(library) == {"app1.png": ["heron", "river"], "large.png": ["heron"]}


@pytest.fixture
def edited(library, folder):
    """The new sidecars of photos that have been through an editor."""
    events = [f"-XMP-xmpMM:History+={{Action=saved,InstanceID=xmp.iid:{n}}}" for n in range(11)]
    photo(folder / "a.jpg", *events, "-DerivedFromDocumentID=xmp.did:1", faces(11), "-Rating=4")
    photo(folder / "b.jpg", faces(9), *(f"-Subject={n}" for n in range(12)))
    library.add(folder)
    library.tag(folder, "heron")
    return library.write_xmp(manager="darktable").sidecars


def test_a_new_sidecar_has_no_history_and_no_long_list_of_structures(library, folder, edited):
    assert read(edited["a.jpg"], "XMP-xmpMM:all", "RegionInfo", "Rating") == {"Rating": ["4"]}
    assert len(read(edited["b.jpg"], "RegionInfo")["RegionInfo"][0]["RegionList"]) == 9
    library.add(folder)
    assert [len(its) for its in tags(library).values()] == [11 + 1, 9 + 12 + 1]


@pytest.mark.skipif(not shutil.which("darktable-cli"), reason="needs darktable")
def test_darktable_saves_to_a_new_sidecar(tmp_path, folder, edited):
    options = "--core", "--configdir", tmp_path / "darktable", "--disable-opencl"
    command = ["darktable-cli", folder / "a.jpg", tmp_path / "out.jpg", *options]
    command += "--conf", "write_sidecar_files=on import"
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path))
    subprocess.run(command, env=os.environ | home, check=True, capture_output=True)
    assert b"darktable:history" in edited["a.jpg"].read_bytes()
    assert read(edited["a.jpg"])["Subject"] == ["heron"]


def test_a_new_sidecar_has_no_date_but_the_one_that_the_photo_was_taken_on(library, folder):
    scanned = "-XMP-xmp:CreateDate=2021:02:03 20:15:00", "-XMP:GPSDateTime=2021:02:03 20:15:00Z"
    photo(folder / "a.jpg", *scanned, "-EXIF:DateTimeOriginal=1985:07:14 12:00:00")
    photo(folder / "b.jpg", *scanned, "-XMP:DateTimeOriginal=1985:07:14 12:00:00-08:00")
    library.add(folder)
    library.tag(folder, "picnic")
    sidecars = library.write_xmp(manager="immich").sidecars.values()
    assert [read(path, "XMP:Time:all") for path in sidecars] == [
        {},
        {"DateTimeOriginal": ["1985:07:14 12:00:00-08:00"]},
    ]


def test_immich_needs_no_sidecar_for_the_keywords_in_dc_subject(library, folder):
    library.add(image := photo(folder / "a.jpg", "-XMP:Subject=old"))
    assert not library.write_xmp(manager="immich").sidecars
    assert exiftool("-use", "MWG", "-s3", "-Keywords", image) == "old\n"  # as Immich runs it
