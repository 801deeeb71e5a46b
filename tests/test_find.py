"""Finding images by term, name, folder and date, and deciding on a whole folder."""

import json
import shutil
from datetime import UTC, date, datetime
from itertools import compress

import pytest
from click.testing import CliRunner
from made_up import draw, random_rows

from gcapdb.cli import main
from gcapdb.errors import InputError
from gcapdb.graph.corpus import Corpus
from gcapdb.queries.find import Filter, find_images
from gcapdb.vocabulary import TermRecord, find_family

LIBRARY = {
    "2023/IMG_1.png": (["Animals|Cats|Tabby", "grass"], "2023-12-31 23:59:59.5"),
    "2024/rome/IMG_2.png": (["Animals|Cats", "Trip|Rome"], "2024-05-01 00:00"),
    "2024/rome/dsc_3.png": (["Animals|Dogs", "grass"], "2024-05-31 23:59:59.9"),
    "2024/romeo/dsc_4.png": ([], "2024-06-01 00:00"),
    "scan.png": (["grass"], None),
}
TABBY, CAT, DOG, ROMEO, SCAN = LIBRARY


@pytest.fixture
def root(tmp_path):
    return tmp_path / "drive"


@pytest.fixture
def library(file_photos, root):
    for seed, name in enumerate(LIBRARY):
        draw(root / name, "red", seed)
    rows = [{"image": root / n, "tags": t, "taken": when} for n, (t, when) in LIBRARY.items()]
    assert file_photos.add(rows, root=root, features="classic").added == len(LIBRARY)
    return file_photos


def run(photos, *arguments):
    return CliRunner().invoke(main, [*arguments, "--db", photos.location], catch_exceptions=False)


def test_a_family_is_a_level_with_all_below_it():
    keys = ["a|b", "a|b|c", "a|bb", "x | b | d", "ac/dc", "c"]
    assert find_family("A", keys) == [0, 1, 2]
    assert find_family("a | b", keys) == find_family("/a/b", keys) == [0, 1]
    assert find_family("d", keys) == find_family("b|d", keys) == find_family("x", keys) == [3]
    assert find_family("c", keys) == [5]
    with pytest.raises(InputError, match=r"could be 'a\|b' or 'x\|b'"):
        find_family("b", keys)
    with pytest.raises(InputError, match="Did you mean 'ac/dc'"):
        find_family("acdc", keys)


def test_terms_and_names_narrow_each_other(library):
    assert library.find() == list(LIBRARY)
    assert library.find(term="animals") == [TABBY, CAT, DOG]
    assert library.find(term="Cats") == [TABBY, CAT]
    assert library.find(term=["Animals", "grass"], without="Dogs") == [TABBY]
    assert library.find(without=["Animals", "grass"]) == library.find(only="untagged") == [ROMEO]
    assert library.find(name="img_*") == [TABBY, CAT]
    assert library.find(name="2024/*/DSC_?.png", only="tagged") == [DOG]
    with pytest.raises(InputError, match="Did you mean 'grass'"):
        library.find(without="gras")


def test_a_term_that_is_only_rejected_finds_nothing(library):
    library.untag(CAT, "Rome")
    assert library.find(term="Trip") == library.find(term="rome") == []
    assert library.find(without="Trip|Rome") == list(LIBRARY)


def test_only_a_blanket_term_leaves_an_image_untagged():
    corpus = Corpus.of("abc", [["all"], ["all", "Ada"], ["party"]], [[], [], []])
    corpus.vocabulary.update(
        all=TermRecord("all", scope="blanket"),
        ada=TermRecord("Ada", muted=True),
        party=TermRecord("party", scope="event", aliases=("Fete",)),
        owl=TermRecord("owl", muted=True),
    )

    def found(terms, only=None):
        mask = find_images(corpus, None, terms, [], None, Filter(only), True, False)
        return list(compress("abc", mask))

    assert found([], "untagged") == ["a"]
    assert found(["ada"], "tagged") == ["b"]
    assert found(["fete"]) == ["c"]
    assert found(["owl"]) == []


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        ("2024", None, [CAT, DOG, ROMEO]),
        (None, "2023", [TABBY]),
        ("2024-05", "2024-05", [CAT, DOG]),
        ("2024-05-02", "2024", [DOG, ROMEO]),
        (date(2023, 12, 31), date(2024, 5, 31), [TABBY, CAT, DOG]),
        ("2024-05-31 23:59", datetime(2024, 6, 1, tzinfo=UTC), [DOG, ROMEO]),
        (datetime.fromisoformat("2023-12-31T23:59:59.6"), "2024-05-01T00:00", [CAT]),
    ],
)
def test_dates_include_their_whole_period(library, caplog, since, until, expected):
    assert library.find(since=since, until=until) == expected
    assert caplog.messages == ["The date filter left out 1 image with no capture time."]


@pytest.mark.parametrize("bad", ["2024-13", "2024-02-30", "01/02/2024", "24", "", "May"])
def test_a_date_that_is_none_is_refused(bad):
    with pytest.raises(InputError, match="is not a date"):
        Filter(until=bad)


def test_dates_in_the_wrong_order_are_refused():
    with pytest.raises(InputError, match="later than"):
        Filter(since="2025", until="2024-12")


def test_a_folder_is_named_in_any_way_and_may_be_offline(library, root, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(root)
    monkeypatch.chdir(tmp_path)
    assert library.find(under="link") == library.find(under=".") == list(LIBRARY)
    assert library.find(under="link/2024/rome") == [CAT, DOG]
    shutil.move(root, tmp_path / "unplugged")
    for name in "2024/rome", "2024/rome/", "drive/2024/rome", root / "2024/rome":
        assert library.find(under=name) == [CAT, DOG]
    monkeypatch.chdir(tmp_path / "unplugged")
    for name in "2024/ro", ".", "", SCAN:
        with pytest.raises(InputError, match="no stored image is in this folder"):
            library.find(under=name)


def test_a_folder_that_could_be_two_is_refused(library, root, monkeypatch):
    library.add(draw(root / "rome/other.png", "blue"))
    monkeypatch.chdir(root / "2024")
    with pytest.raises(InputError, match="both here and in the collection's root"):
        library.tag("rome", "holiday")
    assert library.find(under="./rome") == [CAT, DOG]


def test_export_and_write_back_take_the_filters(library, root):
    assert [row["image"] for row in library.export(under="2024", until="2024-05")] == [CAT, DOG]
    assert library.export(since="2030") == []
    assert not library.write_xmp(since="2030", min_confidence=0.5).sidecars
    assert list(library.write_xmp(TABBY, DOG, under="2024").sidecars) == [DOG]
    assert list(root.rglob("*.xmp")) == [root / f"{DOG}.xmp"]


def test_suggest_takes_folders_and_filters(file_photos):
    new = [row for part in "ab" for row in random_rows(6, 1, prefix=f"{part}/", tagged=False)]
    file_photos.add(random_rows(80), [row | {"taken": f"202{n % 2}"} for n, row in enumerate(new)])
    everything = {each.image: each.ids for each in file_photos.suggest(min_confidence=0)}

    def suggested(*images, **filters):
        found = file_photos.suggest(*images, min_confidence=0, **filters)
        assert all(each.ids == everything[each.image] for each in found)
        return [each.image for each in found]

    inside = [id_ for id_ in everything if id_.startswith("a/")]
    assert suggested("a") == suggested(under="a") == inside != []
    assert suggested("a", since="2021") == [id_ for id_ in inside if int(id_[-1]) % 2] != []
    assert suggested("a", under="b") == []


def test_a_folder_is_decided_on_in_one_batch(library, root, caplog):
    assert library.tag(root / "2024", "holiday", "sun") == 3
    assert library.find(term=["holiday", "sun"]) == [CAT, DOG, ROMEO]
    assert library.untag("2024", "grass") == 1
    assert library.find(term="grass") == [TABBY, SCAN]
    assert "grass" not in library.images(CAT)[CAT].verdicts
    assert library.reject("2024/rome", "Dogs") == 1
    assert "stays a tag of 1 image" in caplog.text
    assert library.images(CAT)[CAT].verdicts["Animals|Dogs"] == "rejected"
    before = library.export()
    with pytest.raises(InputError, match="'Tabby' is not one tag of these 3 images"):
        library.untag("2024", "sun", "Tabby")
    with pytest.raises(InputError, match="is a tag of all 3 images already"):
        library.reject("2024", "sun")
    with pytest.raises(InputError, match="nor a folder with one"):
        library.tag("2025", "sun")
    assert library.export() == before


def test_the_commands(library):
    assert run(library, "tag", "2024/rome", "holiday").stderr == "Tagged 2 images.\n"
    found = run(library, "find", "--term=holiday", "--not=Cats", "--since=2024", "--format=jsonl")
    tags = ["Animals|Dogs", "grass", "holiday"]
    assert json.loads(found.stdout) == {
        "image": DOG,
        "tags": tags,
        "taken": "2024-05-31T23:59:59.900000",
        "unreviewed": [],
    }
    assert run(library, "export", "--under=2023", "--format=csv").stdout.count("\n") == 2
    assert "--since May is not a date" in run(library, "find", "--since=May").stderr
    assert run(library, "export", "--under=2023", "--graphml=g.graphml").exit_code == 2


def test_pages_neither_skip_nor_repeat_an_image_while_it_is_being_tagged(file_photos):
    file_photos.add(random_rows(10), random_rows(25, prefix="u", tagged=False))
    every, seen = file_photos.find(only="untagged"), []
    assert file_photos.count(only="untagged") == len(every) == 25
    assert file_photos.find(only="untagged", offset=20, limit=10) == every[20:]
    assert file_photos.find(after="i005x", offset=1, limit=2) == ["i007", "i008"]
    assert file_photos.find(limit=0) == []
    while page := file_photos.find(only="untagged", after=seen[-1] if seen else None, limit=7):
        seen += page
        file_photos.tag(page[0], "t1")
    assert seen == every
    for wrong in {"limit": -1}, {"offset": 0.5}, {"after": 3}:
        with pytest.raises(InputError):
            file_photos.find(**wrong)


def test_folders_are_counted_level_by_level(library):
    assert library.folders() == {"2023": 1, "2024": 3}
    assert library.folders("2024") == {"2024/rome": 2, "2024/romeo": 1}
    assert library.folders("2024/rome") == library.folders("202") == {}


def test_a_list_of_ids_narrows_like_any_filter(library):
    assert library.find(term="grass", among=[SCAN, CAT, TABBY, "unknown"]) == [TABBY, SCAN]
    assert (library.count(among=[]), library.count(among=[SCAN, CAT], after=CAT)) == (0, 1)
    assert library.similar(image=CAT, among=[DOG]).ids == [DOG]
    assert library.candidates("grass", min_confidence=0, under="2024/romeo").ids == [ROMEO]


def test_words_are_found_with_or_without_their_accents(file_photos):
    said = {"a": "Café am Fluß", "b": "cafe", "c": "カフェ ガイド", "d": "カイト"}
    said["e"] = "Œuvre à Łódź, TROMSØ"
    file_photos.add({"image": k, "blobs": ["1"], "words": {"title": x}} for k, x in said.items())
    assert file_photos.find(words="cafe") == file_photos.find(words="CAFÉ") == ["a", "b"]
    assert file_photos.find(words="fluss") == ["a"]
    assert file_photos.find(words="oeuvre lodz tromso") == ["e"]
    assert file_photos.find(words="ガイド") == ["c"]
