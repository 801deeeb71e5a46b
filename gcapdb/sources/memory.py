"""What a program holds in memory: pandas' frames, Pillow's images, and vectors and blobs.

pandas is known by its methods, and never imported.
"""

import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.images import BLOB, KINDS, REGION, Region
from gcapdb.media.decode import translated_errors
from gcapdb.sources import Row
from gcapdb.sources.columns import ID, IMAGE, heading, is_named
from gcapdb.vocabulary import shown, storable


def is_frame(value: object) -> bool:
    return hasattr(value, "itertuples")


def is_row(value: Any) -> bool:
    """Whether it is a dictionary, or one row of a DataFrame."""
    if hasattr(value, "iloc") and not is_frame(value):
        return any(isinstance(key, str) and _describes_image(key) for key in value.index)
    return isinstance(value, Mapping)


def is_array(value: Any) -> bool:
    """Whether it is an array of numbers, of numpy's or of a library that numpy can read."""
    if not hasattr(value, "__array__") or is_frame(value):
        return False
    array = np.asarray(value)
    return array.ndim > 0 and array.dtype.kind in "biuf"


def is_pixels(value: Any) -> bool:
    """Whether it is a PIL image, or bytes laid out as one: height × width, perhaps × channels."""
    if not is_array(value):
        return isinstance(value, Image.Image)
    array = np.asarray(value)
    return array.dtype == np.uint8 and array.ndim > 1 and array.shape[2:] in ((), (1,), (3,), (4,))


def is_numbers(value: object) -> bool:
    """Whether it is a list of numbers, or a list of such lists, as far as its beginning shows."""
    if not (isinstance(value, list | tuple) and value):
        return False
    first = value[0][0] if isinstance(value[0], list | tuple) and value[0] else value[0]
    return isinstance(first, Real)


def is_file(value: object) -> bool:
    return isinstance(value, io.IOBase)


def is_whole(value: object) -> bool:
    """Whether it is one source, although Python could iterate over it."""
    kinds = is_row, is_frame, is_array, is_file
    return isinstance(value, str | bytes) or any(is_kind(value) for is_kind in kinds)


def as_image(pixels: Any) -> Image.Image:
    """The PIL image of what `is_pixels`, decoded."""
    if not isinstance(pixels, Image.Image):
        array = np.asarray(pixels)
        pixels = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    if not all(pixels.size):
        raise InputError("the image has no pixels")
    with translated_errors():
        pixels.load()
    return pixels


def as_json(value: Any, depth: int = 0) -> Any:
    """A Python value as JSON would hold it."""
    if depth > limits.NESTING:
        raise InputError(f"nested more than {limits.NESTING} levels deep")
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        value = value.tolist()
    if value is None or type(value) in (str, int, bool) or isinstance(value, float):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # the text itself, also of an Enum
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {str(key): as_json(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, bytes) or hasattr(value, "getpixel"):
        return [None]  # pixels are neither a name nor a tag, and under other keys they are unused
    if isinstance(value, Iterable):
        values = [as_json(inner, depth + 1) for inner in value]
        return sorted(values, key=str) if isinstance(value, set | frozenset) else values
    return str(value)


def as_regions(value: Any, blobs: str) -> tuple[Region, ...]:
    """`value` is a list of vectors, one vector, or a map from modality to either."""
    regions: list[Region] = []
    for modality, vectors in (value if isinstance(value, Mapping) else {REGION: value}).items():
        named = isinstance(modality, str) and storable(modality, "modality").strip()
        if not named or modality == BLOB:
            raise InputError(f"{shown(str(modality))} cannot name a modality. Choose another name.")
        regions += (Region(vector, modality) for vector in _matrix(vectors, modality))
    regions += blobs_in(blobs)
    check_region_count(len(regions))
    return tuple(regions)


def blobs_in(cell: str) -> tuple[Region, ...]:
    tokens = re.findall(r"""[^\s;,|\[\]"']+""", cell)
    if odd := next((token for token in tokens if not token[0].isalnum()), None):
        raise InputError(f"{shown(odd)} is not a blob. Write them as numbers or names, like 17;42.")
    return blob_regions(tokens)


def blob_regions(tokens: Sequence[str]) -> tuple[Region, ...]:
    check_region_count(len(tokens))
    return tuple(Region(None, BLOB, blob=storable(token, "blob")) for token in tokens)


def check_region_count(count: int) -> None:
    if count > limits.REGIONS_PER_ITEM:
        raise InputError(f"more than the limit of {limits.REGIONS_PER_ITEM:,} regions in one image")


def _matrix(vectors: Any, modality: str) -> np.ndarray:
    if not _is_sequence(vectors):
        raise InputError("'regions' must hold lists of numbers, such as [[0.1, 0.2]]")
    rows = np.asarray(vectors) if hasattr(vectors, "__array__") else list(vectors)
    rows = [rows] if len(rows) and not _is_sequence(rows[0]) else rows
    check_region_count(len(rows))
    rows = [row if is_array(row) else list(row) if _is_sequence(row) else [] for row in rows]
    for row in rows:
        if not 0 < len(row) <= limits.VECTOR_LENGTH:
            raise InputError(f"a vector must be a list of 1 to {limits.VECTOR_LENGTH:,} numbers")
        if len(row) != len(rows[0]):
            lengths = f"({len(rows[0])} and {len(row)})"
            raise InputError(f"the {shown(modality)} vectors differ in length {lengths}")
        examples = {} if is_array(row) and row.ndim == 1 else dict(zip(map(type, row), row))
        for kind, odd in examples.items():
            if kind is bool or not issubclass(kind, Real):
                found = "null or NaN" if odd is None else shown(str(as_json(odd, 2)))
                raise InputError(f"the vectors hold {found} where a number belongs")
    with suppress(OverflowError), np.errstate(over="ignore"):
        if np.isfinite(matrix := np.array(rows, dtype=np.float32)).all():
            return matrix
    raise InputError("a vector holds NaN, infinity or a number too large for float32")


def _is_sequence(value: Any) -> bool:
    iterable = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return iterable and not isinstance(value, str | bytes | Mapping | Set)


def frame_rows(frame: Any, *, numbered: bool = False) -> Iterable[Row]:
    """A frame of nothing but floats has a vector in each row.

    If no column names the images, the index does. An index of mere row numbers does so only if
    `numbered`, since the next frame's would take the place of these images in a collection.
    """
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"the DataFrame has two columns named {twice!r}. Drop or rename one.")
    index = frame.index
    if len(frame.columns) and all(dtype.kind == "f" for dtype in frame.dtypes):
        if not (numbered or index.name is not None or index.inferred_type == "string"):
            raise InputError(
                "the DataFrame's rows need names. Give it an index of texts, or keep its numbers "
                "with rename_axis('image')."
            )
        rows = [{"regions": vector} for vector in frame.to_numpy(float, na_value=np.nan)]
    else:
        levels = [name for name in index.names if name is not None and name not in frame.columns]
        rows = (frame.reset_index(levels) if levels else frame).to_dict("records")
    if index.name is not None or index.inferred_type == "string":
        return map(with_name, rows, index)
    pairs = zip(rows, map(str, index))
    return (with_name(row, name) if numbered and has_content(row) else row for row, name in pairs)


def with_name(row: Row, name: object) -> Row:
    """The row, with this name if it has none."""
    keys = (str(key) for key, value in row.items() if not is_pixels(value))
    named = any(is_named(IMAGE, key) or is_named(ID, key) for key in keys)
    return row if named else {**row, "id": name}


def is_only_described(row: Row) -> bool:
    """Whether it has attributes, and neither a picture nor the name of one."""
    described = any(isinstance(row.get(kind), Mapping) for kind in KINDS)
    return described and not any(_describes_image(k) or is_named(ID, k) for k in map(str, row))


def has_content(row: Row) -> bool:
    """Whether it brings its vectors or pixels, and so names no file."""
    return is_pixels(row.get("image")) or any(heading(str(key)) == "regions" for key in row)


def _describes_image(key: str) -> bool:
    return heading(key) == "regions" or is_named(IMAGE, key)
