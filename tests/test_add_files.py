"""What `add` makes of the files in a photographer's folder."""

import io
import json
import os
import re
import time
from contextlib import contextmanager

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from raw_files import dng

import gcapdb
from gcapdb.cli import main
from gcapdb.progress import Progress, ShownProgress
from gcapdb.replica.identity import file_digest

PIXELS = (
    np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype="u1").repeat(16, 0).repeat(16, 1)
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    Image.fromarray(PIXELS).save(tmp_path / "in/a.jpg")
    return tmp_path / "in"


class Counting:
    name, side, calls = "counting", 16, 0

    def extract(self, image):
        self.calls += 1
        return [gcapdb.Region(np.array([self.calls, 1.0]))]


def test_new_photos_come_tagged_first_and_are_all_that_the_bar_counts(folder, monkeypatch):
    class Widths(Counting):
        def extract(self, image):
            widths.append(image.width)
            return super().extract(image)

    @contextmanager
    def stage(self, title, total=None):
        done = []
        yield done.append
        stages[title] = sum(done), total

    widths, stages = [], {}
    monkeypatch.setattr(Progress, "stage", stage)
    monkeypatch.setattr("gcapdb.adding.IMAGES_PER_COMMIT", 1)
    with gcapdb.open(folder.parent / "a.gcap", extractor=Widths()) as photos:
        photos.add(folder)
        for width in 10, 11, 12:
            Image.fromarray(PIXELS[:, :width]).save(folder / f"sub/{width}.png")
        (folder / "sub/12.txt").write_text("sky")
        more = {"image": "sub/10.png", "regions": {"sound": [[1.0]]}}
        assert photos.add(folder, more).added == 3
        assert widths[1:] == [12, 10, 11]
        assert {region.modality for region in photos.regions("sub/10.png")} == {"region", "sound"}
        photos.add(folder)
        assert stages["Adding new images"] == (0, 0)
        photos.remove("sub/11.png")
        photos.add(folder)
        assert stages["Adding new images"] == (1, 1)


def test_a_log_is_told_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr("gcapdb.progress.LINE_SECONDS", 0.01)
    with ShownProgress().stage("Adding", 4_000) as advance:
        advance(1_000)
        while "Adding: " not in (said := capsys.readouterr().err):
            time.sleep(0.01)
    assert re.search(r"Adding: 1,000 of 4,000, 0:\d\d:\d\d left", said)


def test_a_long_add_leaves_the_first_suggestions_nothing_to_test(folder, monkeypatch):
    for number in range(70):
        Image.fromarray(PIXELS[:, : 8 + number]).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(["narrow", "wide"][number > 35] * (number % 2))
    with gcapdb.open(folder.parent / "a.gcap", extractor=Counting()) as photos:
        photos.add(folder)
    monkeypatch.delattr("gcapdb.queries.calibration.hold_out")
    with gcapdb.open(folder.parent / "a.gcap") as photos:
        assert photos.suggest(min_confidence=0.1)


def test_other_files_are_counted_by_suffix(folder):
    for name in "a.txt", "b.WAV", "sub/c.wav", "b.xmp", "README", ".DS_Store":
        (folder / name).write_text("sky")
    (folder / "a.jpg.xmp").write_text('<x:xmpmeta xmlns:x="adobe:ns:meta/"/>')
    command = ["add", folder, "--db", folder / "c.gcap", "--features=classic", "--format=jsonl"]
    result = CliRunner().invoke(main, list(map(str, command)))
    assert (result.exit_code, "2 .wav" in result.stderr) == (0, True)
    expected = {".wav": 2, ".xmp": 1, "": 1}
    assert json.loads(result.stdout)["passed_over"] == expected
    with gcapdb.open(folder / "c.gcap") as photos:
        assert photos.add(folder).passed_over == expected


def test_reread_extracts_an_unchanged_file_again_and_keeps_its_decisions(folder, tmp_path):
    with gcapdb.open(tmp_path / "c.gcap", extractor=Counting()) as photos:
        photos.add(folder)
        photos.tag("a.jpg", "mine")
        assert photos.add(folder).unchanged == 1
        assert photos.add(folder, reread=True).updated == 1
        assert photos.regions("a.jpg")[0].vector[0] == 2
        assert photos.export()[0]["tags"] == ["mine"]


def test_reread_finds_a_turn_that_left_the_size_and_time_alone(folder, tmp_path):
    def save(orientation):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(PIXELS).save(folder / "a.jpg", exif=exif)
        os.utime(folder / "a.jpg", (0, 0))

    with gcapdb.open(tmp_path / "c.gcap") as photos:
        save(1)
        photos.add(folder, features="classic")
        save(6)
        photos.add(folder, reread=True)
        [row] = photos.export()
        assert (row["width"], row["height"]) == (64, 96)


def test_a_raw_file_is_added_shown_and_asked_about_as_bytes(folder, tmp_path):
    data = dng(PIXELS[::-1], PIXELS[::-1], orientation=8)
    (folder / "b.DNG").write_bytes(data)
    (folder / "b.txt").write_text("raw")
    (folder / "a.txt").write_text("jpeg")
    (folder / "c.nef").write_bytes(data[:200])
    with gcapdb.open(tmp_path / "c.gcap") as photos:
        done = photos.add(folder, features="classic")
        assert (done.added, ["LibRaw cannot read" in p.cause for p in done.problems]) == (2, [True])
        assert Image.open(io.BytesIO(photos.thumbnail("b.DNG"))).size == (64, 96)
        assert photos.caption(io.BytesIO(data)).ids[0] == "raw"


def test_a_large_raw_files_digest_follows_its_start_its_end_and_its_size(tmp_path):
    whole, digests = bytes(5 * 2**20 + 2**19), set()
    for data in whole, b"1" + whole[1:], whole[1:] + b"1", whole[1:]:
        (tmp_path / "a.nef").write_bytes(data)
        digests.add(file_digest(tmp_path / "a.nef"))
    assert len(digests) == 4
