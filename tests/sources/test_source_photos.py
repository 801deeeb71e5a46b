"""Folders, keywords and sidecars, with exiftool as the other party."""

import json
import os
import shutil
import subprocess
import sys
import unicodedata

import imagecodecs
import numpy as np
import pytest
import tifffile
from lxml import etree
from made_up import write_sidecar
from PIL import Image, ImageFile
from raw_files import dng

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.images import Problem
from gcapdb.media.attributes import file_attributes
from gcapdb.sources import ReadOptions, is_list, read_items

needs_exiftool = pytest.mark.skipif(
    not shutil.which("exiftool") and os.environ.get("CI") != "true", reason="needs exiftool"
)
AS_TYPED = ["007", "1.10", "NA", "AC/DC", "Smith, John", "Föhr", "<b> & 'c'"]
CATEGORIES = """<Categories><Category Assigned="0">Animals<Category Assigned="1">Cat</Category>
</Category><Category Assigned="1">sea</Category></Categories>"""
HISTORY = """<!-- kept --><xmp:Rating>4</xmp:Rating><odd:thing odd:n="1">mine</odd:thing>
<darktable:history><rdf:Seq><rdf:li darktable:operation="exposure"/></rdf:Seq>
</darktable:history>"""


def photo(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 6)).save(path)
    return path


@pytest.fixture
def image(tmp_path):
    return photo(tmp_path / "a.jpg")


def xmp(other="", **fields):
    lists = "".join(
        f"<{name.replace('_', ':')}><rdf:Bag>{''.join(f'<rdf:li>{v}</rdf:li>' for v in values)}"
        f"</rdf:Bag></{name.replace('_', ':')}>"
        for name, values in fields.items()
    )
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about=""
 xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/"
 xmlns:digiKam="http://www.digikam.org/ns/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:darktable="http://darktable.sf.net/" xmlns:odd="urn:example:odd/"
>{other}{lists}</rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


def read(source, **options):
    return list(read_items(source, ReadOptions(**options)))


def tags(source, **options):
    [item] = read(source, **options)
    return set(item.tags)


def exiftool(path, *arguments):
    command = ["exiftool", "-q", *arguments, str(path)]
    return subprocess.run(command, check=True, capture_output=True).stdout


def exiftool_reads(path):
    [fields] = json.loads(exiftool(path, "-json", "-sep", "¦", "-xmp:all", "-warning"))
    return {name: str(value).split("¦") for name, value in fields.items()}


def embed(path, *fields):
    exiftool(path, "-overwrite_original", *(f"-{field}" for field in fields))


def test_a_folder_gives_its_images_in_order_and_passes_over_clutter(tmp_path):
    wanted = ["B.PNG", "z.jpg", "sub/a.jpg", "sub/deep/c.webp"]
    for name in [*wanted, "._z.jpg", ".thumbnails/t.png", "sub/@eaDir/t.jpg", "Thumbs/t.jpg"]:
        photo(tmp_path / name)
    (tmp_path / "notes.pdf").write_text("no image")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "sub")
    assert [item.path for item in read(tmp_path)] == [tmp_path / name for name in wanted]


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_odd_files_in_a_folder_are_named_and_the_rest_is_read(tmp_path, image):
    (tmp_path / "b.jpg").symlink_to("nowhere")
    os.mkfifo(tmp_path / "c.jpg")
    (tmp_path / "d.jpg").write_text("no image")
    shutil.copy(image, tmp_path / os.fsdecode(b"e\xff.jpg"))
    first, *others = read(tmp_path)
    assert first.path == image
    assert [type(entry) for entry in others] == [Problem] * 4
    assert b"e\\xff.jpg" in str(others[-1]).encode()
    assert "not UTF-8" in others[-1].cause


def test_unusable_sources_are_refused(tmp_path):
    (tmp_path / "a.pdf").write_text("no image")
    with pytest.raises(InputError, match=r"a\.pdf: neither an image nor a list"):
        read(tmp_path / "a.pdf")
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / "gone.csv")


def test_lists_are_told_from_images_and_folders(tmp_path, image):
    (tmp_path / "folder.csv").mkdir()
    assert is_list(tmp_path / "TAGS.CSV")
    assert not any(map(is_list, [image, tmp_path, tmp_path / "folder.csv"]))


def test_reading_one_photo_imports_no_library_for_lists(image):
    code = f"""import sys, pathlib, gcapdb.sources as s
assert len(list(s.read_items(pathlib.Path({str(image)!r}), s.ReadOptions()))) == 1
assert not {{'openpyxl', 'chardet'}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


@needs_exiftool
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "gif", "avif"])
def test_embedded_fields_are_merged_without_decoding(tmp_path, monkeypatch, suffix):
    path = photo(tmp_path / f"a.{suffix}")
    fields, expected = [f"XMP:Subject={tag}" for tag in AS_TYPED], {*AS_TYPED}
    if suffix != "gif":
        fields.append("EXIF:XPKeywords=Fenster;größe;föhr")
        expected |= {"Fenster", "größe"}
    embed(path, *fields)
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    assert tags(path) == expected
    assert tags(path, keywords=False) == set()


@needs_exiftool
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("utf8", [[], ["IPTC:CodedCharacterSet=UTF8"]])
def test_iptc_may_be_utf8_or_latin_and_windows_may_use_commas(tmp_path, suffix, utf8):
    path = photo(tmp_path / f"a.{suffix}")
    embed(path, *utf8, "IPTC:Keywords=Výlet", "IPTC:Keywords=NA", "XPKeywords=Výlet,NA")
    assert tags(path) == {"Výlet", "NA"}


@needs_exiftool
def test_iptc_adds_nothing_to_the_keywords_of_xmp(image):
    whole = ["Łódź", "東京", "long " * 15 + "end"]
    copies = [f"{field}={tag}" for tag in whole for field in ("XMP:Subject", "IPTC:Keywords")]
    embed(image, *copies, "IPTC:Keywords=stale")
    assert "?ód?" in exiftool(image, "-IPTC:Keywords").decode()
    assert tags(image) == set(whole)


@needs_exiftool
@pytest.mark.parametrize("place", ["a.jpg", "a.jpg.xmp"])
@pytest.mark.parametrize(
    "fields",
    [
        [f"XMP-acdsee:Categories={CATEGORIES}"],
        [f"XMP-acdsee:Categories={CATEGORIES}", "HierarchicalSubject=sea"],
        ["XMP-acdsee:Keywords=Animals|Cat", "XMP-acdsee:Keywords=sea"],
        ["XMP-mediapro:CatalogSets=Animals|Cat", "Subject=Cat", "Subject=sea"],
        [
            "LastKeywordXMP=Animals/Cat",
            "Subject=Animals/Cat",
            "Subject=sea",
            "XPKeywords=Animals/Cat",
        ],
        ["LastKeywordXMP=Animals/Cat", "LastKeywordXMP=stale", "Subject=Cat", "Subject=sea"],
        ["XMP-mediapro:CatalogSets=stale", "TagsList=Animals/Cat", "TagsList=sea"],
    ],
)
def test_the_fields_of_windows_acdsee_and_mediapro_are_read(image, place, fields):
    embed(image.with_name(place), *fields)
    assert tags(image) == {"Animals|Cat", "sea"}
    write_sidecar(image, ["new"], removed=["Animals|Cat"])
    assert tags(image) == {"sea", "new"}


@needs_exiftool
@pytest.mark.parametrize("name", ["a.dng", "a.tif", "a.jxl"])
def test_files_that_pillow_cannot_read_give_their_keywords_and_times(tmp_path, name):
    path, pixels = tmp_path / name, np.zeros((32, 48, 3), "u1")
    if name == "a.tif":
        tifffile.imwrite(path, pixels.astype("f4"), photometric="rgb")
    else:
        path.write_bytes(
            dng(pixels, pixels) if name == "a.dng" else imagecodecs.jpegxl_encode(pixels)
        )
    fields = [
        "XMP:Subject=Łódź",
        "EXIF:XPKeywords=sun",
        "EXIF:DateTimeOriginal=2024:05:01 09:30:00",
    ]
    embed(path, "m", *fields)
    assert (tags(path), file_attributes(path).taken) == ({"Łódź", "sun"}, "2024-05-01T09:30:00")


@pytest.mark.parametrize(
    "start",
    [b"FUJIFILMCCD-RAW Exif\0\0", b"\0\0\0\x18ftypcrx CMT2", b"IIRO"],
    ids=["RAF", "CR3", "ORF"],
)
def test_raw_files_that_are_no_tiffs_give_their_keywords_and_times(tmp_path, start):
    exif, packet = Image.Exif(), xmp(dc_subject=["sky"])
    exif.endian, exif[36867] = "<", "2024:05:01 09:30:00"
    if start == b"IIRO":
        exif[700] = packet
    block = exif.tobytes().removeprefix(b"Exif\0\0")
    (path := tmp_path / "a").write_bytes(start + (block[4:] if 700 in exif else block + packet))
    assert (tags(path), file_attributes(path).taken) == ({"sky"}, "2024-05-01T09:30:00")


@needs_exiftool
def test_keywords_too_long_for_one_jpeg_segment_are_read(image):
    many = [f"{n:03}" + "x" * 200 for n in range(700)]
    embed(image, *(f"XMP:Subject={tag}" for tag in many))
    assert tags(image) == set(many)


@pytest.mark.parametrize("name", ["a.xmp", "a.jpg.xmp", "a.XMP"])
@pytest.mark.parametrize(
    ("sidecar", "expected"),
    [(xmp(dc_subject=["new"]), {"new"}), (xmp(dc_subject=[]), set()), (xmp(HISTORY), {"old"})],
    ids=["keywords", "empty field", "no field"],
)
def test_a_sidecar_with_a_keyword_field_replaces_embedded_ones(image, name, sidecar, expected):
    Image.new("RGB", (8, 6)).save(image, xmp=xmp(dc_subject=["old"]) + b"\0")
    image.with_name(name).write_bytes(sidecar)
    assert tags(image) == expected


def test_hierarchies_are_single_terms_and_tool_tags_are_ignored(image):
    image.with_suffix(".xmp").write_bytes(
        xmp(
            dc_subject=["Trip", "2024", "Fo\u0308hr", "sea", "AC/DC", "Ada", "darktable", "todo-1"],
            lr_hierarchicalSubject=["Trip|2024|Föhr", "darktable|format|jpg"],
            digiKam_TagsList=["Trip/2024/Föhr", "Music/AC/DC", "People/Ada"],
        )
    )
    assert tags(image, ignore=("TODO-*",)) == {"Trip|2024|Föhr", "sea", "Music|AC/DC", "People|Ada"}


def test_a_sidecar_is_found_under_the_other_composition(tmp_path):
    path = photo(tmp_path / unicodedata.normalize("NFD", "Föhr.jpg"))
    (tmp_path / "Föhr.xmp").write_bytes(xmp(dc_subject=["sea"]))
    assert tags(path) == {"sea"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sky, Big Ben,007\n", {"sky", "Big Ben", "007"}),
        ("\ufeffsky\r\nSmith, John\r\n\r\n", {"sky", "Smith, John"}),
        ("sky; Smith, John", {"sky", "Smith, John"}),
        ("sky, sea, Washington D.C.", {"sky", "sea", "Washington D.C."}),
        ("2024\nMuseum of the City of New York", {"2024", "Museum of the City of New York"}),
    ],
)
def test_tag_files(image, text, expected):
    image.with_suffix(".txt").write_bytes(text.encode())
    assert tags(image) == expected


@pytest.mark.parametrize(
    ("sidecar", "cause"),
    [
        (xmp(dc_subject=["sky"])[:-30], "not well-formed"),
        (b"", "not well-formed"),
        (b"<html/>", "not XMP"),
        (b'<!DOCTYPE x [<!ENTITY e "boo">]>' + xmp(dc_subject=["&e;"]), "DOCTYPE"),
        ('<!DOCTYPE x [<!ENTITY e "boo">]><x a="&e;"/>'.encode("utf-16"), "DOCTYPE"),
        (xmp("<odd:a>" * 70 + "</odd:a>" * 70), "64 levels"),
        (xmp("<odd:a>" * 9000 + "</odd:a>" * 9000), "64 levels"),
        (xmp(" " * limits.SIDECAR_BYTES), "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_sidecar_is_a_problem_and_is_never_overwritten(image, sidecar, cause):
    image.with_suffix(".xmp").write_bytes(sidecar)
    [problem] = read(image)
    assert "a.xmp" in problem.cause
    assert cause in problem.cause
    with pytest.raises(InputError, match=cause):
        write_sidecar(image, ["sky"])
    assert image.with_suffix(".xmp").read_bytes() == sidecar


@needs_exiftool
def test_a_new_sidecar_carries_the_embedded_keywords_and_exiftool_reads_it(image):
    embed(image, "IPTC:Keywords=old")
    pixels = image.read_bytes()
    sidecar = write_sidecar(image, [*AS_TYPED, "Trip|2024|Sylt"], machine=["guess"])
    fields = exiftool_reads(sidecar)
    assert set(fields["Subject"]) == {*AS_TYPED, "old", "Sylt", "guess"}
    assert "Trip|2024|Sylt" in fields["HierarchicalSubject"]
    assert fields["MachineTerms"] == ["guess"]
    assert "Warning" not in fields
    assert tags(image) == {*AS_TYPED, "old", "Trip|2024|Sylt"}
    assert image.read_bytes() == pixels


@needs_exiftool
def test_marks_survive_an_edit_by_exiftool(image):
    embed(write_sidecar(image, ["sky"], machine=["guess"]), "XMP:Subject+=sea")
    assert tags(image) == {"sky", "sea"}


@needs_exiftool
def test_whatever_else_a_sidecar_holds_survives(image):
    sidecar = image.with_suffix(".xmp")
    lists = {"lr_hierarchicalSubject": ["darktable|changed", "old"], "digiKam_TagsList": ["old"]}
    sidecar.write_bytes(xmp(HISTORY, dc_subject=["old"], **lists))
    before, tree = exiftool_reads(sidecar), etree.parse(sidecar)
    assert write_sidecar(image, ["People|Ada"], removed=["OLD"]) == sidecar
    assert exiftool_reads(sidecar) == before | {
        "Subject": ["Ada"],
        "HierarchicalSubject": ["darktable|changed", "People|Ada"],
        "TagsList": ["People/Ada"],
        "SidecarForExtension": ["JPG"],
    }
    kept = [etree.tostring(node) for node in etree.parse(sidecar).getroot()[0][0][:4]]
    assert kept == [etree.tostring(node) for node in tree.getroot()[0][0][:4]]


def test_a_dry_run_and_a_second_write_change_nothing(tmp_path, image):
    assert write_sidecar(image, []) is None
    sidecar = write_sidecar(image, ["sky"], ["sea"], dry_run=True)
    assert list(tmp_path.iterdir()) == [image]
    assert write_sidecar(image, ["sky"], ["sea"]) == sidecar
    written = sidecar.stat()
    assert write_sidecar(image, ["SKY"], ["sea"]) is None
    assert sidecar.stat().st_ino == written.st_ino


def test_machine_terms_teach_nothing_until_a_person_gives_them(image):
    write_sidecar(image, ["sky"], machine=["sky", "Trip|Föhr", "sea"])
    write_sidecar(image, [], machine=["sky", "boat"])
    assert tags(image) == {"sky"}
    sidecar = write_sidecar(image, ["Sea"], removed=["boat"])
    assert tags(image) == {"sky", "sea"}
    assert "Trip|Föhr" in sidecar.read_text("utf-8")
    assert "boat" not in sidecar.read_text("utf-8")


def test_removing_the_last_embedded_keyword_lasts(image):
    Image.new("RGB", (8, 6)).save(image, xmp=xmp(dc_subject=["old"]))
    write_sidecar(image, [], removed=["old"])
    assert tags(image) == set()


def test_images_that_share_a_sidecar_do_not_get_each_others_tags(tmp_path, image):
    twin, shared = photo(tmp_path / "a.PNG"), xmp(HISTORY, dc_subject=["both"])
    (tmp_path / "a.xmp").write_bytes(shared)
    assert b"<xmp:Rating>4" in write_sidecar(image, ["mine"]).read_bytes()
    assert (tags(image), tags(twin)) == ({"both", "mine"}, {"both"})
    assert (tmp_path / "a.xmp").read_bytes() == shared


def test_a_linked_sidecar_stays_a_link(tmp_path, image):
    (tmp_path / "real").write_bytes(xmp())
    (tmp_path / "a.xmp").symlink_to("real")
    assert write_sidecar(image, ["sky"]).is_symlink()
    assert b"sky" in (tmp_path / "real").read_bytes()


def test_what_cannot_be_written_is_refused(tmp_path, image):
    with pytest.raises(InputError, match="XMP cannot hold"):
        write_sidecar(image, ["bell\a"])
    with pytest.raises(InputError, match="no such file"):
        write_sidecar(tmp_path / "gone.jpg", ["sky"])
    (tmp_path / "a.jpg.xmp").mkdir()
    with pytest.raises(InputError, match="cannot be written"):
        write_sidecar(image, ["sky"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jpg", "a.jpg.xmp"]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("0 0.5 0.5 0.2 0.3\n1 0.1 0.2 0.1 1e-05\n", set()),
        ("Car 0.00 0 -1.58 587.01 173.33 614.12 200.12", set()),
        ('{\n "tags": ["a", "b"],\n "size": 3\n}', set()),
        ("A cup of coffee stands on a wooden table, with a spoon, at noon.", set()),
        ("a dog on grass", set()),
        ("一只猫坐在沙发上。", set()),
        ("cup\nIt stands on a table.\nspoon", {"cup", "spoon"}),
    ],
)
def test_boxes_sentences_and_objects_are_no_tags(image, caplog, text, left):
    image.with_suffix(".txt").write_bytes(text.encode())
    assert tags(image) == left
    assert "not taken for tags" in caplog.text


def test_a_name_without_a_suffix_means_the_jpeg_of_a_pair(tmp_path, image):
    image.with_suffix(".NEF").touch()
    (tmp_path / "t.csv").write_text("image,tags\na,sky\n")
    assert [item.path for item in read(tmp_path / "t.csv")] == [image]
