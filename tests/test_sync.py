import os
import shutil

import numpy as np
import pytest
from made_up import COLOURS, draw, random_rows, write_rows
from PIL import Image

import gcapdb


class MeanColour:
    """A user's own extractor, which counts its calls."""

    name, side = "mean colour", 8

    def __init__(self):
        self.calls = []

    def extract(self, image):
        self.calls.append(image.size)
        return [gcapdb.Region(np.asarray(image).mean(axis=(0, 1)), "colour", (0, 0, 1, 1))]


@pytest.fixture
def extractor():
    return MeanColour()


@pytest.fixture
def folder(tmp_path):
    for seed, colour in enumerate([*COLOURS] * 2):
        path = draw(tmp_path / "album" / f"{colour}{seed // 3}.png", colour, seed)
        path.with_suffix(".txt").write_text(colour)
    return tmp_path / "album"


@pytest.fixture
def album(db, extractor, folder):
    with gcapdb.open(db, extractor=extractor) as photos:
        assert photos.add(folder).added == 6
        extractor.calls.clear()
        yield photos
        assert photos.check() == []


def tags(photos):
    return {row["image"]: row["tags"] for row in photos.export()}


def test_an_own_extractor_captions_and_is_never_mixed_with_another(album, db, folder, tmp_path):
    new = draw(tmp_path / "new.png", "green", 50)
    assert album.caption(new).ids[0] == "green"
    with gcapdb.open(db) as without:
        with pytest.raises(gcapdb.InputError, match="'mean colour' is not a built-in"):
            without.caption(new)
        with pytest.raises(gcapdb.InputError, match="keeps its settings"):
            without.add(new, features="classic")


def test_adding_again_changes_nothing_and_decodes_nothing(album, extractor, folder):
    revision = album._store.header().revision
    assert album.add(folder).unchanged == 6
    assert album._store.header().revision == revision
    os.utime(folder / "red0.png", (1, 1))
    assert album.add(folder).updated == 1
    assert extractor.calls == []


def test_changed_keywords_are_followed_and_decisions_survive(album, extractor, folder):
    album.tag("red0.png", "mine")
    album.untag(folder / "green0.png", "GREEN")
    (folder / "red0.txt").write_text("crimson")
    album.add(folder)
    assert (tags(album)["red0.png"], tags(album)["green0.png"]) == (["crimson", "mine"], [])
    assert extractor.calls == []


def test_a_keyword_newly_given_in_the_file_overrules_a_rejection(album, folder):
    album.reject("red0.png", "blue")
    (folder / "red0.txt").write_text("red\nblue")
    album.add(folder)
    assert tags(album)["red0.png"] == ["blue", "red"]


def test_changed_pixels_are_extracted_again(album, extractor, folder):
    album.tag("red0.png", "mine")
    with Image.open(folder / "red0.png") as image:
        image.point(lambda level: level // 2).save(folder / "red0.png")
    assert (album.add(folder).updated, len(extractor.calls)) == (1, 1)
    assert album.regions("red0.png")[0].vector[0] < 128
    assert "mine" in tags(album)["red0.png"]


def test_a_moved_file_keeps_its_tags_and_a_copy_is_a_new_image(album, extractor, folder):
    album.tag("red0.png", "mine")
    (folder / "sub").mkdir()
    for name in "red0.png", "red0.txt":
        (folder / name).rename(folder / "sub" / name)
    shutil.copy(folder / "blue0.png", folder / "twin.png")
    done = album.add(folder)
    assert (done.moved, done.added, done.missing, len(extractor.calls)) == (1, 1, (), 1)
    assert tags(album)["sub/red0.png"] == ["mine", "red"]
    assert "red0.png" not in tags(album)
    assert {(row["width"], row["height"]) for row in album.export()} == {(64, 48)}


def test_the_root_can_be_told_where_the_folder_went(album, extractor, folder):
    before, moved = tags(album), folder.rename(folder.with_name("elsewhere"))
    assert album.add(moved, root=moved).missing == ()
    assert (tags(album), extractor.calls) == (before, [])


def test_missing_files_are_reported_and_go_only_on_request(album, folder):
    (folder / "red0.png").unlink()
    assert album.add(folder).missing == ("red0.png",)
    assert "red0.png" in tags(album)
    assert album.add(folder, prune=True).removed == 1
    assert "red0.png" not in tags(album)


def test_a_folder_that_is_not_mounted_prunes_nothing(album, folder):
    shutil.rmtree(folder)
    done = album.add(folder, prune=True)
    assert (done.removed, len(done.problems), len(tags(album))) == (0, 1, 6)


def test_renumbered_files_keep_their_own_tags(album, extractor, folder):
    album.tag("red0.png", "first")
    album.tag("red1.png", "second")
    (folder / "red1.png").rename(folder / "a.png")
    (folder / "red0.png").rename(folder / "red1.png")
    draw(folder / "red0.png", "red", 77)
    done = album.add(folder)
    assert (done.moved, done.added, done.missing, len(extractor.calls)) == (2, 1, (), 1)
    found = [tags(album)[name] for name in ("red0.png", "red1.png", "a.png")]
    assert found == [["red"], ["first", "red"], ["second"]]


def test_a_renamed_root_is_found_and_a_wrong_one_refused(album, folder):
    other = draw(folder.with_name("other") / "red0.png", "blue", 77).parent
    with pytest.raises(gcapdb.InputError, match="have not moved here"):
        album.add(other, root=other)
    before = tags(album)
    album.add(folder.rename(folder.with_name("renamed")))
    assert tags(album) == before


def test_pruning_spares_an_empty_mount_point_and_hands_tags_to_a_copy(album, folder):
    album.tag("red0.png", "mine")
    shutil.copy(folder / "red0.png", folder / "copy.png")
    album.add(folder)
    (folder / "red0.png").unlink()
    assert (album.add(folder, prune=True).removed, tags(album)["copy.png"]) == (1, ["mine"])
    shutil.rmtree(folder)
    folder.mkdir()
    assert album.add(folder, prune=True).removed == 0


def test_our_own_sidecar_does_not_undo_an_untag(album, folder):
    album.tag("red0.png", "dog")
    assert list(album.write_xmp().sidecars) == ["red0.png"]
    album.untag("red0.png", "dog")
    album.add(folder)
    assert tags(album)["red0.png"] == ["red"]


def test_ignored_tags_stay_ignored(album, folder):
    album.add(folder, options=gcapdb.ReadOptions(ignore=("gr*",)))
    album.add(folder)
    assert tags(album)["green0.png"] == []


def test_a_name_that_fits_two_images_is_refused(album, folder, monkeypatch):
    album.add(draw(folder / "sub" / "red0.png", "blue", 77))
    monkeypatch.chdir(folder / "sub")
    with pytest.raises(gcapdb.InputError, match="absolute path"):
        album.remove("red0.png")


def test_rows_that_would_share_an_id_are_reported(file_photos, tmp_path):
    for name, row in ("a", "1;2,sky"), ("b", "3,sea"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "d.csv").write_text(f"blobs,tags\n{row}\n")
    twice = [{"image": "x", "tags": [tag], "regions": [[1]]} for tag in "pq"]
    done = file_photos.add(tmp_path / "a/d.csv", tmp_path / "b/d.csv", twice)
    assert (len(done.problems), tags(file_photos)) == (2, {"d.csv:1": ["sky"], "x": ["p"]})


def test_each_source_keeps_its_own_tags(album, folder):
    table = folder / "tags.csv"
    table.write_text("image,tags\nred0.png,rose\n")
    album.add(table, folder)
    assert tags(album)["red0.png"] == ["red", "rose"]
    table.write_text("image,tags\nred0.png,tulip\n")
    album.add(table)
    assert tags(album)["red0.png"] == ["red", "tulip"]


def test_tags_go_to_sidecars_and_a_deleted_keyword_does_not_come_back(album, folder):
    pixels = (folder / "red0.png").read_bytes()
    album.tag("red0.png", "mine")
    album.untag("blue0.png", "blue")
    (folder / "red0.txt").unlink()
    assert "red0.png" in album.write_xmp(dry_run=True).sidecars
    assert not list(folder.glob("*.xmp"))
    album.write_xmp()
    assert album.write_xmp().sidecars == {}
    with gcapdb.open(folder / "fresh.gcap", extractor=MeanColour()) as fresh:
        fresh.add(folder)
        assert (tags(fresh)["red0.png"], tags(fresh)["blue0.png"]) == (["mine"], [])
    assert (folder / "red0.png").read_bytes() == pixels


def test_bad_vectors_are_named_and_the_rest_are_added(photos):
    bad = {
        "short": [[1, 2]],
        "nan": [[1, 2, 3, np.nan]],
        "many": [[1, 2, 3, 4]] * 1001,
        "text": ["a"],
    }
    done = photos.add([{"image": id_, "regions": v} for id_, v in bad.items()], random_rows(5))
    assert done.added == 5
    for id_, cause in {
        "short": "2 numbers",
        "nan": "NaN",
        "many": "limit",
        "text": "vectors",
    }.items():
        assert any(id_ in problem.place and cause in problem.cause for problem in done.problems)


def test_settings_change_through_rebuild_only(file_photos):
    file_photos.add(random_rows(20), preset="paper")
    with pytest.raises(gcapdb.InputError, match="rebuild"):
        file_photos.add(random_rows(20), k=5)
    file_photos.rebuild(k=5, restart=0.5)
    info = file_photos.info()
    assert (info["links"], info["restart"]) == (5 * info["regions"], 0.5)


@pytest.mark.parametrize("method", ["accept", "remove", "suggest", "write_xmp"])
def test_a_list_in_place_of_arguments_gets_a_message(file_photos, method):
    file_photos.add(random_rows(3))
    with pytest.raises(gcapdb.InputError, match=r"\*"):
        getattr(file_photos, method)(["i000"])
    assert file_photos.info()["images"] == 3


def test_an_image_that_two_lists_take_over_the_limit_of_tags_can_be_untagged(file_photos, tmp_path):
    for name in "ab":
        row = {"image": "x", "tags": [f"{name}{n}" for n in range(600)], "regions": [[1]]}
        file_photos.add(write_rows(tmp_path / f"{name}.jsonl", [row]))
    assert file_photos.untag("x", "a0") == 1
    assert len(tags(file_photos)["x"]) == 1_199
    with pytest.raises(gcapdb.InputError, match="more than 1,000 tags"):
        file_photos.tag("x", "more")
