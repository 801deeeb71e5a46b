"""Merging changed images into a corpus. A decision leaves every row where it is."""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.index import NOBODY
from gcapdb.graph.vectors import stacked

Moves = dict[str, np.ndarray]  # by modality: each old region's new row, or NOBODY


def with_new_regions(old: Corpus, fresh: Corpus) -> np.ndarray:
    """The images of `fresh` that `old` lacks, or has with other regions."""
    rows = _rows(old, fresh.ids)
    known = rows >= 0
    known[known] = old.details.stamps[rows[known]] == fresh.details.stamps[known]
    return np.flatnonzero(~known)


def merge(old: Corpus, touched: Collection[str], fresh: Corpus) -> tuple[Corpus, Moves]:
    """`old` with its `touched` images gone, or replaced by their version in `fresh`.

    The vocabulary is that of `fresh`, whose layers hold only the images `with_new_regions`.
    A modality whose rows all stay has no moves.
    """
    rows, renewed = _rows(old, fresh.ids), with_new_regions(old, fresh)
    gone = _rows(old, list({*touched} - {*fresh.ids}))
    gone = gone[gone >= 0]
    ids, previous, moves = old.ids, np.arange(len(old)), Moves()
    details, layers = old.details, old.layers
    if relaid := len(gone) or len(renewed) or not details.take(rows).is_like(fresh.details):
        ids, previous = _with_ids(ids, gone, [fresh.ids[n] for n in np.flatnonzero(rows < 0)])
        rows = np.array([bisect_left(ids, id_) for id_ in fresh.ids], np.int32)
    order = previous.copy()  # each image's row among the old ones followed by the fresh
    order[rows] = len(old) + np.arange(len(rows))
    if relaid:
        details = details.merged(order, fresh.details).with_shoots(ids)
        previous[rows[renewed]] = NOBODY
        layers, moves = _layers(old, previous, fresh, rows)
    tags, marks = old.labels.merged(order, fresh.labels), old.marks.merged(order, fresh.marks)
    names = dict(zip(old.keys, old.terms)) | dict(zip(fresh.keys, fresh.terms))
    terms = [names[key] for key in tags.values]
    corpus = Corpus(ids, terms, tags.members, layers, details, marks.pruned(), fresh.vocabulary)
    return corpus.pruned(), moves


def _rows(corpus: Corpus, ids: list[str]) -> np.ndarray:
    if ids == corpus.ids:
        return np.arange(len(ids), dtype=np.int32)
    position = corpus.position
    return np.array([position.get(id_, NOBODY) for id_ in ids], np.int32)


def _with_ids(ids: list[str], gone: np.ndarray, new: list[str]) -> tuple[list[str], np.ndarray]:
    """The sorted ids afterwards, and the old row of each."""
    previous = np.arange(len(ids), dtype=np.int32)
    previous = np.insert(previous, [bisect_left(ids, id_) for id_ in new], NOBODY)
    previous, arriving = previous[~np.isin(previous, gone)], iter(new)
    return [ids[row] if row >= 0 else next(arriving) for row in previous.tolist()], previous


def _layers(
    old: Corpus, previous: np.ndarray, fresh: Corpus, rows: np.ndarray
) -> tuple[dict[str, Layer], Moves]:
    """`previous` has the old row of each image that keeps its regions."""
    place = np.full(len(old) + 1, NOBODY, np.int32)
    place[previous] = np.arange(len(previous))
    layers, moves = {}, {}
    for name in sorted(old.layers | fresh.layers):
        sides = (old.layers.get(name), place), (fresh.layers.get(name), rows)
        parts = [replace(layer, owner=moved[layer.owner]) for layer, moved in sides if layer]
        owner = np.concatenate([part.owner for part in parts])
        order = np.argsort(owner, kind="stable")[np.count_nonzero(owner < 0) :]
        if len(order) == len(owner) == len(parts[0]) and name in old.layers:
            layers[name] = parts[0]
        elif len(order):
            number = np.concatenate([part.number for part in parts])[order]
            values = stacked([part.values for part in parts], order)
            joints = [part.joint for part in parts if part.joint is not None]
            joint = stacked(joints, order) if joints else None
            layers[name] = Layer(owner[order], number, values, joint)
            moved = np.full(len(owner), NOBODY, np.int32)
            moved[order] = np.arange(len(order))
            moves[name] = moved[: len(old.layers.get(name, ()))]
    return layers, moves
