"""Suggestions on libraries tagged the way people tag: python benchmarks/libraries.py DATA

Each library is made of a data set's photos, as files with capture times in dated folders, and is
put through the client with no option set. Suggestions for its untagged photos are scored against
the full tags. LIBRARY_SEED=1 gives the libraries that the settings were chosen on.
"""

import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import run_tables, scratch, vectors
from PIL import Image, ImageEnhance
from remembered import keep, remembering

import gcapdb
from gcapdb import settings
from gcapdb.features.siglip2 import Siglip2
from gcapdb.graph.corpus import Corpus
from gcapdb.media.decode import load_picture

SETS = ("corel5k", "ucmerced")
SEED = int(os.environ.get("LIBRARY_SEED", 0))
SUBJECTS, PHOTOS, TAGGED = 10, 60, 0.4  # photos of each subject, and the share that is tagged
EVENTS = (
    *("Spring outing 2019", "Club weekend", "2020 workshop", "Second visit", "Easter 2021"),
    *("Job 117", "Long weekend 2022", "Reunion", "Autumn tour 2023", "Day out"),
)


@dataclass(frozen=True)
class Photo:
    file: Path
    subject: int
    shoot: int
    truth: tuple[str, ...]
    tags: tuple[str, ...]  # as its owner gave them
    new: bool  # whether suggestions for it are scored
    frame: int = 0  # later frames of a burst are cropped a little differently
    copy: int = 0


Library = list[Photo]
Habit = Callable[[Library], Library]


@cache
def clean(data: Path, name: str) -> Library:
    """Ten subjects. Each is shared between two shoots, and each shoot has two subjects."""
    corpus, by_subject = vectors(data, name)[0], defaultdict(list)
    for image in np.flatnonzero(corpus.core):
        stem = Path(corpus.ids[image]).stem
        by_subject[stem[:-3] if stem.isdecimal() else re.sub(r"\d", "", stem)].append(image)
    # The two seeds share no subject.
    subjects = np.random.default_rng(0).permutation(sorted(by_subject))[SEED * SUBJECTS :]
    random, photos = np.random.default_rng(SEED), []
    for number, subject in enumerate(subjects[:SUBJECTS]):
        for n, image in enumerate(random.permutation(by_subject[subject])[:PHOTOS]):
            truth, new = tuple(corpus.tags_of(image)), n >= TAGGED * PHOTOS
            file, shoot = data / name / corpus.ids[image], (number + n % 2) % SUBJECTS
            photos.append(Photo(file, number, shoot, truth, () if new else truth, new))
    _remember_regions(data / name, corpus, {photo.file for photo in photos})
    return photos


def thin(photos: Library) -> Library:
    """45% of the tagged photos keep one true term, 40% two, and the rest all."""
    random = np.random.default_rng(SEED)
    kept = random.choice([1, 2, 99], len(photos), p=[0.45, 0.4, 0.15])
    return [replace(p, tags=tuple(random.permutation(p.tags)[:n])) for p, n in zip(photos, kept)]


def keyword(photos: Library) -> Library:
    return [replace(p, tags=(*p.tags, "Imported")) for p in photos]


def events(photos: Library) -> Library:
    return [replace(p, tags=(*p.tags, EVENTS[p.shoot])) for p in photos]


def bursts(photos: Library) -> Library:
    return [replace(p, frame=n) for p in photos for n in range(1 if p.new else 3)]


def copies(photos: Library) -> Library:
    return [replace(p, copy=n) for p in photos for n in range(1 if p.new else 3)]


def three_subjects(photos: Library) -> Library:
    return [p if p.subject < 3 else replace(p, tags=(), new=True) for p in photos]


HABITS: dict[str, Habit] = {
    "complete tags": list,
    "thin tags": thin,
    "a keyword on every photo": keyword,
    "an event on every photo": events,
    "three frames": bursts,
    "three copies": copies,
    "all at once": lambda photos: bursts(events(keyword(thin(photos)))),
    "three subjects of ten": three_subjects,
}


def habits(data: Path) -> Iterator[dict]:
    for name in SETS:
        complete = None
        for title, habit in HABITS.items():
            with collection(habit(clean(data, name))) as (photos, library):
                right, found = score(photos, library)
            complete = complete or found
            row = {"set": name, "library": title, "right at 0.8": right, "true tags found": found}
            yield row | {"of complete": found / complete}


def event_spread(data: Path) -> Iterator[dict]:
    """Each shoot's event is on a third of its photos."""
    for name in SETS:
        random, plain = np.random.default_rng(SEED), clean(data, name)
        given = [with_ if random.random() < 1 / 3 else p for p, with_ in zip(plain, events(plain))]
        with collection(given) as (photos, library):
            offered = {each.image: set(each.ids) for each in photos.suggest(top=99)}
        own, other = [], []
        for id_, photo in library.items():
            terms, event = offered.get(id_, set()), EVENTS[photo.shoot]
            own += [] if event in photo.tags else [event in terms]
            other.append(bool(terms & set(EVENTS) - {event}))
        yield {"set": name, "own shoot": float(np.mean(own)), "others": float(np.mean(other))}


def facets_do_no_harm(data: Path) -> Iterator[dict]:
    """Subjects that are tagged in one shoot only, with the new photos elsewhere."""
    layouts: dict[str, Callable[[Photo], int]] = {
        "a folder for each subject": lambda p: SUBJECTS if p.new else p.subject,
        "subjects tagged in one shoot": lambda p: (p.subject + 2 * p.new) % SUBJECTS // 2,
    }
    preset = settings.preset
    for name in SETS:
        for title, shoot_of in layouts.items():
            row: dict = {"set": name, "library": title}
            for label, how in ("on", "learned"), ("off", "none"):
                changed = lambda *given, x=how: replace(preset(*given), attributes=x)  # noqa: E731
                given = [replace(p, shoot=shoot_of(p)) for p in clean(data, name)]
                with patch.object(settings, "preset", changed), collection(given) as opened:
                    row[f"right, {label}"], row[f"found, {label}"] = score(*opened)
            yield row


def evaluate_with_bursts(data: Path) -> Iterator[dict]:
    for name in SETS:
        row: dict = {"set": name}
        for title in "complete tags", "three frames", "three copies":
            with collection(HABITS[title](clean(data, name))) as (photos, _):
                row[title] = photos.evaluate(folds=5)[0].accuracy
        yield row


def score(photos: gcapdb.Collection, library: dict[str, Photo]) -> tuple[float, float]:
    """Of the suggestions at 0.8, the share that are right; and the share of true tags found."""
    new = {id_: photo for id_, photo in library.items() if photo.new}
    found = photos.suggest(*new, min_confidence=0.8, top=99)
    right = [term in new[each.image or ""].truth for each in found for term in each.ids]
    return sum(right) / max(len(right), 1), sum(right) / sum(len(p.truth) for p in new.values())


@contextmanager
def collection(photos: Library) -> Iterator[tuple[gcapdb.Collection, dict[str, Photo]]]:
    with scratch() as folder, gcapdb.open(folder / "photos.gcap") as opened:
        library = {_write(folder / "photos", photo, n): photo for n, photo in enumerate(photos)}
        with remembering():
            for problem in opened.add(folder / "photos", features="siglip2").problems:
                raise SystemExit(str(problem))
        yield opened, library


def _write(root: Path, photo: Photo, number: int) -> str:
    day = datetime(2019, 4, 1, 9) + timedelta(days=97 * photo.shoot)
    album = f"album {photo.copy}" if photo.copy else f"{day:%Y/%Y-%m-%d}"
    path = root / album / f"IMG_{number:04}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = f"{day + timedelta(seconds=10 * number):%Y:%m:%d %H:%M:%S}"
    block, jpeg = exif.tobytes(), _frame(photo.file, photo.frame)
    path.write_bytes(jpeg[:2] + b"\xff\xe1" + (len(block) + 2).to_bytes(2) + block + jpeg[2:])
    if photo.tags:
        path.with_suffix(".txt").write_text("\n".join(photo.tags) + "\n", "utf-8")
    return path.relative_to(root).as_posix()


@cache
def _frame(file: Path, frame: int) -> bytes:
    """The camera moves by up to 6% of the picture, and the exposure by up to a tenth."""
    if not frame:
        return file.read_bytes()
    random, image = np.random.default_rng([frame, *file.name.encode()]), Image.open(file)
    corner, size = random.uniform(0, 0.06, 2), np.array(image.size)
    image = image.convert("RGB").crop((*(corner * size), *((corner + 0.94) * size)))
    buffer = io.BytesIO()
    ImageEnhance.Brightness(image).enhance(random.uniform(0.9, 1.1)).save(
        buffer, "JPEG", quality=92
    )
    return buffer.getvalue()


def _remember_regions(folder: Path, corpus: Corpus, files: set[Path]) -> None:
    for image, id_ in enumerate(corpus.ids):
        if folder / id_ in files:
            layers = corpus.layers.items()
            regions = [
                (name, x) for name, layer in layers for x in layer.values[layer.rows_of(image)]
            ]
            keep(load_picture(folder / id_, Siglip2.side).image, regions)


if __name__ == "__main__":
    tables = [habits, event_spread, facets_do_no_harm, evaluate_with_bursts]
    run_tables(__doc__, {table.__name__: table for table in tables})
