"""Tags going back to where people keep them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from gcapdb.batches import batches
from gcapdb.errors import InputError
from gcapdb.images import Problem
from gcapdb.media.keywords import read_keywords
from gcapdb.media.sidecars import write_sidecar
from gcapdb.replica.lookup import locate
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import IMAGES_PER_COMMIT, writing
from gcapdb.store.protocol import ImageRecord
from gcapdb.sync.identity import holds
from gcapdb.sync.spellings import to_remove
from gcapdb.sync.verdicts import KEYWORDS, synced
from gcapdb.vocabulary import Lexicon, by_key, path_key, term_key


@dataclass(frozen=True)
class Written:
    """The sidecars that changed, or in a dry run would have, by image id."""

    sidecars: dict[str, Path]
    problems: tuple[Problem, ...]


def write_back(
    replica: Replica,
    ids: Sequence[str] | None,
    machine: Mapping[str | None, Sequence[str]],
    dry_run: bool,
) -> Written:
    sidecars, problems = {}, []
    with ExitStack() as stack:
        writer = None if dry_run else stack.enter_context(writing(replica))
        root, lexicon = replica.settings().root, Lexicon(replica.store.terms())
        images = sorted(replica.store.images(ids), key=lambda image: image.id)
        advance = stack.enter_context(replica.progress.stage("Writing sidecars", len(images)))
        for batch in batches(images, IMAGES_PER_COMMIT):
            noted = []
            for image in batch:
                try:
                    if changed := _write(image, lexicon, root, machine.get(image.id, ()), dry_run):
                        sidecars[image.id] = changed
                    if (new := _as_written(image, lexicon)) != image:
                        noted.append(new)
                except InputError as error:
                    problems.append(Problem(image.id, str(error)))
            if writer:
                writer.put(noted)
            advance(len(batch))
    return Written(sidecars, tuple(problems))


def _write(
    image: ImageRecord, lexicon: Lexicon, root: str | None, guessed: Sequence[str], dry_run: bool
) -> Path | None:
    keywords, withdrawn = image.listed.get(KEYWORDS, ()), lexicon.terms(image.withdrawn)
    renamed = [keyword for keyword in keywords if lexicon.resolve(keyword) != keyword]
    removed = to_remove(image) + [name for name in keywords if lexicon.key(name) in withdrawn]
    # A keyword that came from the file is the file's to keep: it may have been deleted there
    # since the last sync, and must not come back.
    lists = (its for source, its in image.listed.items() if source != KEYWORDS)
    due = lexicon.terms(chain(*lists)) | by_key(image.erased)
    tags = [tag for tag in image.tags if image.verdicts[tag] != "file" or term_key(tag) in due]
    if image.facts.path is None or not (tags or guessed or removed or renamed):
        return None
    if (path := locate(image, root)) is None:
        raise InputError("the image's file is missing")
    if not holds(path, image):
        raise InputError("its file has changed, and may be another picture. Add it again first.")
    if renamed:
        held = set(map(path_key, read_keywords(path).given()))
        renamed = [name for name in renamed if path_key(name) in held]
        tags += [tag for tag in image.tags if term_key(tag) in lexicon.terms(renamed)]
    return write_sidecar(path, tags, guessed, removed, dry_run, replaced=renamed)


def _as_written(image: ImageRecord, lexicon: Lexicon) -> ImageRecord:
    """So that neither a sync nor an undo takes our own writing for a person's."""
    if image.facts.path is None:
        return image
    before, after = by_key(image.listed.get(KEYWORDS, ())), by_key(image.tags)
    written = by_key([*image.written, *(after[key] for key in after if key not in before)])
    erased = by_key([*image.erased, *(before[key] for key in before if key not in after)])
    image = replace(image, written=tuple(written.values()), erased=tuple(erased.values()))
    return synced(image, KEYWORDS, image.tags, lexicon)
