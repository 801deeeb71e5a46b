"""Bringing a sorted corpus up to date with a few changed images."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gcapdb.graph.corpus import Corpus, Layer, drop_unused


@dataclass(frozen=True, eq=False)
class Merged:
    corpus: Corpus
    # By modality: each region's row before the merge, or -1 if it is new or its vector changed.
    previous: dict[str, np.ndarray]


def merge(old: Corpus, touched: Collection[str], fresh: Corpus) -> Merged:
    """`old` with its `touched` images gone, or replaced by their version in `fresh`."""
    stays = np.ones(len(old), bool)
    stays[[old.position[id_] for id_ in touched if id_ in old.position]] = False
    kept = np.flatnonzero(stays)
    pool = [old.ids[image] for image in kept.tolist()] + fresh.ids
    order = np.array(sorted(range(len(pool)), key=pool.__getitem__), np.int32)
    place = np.argsort(order).astype(np.int32)
    old_place = np.full(len(old), -1, np.int32)
    old_place[kept] = place[: len(kept)]
    fresh_place = place[len(kept) :]

    layers, previous = {}, {}
    for modality in sorted(old.layers | fresh.layers):
        twins = _twins(old, fresh, modality)
        parts = [(old.layers.get(modality), old_place), (fresh.layers.get(modality), fresh_place)]
        layer, rows = _interleave([(x, moved) for x, moved in parts if x is not None], twins)
        if len(layer):
            layers[modality], previous[modality] = layer, rows
    terms, tags = _stack_tags(old, kept, fresh)
    ids = [pool[image] for image in order.tolist()]
    return Merged(Corpus(ids, *drop_unused(terms, tags[order]), layers), previous)


def _twins(old: Corpus, fresh: Corpus, modality: str) -> np.ndarray:
    """For the old regions and then the fresh ones, the old row that has the same vector."""
    before, after = old.layers.get(modality), fresh.layers.get(modality)
    twins = np.full(len(after or ()), -1)
    if before is not None and after is not None:
        for image, id_ in enumerate(fresh.ids):
            if id_ in old.position:
                was, now = before.rows_of(old.position[id_]), after.rows_of(image)
                if np.array_equal(before.values[was], after.values[now]):
                    twins[now] = was
    return np.concatenate([np.arange(len(before or ())), twins])


def _interleave(
    parts: list[tuple[Layer, np.ndarray]], twins: np.ndarray
) -> tuple[Layer, np.ndarray]:
    owner = np.concatenate([moved[layer.owner] for layer, moved in parts])
    order = np.argsort(owner, kind="stable")[np.count_nonzero(owner < 0) :]
    number = np.concatenate([layer.number for layer, _ in parts])[order]
    first, last = parts[0][0].values, parts[-1][0].values
    rows = twins[order]
    if np.array_equal(rows, np.arange(len(first))):
        values = first  # only tags changed
    else:
        # Two gathers, since a concatenation would hold a third copy of the vectors.
        values = first.take(order, axis=0, mode="clip")
        values = values.astype(np.result_type(first, last), copy=False)
        late = order >= len(first)
        values[late] = last[order[late] - len(first)]
    return Layer(owner[order], number, values), rows


def _stack_tags(old: Corpus, kept: np.ndarray, fresh: Corpus) -> tuple[list[str], sparse.csr_array]:
    names = dict(zip(old.keys, old.terms)) | dict(zip(fresh.keys, fresh.terms))
    column = {key: number for number, key in enumerate(sorted(names))}
    blocks = []
    for corpus, tags in (old, old.tags[kept]), (fresh, fresh.tags):
        columns = np.array([column[key] for key in corpus.keys], np.int32)
        shape = (tags.shape[0], len(column))
        blocks.append(sparse.csr_array((tags.data, columns[tags.indices], tags.indptr), shape))
    return [names[key] for key in column], sparse.vstack(blocks, format="csr")
