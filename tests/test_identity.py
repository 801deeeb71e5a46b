"""A decision belongs to a picture: what happens to files loses none, and misplaces none."""

import os
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from made_up import Palette, photo, pixels, rate
from PIL import Image, ImageEnhance
from raw_files import dng

import gcapdb
from gcapdb.cli import main
from gcapdb.review.api import Api, Request
from gcapdb.store import open_store
from gcapdb.store.protocol import Change, FileFacts

NOON, LATER = "2024:05:01 12:00:00", "2024:05:01 12:00:01"


@pytest.fixture
def extractor():
    return Palette(2)


@pytest.fixture
def lib(tmp_path):
    for seed, name in enumerate(["a.jpg", "b.jpg", "trip/c.jpg", "trip/d.jpg"]):
        photo(tmp_path / "lib" / name, seed, keyword="lake")
    return tmp_path / "lib"


@pytest.fixture
def album(db, extractor, lib):
    with gcapdb.open(db, extractor=extractor) as photos:
        photos.add(lib)
        for name in "a.jpg", "trip/c.jpg":
            photos.tag(name, "mine")
            photos.untag(name, "lake")
        extractor.calls.clear()
        yield photos
        assert photos.check() == []


def tags(photos):
    return {row["image"]: row["tags"] for row in photos.export()}


def swap(one, other):
    spare = one.rename(one.with_name("spare"))
    other.rename(one)
    spare.rename(other)


# Drives that come and go


@pytest.mark.parametrize("left", ["empty folder", "dangling link"])
def test_prune_spares_an_unmounted_drive_and_says_so(album, lib, left):
    (lib / "trip").rename(lib.with_name("drive"))
    (lib / "trip").mkdir() if left == "empty folder" else (lib / "trip").symlink_to("nowhere")
    (lib / "b.jpg").unlink()
    done = album.add(lib, prune=True)
    assert (done.missing, done.removed) == (("b.jpg",), 1)
    assert [problem.place for problem in done.problems] == [str(lib / "trip")]
    assert tags(album)["trip/c.jpg"] == ["mine"]


def test_prune_spares_the_listed_photos_of_an_unmounted_drive(file_db, lib):
    (lib / "list.csv").write_text("image,tags\na.jpg,x\ntrip/c.jpg,y\n")
    add = ["add", str(lib / "list.csv"), "--db", file_db, "--features", "classic", "--prune"]
    assert CliRunner().invoke(main, add).exit_code == 0
    (lib / "trip").rename(lib.with_name("drive"))
    done = CliRunner().invoke(main, add)
    assert (done.exit_code, "mounted" in done.output) == (1, True)
    with gcapdb.open(file_db) as photos:
        assert tags(photos)["trip/c.jpg"] == ["y"]


def test_files_that_were_moved_out_of_a_folder_are_not_taken_for_offline(album, lib):
    for name in "c.jpg", "d.jpg":
        (lib / "trip" / name).rename(lib / name)
    done = album.add(lib, prune=True)
    assert (done.moved, done.problems, tags(album)["c.jpg"]) == (2, (), ["mine"])


@pytest.mark.parametrize("mount_point", [True, False])
def test_a_copy_made_while_the_original_is_offline_takes_nothing_from_it(album, lib, mount_point):
    drive = (lib / "trip").rename(lib.with_name("drive"))
    if mount_point:
        (lib / "trip").mkdir()
    shutil.copy2(drive / "c.jpg", lib / "copy.jpg")
    album.add(lib)
    drive.rename(lib / "trip")
    album.add(lib)
    assert tags(album)["trip/c.jpg"] == tags(album)["copy.jpg"] == ["mine"]


def test_a_pruned_picture_returns_with_its_decisions_in_a_copy_too(album, extractor, lib, tmp_path):
    (lib / "list.csv").write_text("image,tags\na.jpg,listed\n")
    album.add(lib / "list.csv")
    away = (lib / "a.jpg").rename(tmp_path / "away.jpg")
    assert album.add(lib, prune=True).removed == 1
    album.rename_term("lake", "pond")
    album.copy(tmp_path / "copy.gcap")
    rate(away.rename(lib / "back.jpg"), 5)
    with gcapdb.open(tmp_path / "copy.gcap", extractor=extractor) as copy:
        for photos in album, copy:
            photos.add(lib)
            assert tags(photos)["back.jpg"] == ["listed", "mine"]


def test_check_finds_a_damaged_entry_of_the_archive(album, db):
    with closing(open_store(db)) as store, store.writing():
        store.commit(Change(replace(store.header(), revision="next"), archive={"key": "{"}))
    assert album.check() == ["1 entries of the archive are damaged"]
    assert album.check(repair=True) == []


# Edits and copies


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_new_metadata_and_a_new_name_make_no_new_image(file_db, extractor, tmp_path, suffix):
    path = photo(tmp_path / "lib" / f"a{suffix}", 1)
    with gcapdb.open(file_db, extractor=extractor) as photos:
        photos.add(path.parent)
        photos.tag(path, "mine")
        photo(path, 1, taken=NOON).rename(path.with_stem("b"))
        done = photos.add(path.parent, prune=True)
        assert (done.moved, len(extractor.calls), tags(photos)) == (1, 1, {f"b{suffix}": ["mine"]})
        photo(path.with_stem("b"), 1, orientation=6)
        photos.add(path.parent)
        (row,) = photos.export()
        assert (row["tags"], row["width"], len(extractor.calls)) == (["mine"], 48, 2)


def test_every_deleted_copy_hands_on_its_decisions_and_list_tags(album, lib):
    (lib / "list.csv").write_text("image,tags\ntrip/c.jpg,listed\n")
    for name in "second", "third":
        shutil.copytree(lib / "trip", lib / name)
    album.add(lib, lib / "list.csv")
    album.tag("second/c.jpg", "also")
    for name in "trip", "second":
        shutil.rmtree(lib / name)
    assert album.add(lib, prune=True).removed == 4
    assert tags(album)["third/c.jpg"] == ["also", "listed", "mine"]


@pytest.mark.parametrize(
    ("times", "edit", "kept"),
    [
        ((None, None), lambda image: ImageEnhance.Contrast(image).enhance(1.5), True),
        ((None, None), lambda image: image.convert("L").crop((6, 0, 58, 48)), True),
        ((NOON, NOON), lambda image: image.crop((0, 0, 20, 20)), True),
        ((NOON, LATER), lambda image: ImageEnhance.Contrast(image).enhance(1.1), False),
        ((None, None), lambda image: Image.fromarray(pixels(50)), False),
    ],
    ids=["retouched", "grey and cropped", "tight crop", "next frame", "another photo"],
)
def test_other_pixels_under_one_name(file_db, extractor, tmp_path, times, edit, kept):
    path = photo(tmp_path / "lib" / "a.jpg", 1, taken=times[0])
    with gcapdb.open(file_db, extractor=extractor) as photos:
        photos.add(path.parent)
        photos.tag(path, "mine")
        original = path.read_bytes()
        photo(path, edit(Image.fromarray(pixels(1))), taken=times[1])
        photos.add(path.parent)
        path.with_stem("original").write_bytes(original)
        photos.add(path.parent)
        assert tags(photos) == {"a.jpg": ["mine"] * kept, "original.jpg": ["mine"]}


def to_format_1(db):
    with closing(open_store(db)) as store, store.writing():
        old = [
            replace(i, facts=FileFacts(*list(vars(i.facts).values())[:6])) for i in store.images()
        ]
        store.commit(Change(replace(store.header(), revision="next"), images=old))


def test_records_of_format_1_gain_a_fingerprint_without_extraction(album, db, extractor, lib):
    to_format_1(db)
    rate(lib / "trip/c.jpg", 3)  # too early for a fingerprint, so its vectors must tell
    assert (album.add(lib).unchanged, len(extractor.calls)) == (3, 1)
    rate((lib / "a.jpg").rename(lib / "new.jpg"), 5)
    assert (album.add(lib, prune=True).moved, len(extractor.calls)) == (1, 1)
    assert tags(album)["new.jpg"] == tags(album)["trip/c.jpg"] == ["mine"]


@pytest.mark.parametrize("prune", [False, True])
def test_a_record_of_format_1_follows_a_rated_and_renamed_file(album, db, lib, prune):
    to_format_1(db)
    rate((lib / "a.jpg").rename(lib / "new.jpg"), 5)
    (lib / "trip/c.jpg").unlink()
    photo(lib / "other.jpg", 50)
    done = album.add(lib, prune=prune)
    assert (done.added, done.moved, done.missing) == (1, 1, ("trip/c.jpg",))
    assert (tags(album)["new.jpg"], tags(album)["other.jpg"]) == (["mine"], [])
    assert "a.jpg" not in tags(album)


# The wrong photo


@pytest.mark.parametrize("mounted_at", ["first", "second"])
def test_a_second_drive_with_the_same_names_and_sizes(file_db, extractor, tmp_path, mounted_at):
    def fill(folder, seed):
        for n in range(3):
            os.utime(photo(tmp_path / folder / f"{n}.bmp", seed + n), (1e9, 1e9))
        return tmp_path / folder

    with gcapdb.open(file_db, extractor=extractor) as photos:
        photos.add(first := fill("first", 0))
        photos.tag("0.bmp", "mine")
        away = first.rename(tmp_path / "away")
        photos.add(second := fill(mounted_at, 10))
        assert photos.find(name="0.bmp", only="untagged") != []
        assert photos.info()["root"] == str(first)
        shutil.rmtree(second)
        photos.add(away.rename(first))
        assert tags(photos)["0.bmp"] == ["mine"]


def test_write_xmp_does_not_write_for_a_picture_that_has_another_name_by_now(album, lib):
    swap(lib / "a.jpg", lib / "b.jpg")
    assert [problem.place for problem in album.write_xmp().problems] == ["a.jpg"]
    assert not (lib / "a.jpg.xmp").exists()
    album.add(lib)
    assert (tags(album)["a.jpg"], tags(album)["b.jpg"]) == (["lake"], ["mine"])


@pytest.mark.parametrize("synced_between", [False, True])
def test_a_new_photo_takes_nothing_from_its_name_or_the_old_sidecar(album, lib, synced_between):
    album.tag("a.jpg", "lake")
    album.write_xmp()
    away = (lib / "a.jpg").rename(lib.with_name("archived.jpg"))
    if synced_between:
        album.add(lib, prune=True)
    photo(lib / "a.jpg", 50)
    album.add(lib)
    away.rename(lib / "old.jpg")
    album.add(lib)
    assert (tags(album)["a.jpg"], tags(album)["old.jpg"]) == ([], ["lake", "mine"])


def test_a_moved_library_is_found_from_a_subfolder(album, lib):
    before, moved = tags(album), lib.rename(lib.with_name("moved"))
    album.add(moved / "trip")
    album.add(moved)
    assert tags(album) == before


def test_a_subfolder_that_was_added_before_the_root_moved_is_stored_once(album, lib):
    before, copy = tags(album), shutil.copytree(lib, lib.with_name("copy"))
    album.add(copy / "trip")
    album.tag(copy / "trip/d.jpg", "new")
    album.add(copy, root=copy)
    assert tags(album) == before | {"trip/d.jpg": ["lake", "new"]}


# Untagged terms


@pytest.mark.parametrize("event", ["renamed", "sidecar deleted"])
def test_an_untag_outlives_the_sidecar(album, lib, event):
    album.write_xmp()
    if event == "renamed":
        (lib / "a.jpg").rename(lib / "0.jpg")
    else:
        (lib / "a.jpg.xmp").unlink()
    album.add(lib)
    assert album.export()[0]["tags"] == ["mine"]


def test_an_untag_outlives_ignoring_the_term(album, lib):
    for pattern in "lake", "":
        album.add(lib, options=gcapdb.ReadOptions(ignore=(pattern,)))
    assert (tags(album)["a.jpg"], tags(album)["b.jpg"]) == (["mine"], ["lake"])


# Rows for stored photos


def test_a_row_adds_a_modality_to_a_photo(album, db, lib):
    def regions(photos, name):
        return {region.modality: region.vector.tolist() for region in photos.regions(name)}

    before, row = regions(album, "a.jpg"), {"image": "a.jpg", "regions": {"gps": [[1, 2]]}}
    assert (album.add(row).updated, album.add(row).unchanged) == (1, 1)
    assert regions(album, "a.jpg") == before | {"gps": [1, 2]}
    assert album.images("a.jpg")["a.jpg"].path == str(lib / "a.jpg")
    photo(lib / "a.jpg", Image.fromarray(pixels(0) // 2))
    album.add(lib)
    assert regions(album, "a.jpg")["palette"] != before["palette"]
    with gcapdb.open(db, extractor=Palette(3)) as other:
        other.rebuild(features="palette 3")
        after = regions(other, "a.jpg")
    assert (after["gps"], len(after["palette"])) == ([1, 2], 27)


# RAW+JPEG pairs


def raw(path, seed):
    path.write_bytes(dng(pixels(seed), pixels(seed)))


def pairs(album):
    """By the file that is reviewed, the one that follows it."""
    return dict(
        stack for id_ in album.find(pairs=False) for stack in album.stacks(id_) if stack[1:]
    )


def test_a_pair_is_extracted_once_and_shares_decisions(album, extractor, lib):
    photo(lib / "new.JPG", 9)
    for name, seed in ("new.DNG", 9), ("a.dng", 0), ("b.dng", 50):
        raw(lib / name, seed)
    assert (album.add(lib).added, len(extractor.calls)) == (4, 2)
    assert pairs(album) == {"a.jpg": "a.dng", "new.JPG": "new.DNG"}
    assert album.images("a.dng")["a.dng"].verdicts == {"mine": "user", "lake": "rejected"}
    album.tag("new.DNG", "one", "two")
    album.untag("new.JPG", "one")
    album.tag("b.jpg", "alone")
    assert (tags(album)["new.JPG"], tags(album)["new.DNG"]) == (["two"], ["two"])
    assert tags(album)["b.dng"] == []
    assert {"new.JPG", "new.DNG"} <= album.write_xmp().sidecars.keys()
    album.undo()
    assert album.undo().images == ("new.DNG", "new.JPG")
    for _ in range(4):
        album.undo()
    assert album.undo().images == ("a.dng", "a.jpg")  # decided before they were a pair


def test_a_pair_follows_a_rename_and_ends_when_one_is_replaced(album, lib):
    raw(lib / "a.dng", 0)
    album.add(lib)
    for suffix in ".jpg", ".dng":
        (lib / f"a{suffix}").rename(lib / f"z{suffix}")
    album.add(lib)
    assert pairs(album) == {"z.jpg": "z.dng"}
    photo(lib / "z.jpg", 50)
    album.add(lib)
    album.tag("z.dng", "more")
    assert (pairs(album), tags(album)["z.jpg"]) == ({}, [])


def test_a_pair_is_reviewed_once(file_db, extractor, tmp_path):
    for n in range(48):
        tinted = pixels(n) // 3 + np.roll(np.uint8([150, 0, 0]), n)
        keyword = ("red", "green", "blue")[n % 3] if n < 42 else None
        path = photo(tmp_path / "lib" / f"{n:02}.jpg", Image.fromarray(tinted), keyword=keyword)
        if n > 38:
            path.with_suffix(".dng").write_bytes(dng(tinted, tinted))
    with gcapdb.open(file_db, extractor=extractor) as photos:
        photos.add(tmp_path / "lib")
        photos.tag("40.dng", "red")
        suggested = [each.image for each in photos.suggest(only="untagged", min_confidence=0.1)]
        assert [id_ for id_ in suggested if id_ >= "42"] == [f"{n}.jpg" for n in range(42, 48)]
        assert photos.suggest("47.dng", min_confidence=0.1)[0].image == "47.dng"
        doubted = [d.image for d in photos.audit(top=100) if d.term == "red" and "40" in d.image]
        assert doubted == ["40.jpg"]
        assert Api(photos).images(Request())["ids"] == [f"{n:02}.jpg" for n in range(48)]
        assert {"47.jpg", "47.dng"} <= photos.write_xmp(min_confidence=0.1).sidecars.keys()
