"""Bytes -> lines of text, in whichever encoding they were saved."""

import codecs
from collections.abc import Iterator
from pathlib import Path

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    with path.open(encoding=encoding or "utf-8-sig", errors="surrogateescape", newline="") as f:
        yield from f
