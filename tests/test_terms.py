"""The vocabulary: what is recorded about terms, and the commands that change it."""

import json

import pytest
from click.testing import CliRunner
from made_up import random_rows

import gcapdb
from gcapdb import Term
from gcapdb.cli import main
from gcapdb.replica.writer import writing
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
            put(photos, TermRecord("t3", scope="blanket"), TermRecord("new", added=True))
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
