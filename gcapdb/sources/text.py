"""Bytes -> lines of text, in whichever encoding they were saved."""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TextIO

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.sources.files import check_size
from gcapdb.vocabulary import shown

_SAMPLE_BYTES = 16 * 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_LEGACY = (
    *("cp1252", "mac_roman", "cp850", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "gb18030", "big5", "cp949"),
)
_SIGNS = set("\xa0‘’“”„«»–—…€£¥©®™°§·•×¿¡½¼²³µºª´")
# How the Mac's, Central European and Turkish letters look when they are read as western ones.
_HARDLY_WESTERN = re.compile(r"[šžŠŽŸðýþÐÝÞ]|[ìù]\w|õ[^e]")
_WORD = re.compile(r"[A-Za-z\x80-\U0010ffff]+")


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """The lines with their ends. One past the limit comes cut short, for `check_line` to refuse.

    Bytes that are not text become lone surrogates, so that they spoil only their own row.
    """
    with _opened(path, encoding) as file:
        while line := file.readline(limits.LINE_BYTES + 1):
            if len(line) <= limits.LINE_BYTES:
                yield line.lstrip("\ufeff").rstrip("\x1a")
                continue
            yield line
            while line and not line.endswith("\n"):
                line = file.readline(limits.LINE_BYTES)


def read_text(path: Path, encoding: str | None) -> str:
    check_size(path.stat().st_size)
    with _opened(path, encoding) as file:
        return file.read().lstrip("\ufeff").rstrip("\x1a")


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[TextIO]:
    encoding = encoding or _detect(path)
    try:
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            yield file
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is unknown. Try utf-8 or cp1252.") from None
    except UnicodeError:
        raise InputError(f"is not {encoding} text throughout. Name another --encoding.") from None


def check_line(line: str) -> None:
    if len(line) > limits.LINE_BYTES:
        raise InputError(f"longer than the limit of {limits.LINE_BYTES // 2**20} MiB for a line")


def western(data: bytes) -> str:
    """Latin-1 as Windows extends it."""
    try:
        return data.decode("cp1252")
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _detect(path: Path) -> str:
    with path.open("rb") as file:
        sample = file.read(min(path.stat().st_size, _SAMPLE_BYTES))
    for mark, encoding in _MARKS:
        if sample.startswith(mark):
            return encoding
    even, odd = sample[:2000:2].count(0), sample[1:2000:2].count(0)
    if abs(even - odd) > len(sample[:2000]) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    if sample.isascii() or _is_utf8(sample):
        return "utf-8"
    lines = [line for line in sample.splitlines() if not line.isascii()][:2000]
    if 2 * sum(map(_is_utf8, lines)) >= len(lines):
        return "utf-8"
    return _legacy(b"\n".join(lines)[: 2**18])


def _is_utf8(data: bytes) -> bool:
    try:
        codecs.utf_8_decode(
            data, "strict", len(data) < _SAMPLE_BYTES
        )  # a sample may end mid-letter
    except UnicodeDecodeError:
        return False
    return True


def _legacy(data: bytes) -> str:
    """Windows' western encoding if it spells words, else the one that clearly does."""
    readings: dict[str, str] = {}
    for encoding in _LEGACY:
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data + b"\n")
        except UnicodeDecodeError:
            continue
        words = {word for word in _WORD.findall(text) if not word.isascii()}
        if 20 * sum(not _is_word(word) for word in words) <= len(words):
            if encoding == "cp1252" and not _HARDLY_WESTERN.search(text):
                return encoding
            readings.setdefault(" ".join(sorted(words)), encoding)
    if len(readings) == 1:
        return readings.popitem()[1]
    if clear := _clear_favourite(data, list(readings.values())):
        return clear
    samples = [f"{encoding} gives {shown(text[:30])}" for text, encoding in readings.items()]
    hint = f" ({', '.join(samples[:4])})" if samples else ", such as cp1252 or shift_jis"
    raise InputError(f"is not UTF-8, and its encoding is unclear. Name it with --encoding{hint}.")


def _clear_favourite(data: bytes, encodings: list[str]) -> str | None:
    if not encodings:
        return None
    import charset_normalizer

    # Without the file names and numbers, whose letters say nothing about the language.
    words = b" ".join(word for word in re.split(rb"[\t\n ,;]", data) if not word.isascii())
    matches = charset_normalizer.from_bytes(words, cp_isolation=encodings)
    ranked = sorted(matches, key=lambda match: -match.coherence)
    first, second, *_ = [*(match.coherence for match in ranked), 0, 0]
    return ranked[0].encoding if first - second > 0.3 else None


def _is_word(word: str) -> bool:
    """Whether a run of characters could be someone's spelling, rather than a wrong decoding."""
    bare = word.strip("".join(_SIGNS))
    if word[0] in "²³" or any(c in _SIGNS and c not in "\xa0’–—´·" for c in bare):
        return len(bare) < 2 and word[0] not in "²³"
    letters = [c for c in bare if c not in _SIGNS]
    names = [unicodedata.name(c, "") for c in letters]
    scripts = {name.partition(" ")[0] for name in names}
    if scripts & {"CJK", "HIRAGANA", "KATAKANA", "HANGUL"}:
        return not scripts & {"LATIN", "HALFWIDTH", ""}
    if len(scripts) > 1 or not all(c.isalpha() for c in letters):
        return False
    if any(a.islower() and b.isupper() and not (a + b).isascii() for a, b in pairwise(bare)):
        return False
    accented = sum(not c.isascii() for c in letters)
    return scripts != {"LATIN"} or accented < 2 or accented < len(letters)
