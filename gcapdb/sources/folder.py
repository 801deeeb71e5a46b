"""Image files: all of those in a folder, or the one that a list names."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from gcapdb.errors import InputError
from gcapdb.files import Listing, absolute, fold, printable
from gcapdb.images import Item, Problem
from gcapdb.media import LIBRARY, is_clip_name, is_image_name, is_raw_name
from gcapdb.media.attributes import read_attributes
from gcapdb.media.keywords import foremost, held_in, read_places
from gcapdb.media.metadata import Metadata, is_live, read_embedded, subtitles_of
from gcapdb.progress import warn_once
from gcapdb.sources import ReadOptions
from gcapdb.vocabulary import clean_tags, shown, storable

_PREVIEW_FOLDERS = re.compile(
    r"@eadir|@__thumb|@recycle|#recycle|\$recycle\.bin|__macosx|_*thumb(s|nails)|.*\.lrdata", re.I
)
_ORIGINALS = ("originals", "masters", "pictures")  # in a library, whose other images are previews
_DUPLICATE = re.compile(r"(.+)_\d\d+(\.\w+)")  # darktable's name for another version of an image
_LIKE_A_LIST = re.compile(r"; |;.*;|,.*,")


def read_folder(top: Path, options: ReadOptions, passed: Counter[str]) -> Iterator[Item | Problem]:
    """Each folder's images by name, then its subfolders. No folder is entered twice.

    The files of other kinds are counted in `passed`, by suffix.
    """
    # Links wait until the end, so that a folder with two names is read under its real one.
    folders, links, seen = [top], list[Path](), set()
    while folders or links:
        folder = folders.pop() if folders else links.pop(0)
        real = os.path.realpath(folder)
        if real in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as scan:
                entries = sorted((e for e in scan if e.name[0] != "."), key=lambda e: e.name)
        except OSError as error:
            yield Problem(printable(folder), f"cannot be read ({error.strerror})")
            continue
        if LIBRARY.fullmatch(Path(real).name):
            entries = [entry for entry in entries if entry.name.lower() in _ORIGINALS]
        inner: list[Path] = []
        files: list[str] = []
        for entry in entries:
            if not os.path.isdir(entry):  # noqa: PTH112  (pathlib raises on some broken links)
                files.append(entry.name)
            elif not _PREVIEW_FOLDERS.fullmatch(entry.name):
                (links if entry.is_symlink() else inner).append(folder / entry.name)
        paths, listing = (folder / name for name in files if is_image_name(name)), Listing(folder)
        yield from (read_image(path, options, listing) for path in paths if not is_live(path))
        passed.update(_unused_suffixes(folder, files, listing))
        folders.extend(reversed(inner))


def _unused_suffixes(folder: Path, names: list[str], listing: Listing) -> Iterator[str]:
    """Of the files that are neither images or clips, nor beside one, nor a collection's."""
    images = {fold(name) for name in names if is_image_name(name)}
    stems = images | {name.rpartition(".")[0] for name in images}
    clips = (folder / name for name in names if is_clip_name(name))
    subtitles = {path.name for clip in clips for path in subtitles_of(clip, listing)}
    for name in (Path(fold(x)) for x in names if not (is_image_name(x) or x in subtitles)):
        beside = name.suffix in (".xmp", ".txt") and name.stem in stems
        if not beside and name.suffix.partition("-")[0] != ".gcap":
            yield printable(Path(name.suffix)) if name.suffix else ""
            if name.suffix == ".xmp" and _DUPLICATE.sub(r"\1\2", name.stem) in images:
                warn_once(
                    f"{printable(folder)}: the sidecars of darktable's duplicates, named like "
                    "a_01.jpg.xmp, are not read. Copy their tags to a.jpg.xmp, the first version's."
                )


def read_image(path: Path, options: ReadOptions, listing: Listing | None = None) -> Item | Problem:
    place, path = printable(path), absolute(path)
    try:
        if printable(path) != str(path):
            raise InputError("its name, or a folder's, is not UTF-8. Rename it.")
        storable(str(path))
        if not os.path.isfile(path):  # noqa: PTH113  (never raises)
            raise InputError("a broken link, or not a regular file")
        if not options.keywords:
            return Item(place, (), path)
        metadata = Metadata(path, listing)
        places = read_places(metadata, options.separator, options.encoding)
        keywords = foremost(places)
        people = clean_tags(keywords.people())
        tags = clean_tags([*keywords.given(), *people])
        if any(map(_LIKE_A_LIST.search, tags)):
            warn_once(
                f"{printable(path.parent)}: some keywords here look like lists, as in 'sun; sand', "
                "and each is one term. If they are lists, divide them in the files and add again."
            )
        attributes = None
        with suppress(InputError):  # a sidecar's keywords may stand in for damaged metadata
            attributes = read_attributes(metadata, options.encoding)
        return Item(place, tags, path, people=people, places=held_in(places), in_file=attributes)
    except InputError as error:
        return Problem(place, str(error))


def is_image(path: Path) -> bool:
    with suppress(InputError):
        return is_image_name(path.name) or bool(read_embedded(path))
    return False


class Locator:
    """Turns the names in one list into files. Rows from Python have no `listing`."""

    def __init__(self, listing: Path | None, folders: tuple[Path, ...] = ()) -> None:
        self._origin = listing.name if listing else "the working directory"
        self._bases = tuple(map(absolute, (listing.parent if listing else "", *folders)))
        self._listing, self._folder = cache(Listing), cache(self._find_folder)
        self._foreign: dict[Path, str] = {}

    def locate(self, name: str) -> Path:
        path = self._find(storable(name))
        if path is not None:
            storable(str(path))
            return path
        if not name.strip():
            raise InputError("no image is named")
        if re.match(r"https?://", name):
            raise InputError(f"{shown(name)} is a web address. Download it and list the file.")
        raise InputError(f"no file {shown(name)} (paths are read relative to {self._origin})")

    def found(self, name: str) -> Path | None:
        with suppress(InputError):
            return self.locate(name)
        return None

    def _find(self, name: str) -> Path | None:
        readings = list(_readings(name))
        if path := self._first(readings):
            return path
        written = readings[-1]
        if not (drive := re.match(r"/?[A-Za-z]:/|//", written)):
            return None
        # Written on another machine: the longest tail that lies beside the list.
        parts = written[drive.end() :].split("/")
        path = self._first("/".join(parts[start:]) for start in range(len(parts)))
        if path and fold(other := self._foreign.setdefault(path, written)) != fold(written):
            raise InputError(
                f"{shown(written)} and {shown(other)} both lead to {shown(path.name)}. "
                f"Make the paths relative to {self._origin}."
            )
        return path

    def _first(self, names: Iterable[str]) -> Path | None:
        paths = (self._file(base, name) for name in names for base in self._bases)
        return next(filter(None, paths), None)

    def _file(self, base: Path, name: str) -> Path | None:
        head, slash, leaf = name.rpartition("/")
        if not (leaf and (folder := self._folder(base, head + slash))):
            return None
        if not (found := self._listing(folder).spellings(leaf)):
            images = list(filter(is_image_name, self._listing(folder).with_stem(leaf)))
            found = [x for x in images if not (is_raw_name(x) or is_clip_name(x))] or images
        if len(found) > 1:
            raise InputError(f"{shown(name)} could be {' or '.join(map(repr, found))}")
        path = folder / (found[0] if found else leaf)
        return path if os.path.isfile(path) else None  # noqa: PTH113  (never raises)

    def _find_folder(self, base: Path, name: str) -> Path | None:
        written = Path(name)
        folder = base / written.anchor
        for part in written.parts[bool(written.anchor) :]:
            found = self._listing(folder).spellings(part)
            folder /= found[0] if len(found) == 1 else part
            if not os.path.isdir(folder):  # noqa: PTH112  (never raises)
                return None
        return absolute(folder)


def _readings(name: str) -> Iterator[str]:
    """The POSIX paths that a name may stand for, the most literal first."""
    yield name
    name = name.strip().strip('"').replace("\\", "/")
    yield name
    if name.startswith("file://"):
        name = unquote(name.removeprefix("file://"))
        yield name
    if name.startswith("~/"):
        yield f"{Path.home().as_posix()}{name[1:]}"
