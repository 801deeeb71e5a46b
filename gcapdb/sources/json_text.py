"""JSON text -> values, within the limits, and an array's entries one at a time."""

import json
import re
from functools import partial
from typing import Any, TextIO

import numpy as np

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.sources.spill import DiskList
from gcapdb.vocabulary import shown

_CHUNK = 2**18  # characters
_OPENING = re.compile(r"\ufeff*[ \t\n\r]*\[")
_NOT_SPACE = re.compile(r"[^ \t\n\r]")
_DELIMITER = re.compile(r"[ \t\n\r]*([,\]])")
_STRING = re.compile(rb'"[^"]*"?')
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NOT_STRUCTURE = _NOT_BRACKETS.replace(b'"', b"")


def parse(text: str, skip: tuple[str, ...] = ()) -> Any:
    """`skip` names keys to drop while parsing, to save memory. Errors give the cause alone."""
    _check_nesting(text)
    try:
        return json.loads(text, object_pairs_hook=partial(_object, skip), strict=False)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        raise InputError(f"not valid JSON ({error.msg}: {line}column {error.colno})") from error
    except ValueError as error:
        raise InputError("a number has thousands of digits") from error


def parse_array(file: TextIO, skip: tuple[str, ...] = ()) -> DiskList | None:
    """The entries, if the text is a sound array with some. Any other is left to `parse`."""
    text = file.read(_CHUNK)
    if not (opening := _OPENING.match(text)):
        return None
    decoder = json.JSONDecoder(object_pairs_hook=partial(_object, skip), strict=False)
    entries, start = DiskList(), opening.end()
    while True:
        try:
            start = first.start() if (first := _NOT_SPACE.search(text, start)) else len(text)
            entry, end = decoder.raw_decode(text, start)
            delimiter = _DELIMITER.match(text, end)
            _check_nesting(f"[{text[start:end]}")
        except (InputError, RecursionError):
            return None
        except ValueError:  # perhaps only because the entry runs on in the next chunk
            delimiter = None
        if delimiter:
            entries.append(entry)
            start = delimiter.end()
            if delimiter[1] == "]":
                rest = text[start:] + file.read()
                return None if _NOT_SPACE.search(rest.rstrip("\x1a")) else entries
        elif more := file.read(max(_CHUNK, len(text) - start)):
            text, start = text[start:] + more, 0
        else:
            return None


def _object(skip: tuple[str, ...], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if seen.setdefault(key, value) != value:
                raise InputError(f"the key {shown(key)} is given twice")
    for key in skip:
        values.pop(key, None)
    return values


def _check_nesting(text: str) -> None:
    if text.count("[") + text.count("{") <= limits.NESTING:
        return
    data = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    outside = _STRING.sub(b"", data.translate(None, _NOT_STRUCTURE).replace(b'""', b""))
    steps = np.frombuffer(outside.translate(_STEPS), dtype=np.int8)
    # int8 overflows, but only after the running depth has passed the limit.
    if steps.cumsum(dtype=np.int8).max(initial=0) > limits.NESTING:
        raise InputError(f"nested more than {limits.NESTING} levels deep")
