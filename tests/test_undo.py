"""Taking back decisions and changes of terms."""

import json
import random
import sqlite3
from contextlib import closing, suppress

import pytest
from made_up import draw, write_sidecar
from test_terms import KEYWORD_LIST, row, run, tags

import gcapdb
from gcapdb.replica.undo_log import Step
from gcapdb.review.api import Api, Request


def state(photos):
    return photos.images(*photos.find()), photos.terms(), photos.export_terms()


def test_any_run_of_changes_is_taken_back_step_by_step_by_another_client(photos, db, tmp_path):
    words = ["cat", "Cat", "cats", "Animals", "Animals|Tiger", "tigers", "People|Ada", "A|B|C", "A"]
    (tmp_path / "list").write_text(KEYWORD_LIST, "utf-8")
    chance = random.Random(0)
    rows = [row(image, *chance.sample(words, 2)) for image in "abcde"]
    photos.add(rows)
    history = []
    for _ in range(20 if "://" in db else 80):
        before, (word, other), image = (
            state(photos),
            chance.sample(words, 2),
            chance.choice("abcde"),
        )
        change, *arguments = chance.choice(
            [
                *[(photos.rename_term, word, other)] * 3,
                *((verb, image, word) for verb in (photos.tag, photos.untag, photos.reject)),
                (photos.decide, {(each, word): "accepted" for each in "abc"}),
                (photos.remove_terms, word),
                (photos.add_terms, word),
                (photos.mute_terms, word),
                (photos.import_terms, tmp_path / "list"),
            ]
        )
        with suppress(gcapdb.InputError):  # the term may not be there
            change(*arguments)
        assert photos.add(rows).unchanged == 5
        history += [before] if state(photos) != before else []
    assert photos.check() == []
    with gcapdb.open(db) as other:
        for before in reversed(history):
            now = state(photos)
            while state(photos) == now:  # a step may have changed only what is not shown
                assert other.undo().left == ()
            assert state(photos) == before
    assert (photos.add(rows).unchanged, photos.check()) == (5, [])


def test_the_command_says_what_it_took_back_and_what_a_sync_gave_since(photos, db):
    photos.add(row("a"), row("b"), row("c"))
    photos.decide({(image, "cat"): "accepted" for image in "abc"})
    photos.add(row("b", "cat"))
    photos.remove("c")
    done = run("undo", "--db", db, "--format", "jsonl")
    said = {"undone": "accept 'cat' on 3 images", "images": 2, "terms": 0, "left": 2}
    assert (json.loads(done.stdout), tags(photos)) == (said, {"a": [], "b": ["cat"]})
    assert "b: 'cat' stays, since a source" in done.stderr and "c: is no longer" in done.stderr
    with pytest.raises(gcapdb.InputError, match="nothing to undo"):
        photos.undo()


def test_undoing_a_merge_parts_the_images_that_came_since_too(file_photos):
    file_photos.add(row("a", "tigers"), row("b", "tiger"))
    file_photos.rename_term("tigers", "tiger")
    file_photos.add(row("c", "tigers"))
    file_photos.undo()
    assert tags(file_photos) == {"a": ["tigers"], "b": ["tiger"], "c": ["tigers"]}


@pytest.fixture
def folder(file_photos, tmp_path):
    for seed, name in enumerate("ab"):
        draw(tmp_path / "album" / f"{name}.png", "red", seed).with_suffix(".txt").write_text("red")
    file_photos.add(tmp_path / "album", features="classic")
    return tmp_path / "album"


@pytest.mark.parametrize("sync_first", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        ("tag", "a.png", "wrong"),
        ("untag", "a.png", "red"),
        ("rename_term", "red", "rot"),
        ("remove_terms", "red"),
    ],
)
def test_an_undo_reaches_sidecars_that_were_written_before_it(
    file_photos, folder, tmp_path, change, sync_first
):
    before = state(file_photos)
    getattr(file_photos, change[0])(*change[1:])
    assert file_photos.write_xmp().sidecars
    file_photos.add(folder)
    assert file_photos.undo().left == ()
    if sync_first:
        file_photos.add(folder)
    file_photos.write_xmp()
    file_photos.add(folder)
    with gcapdb.open(tmp_path / "fresh.gcap") as fresh:
        fresh.add(folder, features="classic")
        assert state(file_photos) == state(fresh) == before


def steps_to_undo(photos):
    return sum(not Step.read(entry).changed_nothing for entry in photos._store.undo_log().values())


def decided(photos):
    return {each["image"]: (each["tags"], each["rejected"]) for each in photos.export()}


def test_undo_of_an_untag_restores_a_tag_that_the_file_gave_by_an_alias(file_photos, folder):
    file_photos.rename_term("red", "rot")
    file_photos.untag("a.png", "red")
    file_photos.write_xmp()
    file_photos.add(folder)
    undone = file_photos.undo()
    assert (undone.action, undone.left) == ("untag 'rot' on 'a.png'", ())
    file_photos.write_xmp()
    file_photos.add(folder)
    assert tags(file_photos) == {"a.png": ["rot"], "b.png": ["rot"]}


@pytest.mark.parametrize("seed", [0, 1, 28, 45, 56, 64])
def test_undo_restores_the_verdicts_whatever_was_written_and_read_since(
    file_photos, tmp_path, seed
):
    photos, chance, words = file_photos, random.Random(seed), ["foo", "bar", "baz", "foo|sub"]
    for number, name in enumerate("ab"):
        path = draw(tmp_path / "album" / f"{name}.png", "red", number)
        if name == "a":
            path.with_suffix(".txt").write_text("\n".join(chance.sample(words, 2)))
        else:
            write_sidecar(path, chance.sample(words, 2))
    photos.add(tmp_path / "album", features="classic")
    history, done = [], []
    for _ in range(60):
        before, (word, other) = decided(photos), chance.sample(words, 2)
        image = chance.choice(["a.png", "b.png"])
        done += chance.choices(
            [
                *[(verb, image, word) for verb in ("tag", "untag", "reject")],
                *[("rename_term", word, other), ("remove_terms", word)],
                *[("write_xmp",), ("add", tmp_path / "album"), ("undo",)],
            ],
            [2, 2, 1, 3, 1, 4, 2, 4],
        )
        verb, *arguments = done[-1]
        try:
            result = getattr(photos, verb)(*arguments)
        except gcapdb.InputError:  # no such term, or nothing to undo
            assert decided(photos) == before
            done.pop()
            continue
        if verb == "undo":
            assert (decided(photos), result.left) == (history.pop(), ()), str(done)
        elif verb in ("write_xmp", "add"):
            assert (decided(photos), result.problems) == (before, ()), str(done)
        elif steps_to_undo(photos) > len(history):
            history.append(before)
    for before in reversed(history):
        assert (photos.undo().left, decided(photos)) == ((), before), str(done)
        if chance.random() < 0.5:
            photos.write_xmp()
            photos.add(tmp_path / "album")


def test_a_keyword_that_a_person_put_in_the_file_since_stays(file_photos, folder):
    file_photos.tag("a.png", "mine")
    (folder / "a.txt").write_text("red\nmine")
    file_photos.add(folder)
    assert [problem.place for problem in file_photos.undo().left] == ["a.png"]
    assert (tags(file_photos)["a.png"], file_photos.write_xmp().sidecars) == (["mine", "red"], {})


def test_undo_follows_images_that_swapped_names(file_photos, folder):
    file_photos.tag("b.png", "cat")
    file_photos.tag("a.png", "cat")
    for old, new in ("a", "x"), ("b", "a"), ("x", "b"):
        (folder / f"{old}.png").rename(folder / f"{new}.png")
    assert file_photos.add(folder).moved == 2
    assert file_photos.undo().images == ("b.png",)
    assert tags(file_photos) == {"a.png": ["cat", "red"], "b.png": ["red"]}


def test_the_log_is_bounded_is_copied_and_passes_over_a_repeat(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("gcapdb.decisions.edit.UNDO_ENTRIES", 3)
    photos.add(row("a"))
    for term in "vwxyy":
        photos.tag("a", term)
    photos.copy(tmp_path / "copy.gcap")
    with gcapdb.open(tmp_path / "copy.gcap") as copy:
        assert [copy.undo().action for _ in "yx"] == ["tag 'y' on 'a'", "tag 'x' on 'a'"]
        with pytest.raises(gcapdb.InputError, match="nothing to undo"):
            copy.undo()
        assert tags(copy) == {"a": ["v", "w"]}


@pytest.mark.parametrize("verdict", ["accepted", "user"])
def test_the_pages_undo_leaves_a_tag_that_a_command_gave_later(file_photos, verdict):
    file_photos.add(row("a"), row("b"))
    page = Api(file_photos)
    decisions = [{"image": image, "term": "cat", "verdict": verdict} for image in "ab"]
    step = Request(**page.decide(Request(decisions=decisions)))
    file_photos.tag("a", "cat", "dog")
    assert page.undo(step) == {"left": ["a: 'cat' stays, since it was tagged later"]}
    assert tags(file_photos) == {"a": ["cat", "dog"], "b": []}
    assert "no longer in the undo log" in page.undo(step)["left"][0]


def test_a_damaged_entry_and_a_clashing_alias_are_found_and_mended(file_photos, file_db):
    file_photos.add(row("a", "cat"))
    file_photos.tag("a", "dog")
    file_photos.tag("a", "owl")
    with closing(sqlite3.connect(file_db)) as by_hand:
        by_hand.executescript(
            "UPDATE undo SET entry = '{' WHERE number = 2;"
            """UPDATE terms SET aliases = '["Cat"]' WHERE key = 'owl'"""
        )
    with pytest.raises(gcapdb.StoreError, match="undo log is damaged"):
        file_photos.undo()
    assert all(what in " ".join(file_photos.check()) for what in ("undo log", "alias"))
    assert file_photos.check(repair=True) == []
    assert file_photos.undo().action == "tag 'dog' on 'a'"
