"""JSON text -> values, within the limits."""

import json
import marshal
import re
from typing import Any

import numpy as np

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.vocabulary import shown

_BULK = ("segmentation", "keypoints", "bbox")  # most of a COCO file, and of no use for tags
_STRING = re.compile(rb'"[^"]*"?')
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NOT_STRUCTURE = _NOT_BRACKETS.replace(b'"', b"")


def parse(text: str, *, pack: bool = False) -> Any:
    """Errors give the cause alone.

    With `pack`, the inner objects are bytes until they are `unpacked`, since as dictionaries they
    take ten times the memory of their text.
    """
    _check_nesting(text)
    try:
        value = json.loads(text, object_pairs_hook=_packed if pack else _object, strict=False)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        raise InputError(f"not valid JSON ({error.msg}: {line}column {error.colno})") from error
    except ValueError as error:
        raise InputError("a number has thousands of digits") from error
    return marshal.loads(value) if isinstance(value, bytes) else value


def unpacked(value: Any) -> Any:
    value = marshal.loads(value) if isinstance(value, bytes) else value
    if isinstance(value, dict):
        return {key: unpacked(inner) for key, inner in value.items()}
    return list(map(unpacked, value)) if isinstance(value, list) else value


def _packed(pairs: list[tuple[str, Any]]) -> bytes:
    # Version 2 gives equal values equal bytes.
    return marshal.dumps(_object([pair for pair in pairs if pair[0] not in _BULK]), 2)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if seen.setdefault(key, value) != value:
                raise InputError(f"the key {shown(key)} is given twice")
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
