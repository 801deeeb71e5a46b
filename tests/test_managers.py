"""Tags on their way to photo managers and back, with exiftool as the other party."""

import json
import os
import shutil
from pathlib import Path

import made_up
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from raw_files import dng
from test_metadata import exiftool, photo, pytestmark, tags  # noqa: F401

import gcapdb
from gcapdb import write_back
from gcapdb.cli import main
from gcapdb.media import writing

FIELDS = "Subject", "HierarchicalSubject", "TagsList"
AWKWARD = ["-all=", "base64:AAAA", "007", "1.10", "a, b", "<b> & 'c'", "${x;die}", "東京", "@args"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def extractor():
    return made_up.Palette(2)


@pytest.fixture
def library(file_db, extractor):
    with gcapdb.open(file_db, extractor=extractor) as photos:
        yield photos


def read(path, *names):
    """Each field as a sorted list of texts."""
    text = exiftool("-j", "-struct", *(f"-{name}" for name in names or FIELDS), path)
    [found] = json.loads(text, parse_int=str, parse_float=str)
    del found["SourceFile"]
    return {name: sorted(x) if isinstance(x, list) else [x] for name, x in found.items()}


def delete(path, term, fields=FIELDS):
    exiftool(*(f"-{field}-={term}" for field in fields), path)


def rejected(photos, name="a.jpg"):
    verdicts = photos.images(name)[name].verdicts
    return sorted(term for term in verdicts if verdicts[term] == "rejected")


def guess(photos, *terms, **options):
    """Writes these as suggestions for a.jpg."""
    request = write_back.Request({"a.jpg": terms}, None, options.get("embed", False), False, False)
    return write_back.write_back(photos._replica, None, request)


def names(folder):
    return sorted(path.name for path in folder.glob("*.xmp"))


@pytest.mark.parametrize(
    ("manager", "name", "tags_list"),
    [
        (None, "a.jpg.xmp", True),
        ("digikam", "a.jpg.xmp", True),
        ("immich", "a.jpg.xmp", True),
        ("darktable", "a.jpg.xmp", False),
        ("lightroom", "a.xmp", False),
        ("captureone", "a.xmp", False),
    ],
)
def test_each_manager_gets_its_name_and_fields(library, folder, manager, name, tags_list):
    library.add(photo(folder / "a.jpg", "-Subject=old", "-Subject=old", "-XMP:Rating=4"))
    library.tag("a.jpg", "Trip|Rome")
    done = library.write_xmp(manager=manager)
    assert (names(folder), done.unseen) == ([name], ("a.jpg",) * (manager == "lightroom"))
    assert read(folder / name, *FIELDS, "Rating") == {
        "Subject": ["Rome", "old"],
        "HierarchicalSubject": ["Trip|Rome", "old"],
        "Rating": ["4"],
    } | ({"TagsList": ["Trip/Rome", "old"]} if tags_list else {})
    assert not library.write_xmp().sidecars
    assert library.add(folder).unchanged == 1


def test_the_manager_is_remembered_but_not_from_a_dry_run(photos, folder):
    photos.add(photo(folder / "a.jpg"), features="classic")
    photos.write_xmp(manager="captureone")
    photos.write_xmp(manager="digikam", dry_run=True)
    photos.tag("a.jpg", "sky")
    with gcapdb.open(photos.location) as again:
        assert again.write_xmp().sidecars == {"a.jpg": folder / "a.xmp"}
    delete(folder / "a.xmp", "sky")
    photos.add(folder)
    assert rejected(photos) == ["sky"]
    with pytest.raises(gcapdb.InputError, match="digikam"):
        photos.write_xmp(manager="digicam")


def test_all_six_fields_of_digikam_stay_in_step(library, folder):
    tree = '<Categories><Category Assigned="0">Animals{}</Category></Categories>'
    cat, dog = (f'<Category Assigned="1">{name}</Category>' for name in ("Cat", "Dog"))
    fields = {"Subject": "", "HierarchicalSubject": "Animals|", "TagsList": "Animals/"}
    fields |= {"LastKeywordXMP": "Animals/", "XMP-mediapro:CatalogSets": "Animals|"}
    values = [f"-{name}={top}{leaf}" for name, top in fields.items() for leaf in ("Cat", "Dog")]
    values.append(f"-XMP-acdsee:Categories={tree.format(cat + dog)}")
    exiftool(*values, sidecar := folder.joinpath(photo(folder / "a.jpg", *values).name + ".xmp"))
    library.add(folder)
    library.untag("a.jpg", "Animals|Dog")
    assert not library.write_xmp(embed=True).problems
    for path in sidecar, folder / "a.jpg":
        assert read(path, *fields, "Categories") == {
            name.rpartition(":")[2]: [f"{top}Cat"] for name, top in fields.items()
        } | {"Categories": [tree.format(cat)]}


@pytest.mark.parametrize("manager", ["default", "captureone"])
@pytest.mark.parametrize("owner", ["DSC_1.NEF", "DSC_1.mov", None])
def test_another_files_sidecar_is_neither_read_nor_written(library, folder, owner, manager):
    image = photo(folder / "DSC_1.JPG", "-Subject=print", "-Subject=lake")
    stated = [] if owner else ["-SidecarForExtension=NEF"]
    exiftool("-Subject=heron", "-Subject=lake", *stated, sidecar := folder / "DSC_1.xmp")
    if owner:
        (folder / owner).write_bytes(b"a stand-in")
    before = sidecar.read_bytes()
    library.add(image)
    assert tags(library) == {"DSC_1.JPG": ["lake", "print"]}
    library.tag("DSC_1.JPG", "web")
    library.untag("DSC_1.JPG", "lake")
    assert bool(library.write_xmp(manager=manager).unseen) == (manager == "captureone")
    assert read(folder / "DSC_1.JPG.xmp")["Subject"] == ["print", "web"]
    assert sidecar.read_bytes() == before


def test_a_sidecar_is_found_with_the_suffix_in_another_case(library, folder):
    photo(folder / "c.JPG"), photo(folder / "d.JPG"), photo(folder / "d.jpg")
    for name in "c.jpg.xmp", "d.jpg.xmp":
        exiftool("-Subject=one", folder / name)
    library.add(folder)
    assert tags(library) == {"c.JPG": ["one"], "d.JPG": [], "d.jpg": ["one"]}
    library.tag("c.JPG", "two")
    assert library.write_xmp().sidecars == {"c.JPG": folder / "c.jpg.xmp"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_files_keep_their_owner_and_a_new_sidecar_gets_its_images(library, folder):
    photo(folder / "a.jpg"), photo(folder / "b.png")
    exiftool("-Subject=old", folder / "a.jpg.xmp")
    for path in folder.iterdir():
        os.chown(path, 1000, 1001)
    library.add(folder)
    library.tag(folder, "pet")
    done = library.write_xmp(embed=True)
    assert (len(done.sidecars), len(done.embedded)) == (2, 1)
    assert {(s.st_uid, s.st_gid) for s in map(Path.stat, folder.iterdir())} == {(1000, 1001)}


@pytest.mark.parametrize("sync_first", [True, False])
def test_changes_inside_beside_and_in_gcapdb_are_merged(library, folder, sync_first):
    image = photo(folder / "a.jpg", *(f"-Subject={term}" for term in ("a", "b", "c", "kept")))
    library.add(image)
    library.tag("a.jpg", "mine")
    [sidecar] = library.write_xmp().sidecars.values()
    exiftool("-Subject-=a", "-Subject+=inside", image)
    exiftool("-Subject-=b", "-Subject+=beside", sidecar)
    library.untag("a.jpg", "c")
    library.tag("a.jpg", "later")
    expected = ["beside", "inside", "kept", "later", "mine"]
    if sync_first:
        library.add(folder)
        assert tags(library)["a.jpg"] == expected
    library.write_xmp()
    assert read(sidecar) == {"Subject": expected, "TagsList": expected}
    library.add(folder)
    assert tags(library)["a.jpg"] == expected


@pytest.mark.parametrize("fields", [FIELDS[:2], FIELDS[2:]], ids=["as Lightroom", "as Immich"])
def test_a_deletion_from_a_managers_own_fields_untags(library, folder, fields):
    library.add(photo(folder / "a.jpg"))
    library.tag("a.jpg", "sky", "sea", "Music|AC/DC")
    [sidecar] = library.write_xmp().sidecars.values()
    for term in "sea", "AC/DC", "Music|AC/DC", "Music/AC/DC":
        delete(sidecar, term, fields)
    library.add(folder)
    assert (tags(library)["a.jpg"], rejected(library)) == (["sky"], ["Music|AC/DC", "sea"])
    library.write_xmp()
    assert set(map(tuple, read(sidecar).values())) == {("sky",)}
    exiftool(f"-{fields[0]}+=sea", sidecar)
    library.add(folder)
    assert tags(library)["a.jpg"] == ["sea", "sky"]


def test_a_manager_that_saves_older_or_cut_keywords_undoes_no_decision(library, folder, caplog):
    library.add(photo(folder / "a.jpg", "-Subject=old", "-Subject=kept"))
    library.tag("a.jpg", "sky", "Smith, John")
    library.untag("a.jpg", "old")
    for saved in ("kept", "sky", "Smith"), ("kept", "old"):
        library.write_xmp(manager="darktable")
        exiftool(*(f"-Subject={term}" for term in saved), folder / "a.jpg.xmp")
        library.add(folder)
        assert tags(library)["a.jpg"] == ["Smith, John", "kept", "sky"]
    assert caplog.text.count("saved older ones") == 1


@pytest.mark.parametrize("embed", [False, True])
@pytest.mark.parametrize("sync_first", [False, True])
def test_files_from_a_backup_undo_no_decision(library, folder, embed, sync_first):
    library.add(photo(folder / "a.jpg", "-Subject=old"))
    library.tag("a.jpg", "sea")
    library.write_xmp(embed=embed)
    file = folder / ("a.jpg" if embed else "a.jpg.xmp")
    backup = file.read_bytes()
    library.tag("a.jpg", "sky")
    library.untag("a.jpg", "old")
    library.write_xmp(embed=embed)
    file.write_bytes(backup)
    os.utime(file, (1e9, 1e9))
    if sync_first:
        library.add(folder)
    library.write_xmp(embed=embed)
    assert tags(library)["a.jpg"] == read(file)["Subject"] == ["sea", "sky"]
    delete(file, "sky")
    library.add(folder)
    assert rejected(library) == ["old", "sky"]


def test_the_file_as_it_was_before_embedding_undoes_no_decision(library, folder):
    original = photo(folder / "a.jpg", "-Subject=old").read_bytes()
    library.add(folder)
    library.tag("a.jpg", "sky")
    library.untag("a.jpg", "old")
    library.write_xmp(embed=True)
    (folder / "a.jpg").write_bytes(original)
    library.add(folder)
    assert tags(library)["a.jpg"] == ["sky"]


def test_embedding_in_a_file_and_in_a_link_to_it_loses_no_tag(library, folder):
    photo(folder / "a.jpg").with_name("b.jpg").symlink_to("a.jpg")
    library.add(folder)
    library.tag("a.jpg", "sea")
    library.tag("b.jpg", "sky")
    for _ in range(2):
        library.write_xmp(embed=True)
        library.add(folder)
    assert tags(library)["a.jpg"] == read(folder / "a.jpg")["Subject"] == ["sea", "sky"]


@pytest.mark.parametrize("event", ["swap", "rename", "delete"])
def test_a_picture_keeps_its_keywords_beside_anothers_sidecar(library, folder, event):
    a, b = (made_up.photo(folder / f"{x}.jpg", n, keyword=f"in {x}") for n, x in enumerate("ab"))
    library.add(folder)
    library.tag("a.jpg", "on a")
    guess(library, "perhaps a")
    if event != "delete":
        exiftool("-Subject+=beside a", folder / "a.jpg.xmp")
        library.add(folder)
    away = a.rename(folder.with_name("away"))
    if event == "swap":
        b.rename(a)
    else:
        made_up.photo(a, 2, keyword="in b")
    if event != "delete":
        away.rename(b if event == "swap" else folder / "c.jpg")
    for _ in range(2):
        library.add(folder)
        assert tags(library)["a.jpg"] == ["in b"]
        assert (["beside a", "in a", "on a"] in tags(library).values()) == (event != "delete")
        library.write_xmp()
    assert read(folder / "a.jpg.xmp")["Subject"] == ["in b"]


def test_a_raw_file_and_its_jpeg_have_a_sidecar_each_and_share_a_deletion(library, folder):
    pixels = np.asarray(Image.open(photo(folder / "a.jpg")))
    (folder / "a.dng").write_bytes(dng(pixels, pixels))
    library.add(folder)
    library.tag("a.jpg", "sky", "sea")
    done = library.write_xmp(manager="captureone")
    assert (names(folder), done.unseen) == (["a.jpg.xmp", "a.xmp"], ("a.jpg",))
    assert read(folder / "a.xmp", "SidecarForExtension") == {"SidecarForExtension": ["DNG"]}
    delete(folder / "a.xmp", "sea")
    library.add(folder)
    assert tags(library) == {"a.dng": ["sky"], "a.jpg": ["sky"]}
    assert len(library.write_xmp(embed=True).embedded) == 2
    assert read(folder / "a.dng") == {"Subject": ["sky"]}
    assert library.add(folder).unchanged == 2


def test_a_lost_sidecar_or_field_is_nobodys_decision(library, folder):
    library.add(photo(folder / "a.jpg", "-Subject=old"))
    library.tag("a.jpg", "sky")
    library.untag("a.jpg", "old")
    [sidecar] = guess(library, "sea").sidecars.values()
    exiftool("-TagsList=", "-XMP-gcapdb:all=", sidecar)
    for _ in range(2):
        library.add(folder)
        assert (tags(library)["a.jpg"], rejected(library)) == (["sky"], ["old"])
        sidecar.unlink(missing_ok=True)


@pytest.mark.parametrize("other", ["a.xmp", "a.jpg"])
@pytest.mark.parametrize("synced_before", [False, True])
def test_keywords_that_a_sidecar_shadows_stay_in_their_file(library, folder, other, synced_before):
    photo(folder / "a.jpg")
    exiftool("-Subject=kept", "-Subject=wrong", folder / other)
    if synced_before:
        library.add(folder)
    exiftool("-Subject=sea", folder / "a.jpg.xmp")
    library.add(folder)
    library.write_xmp(embed=True)
    assert read(folder / other)["Subject"] == ["kept", "sea", "wrong"]
    library.tag("a.jpg", "wrong")
    library.untag("a.jpg", "wrong")
    library.write_xmp(embed=True)
    library.add(folder)
    assert (read(folder / other)["Subject"], tags(library)["a.jpg"]) == (["kept", "sea"], ["sea"])


def test_two_sidecars_of_one_image_are_kept_in_step(library, folder):
    library.add(photo(folder / "a.jpg"))
    library.tag("a.jpg", "sky")
    library.write_xmp(manager="darktable")
    library.write_xmp(manager="captureone")
    exiftool("-Subject+=sea", folder / "a.xmp")
    library.write_xmp()
    assert read(folder / "a.jpg.xmp")["Subject"] == tags(library)["a.jpg"] == ["sea", "sky"]


@pytest.mark.parametrize("embed", [False, True])
@pytest.mark.parametrize("sync_first", [True, False])
def test_a_deleted_suggestion_is_rejected_and_not_written_again(library, folder, embed, sync_first):
    library.add(image := photo(folder / "a.jpg"))
    guess(library, "sky", "sea", embed=embed)
    delete(place := image if embed else folder / "a.jpg.xmp", "sea", ["Subject"])
    if sync_first:
        library.add(folder)
    guess(library, "sky", "sea", embed=embed)
    assert (tags(library)["a.jpg"], rejected(library)) == ([], ["sea"])
    assert read(place, "Subject", "MachineTerms") == {"Subject": ["sky"], "MachineTerms": ["sky"]}


def test_a_deleted_suggestion_that_is_typed_again_is_a_persons(library, folder):
    library.add(photo(folder / "a.jpg"))
    [sidecar] = guess(library, "sky", "sea").sidecars.values()
    delete(sidecar, "sea")
    library.add(folder)
    exiftool("-Subject+=sea", sidecar)
    library.add(folder)
    assert tags(library)["a.jpg"] == ["sea"]


@pytest.mark.parametrize("embed", [False, True])
def test_suggestions_are_withdrawn_at_once_and_not_rejected(library, folder, embed):
    library.add(image := photo(folder / "a.jpg", "-Subject=old"))
    guess(library, "sky", "Trip|Rome", "sea", embed=embed)
    library.tag("a.jpg", "sea")
    library.write_xmp(withdraw=True, embed=embed)
    found = read(image if embed else folder / "a.jpg.xmp", *FIELDS, "MachineTerms")
    assert {term for terms in found.values() for term in terms if term} == {"old", "sea"}
    library.add(folder)
    assert (tags(library)["a.jpg"], rejected(library)) == (["old", "sea"], [])


@pytest.mark.parametrize("embed", [False, True])
@pytest.mark.parametrize("after", [False, True], ids=["before the write", "after it"])
def test_ctrl_c_brings_no_term_back(library, folder, monkeypatch, embed, after):
    name = "embed_keywords" if embed else "write_sidecar"
    write = getattr(write_back, name)

    def interrupted(*arguments, **options):
        if after:
            write(*arguments, **options)
        raise KeyboardInterrupt

    library.add(photo(folder / "a.jpg", "-Subject=old"))
    library.tag("a.jpg", "dog", "undone")
    library.untag("a.jpg", "old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(write_back, name, interrupted)
        guess(library, "sky", embed=embed)
    library.untag("a.jpg", "dog")
    library.decide({("a.jpg", "undone"): None})
    library.add(folder)
    assert (tags(library)["a.jpg"], rejected(library)) == ([], ["dog", "old"])


@pytest.mark.parametrize("name", ["a.jpg", "-b.TIF"])
def test_embedding_changes_the_keywords_and_nothing_else(library, folder, extractor, name):
    fields = "-IPTC:Keywords=old", "-IPTC:Keywords=Föhr", "-XPKeywords=old;Föhr", "-XMP:Rating=3"
    image = photo(folder / name, *fields, "-Artist=Ada")
    image.chmod(0o640)
    library.add(folder)
    library.tag(name, *AWKWARD)
    library.untag(name, "old")
    before, pixels = image.read_bytes(), np.asarray(Image.open(image))
    assert library.write_xmp(embed=True, dry_run=True).embedded == {name: image}
    assert image.read_bytes() == before
    done = library.write_xmp(manager="lightroom", embed=True)
    assert (done.problems, done.embedded, done.unseen) == ((), {name: image}, ())
    found = read(image, "Subject", "Keywords", "XPKeywords", "Rating", "Artist")
    assert sorted(found.pop("XPKeywords")[0].split(";")) == sorted(
        {*AWKWARD, "Föhr"} - {"${x;die}"}
    )
    assert found == {
        "Subject": sorted([*AWKWARD, "Föhr"]),
        "Keywords": sorted({*AWKWARD, "Föhr"} - {"東京"}),
        "Rating": ["3"],
        "Artist": ["Ada"],
    }
    assert (np.asarray(Image.open(image)) == pixels).all()
    assert (list(folder.iterdir()), image.stat().st_mode & 0o777) == ([image], 0o640)
    assert not library.write_xmp(embed=True).embedded
    assert (library.add(folder).unchanged, len(extractor.calls)) == (1, 1)
    embedded = image.read_bytes()
    library.tag(name, "more")
    assert library.write_xmp().unseen == (name,)
    assert image.read_bytes() == embedded


def test_embedding_keeps_a_keyword_that_iptc_alone_has(library, folder):
    fields = "-Subject=old", "-IPTC:Keywords=old", "-IPTC:Keywords=unread"
    library.add(image := photo(folder / "a.jpg", *fields))
    library.tag("a.jpg", "sky")
    library.untag("a.jpg", "old")
    library.write_xmp(embed=True)
    assert read(image, "Subject", "Keywords") == {"Subject": ["sky"], "Keywords": ["sky", "unread"]}


def test_a_copy_with_other_pixels_does_not_replace_the_file(library, folder, monkeypatch):
    run = writing._exiftool

    def spoiling(copy, values):
        Image.open(copy).point(lambda value: value ^ 1).save(copy)
        run(copy, values)

    library.add(image := photo(folder / "a.tif"))
    library.tag("a.tif", "sky")
    before = image.read_bytes()
    monkeypatch.setattr(writing, "_exiftool", spoiling)
    assert "pixels" in library.write_xmp(embed=True).problems[0].cause
    assert image.read_bytes() == before
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(gcapdb.InputError, match="needs the program exiftool"):
        library.write_xmp(embed=True)


def test_a_file_that_exiftool_would_rewrite_with_loss_is_left_alone(library, folder):
    twice = b"""<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
    <rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/"><xmp:Label>a</xmp:Label>
    <xmp:Label>b</xmp:Label></rdf:Description></rdf:RDF>"""
    Image.open(image := photo(folder / "a.jpg")).save(image, xmp=twice)
    before = image.read_bytes()
    library.add(image)
    library.tag("a.jpg", "sky")
    assert "Duplicate XMP property" in library.write_xmp(embed=True).problems[0].cause
    assert image.read_bytes() == before


def test_the_command_says_what_lightroom_will_not_see(file_photos, folder):
    def write(*options):
        fixed = "--db", file_photos.location, "--format=jsonl"
        return CliRunner().invoke(main, ["write-xmp", *fixed, *options])

    file_photos.add(photo(folder / "a.jpg"), photo(folder / "b.png"), features="classic")
    file_photos.tag(folder, "sky")
    assert "Lightroom won't see the tags of 2 images" in write("--for=lightroom").stderr
    done = write("--embed", "--withdraw")
    assert "Lightroom won't see the tags of 1 image" in done.stderr
    assert json.loads(done.stdout)["embedded"] == str(folder / "a.jpg")
