"""An image's keywords, from the file itself and from the files beside it."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.sources.embedded import embedded_keywords
from gcapdb.sources.files import check_size, is_image_name, read_whole
from gcapdb.sources.keywords import Keywords
from gcapdb.sources.options import ReadOptions
from gcapdb.sources.separators import split_tags
from gcapdb.sources.text import read_lines

if TYPE_CHECKING:
    from gcapdb.sources.xmp import Packet


def photo_keywords(image: Path, options: ReadOptions) -> Keywords:
    """A sidecar's keywords if it has the field, else the embedded ones and a tag file's."""
    for sidecar in companions(image, ".xmp"):
        if keywords := read_sidecar(sidecar).keywords():
            return keywords
    keywords = embedded_keywords(image)
    for tag_file in companions(image, ".txt")[:1]:
        keywords = replace(keywords, flat=(*keywords.flat, *_read_tag_file(tag_file, options)))
    return keywords


def companions(image: Path, suffix: str) -> list[Path]:
    """Of `a.jpg.xmp` and `a.xmp`, those that exist, in this order."""
    whole = str(image)
    stems = [whole]
    # 'a.jpg.xmp' belongs to 'a.jpg', never to 'a.jpg.png'.
    if image.suffix and not is_image_name(image.stem):
        stems.append(whole.removesuffix(image.suffix))
    return [path for stem in stems if (path := existing(stem, (suffix,)))]


def existing(stem: str, suffixes: tuple[str, ...]) -> Path | None:
    """The file with this stem, in either Unicode composition, and a suffix in either case."""
    stems = [stem]
    if not stem.isascii():
        folder, name = os.path.split(stem)
        stems += (folder + os.sep + unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    for spelling in dict.fromkeys(stems):
        for suffix in suffixes:
            for name in (spelling + suffix, spelling + suffix.upper()):
                if os.access(name, os.F_OK) and Path(name).is_file():
                    return Path(name)
    return None


def read_sidecar(path: Path) -> "Packet":
    from gcapdb.sources.xmp import Packet

    with _blaming(f"its sidecar {path.name}", " Repair it or move it away."):
        return Packet(read_whole(path, limits.SIDECAR_BYTES))


def _read_tag_file(path: Path, options: ReadOptions) -> list[str]:
    """One tag a line, or a single line of tags between semicolons or else commas."""
    with _blaming(f"its tag file {path.name}"):
        check_size(path.stat().st_size, limits.SIDECAR_BYTES)
        lines = [line.strip() for line in read_lines(path, options.encoding) if line.strip()]
    text = "\n".join(lines)
    commas = "," in text and ";" not in text and (len(lines) == 1 or lines[0].endswith(","))
    return split_tags(text, options.separator or ("," if commas else ";"))


@contextmanager
def _blaming(file: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{file} {str(error).rstrip('.')}.{advice}") from error
    except OSError as error:
        raise InputError(f"{file} cannot be read ({error.strerror})") from error
