"""Rows and other sources that a program passes in."""

import io
import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gcapdb.errors import InputError
from gcapdb.images import Problem
from gcapdb.sources import ReadOptions, flattened, read_items


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "a.jpg").touch()
    monkeypatch.chdir(tmp_path)


def read(*sources):
    """The name, tags and vectors of each item, and the cause of each problem."""
    return [
        entry.cause
        if isinstance(entry, Problem)
        else (
            entry.id or entry.path.name,
            entry.tags,
            [(region.modality, region.vector.tolist()) for region in entry.regions or ()],
        )
        for source in flattened(sources)
        for entry in read_items(source, ReadOptions())
    ]


@pytest.mark.parametrize("regions", [{}, {"regions": []}], ids=["file", "vectors"])
@pytest.mark.parametrize(
    ("fields", "tags"),
    [
        ({"tags": "a;b"}, ("a", "b")),
        ({"tags": "a, b"}, ("a", "b")),
        ({"tags": ["a;b", 7]}, ("a;b", "7")),
        ({"tags": "Big Ben"}, ("Big Ben",)),
        ({"tags": "Smith, John"}, ("Smith, John",)),
        ({"tags": "animals|cat"}, ("animals|cat",)),
        ({"keywords": ["a"]}, ("a",)),
        ({"tags": ["a"], "keywords": ["b"]}, ("a",)),
        ({"tags": [], "mood": "calm", "seen": True}, ()),
        ({"tags": None}, ()),
    ],
)
def test_a_row_has_the_same_tags_in_python_and_in_json_lines(fields, tags, regions):
    row = {"image": "a.jpg", **fields, **regions}
    Path("t.jsonl").write_text(json.dumps(row))
    assert read(row) == read("t.jsonl") == [("a.jpg", tags, [])]


@pytest.mark.parametrize(
    "vectors",
    [[1, 2], [[1, 2]], (1, 2), np.array([1, 2]), np.float32([[1, 2]]), [list(np.float32([1, 2]))]],
)
def test_a_flat_vector_is_one_region_whatever_holds_it(vectors):
    rows = {"image": 7, "regions": vectors}, {"image": "8", "regions": {"audio": vectors}}
    assert read(rows) == [("7", (), [("region", [1, 2])]), ("8", (), [("audio", [1, 2])])]


@pytest.mark.parametrize("tags", [("a", "b"), {"b", "a"}, np.array(["a", "b"])])
def test_python_values_stand_for_their_json(tags):
    assert read({"image": Path("a.jpg"), "tags": tags}) == [("a.jpg", ("a", "b"), [])]
    for name in (np.int64(7), uuid.UUID(int=7)):
        assert read({"image": name, "tags": tags, "regions": ()}) == [(str(name), ("a", "b"), [])]


def test_a_data_frame_is_its_rows():
    frame = pd.DataFrame(
        [
            {"image": "x", "tags": "a;b", "regions": np.array([1, 2])},
            {"image": "y", "regions": [[3, 4]]},
            {"image": "a.jpg", "tags": ["c"]},
        ]
    )
    expected = [
        ("x", ("a", "b"), [("region", [1, 2])]),
        ("y", (), [("region", [3, 4])]),
        ("a.jpg", ("c",), []),
    ]
    assert read(frame) == read(frame.set_index("image")) == expected


@pytest.mark.parametrize(
    "source", [None, 5, b"a.jpg", Image.new("RGB", (2, 2)), io.BytesIO(), np.ones((2, 2)), [None]]
)
def test_what_is_no_source_is_refused(source):
    with pytest.raises(InputError, match="a source cannot be of the type"):
        read(source)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"regions": [[1]]}, "'image' must give an id or a path"),
        ({"image": Image.new("RGB", (2, 2))}, "needs a name, under the key 'id'"),
        ({"image": "gone.jpg"}, "relative to the working directory"),
        ({"image": "x", "regions": 5}, "lists of numbers"),
        ({"image": "x", "regions": np.ones((1, 2, 2))}, "where a number belongs"),
        ({"image": "x", "regions": np.array([np.nan])}, "NaN"),
        ({"image": "x", "regions": {5: [1]}}, "modality"),
        ({"image": "x", "regions": [], "tags": b"sky"}, "list of texts"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_is_read(row, cause):
    problem, item = read(row, {"image": "a.jpg"})
    assert cause in problem
    assert item == ("a.jpg", (), [])
