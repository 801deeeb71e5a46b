"""Images, their tags and their regions as arrays, whose vectors may be mapped from disk."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np
from scipy import sparse

from gcapdb.graph.details import Described, Details, number_for
from gcapdb.graph.labels import Labels
from gcapdb.graph.vectors import Vectors
from gcapdb.images import BLOB, REGION, SCENE, Item, Region, attributes_of
from gcapdb.vocabulary import Vocabulary, find_term, term_key

Only = Literal["tagged", "untagged"] | None
Mark = Literal["accepted", "rejected", "unreviewed", "begun", "reviewed"]

FEW_EXAMPLES = 3  # with fewer images, a term needs whatever else can speak for it
SUREST_EVENT = 0.95  # the highest chance that an event's term gets from the rest of its shoot


@dataclass(frozen=True, eq=False)
class Layer:
    """The regions of one modality, ordered by image and then by number."""

    owner: np.ndarray  # each region's image
    number: np.ndarray  # its number within that image
    values: Vectors  # a vector in each row; in the BLOB layer, a token
    joint: Vectors | None = None  # for scaled scenes, the centred vectors in the text model's space

    def __len__(self) -> int:
        return len(self.owner)

    def take(self, rows: np.ndarray) -> "Layer":
        joint = None if self.joint is None else self.joint[rows]
        return Layer(self.owner[rows], self.number[rows], self.values[rows], joint)

    @cached_property
    def images(self) -> np.ndarray:
        """The images that have a region here, ascending."""
        return self.owner[np.diff(self.owner, prepend=-1) > 0]

    def means(self) -> np.ndarray:
        """For each of `images`, the mean of its vectors."""
        if len(self.images) == len(self):
            return np.asarray(self.values)
        starts = np.searchsorted(self.owner, self.images)
        counts = np.diff(starts, append=len(self)).astype(np.float32)
        return np.add.reduceat(self.values, starts, dtype=np.float32) / counts[:, None]

    def maxima(self, values: np.ndarray) -> np.ndarray:
        """For each of `images`, the highest of its regions' values: a clip's best frame."""
        if len(self.images) == len(self):
            return values
        return np.maximum.reduceat(values, np.searchsorted(self.owner, self.images))

    def by_image(self) -> Vectors:
        """As `means`, but with no copy where each image has one vector."""
        return self.values if len(self.images) == len(self) else self.means()

    def rows_of(self, images: np.ndarray | int) -> np.ndarray:
        """The regions of one image, or of each in turn."""
        images = np.atleast_1d(images).astype(self.owner.dtype)  # or numpy would convert `owner`
        starts = np.searchsorted(self.owner, images)
        counts = np.searchsorted(self.owner, images, "right") - starts
        return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


class Positions(Mapping[str, int]):
    """The row of each of some sorted ids. Unlike a dictionary, it takes no time to make."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids

    def __getitem__(self, id_: str) -> int:
        row = bisect_left(self._ids, id_) if isinstance(id_, str) else len(self._ids)
        if row == len(self._ids) or self._ids[row] != id_:
            raise KeyError(id_)
        return row

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


@dataclass(frozen=True, eq=False)
class Corpus:
    """A stored collection or a batch of queries.

    A collection's images are sorted by id, so "the lower row" means "the lower region id".
    """

    ids: list[str]
    terms: list[str]  # names, sorted by key; each is on some image, or was added to the vocabulary
    tags: sparse.csr_array  # images × terms, ones: those that people gave
    layers: dict[str, Layer]  # by modality, sorted, none empty
    details: Details
    marks: Labels  # pairs of a `Mark` and a term's key, which is empty for a whole image
    vocabulary: Vocabulary = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        ids: Sequence[str],
        tags: Sequence[Iterable[str]],
        regions: Sequence[Sequence[Region]],
        described: Sequence[Described] = (),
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
        details = Details.of(ids, described or [Described()] * len(ids))
        details, none = details.with_shoots(ids, split=False), Labels.of([()] * len(ids))
        return cls(list(ids), *tag_matrix(tags), layers, details, none)

    @classmethod
    def of_items(cls, items: Sequence[Item]) -> "Corpus":
        from gcapdb.media.attributes import iso_time

        ids, regions = [item.id or "" for item in items], [item.regions or () for item in items]
        described = [Described.of(x, attributes_of(x), iso_time(x.taken or "")) for x in items]
        return cls.of(ids, [item.tags for item in items], regions, described)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def position(self) -> Positions:
        """For a collection, whose ids are sorted."""
        return Positions(self.ids)

    @cached_property
    def keys(self) -> list[str]:
        return [term_key(term) for term in self.terms]

    @cached_property
    def learned(self) -> np.ndarray:
        """Which terms say something about a picture."""
        records = (self.vocabulary.get(key) for key in self.keys)
        return np.array([record is None or record.learned for record in records], bool)

    @cached_property
    def added(self) -> np.ndarray:
        """Which terms a person added to the vocabulary."""
        records = (self.vocabulary.get(key) for key in self.keys)
        return np.array([record is not None and record.added for record in records], bool)

    @cached_property
    def labels(self) -> Labels:
        """The tags, by the terms' keys."""
        return Labels(self.keys, self.tags)

    @cached_property
    def all_tags(self) -> Labels:
        """With the unreviewed ones, which are found like any other, but teach nothing."""
        return Labels(self.keys, self.tags + self.marked("unreviewed").under(self.keys))

    @cached_property
    def rejections(self) -> Labels:
        return self.marked("rejected")

    def marked(self, mark: Mark) -> Labels:
        """By the terms' keys."""
        pairs = [pair for pair in self.marks.values if pair[0] == mark]
        return Labels([key for _, key in pairs], self.marks.under(pairs))

    def has(self, *marks: Mark) -> np.ndarray:
        """Which images have one of these marks."""
        return self.marks.members @ np.array([m in marks for m, _ in self.marks.values], bool) > 0

    @cached_property
    def partly_tagged(self) -> np.ndarray:
        """The images that are only begun. They stay out of the core, or they would vote against
        every term that they lack. But one joins it to teach a term that few others have."""
        if not (begun := self.has("begun")).any():
            return np.flatnonzero(begun)
        rare = self.learned & (~begun @ self.tags < FEW_EXAMPLES)
        return np.flatnonzero(begun & (self.tags @ rare == 0) & (self.tags @ self.learned > 0))

    @cached_property
    def learned_tags(self) -> sparse.csr_array:
        """Those of the core."""
        if self.learned.all() and not len(self.partly_tagged):
            return self.tags
        return self._tags_without(self.partly_tagged, self.learned[self.tags.indices])

    @cached_property
    def core(self) -> np.ndarray:
        """Which images count as tagged: those with a term that is learned."""
        starts = self.learned_tags.indptr
        return starts[1:] > starts[:-1]

    @cached_property
    def core_images(self) -> np.ndarray:
        return np.flatnonzero(self.core)

    @cached_property
    def core_rows(self) -> dict[str, np.ndarray]:
        """By modality, the regions of the tagged images, ascending."""
        return {name: layer.rows_of(self.core_images) for name, layer in self.layers.items()}

    @property
    def facets(self) -> Labels:
        return self.details.facets

    @cached_property
    def pairs(self) -> np.ndarray:
        """A row for each RAW+JPEG pair: the one to review, which has more tags, and the other."""
        pairs = self.details.pairs
        counts = self.tags.indptr[pairs + 1] - self.tags.indptr[pairs]
        return np.where(counts[:, 1:] > counts[:, :1], pairs[:, ::-1], pairs)

    def one_per_pair(self, chosen: np.ndarray) -> np.ndarray:
        """This mask of images, without the second file of a pair if it has both."""
        first, second = self.pairs.T
        chosen = chosen.copy()
        chosen[second] &= ~chosen[first]
        return chosen

    @cached_property
    def events(self) -> sparse.csr_array:
        """Facets' values × terms: the chance that an event's term belongs on all of its shoot."""
        records = (self.vocabulary.get(key) for key in self.keys)
        events = np.flatnonzero([bool(r and r.scope == "event" and not r.muted) for r in records])
        shape = len(self.facets.values), len(self.terms)
        if not len(events):
            return sparse.csr_array(shape)
        given = (self.labels.by_value[events] @ self.facets.members).tocoo()
        refused = self.rejections.under([self.keys[term] for term in events]).T.tocsr()
        against = (refused @ self.facets.members)[given.row, given.col]
        chances = np.minimum(given.data / (given.data + against + 1.0), SUREST_EVENT)
        shoots = self.details.is_shoot[given.col]
        places = given.col[shoots], events[given.row[shoots]]
        return sparse.csr_array((chances[shoots].astype(np.float64), places), shape)

    @cached_property
    def verdict_hashes(self) -> np.ndarray:
        """One for each learned tag and each rejection, by which what they taught expires."""
        hashes = []
        for kind, keys, members in (
            ("tag", self.keys, self.learned_tags),
            ("rejection", self.rejections.values, self.rejections.members),
        ):
            verdicts, odd = members.tocoo(), np.array([number_for(kind, k) | 1 for k in keys], int)
            hashes.append(self.details.hashes[verdicts.row] * odd[verdicts.col])
        return np.concatenate(hashes)

    @cached_property
    def frequency(self) -> np.ndarray:
        """How many images have each term, of those that are not partly tagged."""
        return self.labels.counts - self.labels.take(self.partly_tagged).counts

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
        return self._tagged_with.get(modality or "", 0)

    @cached_property
    def _tagged_with(self) -> dict[str, int]:
        owners = {name: self.layers[name].owner[rows] for name, rows in self.core_rows.items()}
        return {name: int(np.count_nonzero(np.diff(x, prepend=-1))) for name, x in owners.items()}

    def find_term(self, text: str) -> int:
        return find_term(text, self.terms, self.vocabulary)

    def images_with(self, term: int) -> np.ndarray:
        """The images that have this term, ascending."""
        return self.labels.having(self.keys[term])

    def rejected_on(self, term: int) -> np.ndarray:
        """The images on which this term was rejected, ascending."""
        return self.rejections.having(self.keys[term])

    def having(self, only: Only) -> np.ndarray:
        """Which images are tagged, or untagged, or with None either."""
        if only is None:
            return np.ones(len(self), bool)
        return (self.all_tags.members @ self.learned > 0) == (only == "tagged")

    def tag_numbers(self, image: int) -> np.ndarray:
        return self.tags.indices[self.tags.indptr[image] : self.tags.indptr[image + 1]]

    def tags_of(self, image: int) -> list[str]:
        """Those that the walk learns from."""
        return [self.terms[term] for term in self.tag_numbers(image) if self.learned[term]]

    def select(self, images: np.ndarray) -> "Corpus":
        """The images at these ascending positions, with the terms that they use."""
        layers = {}
        for modality, layer in self.layers.items():
            if len(kept := layer.take(layer.rows_of(images))):
                owner = np.searchsorted(images, kept.owner).astype(np.int32)
                layers[modality] = replace(kept, owner=owner)
        return replace(
            self,
            ids=[self.ids[image] for image in images],
            tags=self.labels.take(images).members,
            layers=layers,
            details=self.details.take(images),
            marks=self.marks.take(images),
        ).pruned()

    def without_tags(self, images: np.ndarray) -> "Corpus":
        return replace(self, tags=self._tags_without(images)).pruned()

    def _tags_without(self, images: np.ndarray, kept: np.ndarray | bool = True) -> sparse.csr_array:
        """Without those of these images, and with only the `kept` ones of the other entries."""
        tags, theirs = self.tags.copy(), np.isin(np.arange(len(self)), images)
        tags.data *= kept & ~np.repeat(theirs, np.diff(tags.indptr))
        tags.eliminate_zeros()
        return tags

    def pruned(self) -> "Corpus":
        """Without the terms that are on no image, unless they were added to the vocabulary."""
        unreviewed = self.marked("unreviewed").under(self.keys).sum(axis=0) > 0
        if (used := self.labels.pruned(self.added | unreviewed)) is self.labels:
            return self
        terms = [self.terms[self.labels.position[key]] for key in used.values]
        return replace(self, terms=terms, tags=used.members)


def tag_matrix(
    tags: Sequence[Iterable[str]], others: Iterable[str] = ()
) -> tuple[list[str], sparse.csr_array]:
    """The terms of these tag lists, with some `others`, and the images × terms matrix."""
    spellings = dict.fromkeys(chain(chain.from_iterable(tags), others))
    keys = {name: term_key(name) for name in spellings}
    names = {key: name for name, key in reversed(keys.items())}  # the first spelling wins
    labels = Labels.of([[keys[name] for name in row] for row in tags], names)
    return [names[key] for key in labels.values], labels.members


def sample(images: np.ndarray, most: int) -> np.ndarray:
    """A repeatable random sample of at most `most` images, ascending."""
    return np.sort(np.random.default_rng(0).permutation(images)[:most])
