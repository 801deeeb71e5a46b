"""The vocabulary: what is recorded about terms, and the commands that change it."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner
from made_up import draw, random_rows
from released import FORMAT_1, restore

import gcapdb
from gcapdb import Duplicate, Term
from gcapdb.cli import main
from gcapdb.features import load_text_encoder
from gcapdb.features.siglip2 import Words
from gcapdb.graph.corpus import Corpus
from gcapdb.progress import Progress
from gcapdb.queries.duplicates import duplicates
from gcapdb.replica.writer import writing
from gcapdb.settings import SIGLIP2
from gcapdb.vocabulary import TermRecord

ROWS = random_rows(60)


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def put(photos, *records):
    with writing(photos._replica) as writer:
        writer.put(terms=records)


def test_links_and_other_clients_follow_a_change_of_records(photos, db, monkeypatch):
    photos.add(ROWS)
    with gcapdb.open(db) as other:
        other.terms()
        with monkeypatch.context() as patch:
            patch.delattr("gcapdb.replica.reader.Replica.export")
            put(photos, TermRecord("t1", muted=True), TermRecord("T2"))
            put(photos, TermRecord("t3", muted=True), TermRecord("new", added=True))
            assert [t.term for t in other.terms()][:4] == ["new", "t0", "t1", "T2"]
        linked = other.cypher("MATCH ()-[:NEAR]->(r:Region) RETURN DISTINCT r.id AS id")
    outside = {row["image"] for row in ROWS if set(row["tags"]) <= {"t1", "t3"}}
    assert outside and not outside & {row["id"].partition("#")[0] for row in linked}
    assert photos.check() == []
    put(photos, TermRecord("t1"), TermRecord("new"))
    assert (photos.terms()[0].term, photos.check()) == ("t0", [])


def test_a_term_can_be_added_before_any_image_is_tagged(photos, db, tmp_path):
    photos.add(random_rows(5, tagged=False))
    added = run("terms", "--db", db, "add", "Heron", "--about", "a bird", "--format", "jsonl")
    row = {"term": "Heron", "images": 0, "muted": False, "aliases": [], "about": "a bird"}
    row |= {"scope": None, "uri": None}
    assert json.loads(added.stdout) == row
    assert json.loads(run("terms", "--format", "jsonl", "add", "heron", "--db", db).stdout) == row
    photos.tag("i000", "heron")
    photos.remove("i000")
    photos.copy(tmp_path / "copy.gcap")
    assert json.loads(run("terms", "--db", tmp_path / "copy.gcap", "--format=jsonl").stdout) == row
    assert (photos.terms(), photos.check()) == ([Term("Heron", 0, about="a bird")], [])


@pytest.mark.parametrize(("term", "about"), [(" ", None), (7, None), ("a", 7), ("a", "\0")])
def test_what_cannot_be_a_term_or_its_description_is_refused(file_photos, term, about):
    file_photos.add(ROWS[:3])
    with pytest.raises(gcapdb.InputError):
        file_photos.add_terms(term, about=about)


def row(image, *tags):
    return {"image": image, "tags": list(tags), "regions": [[len(image), ord(image[0])]]}


def tags(photos):
    return {each["image"]: each["tags"] for each in photos.export()}


def names(terms):
    return [term.term for term in terms]


def test_a_merge_is_remembered_for_imports_tags_and_queries(photos):
    rows = [row("a", "tiger"), row("b", "Tigers"), row("c", "tigers", "tiger"), row("d")]
    photos.add(rows)
    assert photos.rename_term("tigers", "Tiger") == [Term("Tiger", 3, aliases=("Tigers",))]
    assert photos.add(rows, row("e", "TIGERS")).unchanged == 4
    photos.tag("d", "tigers")
    assert tags(photos) == {image: ["Tiger"] for image in "abcde"}
    photos.untag("b", "tigers")
    photos.add(rows, row("e"))
    assert photos.find(term="tigers") == ["a", "c", "d"]
    assert photos.similar(term="tigers") == photos.similar(term="tiger")
    assert photos.check() == []


def test_in_a_merge_a_tag_beats_a_rejection_and_a_persons_tag_a_sources(file_photos, caplog):
    file_photos.add(row("a", "old"), row("b", "new"), row("c"), row("d", "new"))
    file_photos.decide(
        {("a", "new"): "rejected", ("b", "old"): "accepted", ("c", "old"): "rejected"}
    )
    file_photos.rename_term("old", "new")
    found = [image.verdicts for image in file_photos.images(*"abcd").values()]
    assert found == [{"new": verdict} for verdict in ("file", "accepted", "rejected", "file")]
    assert "The tag stays: 'a'" in caplog.text


def test_renames_chain_and_go_back(file_photos):
    file_photos.add(row("a", "one"), row("b", "other"))
    file_photos.add_terms("one", about="the first")
    file_photos.mute_terms("one")
    for old, new in ("one", "two"), ("two", "three"), ("two", "three"):
        file_photos.rename_term(old, new)
    assert file_photos.terms("one") == [Term("three", 1, True, ("one", "two"), "the first")]
    with pytest.raises(gcapdb.InputError, match="alias of 'three'"):
        file_photos.rename_term("two", "other")
    assert file_photos.rename_term("three", "one")[0].aliases == ("two", "three")
    with pytest.raises(gcapdb.InputError, match="merge by renaming to 'one'"):
        file_photos.rename_term("other", "two")
    file_photos.rename_term("other", "one")
    file_photos.add(row("a", "one"), row("b", "other"), row("c", "three"))
    assert (names(file_photos.terms()), file_photos.check()) == (["one"], [])


def test_a_level_takes_the_terms_below_it_along_even_those_to_come(photos):
    photos.add(row("a", "Animals|Cats|Tiger", "Animals|Dog"), row("b", "Fauna|Dog", "Animalism"))
    moved = photos.rename_term("animals", "Fauna")
    assert [(t.term, t.images) for t in moved] == [("Fauna|Cats|Tiger", 1), ("Fauna|Dog", 2)]
    photos.rename_term("Cats", "Felidae")
    photos.add(row("c", "Animals|Cats|Lion", "Animals"))
    assert tags(photos)["c"] == ["Fauna", "Felidae|Lion"]
    assert photos.find(term="Animals|Cats") == ["a", "c"]
    photos.rename_term("Fauna", "Animals")
    assert (tags(photos)["b"], photos.check()) == (["Animalism", "Animals|Dog"], [])


def test_a_term_can_move_below_its_own_name(file_photos):
    file_photos.add(row("a", "Tiger"), row("b", "Tiger|Amur"))
    file_photos.rename_term("Tiger", "Tiger|Bengal")
    file_photos.add(row("c", "Tiger", "Tiger|Sumatran"))
    assert names(file_photos.terms()) == ["Tiger|Amur", "Tiger|Bengal", "Tiger|Sumatran"]
    assert file_photos.find(term="Tiger") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("renames", "cause"),
    [
        ([("Animals", "Animals|Wild")], "below itself"),
        ([("Animals", "Fauna"), ("Fauna", "Fauna|Wild")], "below itself"),
        ([("Plants|Wild", "Plants")], "both an old name and a new one"),
        ([("Animals", "x"), ("Plants", "Animals")], "alias of 'x'"),
        ([("cat", "x"), ("dog", "cat")], "alias of 'x'"),
    ],
)
def test_a_rename_that_gives_one_name_two_meanings_is_refused(file_photos, renames, cause):
    file_photos.add(row("a", "Animals|Owl", "cat"), row("b", "Plants|Wild|Wild", "dog"))
    for old, new in renames[:-1]:
        file_photos.rename_term(old, new)
    before = file_photos.terms()
    with pytest.raises(gcapdb.InputError, match=cause):
        file_photos.rename_term(*renames[-1])
    assert (file_photos.terms(), file_photos.find(term="Animals")) == (before, ["a"])


@pytest.mark.parametrize("new", ["Animals", "Wild|Animals"])
def test_a_level_can_move_up_or_change_places_with_its_parent(file_photos, new):
    rows = [row("a", "Animals|Wild|Owl"), row("b", "Animals|Dog")]
    file_photos.add(rows)
    assert names(file_photos.rename_term("Animals|Wild", new)) == [f"{new}|Owl"]
    file_photos.add(rows, row("c", "Animals|Wild|Fox"))
    assert tags(file_photos) == {"a": [f"{new}|Owl"], "b": ["Animals|Dog"], "c": [f"{new}|Fox"]}
    assert file_photos.check() == []


def test_a_removed_term_stays_away_until_a_source_gives_it_anew(photos):
    rows = [row("a", "junk", "cat"), row("b", "trash"), row("c")]
    photos.add(rows)
    photos.rename_term("trash", "junk")
    photos.reject("c", "junk")
    assert names(photos.remove_terms("junk")) == ["junk"]
    assert photos.add(rows).unchanged == 3
    assert (names(photos.terms()), photos.check()) == (["cat"], [])
    assert not any(each["rejected"] for each in photos.export())
    photos.add(row("a", "cat"))
    photos.add(rows)
    assert tags(photos) == {"a": ["cat", "junk"], "b": [], "c": []}


def test_write_back_replaces_old_keywords_but_revives_none(file_photos, tmp_path):
    keywords = {"a": "tigers\nrome\njunk", "b": "Animals|Lion\nstays", "c": "tigers"}
    for seed, (name, text) in enumerate(keywords.items()):
        draw(tmp_path / f"{name}.png", "red", seed).with_suffix(".txt").write_text(text)
    file_photos.add(tmp_path, features="classic")
    for old, new in ("tigers", "tiger"), ("rome", "Rome"), ("Animals", "Fauna"):
        file_photos.rename_term(old, new)
    file_photos.remove_terms("junk")
    (tmp_path / "c.txt").unlink()
    assert list(file_photos.write_xmp().sidecars) == ["a.png", "b.png"]
    assert not file_photos.write_xmp().sidecars
    file_photos.add(tmp_path)
    with gcapdb.open(tmp_path / "fresh.gcap") as fresh:
        fresh.add(tmp_path, features="classic")
        expected = {"a.png": ["Rome", "tiger"], "b.png": ["Fauna|Lion", "stays"], "c.png": []}
        assert tags(fresh) == tags(file_photos) == expected


def test_a_muted_term_is_kept_and_found_and_a_glob_holds_for_later_terms(photos):
    photos.add(row("a", "Events|Fair", "cat"), row("b", "People|Ada", "people"), row("c"))
    assert names(photos.mute_terms("events|*", "CAT")) == ["cat", "Events|Fair"]
    photos.add(row("d", "Events|Gala", "dog"))
    photos.tag("c", "People|Bob")
    assert [t.term for t in photos.terms() if not t.muted] == ["dog", "people"]
    assert (photos.find(term="Events"), tags(photos)["a"]) == (["a", "d"], ["Events|Fair", "cat"])
    assert names(photos.unmute_terms("People|*")) == ["People|Ada", "People|Bob"]
    photos.add(row("e", "People|Cy"))
    assert (photos.terms("Cy")[0].muted, photos.check()) == (False, [])
    with pytest.raises(gcapdb.InputError, match="Did you mean 'dog'"):
        photos.mute_terms("dogg")


FACE = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:ext="http://iptc.org/std/Iptc4xmpExt/2008-02-29/">
<ext:PersonInImage><rdf:Bag><rdf:li>Ada</rdf:li></rdf:Bag></ext:PersonInImage>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def test_the_name_of_a_face_is_muted_until_a_person_says_otherwise(file_photos, tmp_path):
    def add_face(seed):
        draw(tmp_path / f"{seed}.png", "red", seed).with_suffix(".xmp").write_text(FACE)
        file_photos.add(tmp_path, features="classic")
        return [(term.term, term.images, term.muted) for term in file_photos.terms()]

    assert add_face(0) == [("Ada", 1, True)]
    file_photos.unmute_terms("Ada")
    file_photos.rename_term("Ada", "Ada L")
    assert add_face(1) == [("Ada L", 2, False)]
    file_photos.remove_terms("Ada L")
    file_photos.write_xmp()
    assert add_face(2) == [("Ada", 1, True)]


def test_people_are_not_muted_in_a_migrated_collection(file_photos, file_db):
    restore(FORMAT_1, file_db)
    file_photos.tag("i000", "People|Ada")
    assert file_photos.terms("Ada") == [Term("People|Ada", 1)]


@pytest.mark.parametrize(
    ("term", "into", "reason"),
    [
        ("tigers", "tiger", "plural"),
        ("Birds|Canaries", "Birds|Canary", "plural"),
        ("tigre", "tiger", "slip"),
        ("elephent", "elephant", "slip"),
        ("sun_set", "sunset", "spelling"),
        ("Fohr", "Föhr", "spelling"),
        ("Trip/Rome", "Trip|Rome", "spelling"),
        ("tiger", "Animals|Tiger", "hierarchy"),
        ("Trip 2019", "Trip 2020", None),
        ("Trip2019", "Trip2018", None),
        ("2019|Rome", "2020|Rome", None),
        ("Places|Paris", "People|Paris", None),
        ("cat", "car", None),
        ("bear", "boar", None),
        ("C++", "C#", None),
        ("Team A", "Team B", None),
    ],
)
def test_duplicates_by_spelling(term, into, reason):
    corpus = Corpus.of("abc", [[term], [into], [into]], [[]] * 3)
    assert duplicates(corpus, None) == ([Duplicate(term, into, reason)] if reason else [])


def test_a_slip_needs_alike_photos_and_a_dismissed_one_stays_away(photos):
    looks = {"grass": 0, "glass": 1, "tiger": 2, "tigre": 2, "sky": 3}
    photos.add(
        {"image": term, "tags": [term], "regions": [[float(n == look) for n in range(4)]]}
        for term, look in looks.items()
    )
    assert photos.duplicate_terms() == (slips := [Duplicate("tigre", "tiger", "slip")])
    photos.distinguish_terms("tiger", "tigre")
    with gcapdb.open(photos.location) as other:
        assert other.duplicate_terms() == photos.duplicate_terms() == []
    photos.undo()
    assert photos.duplicate_terms() == slips


def test_duplicates_by_meaning_with_the_real_text_model(real_siglip2):
    terms = [
        "bike",
        "bicycle",
        "bicycle",
        "tiger",
        "lion",
        "dog",
        "cat",
        "Tom",
        "Tim",
        "sunset",
        "sunset",
        "Sonnenuntergang",
    ]
    corpus = Corpus.of(terms, [[term] for term in terms], [[]] * len(terms))
    corpus = replace(corpus, vocabulary={"tom": TermRecord("Tom", muted=True)})
    words = Words(load_text_encoder(SIGLIP2), "real", Progress())
    assert duplicates(corpus, words.terms) == [
        Duplicate("bike", "bicycle", "meaning"),
        Duplicate("Sonnenuntergang", "sunset", "meaning"),
    ]
    together = Corpus.of(["a", "b"], [["bike", "bicycle"], ["bike"]], [[], []])
    assert duplicates(together, words.terms) == []


def test_without_its_text_model_a_collection_gets_duplicates_by_spelling(caplog):
    def missing(subjects):
        raise gcapdb.InputError("no weights")

    corpus = Corpus.of("ab", [["cat"], ["cats"]], [[]] * 2)
    assert duplicates(corpus, missing) == [Duplicate("cats", "cat", "plural")]
    assert "spelling alone: no weights" in caplog.text


def test_a_scope_survives_the_commands(file_photos):
    file_photos.add([r | {"tags": ["fair", *r["tags"] * (n % 2)]} for n, r in enumerate(ROWS)])
    file_photos.add_terms("fair", about="a fair")
    assert [term.scope for term in file_photos.rename_term("fair", "Gala")] == ["blanket"]
    for _ in range(2):
        file_photos.undo()
    assert file_photos.terms("fair") == [Term("fair", len(ROWS), scope="blanket")]


def test_tag_warns_of_a_new_term_that_is_one_slip_from_an_old_one(file_photos, file_db):
    file_photos.add(row("a", "Animals|Tiger", "Trip 2019"), row("b"), row("z"))
    assert "one slip away from 'Animals|Tiger'" in run("tag", "b", "tigre", "--db", file_db).stderr
    assert "slip" not in run("tag", "a", "tigre", "Trip 2018", "lion", "--db", file_db).stderr
    found = json.loads(run("terms", "duplicates", "--db", file_db, "--format", "jsonl").stdout)
    assert found == {"term": "tigre", "into": "Animals|Tiger", "reason": "slip"}


def test_tag_makes_no_rival_of_a_term_without_a_word(file_photos, file_db):
    file_photos.add(row("a", "Animals|Horse", "Places|Paris", "cat"), row("b"))
    assert "new term" not in run("tag", "b", "animals | horse", "--db", file_db).stderr
    assert names(file_photos.add_terms("Animals | Horse")) == tags(file_photos)["b"]
    assert file_photos.untag("b", "Animals | Horse") == 1
    said = run("tag", "b", "horse", "Pets|Cat", "Towns|Paris", "--db", file_db).stderr
    assert "much like 'Animals|Horse'" in said and "much like 'cat'" in said and "Paris" not in said


def test_hints_keep_a_terms_spelling(file_photos):
    file_photos.add(row("a", "Animals|Horse", "Toys|Horse"))
    for ask in file_photos.terms, file_photos.remove_terms, file_photos.mute_terms:
        with pytest.raises(gcapdb.InputError, match="Did you mean 'Horse'"):
            ask("hores")
    with pytest.raises(gcapdb.InputError, match=r"could be 'Animals\|Horse' or 'Toys\|Horse'"):
        file_photos.find(term="horse")


def test_info_and_named_queries_know_the_vocabulary(photos, db):
    photos.add(row("a", "cat"))
    photos.add_terms("heron", "cat")
    photos.rename_term("cat", "Felis")
    assert photos.info()["terms"] == len(photos.terms()) == 2
    assert len(photos.cypher(named="term-images", parameters={"term": "Cat"})) == 1
    assert "Rebuilt 1 image," in run("rebuild", "--db", db).stderr


KEYWORD_LIST = """\
Animals
\tLion
\tTiger
\t\t{Panthera tigris}
\t\t{tigers}
[Places]
\tFöhr
\t\t{Foehr}
\t\tWyk
sunset
"""


@pytest.mark.parametrize(
    "saved",
    [
        KEYWORD_LIST.encode(),
        KEYWORD_LIST.replace("\n", "\r\n\r\n").encode("utf-16"),
        KEYWORD_LIST.replace("\t", "  ").replace("\n", "\r").encode("utf-8-sig"),
    ],
)
def test_a_keyword_list_comes_back_as_it_was_imported(file_photos, file_db, tmp_path, saved):
    file_photos.add(row("a", "tigers"))
    (tmp_path / "keywords.txt").write_bytes(saved)
    for _ in range(2):
        run("terms", "import", tmp_path / "keywords.txt", "--db", file_db)
    assert run("terms", "export", "--db", file_db).stdout == KEYWORD_LIST
    file_photos.add(row("b", "Foehr"))
    assert tags(file_photos) == {"a": ["Animals|Tiger"], "b": ["Places|Föhr"]}
    assert [term.images for term in file_photos.terms()] == [0, 1, 1, 0, 0]
    assert file_photos.check() == []


def test_a_synonym_of_two_keywords_is_an_alias_of_neither(file_photos, tmp_path, caplog):
    file_photos.add(row("a"))
    (tmp_path / "list").write_text("Lion\n\t{big cat}\n\t{Cat}\nTiger\n\t{big cat}\nCat\n")
    assert not any(term.aliases for term in file_photos.import_terms(tmp_path / "list"))
    assert "'big cat', 'cat'" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("fine\n{lost}\n", "line 2: the synonym"),
        ("fine\na\tb\n", "line 2: .* tab"),
        ("fine\n\t{}\n", "line 2: '' cannot be"),
        ("\n", "no keywords"),
    ],
)
def test_a_bad_keyword_list_is_refused_whole(file_photos, tmp_path, text, cause):
    file_photos.add(row("a"))
    (tmp_path / "bad.txt").write_text(text)
    with pytest.raises(gcapdb.InputError, match=rf"bad\.txt.*{cause}"):
        file_photos.import_terms(tmp_path / "bad.txt")
    assert file_photos.terms() == []


def test_export_leaves_out_what_would_be_read_as_something_else(file_photos, caplog):
    file_photos.add(row("a", "[draft]", "{x}", "two\nlines", "fine"))
    assert (file_photos.export_terms(), caplog.text.count("cannot be written")) == ("fine\n", 3)
