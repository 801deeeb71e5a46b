"""`rebuild(features=...)`. The oracle is a collection that began with the new features."""

import shutil
from contextlib import closing
from dataclasses import replace
from importlib.resources import files
from threading import Lock

import numpy as np
import pytest
from click.testing import CliRunner
from distributed import LocalCluster
from made_up import COLOURS, Palette, draw
from released import FORMAT_1, restore

import gcapdb
from gcapdb.cli import main
from gcapdb.settings import Settings, preset
from gcapdb.store import open_store
from gcapdb.upkeep.copy import _Copier


@pytest.fixture
def album(tmp_path):
    for n, colour in enumerate([*COLOURS] * 2):
        draw(tmp_path / "album" / f"{n}.png", colour, n).with_suffix(".txt").write_text(colour)
    return tmp_path / "album"


def settings(db):
    with closing(open_store(db)) as store:
        return Settings.from_json(store.header().settings)


def regions(db):
    with closing(open_store(db)) as store:
        return sorted(store.regions(), key=lambda region: region.id)


def records(db):
    with closing(open_store(db)) as store:
        return {i.id: i for i in store.images()}, set(store.terms()), store.undo_log()


def begun_with(album, extractor=None, **options):
    db = album.parent / "oracle.gcap"
    with gcapdb.open(db, extractor=extractor) as photos:
        photos.add(album, **options)
    return db


@pytest.mark.parametrize(
    ("old", "new"), [("classic", "siglip2"), ("siglip2", "dinov2"), ("dinov2", "classic")]
)
def test_a_moved_collection_equals_a_new_one_and_an_open_client_follows(
    photos, db, album, old, new
):
    def decide(collection):
        collection.add({"image": album / "0.png", "facets": {"place": "Rome"}})
        collection.tag("1.png", "mine")
        collection.untag("2.png", "blue")
        collection.add_terms("unused", about="a word")

    photos.add(album, features=old, k=2, options=gcapdb.ReadOptions(ignore=["x*"]))
    decide(photos)
    before, query = records(db), draw(album.parent / "new.png", "red", 9)
    photos.caption(query, method="svdcos", blobs=3)
    assert photos.info()["blobs"] == 3
    with gcapdb.open(db) as other:
        other.rebuild(features=new)
    oracle = begun_with(album, features=new, options=gcapdb.ReadOptions(ignore=["x*"]))
    assert (records(db), regions(db), settings(db)) == (before, regions(oracle), settings(oracle))
    with gcapdb.open(oracle) as fresh:
        decide(fresh)
        fresh.rebuild()
        expected = dict(fresh.caption(query, exact=True))
    assert dict(photos.caption(query, exact=True)) == pytest.approx(expected, rel=1e-4)
    assert (photos.check(), photos.add(album).unchanged) == ([], 6)


def test_the_first_release_moves_to_todays_defaults_and_then_to_siglip2(file_db, tmp_path):
    restore(FORMAT_1, file_db, name="dinov2")
    old, vectors = settings(file_db), regions(file_db)
    with gcapdb.open(file_db) as photos:
        before = photos.export()
        photos.rebuild(features="dinov2")
        kept = "features", "dtype", "lengths", "root", "ignore"
        stored = {name: getattr(old, name) for name in kept}
        assert old != settings(file_db) == replace(preset("default", "dinov2"), **stored)
        assert regions(file_db) == vectors
        for row in before:
            shutil.copy(files("skimage.data") / row["image"], tmp_path)
        photos.add(root=tmp_path)
        photos.rebuild(features="siglip2")
        assert (photos.export(), photos.check()) == (before, [])
        assert photos.similar(text="a cat")


def test_the_paper_preset_stays_and_given_settings_win(file_photos, file_db, album):
    file_photos.add(album, preset="paper", k=5)
    file_photos.rebuild(features="siglip2", restart=0.5)
    oracle = begun_with(album, preset="paper", features="siglip2", restart=0.5)
    assert settings(file_db) == settings(oracle)


@pytest.mark.parametrize(("old", "new"), [("classic", "siglip2"), ("siglip2", "classic")])
def test_own_modalities_keep_their_vectors_and_settings(photos, db, album, old, new):
    photos.add(album, features=old)
    quiet = {"image": "hum", "regions": {"sound": [[0.1, 0.2]], "smell": [[0.3]]}}
    photos.add(quiet, modalities={"sound": {"k": 2, "weight": 3}})
    before, vectors = settings(db), [region.vector.tolist() for region in photos.regions("hum")]
    photos.rebuild(features=new)
    assert [region.vector.tolist() for region in photos.regions("hum")] == vectors
    assert all(settings(db).modality(name) == before.modality(name) for name in ("sound", "smell"))
    assert (settings(db).dtype, photos.check()) == ("<f4", [])


def test_offline_files_are_reported_before_any_weights_are_sought(
    file_photos, file_db, album, monkeypatch
):
    file_photos.add(album, features="classic")
    (album / "1.png").unlink()
    revision = file_photos.revision
    monkeypatch.setenv("GCAPDB_MODEL_DIR", str(album))
    done = CliRunner().invoke(main, ["rebuild", "--features", "siglip2", "--db", file_db])
    assert "1.png: its file is offline" in done.stderr and "--skip-missing" in done.stderr
    assert (done.exit_code, file_photos.revision) == (1, revision)


@pytest.mark.parametrize("back", ["1.png", "elsewhere/moved.png", "2.png"])
def test_a_skipped_image_keeps_its_decisions_and_the_next_add_extracts_it(db, album, back):
    with gcapdb.open(db, extractor=Palette(2)) as photos:
        photos.add(album)
        photos.tag("1.png", "mine")
    away = (album / "1.png").rename(album.parent / "away.png")
    with gcapdb.open(db, extractor=Palette(3)) as photos:
        photos.rebuild(features="palette 3", skip_missing=True)
        assert (photos.regions("1.png"), photos.check()) == ([], [])
        assert photos.caption(album / "0.png").ids[0] == "red"
        if (album / back).exists():
            (album / back).rename(album / "1.png")
        (album / back).parent.mkdir(exist_ok=True)
        away.rename(album / back)
        photos.add(album)
        assert photos.find(term="mine") == [back]
    assert regions(db) == regions(begun_with(album, Palette(3)))


def test_vectors_of_the_old_model_and_broken_files_count_as_missing(photos, album, caplog):
    row = {"image": "row", "tags": ["given"], "regions": {"region": np.ones(30), "sound": [1, 2]}}
    photos.add(album, row, features="classic")
    with pytest.raises(gcapdb.InputError, match="1 image, such as 'row'"):
        photos.rebuild(features="siglip2")
    (album / "0.png").write_text("no picture")
    photos.rebuild(features="siglip2", skip_missing=True)
    assert "0.png: " in caplog.text and photos.regions("0.png") == []
    assert [region.modality for region in photos.regions("row")] == ["sound"]
    assert (photos.find(term="given"), photos.check()) == (["row"], [])


def test_rows_of_a_models_lengths_are_taken_for_its_vectors(file_photos):
    file_photos.add({"image": "row", "regions": {"region": np.ones(384), "scene": np.ones(1536)}})
    with pytest.raises(gcapdb.InputError, match="such as 'row'"):
        file_photos.rebuild(features="siglip2")
    file_photos.rebuild(features="dinov2")
    assert file_photos.info().items() >= {"features": "dinov2", "regions": 2}.items()


def test_an_interrupted_move_answers_as_before_and_extracts_only_the_rest(
    photos, db, album, monkeypatch
):
    # With two threads, the first image might be the last to start.
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})

    def interrupt(calls):
        if calls >= 4:
            raise KeyboardInterrupt

    photos.add(album, features="classic")
    before = photos.revision, photos.caption(album / "0.png")
    with gcapdb.open(db, extractor=Palette(3, interrupt)) as own, pytest.raises(KeyboardInterrupt):
        own.rebuild(features="palette 3")
    assert (photos.revision, photos.caption(album / "0.png")) == before
    with gcapdb.open(db, extractor=(resumed := Palette(3))) as own:
        own.rebuild(features="palette 3")
    assert 0 < len(resumed.calls) < 6
    assert regions(db) == regions(begun_with(album, Palette(3)))


def test_writes_during_the_extraction_are_neither_blocked_nor_lost(photos, db, album):
    first = Lock()

    def meanwhile(_):
        if first.acquire(blocking=False):
            photos.tag("0.png", "mine")
            photos.remove("5.png")
            (album / "5.png").rename(album.parent / "gone.png")
            draw(album / "4.png", "red", 40)
            draw(album / "new.png", "blue", 41)
            photos.add(album)

    photos.add(album, features="classic")
    with gcapdb.open(db, extractor=Palette(3, meanwhile)) as own:
        own.rebuild(features="palette 3")
    assert (photos.find(term="mine"), photos.check()) == (["0.png"], [])
    assert regions(db) == regions(begun_with(album, Palette(3)))


def test_files_that_swapped_names_unseen_end_with_their_own_vectors(file_photos, file_db, album):
    file_photos.add(album, features="classic")
    file_photos.tag("0.png", "mine")
    for old, new in ("0", "spare"), ("1", "0"), ("spare", "1"):
        (album / f"{old}.png").rename(album / f"{new}.png")
    file_photos.rebuild(features="siglip2")
    file_photos.add(album)
    assert file_photos.find(term="mine") == ["1.png"]
    assert regions(file_db) == regions(begun_with(album, features="siglip2"))


def test_an_unfinished_copy_does_not_keep_the_old_vectors(file_photos, file_db, album, monkeypatch):
    file_photos.add(album, features="classic")
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr(_Copier, "finish")
        file_photos.copy(album.parent / "copy.gcap")
    file_photos.rebuild(features="siglip2")
    file_photos.copy(album.parent / "copy.gcap")
    assert regions(album.parent / "copy.gcap") == regions(file_db)


def test_a_cluster_moves_a_collection_off_the_users_extractor(file_db, album):
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as dask,
        gcapdb.open(file_db, extractor=Palette(2)) as photos,
    ):
        photos.add(album)
        photos.rebuild(features="siglip2", scheduler=dask.scheduler_address)
    assert regions(file_db) == regions(begun_with(album, features="siglip2"))


def test_a_move_leaves_what_the_user_tied_to_an_image(neo4j_db, by_hand, album):
    with gcapdb.open(neo4j_db) as photos:
        photos.add(album, features="classic")
        by_hand("MATCH (i:Image {id: '0.png'}) SET i.stars = 5 CREATE (:Owner)-[:TOOK]->(i)")
        photos.rebuild(features="siglip2")
    assert by_hand("MATCH (:Owner)-[:TOOK]->(i) RETURN i.stars")[0][0] == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": "siglip"}, "Did you mean 'siglip2'"),
        ({"features": "siglip2", "k": 0}, "k from 1"),
        ({"skip_missing": True}, "go with `features`"),
    ],
)
def test_bad_arguments_change_nothing(file_photos, album, arguments, message):
    file_photos.add(album, features="classic")
    revision = file_photos.revision
    with pytest.raises(gcapdb.InputError, match=message):
        file_photos.rebuild(**arguments)
    assert file_photos.revision == revision
