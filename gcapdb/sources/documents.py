"""Parsing JSON that comes from users' files."""

import json
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.vocabulary import shown

_STRING = re.compile(rb'"[^"]*"?')
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NOT_STRUCTURE = _NOT_BRACKETS.replace(b'"', b"")


def parse_json(text: str, skip: Collection[str] = ()) -> Any:
    """`skip` names keys to drop while parsing, to save memory. Errors give the cause alone."""

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        if len(values) < len(pairs):
            seen: dict[str, Any] = {}
            for key, value in pairs:
                if seen.setdefault(key, value) != value:
                    raise InputError(f"the key {shown(key)} is given twice")
        for key in skip:
            values.pop(key, None)
        return values

    _check_nesting(text)
    try:
        return json.loads(text, object_pairs_hook=build, strict=False)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        raise InputError(f"not valid JSON ({error.msg}: {line}column {error.colno})") from error
    except ValueError as error:
        raise InputError("a number has thousands of digits") from error


def _check_nesting(text: str) -> None:
    if text.count("[") + text.count("{") <= limits.NESTING:
        return
    data = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    outside = _STRING.sub(b"", data.translate(None, _NOT_STRUCTURE).replace(b'""', b""))
    steps = np.frombuffer(outside.translate(_STEPS), dtype=np.int8)
    # int8 overflows, but only after the running depth has passed the limit.
    if steps.cumsum(dtype=np.int8).max(initial=0) > limits.NESTING:
        raise InputError(f"nested more than {limits.NESTING} levels deep")
