"""Real libraries, tagged in the order of capture: python benchmarks/replay.py DATA RELEASED

Each library's photos become files with their camera's metadata, in a folder for each year. The
first 30% have their owner's tags. Each later photo is asked about, scored, and then given its tags.
RELEASED is a folder that holds an earlier release's `gcapdb` package, which takes the same test.
Here, the shipped weights are replaced by those that were fitted without the library.
"""

import csv
import json
import logging
import os
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from xml.sax.saxutils import escape

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from remembered import remembering

import gcapdb

LIBRARIES = "kluge-photoblog", "sommerville-walks"
WITHOUT = Path(__file__).with_name("shipped_without.json")  # written by shipped.py
START, COMMONEST = 0.3, 0.8  # shares of the photos: tagged at first, and with a term that counts
METADATA = ("taken",), ("camera", "lens", "rating"), ("lat", "lon")
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf='
    '"http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="" xmlns:xmp='
    '"http://ns.adobe.com/xap/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/">{}'
    "</rdf:Description></rdf:RDF></x:xmpmeta>"
)
CAPTION = (
    '<dc:description><rdf:Alt><rdf:li xml:lang="x-default">{}</rdf:li></rdf:Alt></dc:description>'
)

Photo = dict[str, str]  # a row of all.csv
Answer = tuple[Mapping[str, float], set[str]]  # the confidences, and the owner's tags


def photos_of(data: Path, library: str) -> list[Photo]:
    """The dated ones, in the order of capture."""
    folder = data / "libraries" / library
    with (folder / "all.csv").open(encoding="utf-8") as table:
        rows = [row | {"image": str(folder / row["image"])} for row in csv.DictReader(table)]
    return sorted((row for row in rows if row["taken"]), key=_time)


def tags_of(photo: Photo) -> list[str]:
    return list(dict.fromkeys(photo["tags"].casefold().split(";")))


def with_metadata(photos: list[Photo], kind: str) -> list[Photo]:
    if kind == "captions":
        return photos
    changed, shuffling = [photo | {"caption": ""} for photo in photos], random.Random(0)
    for keys in METADATA if kind != "camera's" else ():
        others = {
            "shuffled": shuffling.sample(photos, len(photos)),
            "all equal": photos[-1:] * len(photos),
            "none": [dict.fromkeys(keys, "")] * len(photos),
        }[kind]
        changed = [a | {key: b[key] for key in keys} for a, b in zip(changed, others)]
    return changed


@contextmanager
def collection(photos: list[Photo], tagged: int) -> Iterator[tuple[gcapdb.Collection, list[str]]]:
    """A collection of these photos, of which the first have their tags, and their ids."""
    with TemporaryDirectory() as folder, gcapdb.open(Path(folder, "photos.gcap")) as opened:
        root = Path(folder, "photos")
        ids = [_write(root, photo, n < tagged) for n, photo in enumerate(photos)]
        with remembering():
            for problem in opened.add(root).problems:
                raise SystemExit(str(problem))
        yield opened, ids


def replay(photos: list[Photo], kind: str) -> dict:
    """With the camera's metadata, it also asks again once a photo has two of its tags."""
    start, answers, before, after = int(START * len(photos)), [], [], []
    choosing = random.Random(0)
    with collection(with_metadata(photos, kind), start) as (opened, ids):
        for n, counted in _counted_terms(photos, start):
            tags = tags_of(photos[n])
            answers.append(_among(counted, _confidences(opened, ids[n])[0], tags))
            if kind == "camera's" and len(tags) > 1:
                given = choosing.sample(tags, min(2, len(tags) - 1))
                opened.decide({(ids[n], term): "user" for term in given})
                before.append(_among(counted - {*given}, answers[-1][0], tags))
                after.append(_among(counted - {*given}, _confidences(opened, ids[n])[0], tags))
            opened.decide({(ids[n], term): "user" for term in tags})
    found = measures(answers)
    if after:
        found["rest, none given"] = measures(before)["corrections"]
        found["rest, two given"] = measures(after)["corrections"]
    return found


def later_shoots(photos: list[Photo], _: str) -> dict:
    """The earliest 60% are tagged, and all the others are asked about at once."""
    start = int(0.6 * len(photos))
    _, counted = next(_counted_terms(photos, start))
    with collection(with_metadata(photos, "camera's"), start) as (opened, ids):
        found = _confidences(opened, *ids[start:])
    return measures([_among(counted, x, tags_of(p)) for x, p in zip(found, photos[start:])])


def previous_photo(photos: list[Photo]) -> dict:
    """Its tags are offered, and the other terms follow by how many earlier photos have them."""
    answers = []
    for n, counted in _counted_terms(photos, int(START * len(photos))):
        counts = Counter(term for photo in photos[:n] for term in tags_of(photo))
        guess = {t: 0.9 * (t in tags_of(photos[n - 1])) + x / n / 10 for t, x in counts.items()}
        answers.append(_among(counted, guess, tags_of(photos[n])))
    return measures(answers)


def few_examples(data: Path, count: str) -> dict:
    """Grocery's test photos, with this many of its training photos for each term."""
    with (data / "grocery/all.csv").open(encoding="utf-8") as table:
        rows = [r | {"image": str(data / "grocery" / r["image"])} for r in csv.DictReader(table)]
    seen, examples = Counter[str](), []
    for row in random.Random(0).sample(rows, len(rows)):
        seen[row["tags"]] += row["split"] == "train"
        examples += [row] * (row["split"] == "train" and seen[row["tags"]] <= int(count))
    test = [row for row in rows if row["split"] == "test"]
    with collection(examples + test, len(examples)) as (opened, ids):
        try:
            found = _confidences(opened, *ids[len(examples) :])
        except gcapdb.InputError:
            return {"accuracy": "refused"}
    return measures([(each, {*tags_of(row)}) for each, row in zip(found, test)])


def measures(answers: list[Answer]) -> dict:
    accuracies, corrections, sure = [], 0, []
    for confidences, tags in answers:
        best = sorted(confidences, key=lambda term: -confidences[term])[: len(tags)]
        accuracies += [len(tags.intersection(best)) / len(tags)] if tags else []
        corrections += len(tags ^ {term for term, x in confidences.items() if x >= 0.5})
        sure += [term in tags for term, x in confidences.items() if x >= 0.8]
    count = sum(len(tags) for _, tags in answers)
    return {
        "accuracy": fmean(accuracies),
        "corrections": corrections / count,
        "right at 0.8": fmean(sure) if sure else None,
        "found at 0.8": sum(sure) / count,
    }


def _confidences(opened: gcapdb.Collection, *ids: str) -> list[dict[str, float]]:
    found = {x.image: x for x in opened.suggest(*ids, top=99, min_confidence=0)}
    return [{term.casefold(): x for term, x in found.get(id_, ())} for id_ in ids]


def _counted_terms(photos: list[Photo], start: int) -> Iterator[tuple[int, set[str]]]:
    """For each later photo, the terms that an earlier one had and that are not on nearly all."""
    counts = Counter(term for photo in photos for term in tags_of(photo))
    for n in range(start, len(photos)):
        earlier = {term for photo in photos[:n] for term in tags_of(photo)}
        yield n, {term for term in earlier if counts[term] <= COMMONEST * len(photos)}


def _among(terms: set[str], confidences: Mapping[str, float], tags: list[str]) -> Answer:
    return {term: x for term, x in confidences.items() if term in terms}, terms.intersection(tags)


def _time(photo: Photo) -> datetime:
    return datetime.fromisoformat(photo["taken"]).replace(tzinfo=None)


def _write(root: Path, photo: Photo, tagged: bool) -> str:
    """The same pixels under new metadata. Returns the id."""
    exif, fields = Image.Exif(), ""
    if photo.get("taken"):
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{_time(photo):%Y:%m:%d %H:%M:%S}"
    if photo.get("camera"):
        exif[Base.Model] = photo["camera"]
    if photo.get("lens"):
        exif.get_ifd(IFD.Exif)[Base.LensModel] = photo["lens"]
    if photo.get("lat"):
        lat, lon, gps = float(photo["lat"]), float(photo["lon"]), exif.get_ifd(IFD.GPSInfo)
        gps[GPS.GPSLatitudeRef], gps[GPS.GPSLatitude] = "NS"[lat < 0], (abs(lat), 0.0, 0.0)
        gps[GPS.GPSLongitudeRef], gps[GPS.GPSLongitude] = "EW"[lon < 0], (abs(lon), 0.0, 0.0)
    if photo.get("rating"):
        fields += f"<xmp:Rating>{photo['rating']}</xmp:Rating>"
    if photo.get("caption"):
        fields += CAPTION.format(escape(photo["caption"]))
    blocks = exif.tobytes(), b"http://ns.adobe.com/xap/1.0/\0" + XMP.format(fields).encode()
    jpeg, at = Path(photo["image"]).read_bytes(), 2
    while jpeg[at + 1] in (0xE0, 0xE1):  # JFIF, and the file's own EXIF
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    segments = b"".join(b"\xff\xe1" + (len(block) + 2).to_bytes(2) + block for block in blocks)
    path = root / (photo.get("taken") or "undated")[:4] / Path(photo["image"]).name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jpeg[:2] + segments + jpeg[at:])
    if tagged:
        path.with_suffix(".txt").write_text(photo["tags"].replace(";", "\n") + "\n", "utf-8")
    return path.relative_to(root).as_posix()


def leave_out(library: str) -> None:
    """Replaces the shipped weights by those that were fitted without this library."""
    if weights := sys.modules.get("gcapdb.graph.weights"):
        weights.SHIPPED.update(json.loads(WITHOUT.read_text("utf-8")).get(library, {}))


def run(data: Path, test: str, library: str, kind: str) -> dict:
    """One test, of the gcapdb that this process has imported."""
    leave_out(library)
    if test == "few_examples":
        return few_examples(data, kind)
    return (later_shoots if test == "later_shoots" else replay)(photos_of(data, library), kind)


def _table(data: Path, released: Path, title: str) -> Iterator[dict]:
    here = Path(gcapdb.__file__).parent.parent

    def both(library: str, kind: str, folders: tuple[Path, ...] = (released, here)) -> list[dict]:
        rows = []
        for folder in folders:
            command = [sys.executable, __file__, "--run", str(data), title, library, kind]
            environment = os.environ | {"PYTHONPATH": str(folder)}
            found = json.loads(subprocess.check_output(command, env=environment))
            code = "this" if folder is here else "released"
            rows.append({"library": library, "tagger": code, "with": kind} | found)
        return rows

    if title == "few_examples":
        yield from (row for count in ("1", "3", "12") for row in both("grocery", count))
        return
    for library in LIBRARIES:
        if title == "replay":
            row = {"library": library, "tagger": "previous photo", "with": ""}
            yield row | previous_photo(photos_of(data, library))
        if title == "useless_metadata":
            for kind in "none", "shuffled", "all equal":
                yield from both(library, kind, (here,))
        else:
            yield from both(library, "camera's")
            yield from both(library, "captions", (here,) if title == "replay" else ())


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        logging.getLogger("gcapdb").setLevel(logging.ERROR)  # owners misspell terms
        _ = gcapdb.Collection  # which imports the graph
        print(json.dumps(run(Path(sys.argv[2]), *sys.argv[3:])))
        sys.exit()
    from harness import run_tables

    titles = "replay", "later_shoots", "useless_metadata", "few_examples"
    run_tables(__doc__, {title: partial(_table, title=title) for title in titles}, released=True)
