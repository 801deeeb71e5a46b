"""COCO's annotation files -> items."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gcapdb.errors import InputError
from gcapdb.files import printable
from gcapdb.images import Item, Problem
from gcapdb.sources.folder import Locator
from gcapdb.sources.json_text import unpacked
from gcapdb.vocabulary import clean_tags, shown


def is_coco(document: Any) -> bool:
    keys = document.keys() if isinstance(document, dict) else set()
    return "images" in keys and bool(keys & {"annotations", "categories"})


def coco_items(path: Path, document: Any) -> Iterator[Item | Problem]:
    """Each image, tagged with the categories of its annotations."""
    file, names = printable(path), _category_names(document)
    if document.get("annotations") and not names:
        raise InputError("has no 'categories'. Use COCO's instances file, not its captions.")
    counts = Counter(_field(image, "id") for image in _section(document, "images"))
    categories: dict[str, list[str]] = defaultdict(list)
    for number, annotation in enumerate(_section(document, "annotations"), 1):
        owner = _field(annotation, "image_id")
        if owner not in counts or not owner:
            yield Problem(f"{file}, annotation {number}", f"no image has the id {shown(owner)}")
            continue
        parts = list(_section(annotation, "segments_info")) or [annotation]
        categories[owner] += (_field(part, "category_id") for part in parts)
    locator = Locator(path, _image_folders(path))
    for number, image in enumerate(_section(document, "images"), 1):
        place, key = f"{file}, image {number}", _field(image, "id")
        try:
            if not key or counts[key] > 1:
                raise InputError("its 'id' is missing, or another image has it too")
            if unknown := [c for c in categories[key] if c not in names]:
                raise InputError(f"no named category has the id {shown(unknown[0])}")
            tags = clean_tags(names[c] for c in categories[key])
            yield Item(place, tags, locator.locate(_field(image, "file_name")))
        except InputError as error:
            yield Problem(place, str(error))


def _category_names(document: Any) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in _section(document, "categories"):
        key, name = _field(category, "id"), _field(category, "name")
        if key and name and names.setdefault(key, name) != name:
            raise InputError(f"two categories have the id {shown(key)}")
    return names


def _section(document: dict[str, Any], key: str) -> Iterator[dict[str, Any]]:
    entries = document.get(key) or []
    if not isinstance(entries, list) or not all(isinstance(e, bytes | dict) for e in entries):
        raise InputError(f"{key!r} must be a list of objects, as in COCO")
    return map(unpacked, entries)


def _field(entry: dict[str, Any], key: str) -> str:
    value = entry.get(key)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if type(value) in (str, int) else ""


def _image_folders(path: Path) -> tuple[Path, ...]:
    """Where COCO itself and the labelling tools put the images of 'instances_val2017.json'."""
    split = path.stem.rpartition("_")[2]
    names = (split, f"images/{split}", "images", "data", "")
    return tuple(base / name for base in (path.parent, path.parent / "..") for name in names)
