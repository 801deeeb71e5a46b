"""The XMP, IPTC and Windows keywords inside an image file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.sources.blocks import read_blocks
from gcapdb.sources.files import check_size
from gcapdb.sources.keywords import Keywords
from gcapdb.sources.text import western
from gcapdb.vocabulary import by_key, term_key

_IPTC_BYTES = 64  # where some tools cut a keyword off
_KEYWORD_FIELD = re.compile(rb":(subject|hierarchicalSubject|TagsList)\b")


def embedded_keywords(path: Path) -> Keywords:
    """All the fields merged. An InputError gives the cause alone."""
    blocks = read_blocks(path)
    keywords = _xmp_keywords(blocks.xmp)
    flat = [*keywords.flat, *_iptc_keywords(blocks.iptc, keywords.flat)]
    known = by_key(flat)
    windows = blocks.windows.decode("utf-16-le", "ignore").partition("\0")[0]
    for text in filter(None, windows.split(";")):
        # Some tools join this field with commas, which only the other fields can reveal.
        if not all(term_key(part) in known for part in text.split(",")):
            flat.append(text)
    return replace(keywords, flat=tuple(flat))


def _xmp_keywords(packets: list[bytes]) -> Keywords:
    for data in packets:
        # Damage to a packet without keywords is no reason to skip the image.
        if _KEYWORD_FIELD.search(data):
            from gcapdb.sources.xmp import Packet

            try:
                check_size(len(data), limits.SIDECAR_BYTES)
                if keywords := Packet(data).keywords():
                    return keywords
            except InputError as error:
                raise InputError(f"its embedded XMP {error}. A sidecar can replace it.") from error
    return Keywords()


def _iptc_keywords(values: list[bytes], whole: tuple[str, ...]) -> Iterator[str]:
    for value in values:
        value = value.rstrip(b"\0")
        if len(value) == _IPTC_BYTES and any(
            text.encode(encoding, "replace").startswith(value)
            for text in whole
            for encoding in ("utf-8", "cp1252")
        ):
            continue
        # The declared character set is missing or wrong too often to be trusted.
        try:
            yield value.decode()
        except UnicodeDecodeError:
            yield western(value)
