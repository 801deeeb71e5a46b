"""From the names that people give to stored images, and from those to what is stored."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gcapdb.errors import InputError
from gcapdb.files import absolute, image_id
from gcapdb.graph.corpus import Corpus
from gcapdb.images import FACETS, Region, attributes_of, box_and_second, by_kind
from gcapdb.media import is_clip_name
from gcapdb.ranking import Place
from gcapdb.replica.reader import Replica
from gcapdb.store.cypher import is_text
from gcapdb.store.protocol import ImageRecord, RegionRecord, Verdict, split_region_id
from gcapdb.vocabulary import Term, TermRecord, find_term, term_key

Name = str | os.PathLike[str]  # a stored image's id or path


@dataclass(frozen=True)
class StoredImage:
    image: str
    path: str | None  # where its file was last seen; None if it came as vectors
    tags: list[str]
    verdicts: dict[str, Verdict]  # on its tags and its rejected terms
    taken: str | None = None  # the capture time by the camera's clock, in ISO 8601
    facets: dict[str, list[str]] = field(default_factory=dict)  # those that you gave
    # By kind ("facets", "numbers", "words") and name, with those that its file gave.
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict, compare=False)
    unreviewed: dict[str, float] = field(default_factory=dict)  # those tags, with their confidence
    reviewed: bool = False  # whether someone has said that it has all its tags

    @property
    def is_clip(self) -> bool:
        return is_clip_name(self.path or "")


def stored_ids(replica: Replica, images: Sequence[Name]) -> list[str | None]:
    """For each id or path, the id of the stored image that it names."""
    if not all(isinstance(image, str | os.PathLike) for image in images):
        raise InputError("name each image by its id or path; unpack a list with *")
    root = replica.settings().root
    readings = [possible_ids(image, root) for image in images]
    found = records(replica, (id_ for ids in readings for id_ in ids)).keys()
    for name, _, by_path in readings:
        if name != by_path and name in found and by_path in found:
            raise InputError(
                f"{name!r} is one image's id, and from here the path of {by_path!r}. "
                "Give the absolute path."
            )
    return [next((id_ for id_ in ids if id_ in found), None) for ids in readings]


def possible_ids(image: Name, root: str | None) -> tuple[str, str, str]:
    """The ids that a name may mean: itself, its composed spelling, and that of the file there."""
    name = os.fspath(image)
    return name, unicodedata.normalize("NFC", name), image_id(absolute(name), root)


def require_ids(replica: Replica, images: Sequence[Name]) -> list[str]:
    ids = stored_ids(replica, images)
    if None in ids:
        raise not_stored(images[ids.index(None)])
    return list(filter(None, ids))


def not_stored(image: Name) -> InputError:
    return InputError(
        f"{os.fspath(image)!r} is not an image in this collection. Give its path or its whole id."
    )


def records(replica: Replica, ids: Iterable[str]) -> dict[str, ImageRecord]:
    """By id, the records of those images that are stored."""
    return {image.id: image for image in replica.store.images(list(set(filter(is_text, ids))))}


def stored_images(replica: Replica, ids: Sequence[str]) -> dict[str, StoredImage]:
    found = records(replica, ids)
    return {
        id_: StoredImage(
            id_,
            image.facts.path,
            image.tags,
            dict(image.verdicts),
            image.facts.taken or None,
            by_kind(image.given_attributes)[FACETS],
            by_kind(attributes_of(image)),
            image.unreviewed,
            image.review == "reviewed",
        )
        for id_ in ids
        if (image := found.get(id_))
    }


def stored_regions(replica: Replica, id_: str) -> list[Region]:
    regions = replica.store.regions
    return replica.consistently(lambda _: regions_of(regions([id_]), replica.settings().dtype))


def regions_of(regions: Iterable[RegionRecord], dtype: str) -> list[Region]:
    return [
        Region(
            np.frombuffer(r.vector, dtype).astype(np.float32) if r.vector else None,
            r.modality,
            blob=r.token,
            **box_and_second(r.box),
        )
        for r in sorted(regions, key=lambda region: region.number)
    ]


def places(replica: Replica, regions: Iterable[str]) -> dict[str, Place]:
    """By id, for all the regions of these regions' images."""
    found = replica.store.regions(sorted({split_region_id(region)[0] for region in regions}))
    return {region.id: Place(region.image, **box_and_second(region.box)) for region in found}


def file_of(replica: Replica, id_: str) -> Path | None:
    image = records(replica, [id_]).get(id_)
    return locate(image, replica.settings().root) if image else None


def locate(image: ImageRecord, root: str | None) -> Path | None:
    """The image's file, under the root or else where it last was; None if it is in neither."""
    if image.facts.path is None:
        return None
    for path in Path(root or "", image.home), Path(image.facts.path):
        if os.path.isfile(path):  # noqa: PTH113  (never raises)
            return path
    return None


def described(corpus: Corpus, names: Sequence[str]) -> list[Term]:
    """The terms that these names spell, or all, with the concepts that no image has."""
    concepts = {key: record.name for key, record in corpus.vocabulary.items() if record.uri}
    every = [name for _, name in sorted((concepts | dict(zip(corpus.keys, corpus.terms))).items())]
    counts, found = dict(zip(corpus.keys, corpus.all_tags.counts.tolist())), []
    for name in [every[find_term(name, every, corpus.vocabulary)] for name in names] or every:
        its = corpus.vocabulary.get(key := term_key(name)) or TermRecord(name)
        count, aliases = counts.get(key, 0), tuple(x for x in its.aliases if term_key(x) != key)
        found.append(Term(name, count, its.muted, aliases, its.about, its.scope, its.uri))
    return found
