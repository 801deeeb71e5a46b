"""What `add` makes of the files in a photographer's folder."""

import io
import json
import os

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from raw_files import dng

import gcapdb
from gcapdb.cli import main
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
