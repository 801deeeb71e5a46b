"""Tags going back to where people keep them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gcapdb.batches import batches
from gcapdb.errors import InputError
from gcapdb.images import Problem
from gcapdb.media.keywords import write_sidecar
from gcapdb.replica.lookup import locate
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import IMAGES_PER_COMMIT, writing
from gcapdb.store.protocol import ImageRecord
from gcapdb.sync.spellings import to_remove
from gcapdb.sync.verdicts import KEYWORDS, from_keywords_only, synced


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
        root = replica.settings().root
        images = sorted(replica.store.images(ids), key=lambda image: image.id)
        advance = stack.enter_context(replica.progress.stage("Writing sidecars", len(images)))
        for batch in batches(images, IMAGES_PER_COMMIT):
            noted = []
            for image in batch:
                try:
                    if changed := _write(image, root, machine.get(image.id, ()), dry_run):
                        sidecars[image.id] = changed
                    if (new := _as_written(image)) != image:
                        noted.append(new)
                except InputError as error:
                    problems.append(Problem(image.id, str(error)))
            if writer:
                writer.put(noted)
            advance(len(batch))
    return Written(sidecars, tuple(problems))


def _write(
    image: ImageRecord, root: str | None, guessed: Sequence[str], dry_run: bool
) -> Path | None:
    # A keyword that came from the file is the file's to keep: it may have been deleted there
    # since the last sync, and must not come back.
    tags = [tag for tag in image.tags if not from_keywords_only(image, tag)]
    if image.facts.path is None or not (tags or guessed or image.rejected):
        return None
    if (path := locate(image, root)) is None:
        raise InputError("the image's file is missing")
    return write_sidecar(path, tags, guessed, to_remove(image), dry_run)


def _as_written(image: ImageRecord) -> ImageRecord:
    """So that a sync does not take our own writing for a keyword that someone newly gave."""
    return image if image.facts.path is None else synced(image, KEYWORDS, image.tags)
