"""Video clips, written by OpenCV and tagged by exiftool. Their colours tell each frame's time."""

import io
import json
import shutil
import struct
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from made_up import COLOURS, Palette, draw, pixels
from PIL import Image
from test_metadata import exiftool, pytestmark, tags  # noqa: F401

import gcapdb
from gcapdb.cli import main
from gcapdb.media import clips
from gcapdb.media.decode import load_picture, load_pictures
from gcapdb.media.metadata import Metadata, read_cues

RATE = 10
MARK = """%Image::ExifTool::UserDefined = (
    'Image::ExifTool::QuickTime::Keys' => {'content.identifier' => {Name => 'Mark'}}); 1;"""
SRT = "1\n00:00:00,500 --> 00:00:01,000\nUn <i>héron</i> près de l'été\n\n"
SRT += "2\n00:00:04,200 --> 00:00:05,000\nthe tide is out\n"
VTT = "WEBVTT\n\nNOTE secret\n\nintro\n00:00.500 --> 00:01.000 align:start\n"
VTT += "<v Ann>Un héron <00:00.700>près de l&#39;été\n\nNOTE too\n\nend\n"
VTT += "00:04.200 --> 00:05.000\nthe tide is out\n"


def shot(colour, seconds=2):
    """A white square crosses the top of it."""
    for n in range(round(seconds * RATE)):
        frame = np.full((48, 64, 3), COLOURS.get(colour, 0), np.uint8)
        frame[:12, n % 20 : n % 20 + 12] = 255 * (colour != "black")
        yield frame


def write(path, *shots, codec="mp4v"):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"draft{path.suffix}")
    writer = cv2.VideoWriter(str(draft), cv2.VideoWriter.fourcc(*codec), RATE, (64, 48))
    for each in shots:
        for frame in shot(each) if isinstance(each, str) else each:
            writer.write(frame[..., ::-1].copy())
    writer.release()
    return draft.replace(path)


def colour(image):
    image = Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image
    middle = np.array(image.getpixel((image.width // 2, image.height // 2)))
    return min(COLOURS, key=lambda name: np.abs(middle - COLOURS[name]).sum())


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def library(file_db):
    with gcapdb.open(file_db, extractor=Palette(2)) as photos:
        yield photos


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *(("a.mp4", "mp4v"), ("50% of #1: é%03d.MOV", "mp4v"), ("a.mkv", "mp4v")),
        *(("a.avi", "MJPG"), ("a.webm", "VP80"), ("a.wmv", "WMV2"), ("a.m2ts", "mpg2")),
    ],
)
def test_each_shot_gives_one_frame_and_a_gap_gives_none(folder, name, codec):
    path = write(folder / name, "red", "black", "green", "blue", codec=codec)
    for source in path, io.BytesIO(path.read_bytes()):
        frames = load_pictures(source, 32)
        assert [(colour(x.image), x.second // 2) for x in frames] == [
            *(("red", 0), ("green", 2), ("blue", 3))
        ]
    assert (frames[0].width, frames[0].height) == (64, 48)
    seen = [colour(load_picture(path, 32, second).image) for second in (0, 4.3, 5.7, 6.3, 99)]
    assert seen == ["red", "green", "green", "blue", "blue"]


@pytest.mark.parametrize("shots", [["black"], [list(shot("red", 0.1))]])
def test_a_blank_clip_or_a_single_frame_still_has_a_picture(folder, shots):
    assert len(load_pictures(write(folder / "a.mp4", *shots), 32)) == 1


def test_a_program_streams_last_frames_have_no_time_and_that_is_no_damage(folder):
    path = write(folder / "a.mpg", "red", "green", "blue", codec="mpg2")
    assert [colour(frame.image) for frame in load_pictures(path, 32)] == ["red", "green", "blue"]
    assert colour(load_picture(path, 32, 99).image) == "blue"


def test_a_clip_may_have_its_index_beyond_4_gb(folder):
    data = write(folder / "a.mp4", "red", "blue").read_bytes()
    start = data.rindex(b"moov") - 4
    with (folder / "a.mp4").open("wb") as file:
        file.write(data[:start] + struct.pack(">I4sQ", 1, b"free", 2**32 + 2**31))
        file.seek(start + 2**32 + 2**31)  # which leaves a hole
        file.write(data[start:])
    assert [colour(frame.image) for frame in load_pictures(folder / "a.mp4", 32)] == ["red", "blue"]
    (folder / "a.mp4").unlink()


@pytest.mark.parametrize("name", ["turned.mp4", "trimmed.mp4"])
def test_a_large_h264_clips_frames_are_those_at_their_seconds(name, monkeypatch):
    """Ten seconds of ffmpeg's testsrc2, with key frames 3 s apart. The copy starts at 1.5 s."""
    monkeypatch.setattr(clips, "LOOK_PIXELS", 0)  # as if its frames were large
    monkeypatch.setattr(clips, "NEW_SHOT", 0)
    frames = load_pictures(path := Path(__file__).parent / "sources" / name, 64)
    assert len(frames) > 2 and frames[-1].second > 6
    for frame in frames:
        assert frame.image.size == (32, 48)
        assert frame.image == load_picture(path, 64, frame.second).image


def test_a_long_clip_is_sampled_all_along_and_not_decoded(folder, monkeypatch):
    path = write(folder / "a.mp4", *([pixels(n)] * 30 * RATE for n in range(40)))
    monkeypatch.setattr(clips, "LOOK_PIXELS", 0)  # as if its frames were large
    asked, now = [], clips._now
    monkeypatch.setattr(clips, "_now", lambda capture: asked.append(None) or now(capture))
    seconds = [frame.second for frame in load_pictures(path, 32)]
    assert len(seconds) == clips.FRAMES * clips.LONG and len(asked) < 40 * 30 * RATE / 4
    assert np.diff([0, *seconds, 1_200]).max() < 240


@pytest.mark.parametrize(("degrees", "corner"), [(90, (-3, 3)), (180, (-3, -3)), (270, (3, -3))])
def test_a_turned_clip_is_upright_and_is_extracted_again(library, folder, degrees, corner):
    library.add(path := write(folder / "a.mp4", "red"))
    library.tag("a.mp4", "mine")
    before = library.regions("a.mp4")[0].vector
    exiftool(f"-Rotation={degrees}", path)
    assert min(load_picture(path, 64, 0).image.getpixel(corner)) > 200
    assert (library.add(path).updated, tags(library)) == (1, {"a.mp4": ["mine"]})
    assert not np.array_equal(library.regions("a.mp4")[0].vector, before)
    shape = library.images("a.mp4")["a.mp4"].attributes["facets"]["shape"]
    assert shape == ["landscape" if degrees == 180 else "portrait"]


def test_photos_teach_clips_and_search_tells_the_second(db, folder):
    rows = [
        {"image": draw(folder / f"{name}{n}.png", name, n), "tags": [name]}
        for name in COLOURS
        for n in range(4)
    ]
    clip = write(folder / "clip.mp4", "green", "blue")
    with gcapdb.open(db, extractor=Palette(2)) as photos:
        photos.add(folder, rows)
        for asked in "clip.mp4", clip, clip.read_bytes():
            assert set(photos.caption(asked, top=2).ids) == {"green", "blue"}
        assert photos.find(facet="media=video") == ["clip.mp4"]
        assert [x.is_clip for x in photos.images("clip.mp4", "red0.png").values()] == [True, False]
        for query in {"term": "blue"}, {"image": "blue0.png"}, {"region": "blue0.png#0"}:
            places = photos.similar(**query, top=20).places
            assert 2 <= places["clip.mp4"].second < 4 and places["blue1.png"].second is None
        assert colour(photos.thumbnail("clip.mp4", second=places["clip.mp4"].second)) == "blue"
        assert colour(photos.thumbnail("clip.mp4", second=1)) == "green"
        assert colour(photos.thumbnail("clip.mp4")) in ("green", "blue")
        why = photos.explain("clip.mp4", "blue")
        pair = why.evidence[0].pairs[0]
        assert (pair.second // 2, pair.match_second) == (1, None) and why._repr_png_()
        assert photos.check() == []


def test_clips_teach_photos_and_keep_their_seconds_through_a_rebuild(file_db, folder):
    for n, name in enumerate([*COLOURS] * 2):
        write(folder / f"{n}.mp4", shot(name, 1 + n)).with_suffix(".txt").write_text(name)
    write(folder / "both.mp4", "red", "blue")
    with gcapdb.open(file_db) as photos:
        photos.add(folder, features="siglip2")
        photos.rebuild(features="classic")
        assert photos.caption(draw(folder / "new.png", "green").read_bytes()).ids[0] == "green"
        assert {region.second // 2 for region in photos.regions("both.mp4")} == {0, 1}
        assert {len(region.box) for region in photos.regions("both.mp4")} == {4}
    command = ["similar", "--term", "blue", "--only", "untagged", "--format", "jsonl"]
    row = json.loads(CliRunner().invoke(main, [*command, "--db", file_db]).stdout)
    assert (row["id"], row["second"] // 2) == ("both.mp4", 1)


def test_words_find_the_shot_that_shows_them(real_siglip2, file_photos, folder):
    from skimage import data

    stills = [Image.fromarray(x).resize((64, 48)) for x in (data.coffee(), data.chelsea())]
    write(folder / "a.mp4", *([np.asarray(x)] * 2 * RATE for x in stills))
    file_photos.add(folder, draw(folder / "b.png", "red"))
    for text, nth in ("a cup of coffee", 0), ("a cat", 1):
        found = file_photos.similar(text=text)
        assert (found.ids[0], found.places["a.mp4"].second // 2) == ("a.mp4", nth)


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("a.mov", ["-Keys:Keywords=sun,sea"], ["sea", "sun"]),
        ("a.mp4", ["-ItemList:Keyword=été; sea"], ["sea", "été"]),
        ("a.mp4", ["-Microsoft:Category=été", "-Microsoft:Category=sea"], ["sea", "été"]),
        ("a.mp4", ["-XMP:Subject=sun", "-XMP:HierarchicalSubject=sky|sun"], ["sky|sun"]),
        ("a.mov", ["-XMP:Subject=sun", "-Keys:Keywords=stale"], ["sun"]),
    ],
)
def test_keywords_are_read_and_their_edit_needs_no_extraction(
    file_db, folder, name, fields, expected
):
    with gcapdb.open(file_db, extractor=(extractor := Palette(2))) as photos:
        photos.add(path := write(folder / name, "red"))
        exiftool(*fields, path)
        moved = path.rename(path.with_stem("b"))
        assert (photos.add(folder).moved, len(extractor.calls)) == (1, 1)
        assert tags(photos) == {moved.name: expected}


def test_the_time_place_camera_and_texts_are_read(library, folder):
    apple = {"CreationDate": "2024:05:01 11:30:00+02:00", "GPSCoordinates": "51.5, -0.12"}
    apple |= {"Make": "Apple", "Model": "iPhone 12", "Title": "Héron", "Description": "A lake"}
    utc = "-QuickTime:CreateDate=2024:05:01 09:30:00"
    exiftool(utc, *(f"-Keys:{x}={y}" for x, y in apple.items()), write(folder / "a.mov", "red"))
    exiftool(utc, "-UserData:GPSCoordinates=-33.9, 18.4", write(folder / "b.mp4", "green"))
    place = "-UserData:LocationInformation=Quay Role=shooting Lat=-8.25 Lon=115.5 Alt=0"
    exiftool(place, write(folder / "c.mp4", "blue"))
    library.add(folder)
    a, b, c = library.images("a.mov", "b.mp4", "c.mp4").values()
    assert (a.taken, b.taken, c.taken) == ("2024-05-01T11:30:00", "2024-05-01T09:30:00", None)
    assert a.attributes["facets"]["camera"] == ["Apple iPhone 12"]
    assert a.attributes["words"] == {"title": "Héron", "caption": "A lake"}
    positions = [x.attributes["numbers"].get("position") for x in (a, b, c)]
    assert positions == [(51.5, -0.12), (-33.9, 18.4), (-8.25, 115.5)]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.srt", SRT, "utf-8-sig"),
        ("A.fr.SRT", SRT.replace("\n", "\r\n"), "cp1252"),
        ("a.mp4.srt", SRT, "utf-16"),
        ("a.pt-BR.forced.vtt", VTT, "utf-8"),
    ],
)
def test_subtitles_are_words_and_search_tells_when_they_are_said(
    library, folder, name, text, encoding
):
    library.add(write(folder / "a.mp4", "red", "green", "blue"))
    (folder / name).write_bytes(text.encode(encoding))
    (folder / "a.2.srt").write_text(SRT.replace("tide", "another clip's"))
    done = library.add(folder)
    assert (done.updated, done.passed_over) == (1, {".srt": 1})
    words = library.images("a.mp4")["a.mp4"].attributes["words"]
    assert words == {"subtitles": "Un héron près de l'été the tide is out"}
    assert library.similar(text="Tide").places["a.mp4"].second == 4.2


def test_bytes_that_are_no_text_are_left_out_of_subtitles(library, folder):
    text = b"1\n00:00:00,500 --> 00:00:01,000\nthe\0 tide\xff\n"
    write(folder / "a.mp4", "red").with_suffix(".srt").write_bytes(text)
    library.add(folder, options=gcapdb.ReadOptions(encoding="utf-8"))
    assert library.images("a.mp4")["a.mp4"].attributes["words"] == {"subtitles": "the tide"}


def test_damaged_subtitles_are_named_and_the_clip_is_added(library, folder, caplog):
    write(folder / "a.mp4", "red").with_suffix(".srt").write_bytes(bytes(range(256)))
    assert library.add(folder).added == 1 and "a.srt: these subtitles" in caplog.text


def test_tags_go_to_a_sidecar_and_never_into_the_clip(library, folder):
    before = (path := write(folder / "a.mp4", "red")).read_bytes()
    library.add(folder)
    library.tag("a.mp4", "sun")
    written = library.write_xmp(embed=True)
    assert (written.embedded, written.problems, path.read_bytes()) == ({}, (), before)
    assert exiftool("-s3", "-Subject", folder / "a.mp4.xmp") == "sun\n"
    exiftool("-Subject+=sea", "-TagsList+=sea", folder / "a.mp4.xmp")
    assert (library.add(folder).updated, tags(library)) == (1, {"a.mp4": ["sea", "sun"]})


def test_a_live_photos_clip_belongs_to_its_photo(library, folder):
    def pair(stem, clip_seed, seconds):
        path = write(folder / f"{stem}.MOV", [pixels(clip_seed)] * seconds * RATE)
        Image.fromarray(pixels(0)).save(path.with_suffix(".JPG"))
        return path

    (config := folder.parent / "config").write_text(MARK)  # which older exiftools cannot write
    command = ["exiftool", "-config", config, "-overwrite_original", "-Keys:Mark=AB-CD"]
    subprocess.run([*command, pair("marked", 1, 3)], check=True, capture_output=True)
    pair("exported", 0, 3), pair("long", 0, 9), pair("unrelated", 1, 3)
    exiftool("-Subject=sun", folder / "marked.xmp")
    assert library.add(folder).passed_over == {}
    assert [name for name in tags(library) if ".MOV" in name] == ["long.MOV", "unrelated.MOV"]
    assert tags(library)["marked.JPG"] == ["sun"]
    assert library.add({"image": folder / "marked", "tags": ["sea"]}).updated == 1


def test_damaged_clips_are_named_and_skipped_and_nothing_else_is_said(library, folder, capfd):
    good = write(folder / "good.mp4", "red", "green", "blue")
    for name, codec in ("cut.mp4", "mp4v"), ("cut.avi", "MJPG"), ("cut.mkv", "mp4v"):
        shots = ([pixels(n)] * RATE for n in range(9))
        data = write(folder / name, *shots, codec=codec).read_bytes()
        (folder / name).write_bytes(data[: len(data) // 2])
    (folder / "empty.mov").touch()
    (folder / "list.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    sound = good.read_bytes().replace(b"vide", b"soun").replace(b"vmhd", b"smhd")
    (folder / "sound.mp4").write_bytes(sound.replace(b"mp4v", b"sowt").replace(b"esds", b"free"))
    for table in b"elst", b"stts":
        rows = (data := good.read_bytes()).index(table) + 8
        (folder / f"{table.decode()}.mp4").write_bytes(data[:rows] + b"\x7f" + data[rows + 1 :])
    capfd.readouterr()
    done = library.add(folder)
    causes = {problem.place.rpartition("/")[2]: problem.cause for problem in done.problems}
    assert (done.added, len(causes), capfd.readouterr().err) == (1, 8, "")
    assert all("damaged" in causes[f"cut.{suffix}"] for suffix in ("mp4", "avi", "mkv"))
    assert all("impossible length" in causes[name] for name in ("elst.mp4", "stts.mp4"))
    assert "no picture" in causes["sound.mp4"] and "not a readable" in causes["list.mp4"]


def test_clips_that_begin_alike_are_not_taken_for_each_other(library, folder):
    library.add(first := write(folder / "a.mp4", "red", "green"))
    library.tag("a.mp4", "mine")
    write(folder / "b.mp4", "red", "blue")
    shutil.move(first, folder / "c.mp4")
    library.add(folder)
    assert tags(library) == {"b.mp4": [], "c.mp4": ["mine"]}


def test_blank_lines_in_a_cue_lose_no_text(tmp_path):
    (tmp_path / "a.srt").write_text(SRT + "\n" * 200_000 + "and so are we", "utf-8")
    (tmp_path / "a.en.srt").mkdir()
    _, (second, text) = read_cues(Metadata(tmp_path / "a.mp4"))
    assert (second, text) == (4.2, "the tide is out\n\nand so are we")
