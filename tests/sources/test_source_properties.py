"""What an independent writer saves is read back, and no input raises a foreign error."""

import csv
import io
import json
import re
import unicodedata
from contextlib import redirect_stdout
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from made_up import write_sidecar
from PIL import Image

from gcapdb.cli.output import emit
from gcapdb.errors import InputError
from gcapdb.images import Item
from gcapdb.sources import ReadOptions, read_items

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
letters = st.characters(categories=["L", "N", "P", "S"], exclude_characters=";|[='")
term = st.text(letters | st.sampled_from(' ,"/'), min_size=1, max_size=8).map(
    lambda text: unicodedata.normalize("NFC", text).strip() or "x"
)
terms = st.lists(term, max_size=4, unique_by=lambda t: unicodedata.normalize("NFC", t.casefold()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for n in range(9):
        Image.new("RGB", (2, 2)).save(folder / f"{n}.jpg")
    return folder


def read(path):
    return list(read_items(path, ReadOptions()))


@seeded
@given(
    rows=st.lists(terms, min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    header=st.sampled_from([("image", "tags"), ("File Name", "KEYWORDS")]),
    title=st.sampled_from([[], [["My photos"], []], [["Exported", "2024"]]]),
    order=st.sampled_from([1, -1]),
)
def test_a_table_is_read_back(folder, rows, delimiter, quoting, encoding, header, title, order):
    rows = [*rows, *[["sky", "sun"]] * 5]  # so that the list plainly uses semicolons
    table = [header, *((f"{n}.jpg", ";".join(tags)) for n, tags in enumerate(rows))]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([*title, *(row[::order] for row in table)])
    (folder / "t.csv").write_bytes(text.getvalue().encode(encoding))
    found = [(item.path.name, list(item.tags)) for item in read(folder / "t.csv")]
    assert found == [(f"{n}.jpg", tags) for n, tags in enumerate(rows)]


AWKWARD = [
    *("Places|Paris", "Paris|Louvre", "sky|sun", "sun|sea", "Smith, John", "red, white", "a;b"),
    *("=1+1", "'=x", "＝x", '="007"', "'tis", "['a']", '["a', 'b"]', '{"a": 1}', "[1", "2,]"),
    *("a\nb", "a\rb", "a\tb", "a / b", "東京、大阪", "#x", "007", "1", "0", "x", "1.jpg"),
]


@seeded
@given(
    st.lists(st.lists(st.sampled_from(AWKWARD), max_size=2, unique=True), min_size=1, max_size=5)
)
@example([["Places|Paris"], ["Paris|Louvre"], ["Louvre|Places"], ["Paris|Places"]])
@example([["red car"], ["red bus"], ["red"], ["bus"]])
@example([['["a', 'b"]'], ["'=x"], ["＝x"], ["a\rb"]])
def test_our_own_export_is_read_back(folder, rows):
    rest = {"width": 2, "height": 2, "rejected": ["sea"]}
    with (folder / "t.csv").open("w", encoding="utf-8") as file, redirect_stdout(file):
        emit([{"image": f"{n}.jpg", "tags": tags} | rest for n, tags in enumerate(rows)], "csv")
    assert [list(item.tags) for item in read(folder / "t.csv")] == rows


CELLS = [
    *("", "sky", "Sun", "sky;sun", "sky, sun", "Sky, Sun", "Sun, Sea", "Smith, John", "sky sun"),
    *("sky|sun", "sun|sea", "sky|sea", "Trip|2024", "Sun|Trip", "sky\nsun", "['sky']", "1"),
]


def reading(path):
    """Each image's tags, or else the option that gcapdb asks for."""
    try:
        items = list(read_items(path, ReadOptions(encoding="utf-8")))
    except InputError as error:
        return re.search("`(separator|tags_column)", str(error))[1]
    return {i.path: set(map(str.lower, i.tags)) for i in items if isinstance(i, Item)}


@seeded
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from([f"{n}.jpg" for n in range(9)]),
            st.lists(st.sampled_from(CELLS), min_size=1, max_size=2),
        ),
        min_size=2,
        max_size=6,
    ),
    header=st.sampled_from([(), ("image", "tags"), ("image", "Motive")]),
    delimiter=st.sampled_from(",;\t"),
    random=st.randoms(use_true_random=True),
)
def test_shuffling_the_rows_changes_nothing(folder, rows, header, delimiter, random):
    readings = []
    for _ in range(4):
        random.shuffle(rows)
        with (folder / "t.csv").open("w", newline="") as file:
            table = [header, *((image, *cells) for image, cells in rows)]
            csv.writer(file, delimiter=delimiter).writerows(table)
        records = (dict(zip(("image", "tags"), (image, *cells))) for image, cells in rows)
        (folder / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
        readings.append((reading(folder / "t.csv"), reading(folder / "t.jsonl")))
    assert readings == readings[:1] * 4


vector = st.lists(
    st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=2, max_size=2
)


@seeded
@given(st.lists(st.tuples(term, terms, st.lists(vector, max_size=3)), min_size=1), st.booleans())
def test_json_lines_are_read_back(folder, rows, escaped):
    records = [dict(zip(("image", "tags", "regions"), row)) for row in rows]
    lines = (json.dumps(record, ensure_ascii=escaped) for record in records)
    (folder / "t.jsonl").write_text("\n".join(lines), "utf-8")
    items = read(folder / "t.jsonl")
    assert [(i.id, list(i.tags), [r.vector.tolist() for r in i.regions]) for i in items] == rows


@seeded
@given(terms.filter(bool), st.integers(0, 2**32), st.booleans())
def test_arff_is_read_back(folder, labels, seed, sparse):
    matrix = np.random.default_rng(seed).integers(2, size=(4, 3 + len(labels)))
    names = [f"long blob name {n}" for n in range(3)] + labels
    lines = [f"@attribute {json.dumps(name, ensure_ascii=False)} {{0,1}}" for name in names]
    lines.append("@data")
    for row in matrix:
        entries = ",".join(f"{n} 1" for n in np.flatnonzero(row))
        lines.append(f"{{{entries}}}" if sparse else ",".join(map(str, row)))
    (folder / "t.arff").write_text("\n".join(lines), "utf-8")
    elements = "".join(f"<label name={quoteattr(label)}/>" for label in labels)
    (folder / "t.xml").write_text(f"<labels>{elements}</labels>", "utf-8")
    for item, row in zip(read(folder / "t.arff"), matrix, strict=True):
        assert [int(region.blob) for region in item.regions] == np.flatnonzero(row[:3]).tolist()
        assert list(item.tags) == [labels[n] for n in np.flatnonzero(row[3:])]


# Few parts, so that terms often are parts of each other, or differ only in '/' and '|'.
tangled = st.sets(st.sampled_from(["a", "b", "a/b", "a|b", "b|a", "a|b|c", "a|b/c", "b/c", "<é&"]))
DIGIKAM = """<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description>
<TagsList xmlns="http://www.digikam.org/ns/1.0/"><rdf:Seq/></TagsList></rdf:Description></rdf:RDF>"""


@seeded
@given(st.lists(st.tuples(tangled, tangled, tangled), min_size=1, max_size=4), st.booleans())
def test_any_series_of_writes_leaves_what_people_gave(folder, writes, digikam):
    image, sidecar = folder / "0.jpg", folder / "0.jpg.xmp"
    sidecar.unlink(missing_ok=True)
    if digikam:
        sidecar.write_text(DIGIKAM)
    given_by_people = set()
    for tags, machine, removed in ([sorted(terms) for terms in write] for write in writes):
        write_sidecar(image, tags, machine, removed)
        given_by_people = given_by_people.union(tags).difference(removed)
        assert set(read(image)[0].tags) == given_by_people
        assert write_sidecar(image, tags, machine, removed) is None


PIECES = [
    *(b"image,tags\n", b"blobs", b"1.jpg", b",", b";", b"|", b'"', b"\n", b"\r", b"\0", b"\xff"),
    *(b'{"image":', b'"tags":', b'"regions":', b"[", b"]", b"{", b"}", b"1", b" ", b"null"),
    *(b"@attribute a {0,1}\n", b"@data\n", b"<a>", b"</a>", b"&e;", DIGIKAM.encode()),
]


@pytest.mark.parametrize("name", ["n.csv", "n.jsonl", "n.json", "n.arff", "4.xmp"])
@seeded
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=20))
def test_noise_gives_storable_items_or_a_message_that_names_the_file(folder, name, pieces):
    (folder / "n.xml").write_text('<labels><label name="a"/></labels>')
    (folder / name).write_bytes(b"".join(pieces))
    try:
        entries = read(folder / name.replace(".xmp", ".jpg"))
    except InputError as error:
        entries = [error]
    for entry in entries:
        if isinstance(entry, Item):
            assert b"\0" not in "".join([entry.id or str(entry.path), *entry.tags]).encode()
        else:
            assert name.encode() in str(entry).encode()
