"""Long jobs beside other clients, which act from inside an extractor or a generator of rows."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from made_up import Palette, photo, random_rows
from PIL import Image

import gcapdb
from gcapdb import adding, write_back
from gcapdb.store import open_store, protocol, sqlite
from gcapdb.upkeep import check


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    """A client that meets a held lock fails at once."""
    monkeypatch.setattr(protocol, "WRITER_WAIT", 0)


@pytest.fixture
def other(db):
    with gcapdb.open(db, extractor=Palette(2)) as collection:
        yield collection


@pytest.fixture
def album(tmp_path, other):
    """Three stored photos, each with a keyword."""
    for n in range(3):
        photo(tmp_path / "album" / f"{n}.jpg", n, "old")
    other.add(tmp_path / "album")
    return tmp_path / "album"


def add_during(db, meanwhile, *sources, **options):
    """`meanwhile` runs inside the first extraction. Returns the result and the extractions."""
    extractor = Palette(2, before=once(lambda _: meanwhile()))
    with gcapdb.open(db, extractor=extractor) as photos:
        return photos.add(*sources, **options), len(extractor.calls)


def once(action):
    """Also when several threads extract."""
    first = threading.Lock()

    def act(*arguments):
        if first.acquire(blocking=False):
            action(*arguments)

    return act


def no_rows(action):
    """A source that acts once those before it have been read."""
    action()
    yield from ()


def tags(photos):
    return {row["image"]: row["tags"] for row in photos.export()}


def verdicts(photos, id_):
    [image] = photos._replica.store.images([id_])
    return dict(image.verdicts)


def after_each_turn(photos, monkeypatch, action):
    """Calls `action` whenever this client has let go of the lock."""
    writing = photos._replica.store.writing

    @contextmanager
    def watched():
        with writing():
            yield
        action()

    monkeypatch.setattr(photos._replica.store, "writing", watched)


def test_decisions_made_during_extraction_survive_the_commit(db, album, other):
    other.tag("2.jpg", "mistake")

    def decide():
        other.undo()
        other.tag("0.jpg", "mine")
        other.untag("1.jpg", "old")
        other.rename_term("old", "new")

    photo(album / "3.jpg", 3, "old")
    added, _ = add_during(db, decide, album, reread=True)
    assert (added.added, added.updated) == (1, 3)
    assert tags(other) == {
        "0.jpg": ["mine", "new"],
        "1.jpg": [],
        "2.jpg": ["new"],
        "3.jpg": ["new"],
    }
    assert other.check() == []


def test_a_decision_succeeds_between_the_batches_of_a_first_add(photos, db):
    def rows():
        yield from random_rows(250)
        with gcapdb.open(db) as second:
            second.tag("i000", "mine")
        yield from random_rows(20, prefix="j")

    assert photos.add(rows()).added == 270
    assert "mine" in tags(photos)["i000"]


def test_a_moved_photo_takes_along_a_tag_that_it_got_meanwhile(db, album, other):
    (album / "0.jpg").rename(album / "moved.jpg")
    photo(album / "3.jpg", 3)
    added, _ = add_during(db, lambda: other.tag("0.jpg", "mine"), album)
    assert (added.moved, tags(other)["moved.jpg"]) == (1, ["mine", "old"])


def test_swapped_photos_that_wait_for_the_end_keep_a_tag_made_meanwhile(db, album, other):
    for old, new in ("0.jpg", "x"), ("1.jpg", "0.jpg"), ("x", "1.jpg"):
        (album / old).rename(album / new)
    photo(album / "3.jpg", 3)
    added, extractions = add_during(db, lambda: other.tag("0.jpg", "mine"), album)
    assert (added.moved, extractions) == (2, 1)
    assert (tags(other)["0.jpg"], tags(other)["1.jpg"]) == (["old"], ["mine", "old"])


@pytest.mark.parametrize("when", ["scan", "extraction"])
def test_keywords_read_before_a_write_xmp_are_not_taken_for_deleted(db, album, other, when):
    other.tag("0.jpg", "first")
    other.write_xmp()

    def write():
        other.tag("0.jpg", "second")
        assert list(other.write_xmp().sidecars) == ["0.jpg"]

    if when == "scan":
        add_during(db, lambda: None, album, no_rows(write))
    else:
        _, extractions = add_during(db, write, album, reread=True)
        assert extractions == 3
    assert verdicts(other, "0.jpg") == {"old": "file", "first": "user", "second": "user"}
    assert other.add(album).unchanged == 3


def test_an_image_removed_meanwhile_comes_back_whole_and_without_its_decisions(db, album, other):
    other.tag("0.jpg", "mine")
    (album / "0.jpg").rename(album / "moved.jpg")
    photo(album / "3.jpg", 3)
    added, extractions = add_during(db, lambda: other.remove("0.jpg"), album)
    assert (added.added, added.unchanged, extractions) == (2, 2, 2)
    assert (tags(other)["moved.jpg"], len(other.regions("moved.jpg"))) == (["old"], 1)
    assert other.check() == []


def test_a_second_add_of_the_same_folder_may_finish_first(db, other, tmp_path):
    for n in range(3):
        photo(tmp_path / "album" / f"{n}.jpg", n)

    def overtake():
        other.add(tmp_path / "album")
        other.tag("0.jpg", "mine")

    added, extractions = add_during(db, overtake, tmp_path / "album")
    assert (added.added, added.unchanged, extractions) == (0, 3, 3)
    assert (tags(other)["0.jpg"], other.info()["regions"], other.check()) == (["mine"], 3, [])


def test_of_two_first_adds_the_one_that_commits_first_sets_the_root(db, other, tmp_path):
    slow, quick = (photo(tmp_path / name / "0.jpg", n, name) for n, name in enumerate("ab"))
    add_during(db, lambda: other.add(quick.parent), slow.parent)
    assert tags(other) == {"0.jpg": ["b"], str(slow): ["a"]}
    assert other.add(slow.parent, quick.parent).unchanged == 2


def test_two_first_adds_never_mix_features(db, tmp_path):
    def overtake():
        with gcapdb.open(db, extractor=Palette(3)) as second:
            second.add(photo(tmp_path / "b.jpg", 1))

    with pytest.raises(gcapdb.InputError, match="has the features 'palette 3', not 'palette 2'"):
        add_during(db, overtake, photo(tmp_path / "a.jpg", 0))
    with gcapdb.open(db) as photos:
        assert list(tags(photos)) == ["b.jpg"]


def test_a_length_that_another_add_has_fixed_meanwhile_holds(db, album, other):
    def row(name, length):
        return {"image": name, "regions": {"sound": [[1.0] * length]}}

    batch = [{"id": "pixels", "image": Image.new("RGB", (8, 8))}, row("late", 2)]
    added, _ = add_during(db, lambda: other.add(row("early", 5)), batch)
    assert (added.added, other.check()) == (1, [])
    assert "has 2 numbers, and this collection's have 5" in added.problems[0].cause


def test_settings_changed_meanwhile_are_merged_with_those_of_the_add(db, album, other):
    photo(album / "3.jpg", 3)
    options = gcapdb.ReadOptions(ignore=("junk",))
    add_during(db, lambda: other.rebuild(restart=0.5), album, options=options)
    settings = other._replica.settings()
    assert (settings.restart, settings.ignore, len(tags(other))) == (0.5, ["junk"], 4)


def test_an_add_stops_when_the_collection_moves_to_other_features(db, album, other):
    def move():
        with gcapdb.open(db, extractor=Palette(3)) as second:
            second.rebuild(features="palette 3")

    photo(album / "3.jpg", 3)
    with pytest.raises(gcapdb.StoreError, match="moved the collection to the features 'palette 3'"):
        add_during(db, move, album)
    assert (len(tags(other)), other.check()) == (3, [])


def test_a_sync_that_finds_nothing_new_takes_no_lock(db, album, other):
    other.add(rows := random_rows(5))
    with closing(open_store(db)) as store, store.writing():
        assert other.add(album, rows, prune=True).unchanged == 8


def test_prune_spares_a_file_that_is_back_and_keeps_a_late_decision(album, other, monkeypatch):
    for n in 0, 1:
        (album / f"{n}.jpg").rename(album.parent / f"{n}.jpg")
    prune = adding.Missing.prune

    def late(self):
        (album.parent / "0.jpg").rename(album / "0.jpg")
        other.tag("1.jpg", "mine")
        return prune(self)

    with monkeypatch.context() as patch:
        patch.setattr(adding.Missing, "prune", late)
        assert other.add(album, prune=True).missing == ("1.jpg",)
    (album.parent / "1.jpg").rename(album / "1.jpg")
    assert other.add(album).added == 1
    assert tags(other)["1.jpg"] == ["mine", "old"]


def test_write_xmp_writes_a_decision_made_between_its_batches(db, album, other, monkeypatch):
    monkeypatch.setattr(write_back, "FILES_PER_TURN", 1)
    other.tag(album, "mine")
    with gcapdb.open(db) as photos:
        after_each_turn(photos, monkeypatch, once(lambda: other.tag("2.jpg", "late")))
        photos.write_xmp()
    assert "late" in next(album.glob("2*.xmp")).read_text()
    assert tags(other)["2.jpg"] == ["late", "mine", "old"]


def test_remove_lets_go_between_batches_and_a_rerun_finishes_it(photos, db, monkeypatch):
    monkeypatch.setattr(adding, "IMAGES_PER_COMMIT", 2)
    photos.add(random_rows(8))
    names = [f"i00{n}" for n in range(6)]

    def decide_and_interrupt():
        photos.tag("i007", "mine")
        raise KeyboardInterrupt

    with gcapdb.open(db) as killed, pytest.raises(KeyboardInterrupt):
        after_each_turn(killed, monkeypatch, decide_and_interrupt)
        killed.remove(*names)
    assert len(tags(photos)) == 6
    with pytest.raises(gcapdb.InputError, match="'typo' is not an image"):
        photos.remove(*names, "typo")
    assert list(tags(photos)) == ["i006", "i007"]


def test_rebuild_looks_for_damage_with_no_lock(photos, db, monkeypatch):
    photos.add(random_rows(5))
    with gcapdb.open(db) as second:
        usable, decide = check._is_usable, once(lambda: second.tag("i000", "mine"))
        monkeypatch.setattr(check, "_is_usable", lambda *given: decide() or usable(*given))
        photos.rebuild()
    assert "mine" in tags(photos)["i000"]


def waiters(db, store):
    if "://" in db:
        return store.cypher("MATCH (c:Collection) RETURN size(c.queue) AS n", {}, 60)[0]["n"] or 0
    return len(list(Path(db).parent.glob(".*-queue/*")))


def test_waiting_writers_go_in_order_and_before_the_one_that_just_let_go(photos, db, monkeypatch):
    photos.add(random_rows(2))
    monkeypatch.setattr(protocol, "WRITER_WAIT", 60)
    order = []

    def write(name):
        with closing(open_store(db)) as own, own.writing():
            order.append(name)

    with closing(open_store(db)) as store, ThreadPoolExecutor(3) as pool:
        with store.writing():
            for n in range(3):
                waiting = pool.submit(write, n)
                while waiters(db, store) <= n and not waiting.done():
                    time.sleep(0.005)
        with store.writing():
            order.append("again")
        assert (order, waiters(db, store)) == ([0, 1, 2, "again"], 0)


def test_a_killed_waiter_loses_its_place(file_photos, file_db, monkeypatch):
    file_photos.add(random_rows(2))
    queue = Path(file_db).with_name(".photos.gcap-queue")
    queue.mkdir()
    (queue / "0-killed").touch()
    with pytest.raises(gcapdb.StoreError, match="another writer"):
        file_photos.tag("i000", "mine")
    monkeypatch.setattr(sqlite.connection, "TICKET_LIFE", 0)
    file_photos.tag("i000", "mine")
    assert not queue.exists()


def test_a_killed_waiter_loses_its_place_on_neo4j(neo4j_db, by_hand):
    with gcapdb.open(neo4j_db) as photos:
        photos.add(random_rows(2))
        enqueue = "MATCH (c:Collection) SET c.queue = ['killed ' + toString(timestamp() + $ms)]"
        by_hand(enqueue, ms=60_000)
        with pytest.raises(gcapdb.StoreError, match="another writer"):
            photos.tag("i000", "mine")
        by_hand(enqueue, ms=-1)
        assert photos.tag("i000", "mine") == 1


def test_identical_files_keep_their_decisions_over_many_commits(tmp_path, monkeypatch):
    monkeypatch.setattr(adding, "IMAGES_PER_COMMIT", 10)
    folder, count = tmp_path / "album", 50
    for n in range(count):
        photo(folder / "a" / f"{n}.jpg", 0)
    with gcapdb.open(folder / "c.gcap", extractor=Palette(2)) as photos:
        assert photos.add(folder).added == count
        photos.decide({(f"a/{n}.jpg", "mine"): "user" for n in range(1, count)})
        (folder / "a").rename(folder / "b")
        assert photos.add(folder).moved == count
        for n in range(1, count):
            (folder / "b" / f"{n}.jpg").unlink()
        assert photos.add(folder, prune=True).removed == count - 1
        assert verdicts(photos, "b/0.jpg") == {"mine": "user"}
