"""Fitting and linking again, and moving a collection to other features.

A move extracts without the write lock, and leaves the store alone until it has the vectors of every
image. Then one commit replaces all regions and the settings, so nobody meets two spaces at once.
"""

import json
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from io import BytesIO
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from gcapdb.adding.storing import region_records
from gcapdb.decisions.history import with_attributes
from gcapdb.errors import InputError, explained, require_one_of
from gcapdb.features.dask import Stamp
from gcapdb.features.extraction import Extracted, Extraction, on_all_cores, validated_alone
from gcapdb.files import cache_file, recall, remember
from gcapdb.images import FACETS, REGION, SCENE, Region, box_and_second
from gcapdb.progress import batches, counted, log
from gcapdb.replica.cache import VERSION, Arrays
from gcapdb.replica.identity import file_digest
from gcapdb.replica.lookup import locate
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import relink, run_cypher
from gcapdb.replica.writer import IMAGES_PER_COMMIT, Writer, writing
from gcapdb.settings import FEATURES, LENGTHS, UNCHOSEN, Features, Overrides, Settings, preset
from gcapdb.sources import attribute_name, attribute_value, facet_values
from gcapdb.store.protocol import ImageRecord, RegionRecord
from gcapdb.upkeep.check import repair

MOST_NAMED = 20  # images, in one report
TIME_LIMIT = 3_600  # seconds for the query of a facet


def refit(replica: Replica, overrides: Overrides, queries: Mapping[str, str]) -> None:
    """Fits and links again, from the stored vectors."""
    _overridden(replica.settings(), overrides)  # a bad value is refused before any repair
    repair(replica)
    _refresh_facets(replica, queries)
    with writing(replica) as writer:
        writer.settings = _overridden(writer.settings, overrides)
        writer.drop_fit()
    relink(replica)


def move(
    replica: Replica,
    extraction: Extraction,
    overrides: Overrides,
    queries: Mapping[str, str],
    skip_missing: bool,
) -> None:
    """Moves the collection to the features that `overrides` names, and to the current defaults."""
    settings = replica.settings()
    overrides.applied_to(settings)  # a bad value is refused before hours of extraction
    _refresh_facets(replica, queries)
    task = _Move(replica, extraction, preset(settings.preset, overrides.features), skip_missing)
    while True:  # again for the images that others have added or changed meanwhile
        if not _features_held(replica.settings(), task.new.features):
            task.extract()
        repair(replica)
        with writing(replica) as writer:
            if held := _features_held(writer.settings, task.new.features):
                writer.settings = _overridden(_with_defaults(writer.settings, held), overrides)
                writer.drop_fit()
            elif not task.commit(writer, overrides):
                continue
        return relink(replica)


def _features_held(settings: Settings, wanted: Features) -> Features | None:
    """The collection's features, if its vectors are of the wanted kind already."""
    if settings.features == UNCHOSEN and (lengths := LENGTHS.get(wanted.name)):
        suited = all(settings.lengths.get(name, n) == n for name, n in lengths.items())
        return wanted if suited else None
    return settings.features if settings.features.name == wanted.name else None


def _overridden(settings: Settings, overrides: Overrides) -> Settings:
    for name in overrides.unknown_modalities(settings):
        require_one_of(name, settings.lengths, "modality")
    return overrides.applied_to(settings)


def _with_defaults(old: Settings, features: Features) -> Settings:
    """The preset's numbers and modalities. The user's own modalities keep what they have."""
    new = preset(old.preset, features.name)
    defaults: dict[str, Any] = {
        name: value for name, value in vars(new).items() if isinstance(value, Real)
    }
    defaults |= {"other": new.other, "attributes": new.attributes}
    own = {name: old.modality(name) for name in {*old.modalities, *old.lengths} - {REGION, SCENE}}
    modalities = own | dict(new.modalities)
    return replace(old, features=features, modalities=modalities, **defaults)


def _built_in_modalities(features: Features) -> set[str]:
    return {REGION, *LENGTHS.get(features.name, ())} if features.name in FEATURES else set()


@dataclass(frozen=True)
class _Inventory:
    """What a move has to replace, at one revision."""

    images: Mapping[str, ImageRecord]
    files: Mapping[str, Stamp]  # of the images whose files can be read
    replaced: set[str]  # the modalities of the old features and of the new
    missing: Mapping[str, str]  # why each image would lose vectors and get none


class _Move:
    def __init__(
        self, replica: Replica, extraction: Extraction, new: Settings, skip_missing: bool
    ) -> None:
        self.replica = replica
        self.extraction = extraction
        self.new = new
        self.skip_missing = skip_missing
        self._digests: dict[Stamp, str] = {}
        self._found: dict[Stamp, Extracted | InputError] = {}
        self._reported: set[str] = set()
        self._root = replica.settings().root

    def extract(self) -> None:
        """Extracts the files that are new to this run, unless an earlier one saved the regions."""
        inventory = self.replica.consistently(lambda _: self._take_inventory())
        self._report(inventory.missing)
        todo = {file: id_ for id_, file in inventory.files.items() if file not in self._found}
        if not todo:
            return
        self.new = replace(self.new, features=self.extraction.complete(self.new.features))
        with self.replica.progress.stage("Extracting features", len(todo)) as advance:
            for batch in batches(todo, IMAGES_PER_COMMIT):
                for file, found in self._extracted({x: inventory.images[todo[x]] for x in batch}):
                    self._found[file] = found
                    advance(1)

    def commit(self, writer: Writer, overrides: Overrides) -> bool:
        """False, with nothing changed, if there are files left to extract."""
        old, inventory = writer.settings, self._take_inventory()
        if not self._found.keys() >= set(inventory.files.values()):
            return False
        self._report(inventory.missing)
        found = {
            id_: each
            for id_, file in inventory.files.items()
            if isinstance(each := self._found[file], Extracted)
        }
        kept = {name: n for name, n in old.lengths.items() if name not in inventory.replaced}
        # Half precision suits a model's vectors, but would round those that the user gave.
        half = self.new.features.precision and (old.dtype == "<f2" or not kept)
        settings = _with_defaults(replace(old, lengths=kept), self.new.features)
        lengths = kept | self._lengths(found.values())
        settings = replace(settings, lengths=lengths, dtype="<f2" if half else "<f4")
        settings = _overridden(settings, overrides)
        regions = list(_kept_regions(writer, inventory, found, settings.dtype))
        for id_, each in found.items():
            regions += region_records(id_, each.regions, settings.dtype)
        writer.settings = settings
        images = list(self._changed_images(inventory, found))
        writer.drop_fit(images=images, regions=regions, all_regions=True, blobs=[])
        shutil.rmtree(self._checkpoint, ignore_errors=True)
        return True

    def _take_inventory(self) -> _Inventory:
        store, settings, held = self.replica.store, self.replica.settings(), defaultdict(set)
        images = {image.id: image for image in store.images()}
        for region in store.regions():
            held[region.image].add(region.modality)
        paths = {id_: locate(i, settings.root) for id_, i in images.items() if i.facts.path}
        files = {id_: file for id_, path in paths.items() if path and (file := Stamp.of(path))}
        replaced = _built_in_modalities(settings.features) | _built_in_modalities(self.new.features)
        replaced.update(*(held[id_] - set(images[id_].given) for id_ in paths))
        for found in self._found.values():
            if isinstance(found, Extracted):
                replaced.update(region.modality for region in found.regions)
        missing = {}
        for id_ in sorted(id_ for id_ in images if held[id_] & replaced):
            if id_ not in paths:
                missing[id_] = f"it came as {min(held[id_] & replaced)!r} vectors, with no file"
            elif id_ not in files:
                missing[id_] = f"its file is offline, or unreadable ({images[id_].facts.path})"
            elif isinstance(error := self._found.get(files[id_]), InputError):
                missing[id_] = str(error)
        return _Inventory(images, files, replaced, missing)

    def _report(self, missing: Mapping[str, str]) -> None:
        news = [id_ for id_ in missing if id_ not in self._reported]
        self._reported.update(news)
        for id_ in news[:MOST_NAMED]:
            log.warning(f"{id_}: {missing[id_]}")
        if news[MOST_NAMED:]:
            log.warning(f"There are {len(news) - MOST_NAMED:,} more like these.")
        if missing and not self.skip_missing:
            raise InputError(
                f"{counted(len(missing))}, such as {min(missing)!r}, cannot be extracted again, so "
                "the collection is unchanged. Bring the files back, or add with `root` if they "
                "have moved. Or rebuild with `skip_missing=True`: those images keep their tags, "
                "but lose their vectors until they are added again."
            )
        if news:
            log.warning(f"Going on without {counted(len(news))}. Add them again to get vectors.")

    def _extracted(
        self, images: Mapping[Stamp, ImageRecord]
    ) -> Iterator[tuple[Stamp, Extracted | InputError]]:
        def digest_of(file: Stamp) -> str:
            facts = images[file].facts
            same = (facts.bytes, facts.mtime) == (file.size, file.mtime)
            return facts.digest if facts.digest and same else file_digest(Path(file.path))

        todo, checkpoint = {}, self._checkpoint
        for file, digest in zip(images, list(on_all_cores(digest_of, list(images)))):
            if isinstance(digest, InputError):
                yield file, digest
                continue
            self._digests[file], path = digest, checkpoint / digest.encode().hex()  # a safe name
            if earlier := _recalled(path):
                yield file, earlier
            else:
                todo[file] = path
        settings = replace(self.new, dtype="<f2" if self.new.features.precision else "<f4")
        paths = [Path(file.path) for file in todo]
        with closing(self.extraction.run(paths, settings.features)) as results:
            for file, result in zip(todo, results):
                if isinstance(found := validated_alone(result, settings), Extracted):
                    _remember(todo[file], found)
                yield file, found

    def _lengths(self, found: Collection[Extracted]) -> dict[str, int]:
        lengths: dict[str, int] = {}
        for region in (r for each in found for r in each.regions):
            if region.vector is not None:
                size = region.vector.size
                if (usual := lengths.setdefault(region.modality, size)) != size:
                    # Or the mended extractor would meet them again.
                    shutil.rmtree(self._checkpoint, ignore_errors=True)
                    raise InputError(
                        f"the extractor {self.new.features.name!r} gave {region.modality!r} "
                        f"vectors of {usual} and of {size} numbers. The collection is unchanged."
                    )
        return lengths

    def _changed_images(
        self, inventory: _Inventory, found: Mapping[str, Extracted]
    ) -> Iterator[ImageRecord]:
        """The images whose facts change, to tell the next `add` whether to extract them."""
        for id_, image in inventory.images.items():
            facts, file = image.facts, inventory.files.get(id_)
            if file and id_ in found and self._digests[file] == facts.digest:
                facts = replace(facts, mtime=file.mtime if facts.mtime is None else facts.mtime)
            elif facts.path:  # the digest stays, so that the picture is known if it has moved
                facts = replace(facts, mtime=None)
            elif id_ in inventory.missing:
                facts = replace(facts, digest=None)
            if facts != image.facts:
                yield replace(image, facts=facts)

    @property
    def _checkpoint(self) -> Path:
        """A folder with each file's new regions, for the run after a kill or on a copy."""
        return cache_file("collections", self.new.features, self._root, VERSION)


def _kept_regions(
    writer: Writer, inventory: _Inventory, found: Mapping[str, Extracted], dtype: str
) -> Iterator[RegionRecord]:
    """The regions of the user's own modalities, numbered on from those that were `found`."""
    rows = [id_ for id_, image in inventory.images.items() if image.given or not image.facts.path]
    counts = defaultdict(int, {id_: len(each.regions) for id_, each in found.items()})
    for region in sorted(writer.store.regions(rows), key=lambda region: region.number):
        if region.modality not in inventory.replaced:
            vector = region.vector
            vector = vector and np.frombuffer(vector, writer.settings.dtype).astype(dtype).tobytes()
            yield replace(region, number=counts[region.image], vector=vector)
            counts[region.image] += 1


def _remember(path: Path, found: Extracted) -> None:
    facts = json.dumps([(r.modality, r.extent, r.blob) for r in found.regions])
    vectors: Arrays = {str(n): r.vector for n, r in enumerate(found.regions) if r.blob is None}
    np.savez(data := BytesIO(), regions=facts, **vectors)
    remember(path, data.getvalue())


def _recalled(path: Path) -> Extracted | None:
    if (data := recall(path)) is None:
        return None
    archive = np.load(BytesIO(data))
    regions = [
        Region(archive.get(str(n)), modality, blob=blob, **box_and_second(box))
        for n, (modality, box, blob) in enumerate(json.loads(str(archive["regions"])))
    ]
    return Extracted(regions)


def _refresh_facets(replica: Replica, given: Mapping[str, str]) -> None:
    """Takes facets from the user's own part of the graph, through Cypher queries.

    The `given` ones are remembered, and run with those of earlier rebuilds. An empty query removes
    its facet.
    """
    texts = [*given, *given.values()] if isinstance(given, Mapping) else [None]
    if not all(isinstance(text, str) for text in texts):
        raise InputError("`facets` gives each facet its query, as in {'place': 'MATCH ...'}")
    store, queries = replica.store, {attribute_name(name): x.strip() for name, x in given.items()}
    found = {name: _queried(replica, name, text) if text else {} for name, text in queries.items()}
    for name, query in replica.settings().facet_queries.items():
        if name not in found:
            try:
                found[name] = _queried(replica, name, query)
            except InputError as error:  # as in a copy, which lacks the user's nodes
                log.warning(f"{error}\nThe facet {name!r} keeps the values that it has.")
    if not found:
        return

    def refreshed(image: ImageRecord) -> ImageRecord:
        values = {(FACETS, name): its.get(image.id, ()) for name, its in found.items()}
        return with_attributes(image, values)

    stale = [image.id for image in store.images() if refreshed(image).facets != image.facets]
    for ids in batches(stale, IMAGES_PER_COMMIT):
        with writing(replica) as writer:
            writer.put(list(map(refreshed, store.images(ids))))
    with writing(replica) as writer:
        every = {**writer.settings.facet_queries, **queries}
        kept = {name: query for name, query in every.items() if query}
        writer.settings = replace(writer.settings, facet_queries=kept)


def _queried(replica: Replica, name: str, query: str) -> dict[str, tuple[str, ...]]:
    """The values of one facet, by image."""
    with explained(f"the facet {name!r}: "):
        rows, texts = run_cypher(replica, query, {}, TIME_LIMIT), defaultdict[str, list[str]](list)
        for id_, *values in map(dict.values, rows):
            if len(values) != 1 or any(isinstance(x, dict | bytes) for x in (id_, *values)):
                raise InputError("give two columns, an id and a value, as in RETURN i.id, p.name")
            texts[str(id_)] += attribute_value(FACETS, name, *values)
        known = set(replica.store.ids())
        found = {id_: facet_values(its) for id_, its in texts.items() if id_ in known}
        if not any(found.values()):
            cause = "no row has a stored image's id and a value" if rows else "it gives no rows"
            raise InputError(f"the query is of no use, since {cause}.")
    if unknown := sorted(texts.keys() - known):
        log.warning(
            f"The query for {name!r} names {counted(len(unknown))} that the collection does not "
            f"have, such as {unknown[0]!r}."
        )
    return found
