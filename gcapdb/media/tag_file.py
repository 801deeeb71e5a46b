"""The text file beside an image, which may hold its tags, or else boxes, a caption or JSON."""

import re
from functools import lru_cache
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import check_size, printable, read_lines
from gcapdb.progress import log
from gcapdb.vocabulary import split_tags

# Four numbers in a row, as YOLO, KITTI and DOTA write a box, with its class before or after them.
_BOX = re.compile(r"(?:^|\s)(?:-?\d++(?:\.\d*+)?(?:e-?\d++)?(?:\s++|$)){4}", re.IGNORECASE)
_OBJECT = re.compile(r'\[?\s*\{\s*["}]')
_FULL_STOP = re.compile(r"\s[^\W\dA-Z]++[.!?]$|[。！？]$")
_SENTENCE_WORDS = 5  # in lower case, since a long name has capitals

_say_once = lru_cache(64)(log.warning)  # a data set has such a file for every image


def read_tag_file(path: Path, separator: str | None, encoding: str | None) -> list[str]:
    """One tag a line, or a single line of tags between semicolons or else commas.

    With a `separator`, sentences are taken as they are. An InputError gives the cause alone.
    """
    try:
        check_size(path.stat().st_size, limits.SIDECAR_BYTES)
        lines = [line.strip() for line in read_lines(path, encoding) if line.strip()]
    except InputError as error:
        raise InputError(f"its tag file {path.name} {error}") from error
    except OSError as error:
        raise InputError(f"its tag file {path.name} cannot be read ({error.strerror})") from error
    text = "\n".join(lines)
    if _OBJECT.match(text) or (lines and all(map(_BOX.search, lines))):
        return _passed_over(path, "boxes or JSON objects", [])
    commas = "," in text and ";" not in text and (len(lines) == 1 or lines[0].endswith(","))
    tags = split_tags(text, separator or ("," if commas else ";"))
    if separator or not (sentences := set(filter(_is_sentence, tags))):
        return tags
    # The commas of a caption leave short pieces too, which are no more tags than the rest.
    prose = 2 * sum(map(len, sentences)) >= sum(map(len, tags)) and (commas or len(tags) == 1)
    return _passed_over(path, "sentences", [] if prose else [t for t in tags if t not in sentences])


def _is_sentence(text: str) -> bool:
    words = text.split()
    lower = sum(word.islower() for word in words)
    if _FULL_STOP.search(text):
        return lower >= 2 or text.endswith(("。", "！", "？"))
    return lower >= _SENTENCE_WORDS - (bool(words) and words[0] in ("a", "an", "A", "An"))


def _passed_over(path: Path, what: str, tags: list[str]) -> list[str]:
    _say_once(f"{printable(path.parent)}: {what} in .txt files here are not taken for tags.")
    return tags
