"""Images, their tags and their regions as arrays, and merging changed images into them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np
from scipy import sparse

from gcapdb.graph.facets import SHOOT, Facets, shoots
from gcapdb.images import BLOB, REGION, SCENE, Details, Item, Region
from gcapdb.media import is_raw_name
from gcapdb.vocabulary import Vocabulary, find_term, term_key

Only = Literal["tagged", "untagged"] | None

SUREST_EVENT = 0.95


@dataclass(frozen=True, eq=False)
class Layer:
    """The regions of one modality, ordered by image and then by number."""

    owner: np.ndarray  # each region's image
    number: np.ndarray  # its number within that image
    values: np.ndarray  # a vector in each row; in the BLOB layer, a token
    joint: np.ndarray | None = None  # scaled scenes keep their centred vectors of the text's space

    def __len__(self) -> int:
        return len(self.owner)

    def take(self, rows: np.ndarray) -> "Layer":
        joint = None if self.joint is None else self.joint[rows]
        return Layer(self.owner[rows], self.number[rows], self.values[rows], joint)

    @cached_property
    def images(self) -> np.ndarray:
        """Those that have a region here, ascending."""
        return self.owner[np.diff(self.owner, prepend=-1) > 0]

    def means(self) -> np.ndarray:
        """For each of `images`, the mean of its vectors."""
        if len(self.images) == len(self):
            return self.values
        starts = np.searchsorted(self.owner, self.images)
        counts = np.diff(starts, append=len(self)).astype(np.float32)
        return np.add.reduceat(self.values, starts, dtype=np.float32) / counts[:, None]

    def rows_of(self, image: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.owner, [image, image + 1]))


@dataclass(frozen=True, eq=False)
class Corpus:
    """A stored collection or a batch of queries.

    A collection's images are sorted by id, so "the lower row" means "the lower region id".
    """

    ids: list[str]
    terms: list[str]  # names, sorted by key; each is on some image, or was added to the vocabulary
    tags: sparse.csr_array  # images × terms, ones
    layers: dict[str, Layer]  # by modality, sorted, none empty
    details: list[Details]  # for each image
    vocabulary: Vocabulary = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        ids: Sequence[str],
        tags: Sequence[Iterable[str]],
        regions: Sequence[Sequence[Region]],
    ) -> "Corpus":
        """From each image's tags and regions, in the order given."""
        rows: dict[str, list[tuple[int, int, np.ndarray | str | None]]] = {}
        for image, parts in enumerate(regions):
            for number, part in enumerate(parts):
                value = part.blob if part.vector is None else part.vector
                rows.setdefault(part.modality, []).append((image, number, value))
        layers = {}
        for modality in sorted(rows):
            owner, numbers, values = zip(*rows[modality])
            layers[modality] = Layer(np.int32(owner), np.int32(numbers), np.array(values))  # type: ignore[arg-type]
        return cls(list(ids), *tag_matrix(tags), layers, [Details()] * len(ids))

    @classmethod
    def of_items(cls, items: Sequence[Item]) -> "Corpus":
        ids, regions = [item.id or "" for item in items], [item.regions or () for item in items]
        corpus = cls.of(ids, [item.tags for item in items], regions)
        return replace(corpus, details=[Details(facets=item.facets) for item in items])

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def position(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids)}

    @cached_property
    def keys(self) -> list[str]:
        return [term_key(term) for term in self.terms]

    @cached_property
    def learned(self) -> np.ndarray:
        """Which terms say something about a picture."""
        records = (self.vocabulary.get(key) for key in self.keys)
        return np.array([record is None or record.learned for record in records], bool)

    @cached_property
    def learned_tags(self) -> sparse.csr_array:
        return self.tags if self.learned.all() else _masked(self.tags, self.learned)

    @cached_property
    def core(self) -> np.ndarray:
        """Which images count as tagged: those with a term that is learned."""
        return np.diff(self.learned_tags.indptr) > 0

    @cached_property
    def facets(self) -> Facets:
        return Facets.of(self.ids, self.details)

    @cached_property
    def rejecters(self) -> dict[str, list[int]]:
        """By a term's key, the images on which it was rejected."""
        images: dict[str, list[int]] = {}
        for image, details in enumerate(self.details):
            for key in details.rejected:
                images.setdefault(key, []).append(image)
        return images

    @cached_property
    def pairs(self) -> np.ndarray:
        """A row for each RAW+JPEG pair: the one to review, which has more tags, and the other."""
        counts, rows = np.diff(self.tags.indptr), []
        for raw, details in enumerate(self.details):
            jpeg = self.position.get(details.pair) if details.pair else None
            id_ = self.ids[raw]
            if jpeg is not None and is_raw_name(id_) and self.details[jpeg].pair == id_:
                rows.append((raw, jpeg) if counts[raw] > counts[jpeg] else (jpeg, raw))
        return np.array(rows, int).reshape(-1, 2)

    def one_per_pair(self, chosen: np.ndarray) -> np.ndarray:
        """This mask of images, less the second of each pair that it has whole."""
        first, second = self.pairs.T
        chosen = chosen.copy()
        chosen[second] &= ~chosen[first]
        return chosen

    @cached_property
    def events(self) -> sparse.csr_array:
        """Facets' values × terms: the chance that an event's term belongs on all of its shoot."""
        members, chances = (
            self.facets.members,
            sparse.lil_array((len(self.facets.values), len(self.terms))),
        )
        for term, key in enumerate(self.keys):
            record = self.vocabulary.get(key)
            if record and record.scope == "event" and not record.muted:
                given = members[self.carriers(term)].sum(axis=0) * self.facets.is_shoot
                refused = members[self.rejecters.get(key, [])].sum(axis=0)
                chances[:, [term]] = np.minimum(given / (given + refused + 1), SUREST_EVENT)[
                    :, None
                ]
        return chances.tocsr()

    @cached_property
    def frequency(self) -> np.ndarray:
        """How many images have each term."""
        return np.bincount(self.tags.indices, minlength=len(self.terms))

    @property
    def vector_layers(self) -> dict[str, Layer]:
        return {modality: layer for modality, layer in self.layers.items() if modality != BLOB}

    def modality(self, *, parts: bool = False) -> str | None:
        """The vectors that stand for whole images, or for their `parts`; None if there are none.

        For whole images, the modality that most tagged ones have. Stored blobs are made of the
        parts, so that choice may not depend on the tags.
        """
        if parts:
            return min(self.vector_layers, key=lambda m: (m != REGION, m == SCENE), default=None)
        return max(
            self.vector_layers,
            key=lambda m: (self.tagged_with(m), m == SCENE, m == REGION),
            default=None,
        )

    def tagged_with(self, modality: str | None) -> int:
        """How many tagged images have a region of this modality."""
        if modality is None or modality not in self.layers:
            return 0
        return int(np.count_nonzero(self.core[self.layers[modality].images]))

    def find_term(self, text: str) -> int:
        return find_term(text, self.terms, self.vocabulary)

    def carriers(self, term: int) -> np.ndarray:
        """The images that have this term, ascending."""
        return np.sort(self.tags[:, [term]].nonzero()[0])

    def having(self, only: Only) -> np.ndarray:
        """Which images are tagged, or untagged, or with None either."""
        return np.ones(len(self), bool) if only is None else self.core == (only == "tagged")

    def tag_numbers(self, image: int) -> np.ndarray:
        return self.tags.indices[self.tags.indptr[image] : self.tags.indptr[image + 1]]

    def tags_of(self, image: int) -> list[str]:
        return [self.terms[term] for term in self.tag_numbers(image)]

    def select(self, images: np.ndarray) -> "Corpus":
        """The images at these ascending positions, with the terms that they use."""
        moved = np.full(len(self), -1, np.int32)
        moved[images] = np.arange(len(images))
        layers = {}
        for modality, layer in self.layers.items():
            kept = layer.take(np.flatnonzero(moved[layer.owner] >= 0))
            if len(kept):
                layers[modality] = replace(kept, owner=moved[kept.owner])
        ids = [self.ids[image] for image in images]
        details = [self._with_shoot(image) for image in images]
        return Corpus(ids, self.terms, self.tags[images], layers, details, self.vocabulary).pruned()

    def _with_shoot(self, image: int) -> Details:
        """A shoot is found among all the images, so a part of them has to be told its own."""
        details = self.details[image]
        if details.taken is None:
            return details
        return replace(details, facets={SHOOT: [self._shoots[image]], **details.facets})

    @cached_property
    def _shoots(self) -> list[str]:
        return shoots(self.ids, self.details)

    def without_tags(self, images: np.ndarray) -> "Corpus":
        kept = ~np.isin(np.arange(len(self)), images)
        return replace(self, tags=_masked(self.tags, kept[:, None])).pruned()

    def pruned(self) -> "Corpus":
        """Without the terms that are on no image, unless they were added to the vocabulary."""
        added = [key in self.vocabulary and self.vocabulary[key].added for key in self.keys]
        used = np.flatnonzero(self.frequency + np.array(added, int))
        return replace(self, terms=[self.terms[t] for t in used.tolist()], tags=self.tags[:, used])


def tag_matrix(
    tags: Sequence[Iterable[str]], others: Iterable[str] = ()
) -> tuple[list[str], sparse.csr_array]:
    """The terms of these tag lists, with some `others`, and the images × terms matrix."""
    lists = [list(row) for row in tags]
    keys = {name: term_key(name) for name in dict.fromkeys(chain(*lists, others))}
    names = {key: name for name, key in reversed(keys.items())}
    column = {key: number for number, key in enumerate(sorted(names))}
    rows = [sorted({column[keys[name]] for name in row}) for row in lists]
    indices = np.fromiter(chain.from_iterable(rows), np.int32)
    indptr = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    matrix = sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, indptr), shape=(len(rows), len(column))
    )
    return [names[key] for key in column], matrix


def _masked(tags: sparse.csr_array, kept: np.ndarray) -> sparse.csr_array:
    masked = sparse.csr_array(tags.multiply(kept), dtype=np.float32)
    masked.eliminate_zeros()
    return masked


@dataclass(frozen=True, eq=False)
class Merged:
    corpus: Corpus
    # By modality: each region's row before the merge, or -1 if it is new or its vector changed.
    previous: dict[str, np.ndarray]


def merge(old: Corpus, touched: Collection[str], fresh: Corpus) -> Merged:
    """`old` with its `touched` images gone, or replaced by their version in `fresh`.

    The vocabulary is that of `fresh`.
    """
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
        old_rows = _old_rows(old, fresh, modality)
        parts = [(old.layers.get(modality), old_place), (fresh.layers.get(modality), fresh_place)]
        layer, rows = _interleave([(x, moved) for x, moved in parts if x is not None], old_rows)
        if len(layer):
            layers[modality], previous[modality] = layer, rows
    terms, tags = _stack_tags(old, kept, fresh)
    ids = [pool[image] for image in order.tolist()]
    details = [old.details[image] for image in kept.tolist()] + fresh.details
    details = [details[image] for image in order.tolist()]
    corpus = Corpus(ids, terms, tags[order], layers, details, fresh.vocabulary)
    return Merged(corpus.pruned(), previous)


def _old_rows(old: Corpus, fresh: Corpus, modality: str) -> np.ndarray:
    """For the old regions and then the fresh ones, the old row that has the same vector."""
    before, after = old.layers.get(modality), fresh.layers.get(modality)
    old_rows = np.full(len(after or ()), -1)
    if before is not None and after is not None:
        for image, id_ in enumerate(fresh.ids):
            if id_ in old.position:
                was, now = before.rows_of(old.position[id_]), after.rows_of(image)
                if np.array_equal(before.values[was], after.values[now]):
                    old_rows[now] = was
    return np.concatenate([np.arange(len(before or ())), old_rows])


def _interleave(
    parts: list[tuple[Layer, np.ndarray]], old_rows: np.ndarray
) -> tuple[Layer, np.ndarray]:
    owner = np.concatenate([moved[layer.owner] for layer, moved in parts])
    order = np.argsort(owner, kind="stable")[np.count_nonzero(owner < 0) :]
    number = np.concatenate([layer.number for layer, _ in parts])[order]
    first, last, rows = parts[0][0], parts[-1][0], old_rows[order]
    if np.array_equal(rows, np.arange(len(first))):
        return replace(first, owner=owner[order], number=number), rows  # only tags changed
    joint = None if first.joint is None else _gather(first.joint, last.joint, order)
    return Layer(owner[order], number, _gather(first.values, last.values, order), joint), rows


def _gather(first: np.ndarray, last: np.ndarray | None, order: np.ndarray) -> np.ndarray:
    """Rows of the two stacked. A concatenation would hold a third copy of the vectors."""
    assert last is not None
    values = first.take(order, axis=0, mode="clip").astype(np.result_type(first, last), copy=False)
    late = order >= len(first)
    values[late] = last[order[late] - len(first)]
    return values


def _stack_tags(old: Corpus, kept: np.ndarray, fresh: Corpus) -> tuple[list[str], sparse.csr_array]:
    names = dict(zip(old.keys, old.terms)) | dict(zip(fresh.keys, fresh.terms))
    column = {key: number for number, key in enumerate(sorted(names))}
    blocks = []
    for corpus, tags in (old, old.tags[kept]), (fresh, fresh.tags):
        columns = np.array([column[key] for key in corpus.keys], np.int32)
        shape = (tags.shape[0], len(column))
        blocks.append(sparse.csr_array((tags.data, columns[tags.indices], tags.indptr), shape))
    return [names[key] for key in column], sparse.vstack(blocks, format="csr")


def sample(images: np.ndarray, most: int) -> np.ndarray:
    """At most so many of them, ascending, and always the same."""
    return np.sort(np.random.default_rng(0).permutation(images)[:most])
