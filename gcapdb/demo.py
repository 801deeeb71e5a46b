"""A small collection made from the photos that ship inside scikit-image."""

import csv
import random
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from PIL import Image

from gcapdb.files import cache_folder

# Model-labelled. scikit-image's `skimage.data` credits each photo.
TAGS = {
    "astronaut.png": ("astronaut", "person"),
    "camera.png": ("photographer", "person", "monochrome"),
    "chelsea.png": ("cat", "animal"),
    "coffee.png": ("coffee", "cup"),
    "rocket.jpg": ("rocket", "sky", "vehicle"),
    "motorcycle_left.png": ("motorcycle", "vehicle"),
    "hubble_deep_field.jpg": ("galaxies", "sky"),
    "coins.png": ("coins", "monochrome"),
    "brick.png": ("brick", "texture", "monochrome"),
    "grass.png": ("grass", "texture", "monochrome"),
    "gravel.png": ("gravel", "texture", "monochrome"),
}
SEARCHES = ("a hot drink", "whiskers", "old money", "ein Raumanzug")
TAGGED_VIEWS = 5
HELD_OUT_VIEWS = 1


@dataclass(frozen=True)
class DemoFiles:
    folder: Path
    tagged: Path  # a table of views and their tags
    held_out: dict[Path, tuple[str, ...]]  # other views, with their true tags


def write_demo_files() -> DemoFiles:
    folder = cache_folder("demo")
    rows, held_out = [("image", "tags")], {}
    for name, tags in TAGS.items():
        with files("skimage.data").joinpath(name).open("rb") as file:
            photo = Image.open(file).convert("RGB")
        for number in range(TAGGED_VIEWS + HELD_OUT_VIEWS):
            view = f"{'tagged' if number < TAGGED_VIEWS else 'new'}/{Path(name).stem}-{number}.jpg"
            (folder / view).parent.mkdir(parents=True, exist_ok=True)
            _crop(photo, random.Random(view)).save(folder / view, quality=90)
            if number < TAGGED_VIEWS:
                rows.append((view, ";".join(tags)))
            else:
                held_out[folder / view] = tags
    with (folder / "tags.csv").open("w", newline="", encoding="utf-8") as table:
        csv.writer(table).writerows(rows)
    return DemoFiles(folder, folder / "tags.csv", held_out)


def _crop(photo: Image.Image, chance: random.Random) -> Image.Image:
    width, height = (int(side * chance.uniform(0.6, 0.85)) for side in photo.size)
    left, top = chance.randrange(photo.width - width), chance.randrange(photo.height - height)
    view = photo.crop((left, top, left + width, top + height))
    view.thumbnail((400, 400))
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if chance.random() < 0.5 else view
