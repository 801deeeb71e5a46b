import os
import shutil

import numpy as np
import pytest
from made_up import COLOURS, draw, random_rows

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
    draw(folder / "red0.png", "blue", 70)
    assert (album.add(folder).updated, len(extractor.calls)) == (1, 1)
    assert album.similar(region="red0.png#0", find="regions").ids[0].startswith("blue")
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


def test_the_root_can_follow_the_whole_folder(album, extractor, folder):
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
