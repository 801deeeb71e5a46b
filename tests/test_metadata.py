"""Hierarchies, faces, capture times and facets, from a source into the store and back."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from datetime import datetime

import pandas as pd
import pytest
from click.testing import CliRunner
from made_up import draw, write_rows

from gcapdb import ReadOptions
from gcapdb.adding import entries
from gcapdb.cli import main
from gcapdb.media.attributes import file_attributes, iso_time
from gcapdb.replica.writer import writing
from gcapdb.sources import read_items

pytestmark = pytest.mark.skipif(
    not shutil.which("exiftool") and os.environ.get("CI") != "true", reason="needs exiftool"
)
SPELLINGS = {
    "a.jpg": "-HierarchicalSubject=Trip|Rome",
    "b.jpg": "-HierarchicalSubject=Trip | Rome",
    "c.jpg": "-TagsList=/Trip/Rome",
    "d.jpg": "-XMP:Subject=/Trip/Rome",
}
FACES = {
    "mwg": "-RegionInfo={RegionList=[{Name=Ada Example,Type=Face},{Name=x,Type=Focus}]}",
    "microsoft": "-RegionInfoMP={Regions=[{PersonDisplayName=Ada Example}]}",
    "iptc": "-PersonInImage=Ada Example",
}


def exiftool(*arguments):
    command = ["exiftool", "-q", "-m", "-overwrite_original", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def photo(path, *fields):
    draw(path, "red", sum(path.name.encode()))
    if fields:
        exiftool(*fields, path)
    return path


def tags(photos):
    return {row["image"]: row["tags"] for row in photos.export()}


def rewrite(photos, change):
    """Changes the stored records, to be as an earlier release left them."""
    with writing(photos._replica) as writer:
        writer.put([change(image) for image in writer.store.images()])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def trip(file_photos, folder):
    for name, field in SPELLINGS.items():
        photo(folder / name, field)
    photo(folder / "e.jpg")
    file_photos.add(folder, features="classic")
    return file_photos


def test_spellings_of_a_hierarchy_are_one_term(trip, folder):
    assert tags(trip) == dict.fromkeys(SPELLINGS, ["Trip|Rome"]) | {"e.jpg": []}  # noqa: RUF024
    (folder / "e.txt").write_text("AC/DC\n:|\n/s")
    trip.add(folder)
    assert tags(trip)["e.jpg"] == ["/s", ":|", "AC/DC"]


def test_write_back_neither_repeats_nor_spares_another_spelling(trip, folder):
    def keywords(name):
        fields = "-Subject", "-HierarchicalSubject", "-TagsList"
        return exiftool("-s3", *fields, folder / f"{name}.xmp").splitlines()

    trip.tag(folder, "Trip|Rome")
    trip.write_xmp()
    assert keywords("b.jpg") == ["", "Trip | Rome", "Trip/Rome"]
    assert keywords("d.jpg") == ["/Trip/Rome", "Trip/Rome"]
    trip.untag(folder, "Rome")
    trip.write_xmp()
    assert not any(any(keywords(name)) for name in SPELLINGS)
    trip.add(folder)
    assert not any(tags(trip).values())


def test_decisions_on_odd_spellings_of_an_earlier_release_stand(trip, folder):
    earlier = {
        "a.jpg": ({"Trip|Rome": "file", "|Trip|Rome": "rejected"}, ["Trip|Rome", "|Trip|Rome"]),
        "b.jpg": ({"Trip | Rome": "rejected"}, ["Trip | Rome"]),
        "c.jpg": ({"|Trip|Rome": "user"}, ["|Trip|Rome"]),
        "d.jpg": ({"/Trip/Rome": "file"}, ["/Trip/Rome"]),
        "e.jpg": ({"Trip | Rome": "rejected", "x | y": "user"}, []),
    }
    rewrite(trip, lambda i: replace(i, verdicts=earlier[i.id][0], listed={"": earlier[i.id][1]}))
    trip.write_xmp("a.jpg")
    trip.add(folder)
    assert {id_: image.verdicts for id_, image in trip.images(*earlier).items()} == {
        "a.jpg": {"Trip|Rome": "file"},
        "b.jpg": {"Trip|Rome": "rejected"},
        "c.jpg": {"Trip|Rome": "user"},
        "d.jpg": {"Trip|Rome": "file"},
        "e.jpg": {"Trip|Rome": "rejected", "x | y": "user"},
    }
    assert trip.add(folder).unchanged == 5
    assert trip.check() == []


def test_a_lists_spelling_is_still_one_tag_after_write_back(trip, folder):
    trip.add({"image": folder / "e.jpg", "tags": ["Art | Deco"]})
    trip.write_xmp()
    trip.add(folder)
    assert tags(trip)["e.jpg"] == ["Art | Deco"]


@pytest.mark.parametrize("field", FACES.values(), ids=FACES)
def test_names_of_faces_are_read_from_the_file_or_its_sidecar(folder, field):
    photo(folder / "a.jpg", field, "-Subject=sky")
    exiftool("-api", "Compact=Shorthand", field, photo(folder / "b.png").with_suffix(".xmp"))
    exiftool("-Subject=sea", photo(folder / "c.jpg", field).with_suffix(".xmp"))
    photo(folder / "d.jpg", field, "-HierarchicalSubject=People|Ada Example")
    exiftool("-PersonInImage=Bo", photo(folder / "e.jpg", field).with_suffix(".xmp"))
    assert [(item.tags, item.people) for item in read_items(folder, ReadOptions())] == [
        (("sky", "Ada Example"), ("Ada Example",)),
        (("Ada Example",), ("Ada Example",)),
        (("sea", "Ada Example"), ("Ada Example",)),
        (("People|Ada Example",), ("People|Ada Example",)),
        (("Bo",), ("Bo",)),
    ]


def test_a_face_outlasts_write_back_and_an_untagged_one_stays_off(file_photos, folder):
    photo(folder / "a.jpg", FACES["mwg"])
    photo(folder / "b.jpg", FACES["mwg"])
    photo(folder / "c.jpg", FACES["mwg"], "-HierarchicalSubject=People|Ada Example")
    file_photos.add(folder, features="classic")
    file_photos.tag(folder, "sky")
    file_photos.untag("b.jpg", "Ada Example")
    file_photos.untag("c.jpg", "Ada Example")
    assert len(file_photos.write_xmp().sidecars) == 3
    file_photos.add(folder)
    assert list(tags(file_photos).values()) == [["Ada Example", "sky"], ["sky"], ["sky"]]


def test_a_pattern_that_matches_no_tag_is_warned_of(file_photos, folder, caplog):
    photo(folder / "a.jpg").with_suffix(".txt").write_text("long_hair, todo, Private | Bo")
    patterns = ("long hair", "TODO", "private | *", "zzz")
    file_photos.add(folder, features="classic", options=ReadOptions(ignore=patterns))
    assert tags(file_photos) == {"a.jpg": ["long_hair"]}
    file_photos.add(folder)  # which remembers the patterns, and does not warn again
    assert caplog.messages == [
        "`ignore='long hair'` matched no tag. Did you mean 'long_hair'?",
        "`ignore='zzz'` matched no tag.",
    ]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_the_capture_time_is_exifs_before_any_other(folder, suffix):
    fields = "-EXIF:DateTimeOriginal=2024:05:01 09:30:07", "-SubSecTimeOriginal=025"
    image = photo(folder / f"a{suffix}", *fields, "-XMP:CreateDate=2020:01:01 00:00:00")
    assert file_attributes(image).taken == "2024-05-01T09:30:07.025000"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (["-XMP-photoshop:DateCreated=2021:02:03 04:05:06+09:00"], "2021-02-03T04:05:06"),
        (["-XMP:CreateDate=2022:01:01 00:00", "-XMP-photoshop:DateCreated=1985"], "1985-01-01"),
        (
            ["-IPTC:DateCreated=2020:07:08", "-IPTC:TimeCreated=10:11:12-05:00"],
            "2020-07-08T10:11:12",
        ),
        (["-IPTC:DateCreated=2020:07:08"], "2020-07-08"),
        (["-EXIF:ModifyDate=2020:01:01 00:00:00"], None),
    ],
)
def test_other_creation_dates_stand_in_for_a_garbled_one(folder, fields, expected):
    image = photo(folder / "a.jpg", "-EXIF:DateTimeOriginal#=0000:00:00 00:00:00", *fields)
    assert file_attributes(image).taken == (
        expected and datetime.fromisoformat(expected).isoformat()
    )


@pytest.mark.parametrize(
    "text", ["", "    :  :     :  :  ", "2024:02:30 10:00:00", "5/1/2024", "7"]
)
def test_garbage_is_no_time(text):
    assert iso_time(text) is None


def test_capture_times_are_stored_and_filled_in_with_one_reading(photos, folder, monkeypatch):
    def taken():
        return [image.taken for image in photos.images("a.jpg", "b.jpg", "c.jpg").values()]

    photo(folder / "a.jpg", "-EXIF:DateTimeOriginal=2024:05:01 09:30:00")
    exiftool("-DateCreated=1985:06:07", photo(folder / "b.jpg").with_suffix(".xmp"))
    photo(folder / "c.jpg")
    (folder / "list.csv").write_text("image,tags\na.jpg,sky\nb.jpg,\nc.jpg,\n")
    photos.add(folder / "list.csv", features="classic")
    assert taken() == (expected := ["2024-05-01T09:30:00", "1985-06-07T00:00:00", None])

    rewrite(
        photos, lambda image: replace(image, facts=replace(image.facts, taken=None), from_file=None)
    )
    read = []
    monkeypatch.setattr(
        entries, "file_attributes", lambda path: read.append(path) or file_attributes(path)
    )
    assert not photos.add(folder / "list.csv").problems
    revision = photos.revision
    assert photos.add(folder / "list.csv").unchanged == 3
    assert (taken(), len(read), photos.revision) == (expected, 3, revision)
    assert photos.find(until="1999") == ["b.jpg"]

    exiftool("-EXIF:DateTimeOriginal+=1", folder / "a.jpg")
    photos.add({"image": folder / "c.jpg", "taken": datetime.fromisoformat("2001-02-03T04:05Z")})
    photos.add(folder)
    assert taken() == ["2024-05-01T10:30:00", expected[1], "2001-02-03T04:05:00"]


def test_a_rows_time_that_cannot_be_read_costs_only_itself(file_photos, folder, caplog):
    photo(folder / "a.jpg")
    (folder / "list.csv").write_text("image,tags,taken\na.jpg,sky,1/2/2024\n")
    file_photos.add(folder / "list.csv", features="classic")
    assert (tags(file_photos), file_photos.images("a.jpg")["a.jpg"].taken) == (
        {"a.jpg": ["sky"]},
        None,
    )
    assert "line 2: '1/2/2024' is not a time" in caplog.text


def test_facets_come_from_columns_which_are_then_never_tags(photos, folder):
    def stored():
        return [(i.tags, i.facets) for i in photos.images("a.jpg", "b.jpg").values()]

    photo(folder / "a.jpg"), photo(folder / "b.jpg")
    table = folder / "list.csv"
    table.write_text('image,Category\na.jpg,"Rome, Italy;Lazio"\nb.jpg,007\na.jpg,Europe\n')
    photos.add(table, features="classic", options=ReadOptions(facets={"place": "category"}))
    expected = [([], {"place": ["Europe", "Lazio", "Rome, Italy"]}), ([], {"place": ["007"]})]
    assert stored() == expected
    assert photos.add(table, folder).unchanged == 4
    assert stored() == expected
    table.write_text("image,Category\na.jpg,Oslo\nb.jpg,\n")
    photos.add(table)
    assert stored() == [([], {"place": ["Oslo"]}), ([], {})]
    table.write_text("image,tags\na.jpg,sky\nb.jpg,\n")
    photos.add(table)
    assert stored() == [(["sky"], {"place": ["Oslo"]}), ([], {})]


@pytest.mark.parametrize("regions", [None, [[1, 2]]], ids=["files", "vectors"])
def test_rows_give_facets_by_key_or_directly(file_photos, folder, regions, monkeypatch):
    photo(folder / "a.jpg"), photo(folder / "b.jpg")
    monkeypatch.chdir(folder)
    direct = {"camera": "X100", "place": ["Rome", "Lazio"], "shoot": 7}
    rows = [
        {"image": "a.jpg", "labels": ["day"], "iso": 200, "facets": direct, "regions": regions},
        {"image": "b.jpg", "labels": ["night"], "regions": regions},
    ]
    options = ReadOptions(facets={"light": "labels", "iso": "ISO"})
    first = {"camera": ["X100"], "place": ["Lazio", "Rome"], "shoot": ["7"], "iso": ["200"]}
    expected = [([], first | {"light": ["day"]}), ([], {"light": ["night"]})]
    for source in write_rows(folder / "rows.jsonl", rows), pd.DataFrame(rows):
        assert not file_photos.add(source, features="classic", options=options).problems
        images = file_photos.images("a.jpg", "b.jpg").values()
        assert [(image.tags, image.facets) for image in images] == expected
    row = {"image": "a.jpg", "regions": regions}
    file_photos.add(row | {"facets": {"place": None}})
    assert set(file_photos.images("a.jpg")["a.jpg"].facets) == {"camera", "shoot", "iso", "light"}
    for bad in "Rome", {"place": [["Rome"]]}, {" ": "Rome"}:
        assert "facet" in file_photos.add(row | {"facets": bad}).problems[0].cause
    [problem] = file_photos.add(row, options=ReadOptions(facets={"place": "city"})).problems
    assert "'city', for the facet 'place'" in problem.cause


def test_a_facets_key_need_not_be_in_every_kind_of_row(file_photos, folder):
    rows = [{"image": photo(folder / "a.jpg")}, {"image": "v", "regions": [], "city": "Rome"}]
    done = file_photos.add(rows, features="classic", options=ReadOptions(facets={"place": "city"}))
    assert (done.added, file_photos.images("v")["v"].facets) == (2, {"place": ["Rome"]})


def test_the_facet_option(file_photos, folder):
    def add(*options):
        fixed = "--db", file_photos.location, "--features=classic", "--format=jsonl"
        return CliRunner().invoke(main, ["add", str(folder / "list.csv"), *fixed, *options])

    photo(folder / "a.jpg")
    (folder / "list.csv").write_text("image,tags,City,Body\na.jpg,sky,Rome,X100\n")
    assert add("--facet=place").exit_code == 2
    assert "'Town', for the facet 'place', is not one of" in add("--facet=place=Town").stderr
    assert json.loads(add("--facet=place=City", "--facet=camera=4").stdout)["added"] == 1
    assert file_photos.images("a.jpg")["a.jpg"].facets == {"camera": ["X100"], "place": ["Rome"]}
