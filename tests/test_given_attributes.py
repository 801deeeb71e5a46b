"""Facets, numbers and words: from files and rows into both stores, and finding images by them."""

import json
import shutil

import pandas as pd
import pytest
from made_up import Palette, random_rows
from released import FORMAT_2
from test_metadata import exiftool, photo, pytestmark  # noqa: F401
from test_terms import run

import gcapdb
from gcapdb import ReadOptions

POSITION = "-GPSLatitude=37.75", "-GPSLatitudeRef=N", "-GPSLongitude=25.5", "-GPSLongitudeRef=W"
ROWS = [
    {"image": name, "regions": [[n, 1]], "tags": [tag], "facets": {"rating": stars, "kind": kind}}
    | {"words": {"notes": notes}, "numbers": {"depth": n}}
    for n, (name, tag, stars, kind, notes) in enumerate(
        [
            ("a", "bear", 5, "Wild", "A bear on the Azores"),
            ("b", "bear", 3, "zoo", "On the ice"),
            ("c", "owl", 4, "farm", "The barn, AZORES."),
            ("d", "bear", None, "wild", ""),
        ]
    )
]


def attributes(photos, name):
    return {
        key: x for its in photos.images(name)[name].attributes.values() for key, x in its.items()
    }


def test_a_row_overrules_the_file_until_it_takes_its_value_off(db, tmp_path):
    path = photo(
        tmp_path / "in" / "a.jpg", "-Model=X100", "-XMP:Rating=4", "-City=Horta", *POSITION
    )
    with gcapdb.open(db, extractor=Palette(1)) as photos:
        photos.add(path.parent)
        found = attributes(photos, "a.jpg")
        said = {"camera": ["X100"], "rating": ["4"], "place": "Horta", "position": (37.75, -25.5)}
        assert (found.items() >= said.items(), "position" in str(photos.export())) == (True, False)
        query = "MATCH (:Image)-[:HAS_ATTRIBUTE]->(a {name: 'position'}) RETURN a.position.latitude"
        assert [[*row.values()] for row in photos.cypher(query)] == [[37.75]]

        photos.add({"image": path, "facets": {"camera": "mine"}, "numbers": {"depth": 0}})
        exiftool("-Rating=2", "-XMP:DateTimeOriginal=2023:01:02 03:04:05", f"{path}.xmp")
        photos.add(path.parent)
        found |= {"rating": ["2"]}
        assert attributes(photos, "a.jpg") == found | {"camera": ["mine"], "depth": 0}
        assert photos.find(since="2023", until="2023") == ["a.jpg"]

        photos.add({"image": path, "facets": {"camera": None}, "numbers": {"depth": None}})
        photos.add(path.parent)
        assert (attributes(photos, "a.jpg"), photos.add(path.parent).unchanged) == (found, 1)
        photos.remove("a.jpg")
        assert (photos.cypher("MATCH (a:Attribute) RETURN a.name"), photos.check()) == ([], [])


def test_columns_frames_and_an_export_give_the_same_attributes(file_photos, file_db, tmp_path):
    table = tmp_path / "list.csv"
    table.write_text('id,blobs,tags,Depth,Notes,At\na,1,x,"2,5",Deep down,"51.5, -0.1"\nb,2,y,,,\n')
    given = "--number", "depth=Depth", "--words", "notes=Notes", "--number", "position=At"
    run("add", table, *given, "--db", file_db)
    expected = {"depth": 2.5, "position": (51.5, -0.1), "notes": "Deep down"}
    assert file_photos.add(table).unchanged == 2  # it remembers the columns
    assert (attributes(file_photos, "a"), attributes(file_photos, "b")) == (expected, {})

    exported = run("export", "--attributes", "--format=jsonl", "--db", file_db).stdout
    rows = [json.loads(line) | {"regions": []} for line in exported.splitlines()]
    frame = pd.DataFrame({"image": ["c"], "regions": [[]], "D": [2.5], "N": ["Deep down"]})
    with gcapdb.open(tmp_path / "other.gcap") as other:
        other.add(rows, frame, options=None)
        other.add(frame, options=ReadOptions(numbers={"depth": "D"}, words={"notes": "N"}))
        assert attributes(other, "a") == attributes(other, "c") | {"position": (51.5, -0.1)}
        assert attributes(other, "a") == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n", value) for value in ("1,234", "3 m", "inf", 1.7e308, [1, 2])),
        *(("time", 1), ("position", [91, 0])),
    ],
)
def test_what_is_not_plainly_a_number_is_named_and_skipped(file_photos, name, value):
    done = file_photos.add(ROWS[0], ROWS[1] | {"numbers": {name: value}})
    assert (done.added, "('b')" in done.problems[0].place) == (1, True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "id,blobs,tags,Depth,Age\na,1,sky,3 m,4\n"),
        ("t.jsonl", '\n{"id": "a", "regions": [[1]], "tags": ["sky"], "Depth": "3 m", "Age": 4}'),
    ],
)
def test_a_bad_number_in_a_column_costs_only_its_cell(file_photos, tmp_path, caplog, name, text):
    (tmp_path / name).write_text(text)
    done = file_photos.add(tmp_path / name, options=ReadOptions(numbers={"d": "Depth", "n": "Age"}))
    assert (done.problems, file_photos.find(term="sky")) == ((), ["a"])
    assert attributes(file_photos, "a") == {"n": 4}
    assert f"{name}, line 2: the number 'd' is '3 m'" in caplog.text
    with pytest.raises(gcapdb.InputError, match="built in"):
        ReadOptions(numbers={"time": "Age"})


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("unit", [5e-324, 1e-99, 1e98])
def test_extreme_numbers_leave_the_scores_finite(file_photos, unit):
    file_photos.add(row | {"numbers": {"n": n * unit}} for n, row in enumerate(random_rows(12)))
    assert all(0 < score < 1 for score in file_photos.caption("i000").scores)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"rating": 4}, "ac"),
        ({"rating": 4, "term": "bear"}, "a"),
        ({"words": "azores"}, "ac"),
        ({"words": "the ice"}, "b"),
        ({"words": "nowhere"}, ""),
        ({"facet": "kind=Farm"}, "c"),
        ({"facet": {"kind": ["zoo", "farm"], "rating": "3"}}, "b"),
        ({"facet": "kind=wild"}, "ad"),
    ],
)
def test_images_are_found_by_their_attributes(file_photos, filters, expected):
    file_photos.add(ROWS)
    assert file_photos.find(**filters) == list(expected)


def test_every_command_with_filters_takes_them(file_photos, file_db):
    file_photos.add(ROWS)
    for command in ["find"], ["export"], ["similar", "--term", "bear"]:
        found = run(*command, "--rating=4", "--words=barn", "--db", file_db, "--format=jsonl")
        assert [next(iter(json.loads(row).values())) for row in found.stdout.splitlines()] == ["c"]
    with pytest.raises(gcapdb.InputError, match="Did you mean 'farm'"):
        file_photos.suggest(facet="kind=fram")


def test_a_search_by_words_finds_a_name_that_only_a_caption_has(file_photos, tmp_path):
    for name in "abc":
        photo(tmp_path / f"{name}.jpg", f"-Description=Walking in {'Faial' * (name == 'b')}")
    file_photos.add(tmp_path)
    assert file_photos.similar(text="walking in Faial").ids[0] == "b.jpg"


def test_a_weight_is_overruled_and_learned_again(file_photos, file_db):
    file_photos.add(ROWS)
    run("rebuild", "--weight", "kind=1", "--weight", "depth=0", "--db", file_db)
    info = file_photos.info()
    assert (info["weights"], info["attributes"]["depth"]) == ({"kind": 1, "depth": 0}, 0)
    assert sum(info["attributes"].values()) == pytest.approx(1)
    run("rebuild", "--weight", "kind=", "--db", file_db)
    assert file_photos.info()["weights"] == {"depth": 0}
    for bad in {"knid": 1}, {"kind": 2}:
        with pytest.raises(gcapdb.InputError, match=r"'kind'|from 0 to 1"):
            file_photos.rebuild(weights=bad)


def test_a_released_collection_gains_them_with_no_extraction(restored, tmp_path):
    db = restored(FORMAT_2)
    shutil.unpack_archive(FORMAT_2 / "photos.zip", tmp_path)
    with gcapdb.open(db, extractor=(extractor := Palette(2))) as photos:
        before = photos.images(*photos.find())
        photos.add(tmp_path / "photos", root=tmp_path / "photos")
        files = [id_ for id_, image in before.items() if image.path]
        assert (photos.find(facet="shape=landscape"), extractor.calls) == (files, [])
        assert [x.facets for x in photos.images(*before).values()] == [
            x.facets for x in before.values()
        ]
