"""How well clips are tagged from photos alone, and what they cost. It needs ffmpeg with x264."""

import csv
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from harness import collection, large_photos, run_tables, scratch, seconds
from PIL import Image, ImageOps
from remembered import remembering

import gcapdb
from gcapdb.features import load_extractor
from gcapdb.features.extraction import extract
from gcapdb.media.decode import load_pictures
from gcapdb.media.fingerprint import fingerprint
from gcapdb.replica.identity import file_digest
from gcapdb.settings import SIGLIP2

SHOTS, SHOT_SECONDS = 4, 2
VIEW = 0.85  # of each side of a photo, which a pan shows at one time


def accuracy(data: Path) -> Iterator[dict]:
    """One clip for each Corel subject, of its first test photos. It should have all their tags."""
    subjects = defaultdict(list)
    with (data / "corel5k/test260.csv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table):
            path = data / "corel5k" / row["image"]
            subjects[int(path.stem) // 1000].append((path, set(row["tags"].split(";"))))
    found = defaultdict(list)
    with remembering(), gcapdb.open(collection(data, "corel5k")) as photos, scratch() as folder:
        for number, its in subjects.items():
            paths, tags = zip(*its[:SHOTS])
            every, clip = set().union(*tags), folder / f"{number}.mp4"
            encode(clip, pans(paths, (384, 256), SHOT_SECONDS * 25), "-r", "25")
            each = [_right(photos.caption(x, top=len(own)), own) for x, own in zip(paths, tags)]
            found["each photo"].append(np.mean(each))
            together = photos.caption_group(*paths, top=len(every))
            found["the photos as a group"].append(_right(together, every))
            found["the clip"].append(_right(photos.caption(clip, top=len(every)), every))
    for name, values in found.items():
        gaps = np.subtract(values, found["each photo"])
        error = gaps.std(ddof=1) / len(gaps) ** 0.5
        yield {"of": name, "accuracy": np.mean(values), "gap": gaps.mean(), "its error": error}


def cost(data: Path) -> Iterator[dict]:
    """CPU time to hash and extract 1080p H.264 with 24 cuts a minute, in 12-megapixel JPEGs."""
    model, _ = load_extractor(SIGLIP2)

    def spent(*paths: Path) -> float:
        def work() -> list:
            return [(file_digest(x), fingerprint(x), extract(model, x)) for x in paths]

        return seconds(work, 2, time.process_time) / len(paths)

    with large_photos(data, 6) as files:
        photo, folder = spent(*files), files[0].parent
        stills = sorted((data / "corel5k/images").iterdir())[::400][:8]
        for keys, minutes in (30, (1, 60)), (250, (1,)):
            part, clip = folder / "part.mp4", folder / "clip.mp4"
            options = "-vf", "scale=1920:1080,noise=alls=4:allf=t", "-b:v", "16M"
            options += "-g", str(keys), "-sc_threshold", "0"
            encode(part, pans(stills, (480, 270), 75), "-r", "30", after=options)  # 20 seconds
            for length in minutes:
                _ffmpeg("-stream_loop", str(3 * length - 1), "-i", part, "-c", "copy", clip).wait()
                taken, frames = spent(clip), len(load_pictures(clip, model.side))
                row = {"minutes": length, "key frame every": keys, "frames kept": frames}
                yield row | {"s": taken, "photos": taken / photo}


def pans(paths: Sequence[Path], size: tuple[int, int], frames: int) -> Iterator[Image.Image]:
    """From one corner of each photo to the other, with a cut to the next."""
    for path in paths:
        photo = Image.open(path).convert("RGB")
        for start in np.linspace(0, 1 - VIEW, frames):
            box = np.array([start, start, start + VIEW, start + VIEW]) * (photo.size * 2)
            yield ImageOps.pad(photo.resize(photo.size, box=tuple(box)), size)


def encode(
    path: Path, frames: Iterable[Image.Image], *before: str, after: Sequence[str] = ()
) -> None:
    source = "-f", "image2pipe", "-c:v", "ppm", *before, "-i", "-"
    with _ffmpeg(*source, *after, "-pix_fmt", "yuv420p", "-preset", "veryfast", path) as program:
        for frame in frames:
            frame.save(program.stdin, "PPM")


def _ffmpeg(*arguments: str | Path) -> subprocess.Popen:
    return subprocess.Popen(["ffmpeg", "-v", "error", "-y", *arguments], stdin=subprocess.PIPE)


def _right(caption: gcapdb.Ranking, tags: set[str]) -> float:
    return len(tags.intersection(caption.ids)) / len(tags)


if __name__ == "__main__":
    run_tables(__doc__, {"accuracy": accuracy, "cost": cost})
