"""Splitting work into batches."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batches(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """As `itertools.batched`, which Python has only from 3.12."""
    values = iter(values)
    while batch := list(islice(values, size)):
        yield batch


def slices(count: int, size: int) -> list[slice]:
    """The slices that cut `count` rows into batches of `size`, and of at least one row."""
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, count, size)]
