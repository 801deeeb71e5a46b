"""The `regions` of a JSON row -> checked vectors."""

from typing import Any

import numpy as np

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.images import BLOB, REGION, Region
from gcapdb.sources.rows import check_region_count
from gcapdb.vocabulary import shown, storable


def read_regions(value: Any) -> tuple[Region, ...]:
    """`value` is a list of vectors, one vector, or a map from modality to either."""
    regions: list[Region] = []
    for modality, vectors in (value if isinstance(value, dict) else {REGION: value}).items():
        if not storable(modality, "modality").strip() or modality == BLOB:
            raise InputError(f"{shown(modality)} cannot name a modality. Choose another name.")
        if not isinstance(vectors, list):
            raise InputError("'regions' must hold lists of numbers, such as [[0.1, 0.2]]")
        if vectors and not isinstance(vectors[0], list):
            vectors = [vectors]
        check_region_count(len(regions) + len(vectors))
        found = [_vector(numbers) for numbers in vectors]
        if len(lengths := sorted({len(vector) for vector in found})) > 1:
            raise InputError(
                f"the {shown(modality)} vectors differ in length ({lengths[0]} and {lengths[-1]})"
            )
        regions += (Region(vector, modality) for vector in found)
    return tuple(regions)


def _vector(numbers: Any) -> np.ndarray:
    if not isinstance(numbers, list) or not numbers:
        raise InputError("a vector must be a list of one or more numbers")
    if len(numbers) > limits.VECTOR_LENGTH:
        raise InputError(f"a vector has more than {limits.VECTOR_LENGTH:,} numbers")
    if not set(map(type, numbers)) <= {int, float}:
        odd = next(n for n in numbers if type(n) not in (int, float))
        found = "null or NaN" if odd is None else shown(str(odd))
        raise InputError(f"a vector holds {found} where a number belongs")
    try:
        with np.errstate(over="ignore"):
            vector = np.array(numbers, dtype=np.float32)
        if np.isfinite(vector).all():
            return vector
    except OverflowError:
        pass
    raise InputError("a vector holds NaN, infinity or a number too large for float32")
