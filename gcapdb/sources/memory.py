"""What a program holds in memory: pandas' frames, numpy's arrays and Pillow's images.

pandas is known by its methods, and never imported.
"""

import io
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from gcapdb.errors import InputError
from gcapdb.sources import Row
from gcapdb.sources.columns import ID, IMAGE, heading, is_named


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


def is_missing(value: Any) -> bool:
    """Whether it is None, or what pandas puts in an empty cell: NaN or NA."""
    is_nan = isinstance(value, float | np.floating) and np.isnan(value)
    return value is None or bool(is_nan) or type(value).__name__ == "NAType"


def is_file(value: object) -> bool:
    return isinstance(value, io.IOBase)


def is_whole(value: object) -> bool:
    """Whether it is one source, although Python could iterate over it."""
    kinds = is_row, is_frame, is_array, is_file
    return isinstance(value, str | bytes) or any(is_kind(value) for is_kind in kinds)


def as_image(pixels: Any) -> Image.Image:
    """The PIL image of what `is_pixels`, decoded."""
    from gcapdb.media.decode import translated_errors

    if not isinstance(pixels, Image.Image):
        array = np.asarray(pixels)
        pixels = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    if not all(pixels.size):
        raise InputError("the image has no pixels")
    with translated_errors():
        pixels.load()
    return pixels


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


def has_content(row: Row) -> bool:
    """Whether it brings its vectors or pixels, and so names no file."""
    return is_pixels(row.get("image")) or any(heading(str(key)) == "regions" for key in row)


def _describes_image(key: str) -> bool:
    return heading(key) == "regions" or is_named(IMAGE, key)
