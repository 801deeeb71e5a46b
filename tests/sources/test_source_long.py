"""Long lists take little memory, and are read as short ones are."""

import json
import tracemalloc
from collections import deque

import pytest

from gcapdb.errors import InputError
from gcapdb.sources import ReadOptions, read_items

UTF8 = ReadOptions(encoding="utf-8")  # guessing takes memory of its own, for the first 16 MiB


def name(n):
    return f"{n % 50}.jpg"


def words(n):
    return [f"word{n % 31}", f"other{n % 29}"]


def record(n):
    return json.dumps({"image": name(n), "tags": words(n)})


# The start, a row and the end of each.
SHAPES = {
    "tall.csv": ("blobs,tags\n", lambda n: f"{n},{';'.join(words(n))}\n", ""),
    "commas.csv": ("image,tags\n", lambda n: f'{name(n)},"{", ".join(words(n))}"\n', ""),
    "each.csv": ("image,tag\n", lambda n: f"{name(n)},word{n % 31}\n", ""),
    "wide.csv": (
        "image," + ",".join(f"thing {k}" for k in range(40)) + "\n",
        lambda n: name(n) + ",0" * (n % 40) + ",1" + ",0" * (39 - n % 40) + "\n",
        "",
    ),
    "numbers.csv": (
        "image,tags," + ",".join(f"f{k}" for k in range(5)) + "\n",
        lambda n: f"{name(n)},sky" + f",{n / 7:.5f}" * 5 + "\n",
        "",
    ),
    "paths.jsonl": ("", lambda n: f"{record(n)}\n", ""),
    "paths.json": ("[\n", lambda n: f"{record(n)},\n", f"{record(0)}]"),
}


@pytest.fixture
def folder(tmp_path):
    for n in range(50):
        (tmp_path / name(n)).touch()
    return tmp_path


def written(path, rows):
    start, row, end = SHAPES[path.name]
    path.write_text(start + "".join(map(row, range(rows))) + end)
    return path


def peak_memory(path):
    tracemalloc.start()
    try:
        (last,) = deque(read_items(path, UTF8), maxlen=1)
        assert last.tags
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("file", SHAPES)
def test_a_row_takes_a_small_multiple_of_its_size(folder, file):
    list(read_items(written(folder / file, 2_000), UTF8))  # fills the caches, and imports
    sizes, peaks = [], []
    for rows in 500, 2_000:
        peaks.append(peak_memory(written(folder / file, rows)))
        sizes.append((folder / file).stat().st_size)
    assert peaks[1] - peaks[0] < 10 * (sizes[1] - sizes[0])


def test_the_rows_of_an_image_are_merged_however_far_apart(folder):
    rows = [(name(n // 3 * 7), f"word{n % 31}") for n in range(600)]
    (folder / "t.csv").write_text("image,tag\n" + "".join(f"{a},{b}\n" for a, b in rows))
    expected = {}
    for image, tag in rows:
        expected.setdefault(image, {})[tag] = None
    found = [(item.path.name, item.tags) for item in read_items(folder / "t.csv", UTF8)]
    assert found == [(image, tuple(tags)) for image, tags in expected.items()]


def test_the_last_row_of_a_long_table_still_counts(folder):
    rows = "".join(f"{name(n)},\n" for n in range(500))
    (folder / "t.csv").write_text(f'image,tags\n0.jpg,"Sky, Sun"\n{rows}1.jpg,"Sea, Boat, Sand"\n')
    assert next(read_items(folder / "t.csv", UTF8)).tags == ("Sky", "Sun")


def test_an_open_quote_costs_one_line_although_the_rest_was_looked_at(folder):
    (folder / "t.csv").write_text('image,tags\n0.jpg,"sky\n1.jpg,sun\n2.jpg,sea\nno.jpg,sea\n')
    entries = [entry.place[-6:] for entry in read_items(folder / "t.csv", UTF8)]
    assert entries == ["line 2", "line 5", "line 3", "line 4"]


def test_bytes_that_are_not_text_inside_a_quoted_cell_refuse_the_file(folder):
    text = "image,tags\n" + "0.jpg,sky\n" * 200 + '1.jpg,"sky\n' + f"{'sun' * 30}\n" * 500
    (folder / "t.csv").write_bytes(text.encode("utf-16") + b"\x00\xd8a\x00")
    with pytest.raises(InputError, match=r"t\.csv: is not utf-16 text"):
        list(read_items(folder / "t.csv", ReadOptions(encoding="utf-16")))


def test_each_entry_of_an_array_is_read_once(folder):
    text = ' [ 12345.5e3,{"image": "1.jpg", "tags": ["],\\""]} ,\n\n  true, "[", [[]], 678 ]\n'
    (folder / "t.json").write_text(text)
    *problems, item = read_items(folder / "t.json", UTF8)
    assert [problem.place[-1] for problem in problems] == list("13456")
    assert item.tags == ('],"',)


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        ("", "line 3, column 1"),
        ("1] 2", "Extra data"),
        ('{"a": 1, "a": 2}]', "twice"),
        ("[" * 100_000, "64 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_an_array_that_is_broken_at_its_end_gives_no_item(folder, end, cause):
    (folder / "t.json").write_text('[\n{"image": "x", "regions": [[1]]},\n' + end)
    with pytest.raises(InputError, match=cause):
        next(read_items(folder / "t.json", UTF8))
