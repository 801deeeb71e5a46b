"""Tags going back to where people keep them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.intake.paths import locate
from gcapdb.intake.verdicts import from_keywords_only
from gcapdb.items import Problem
from gcapdb.sources.sidecars import write_sidecar
from gcapdb.workspace import Workspace


@dataclass(frozen=True)
class Written:
    """The sidecars that changed, or in a dry run would have, by image id."""

    sidecars: dict[str, Path]
    problems: tuple[Problem, ...]


def write_back(
    space: Workspace,
    ids: Sequence[str] | None,
    machine: Mapping[str | None, Sequence[str]],
    dry_run: bool,
) -> Written:
    root, sidecars, problems = space.replica.settings().root, {}, []
    images = sorted(space.store.images(ids), key=lambda image: image.id)
    with space.progress.stage("Writing sidecars", len(images)) as advance:
        for image in images:
            advance(1)
            guessed = machine.get(image.id, ())
            if image.facts.path is None or not (image.verdicts or guessed):
                continue
            # A keyword that came from the file is the file's to keep: it may have been deleted
            # there since the last sync, and must not come back.
            tags = [tag for tag in image.tags if not from_keywords_only(image, tag)]
            try:
                if (path := locate(image, root)) is None:
                    raise InputError("the image's file is missing")
                if changed := write_sidecar(path, tags, guessed, image.rejected, dry_run):
                    sidecars[image.id] = changed
            except InputError as error:
                problems.append(Problem(image.id, str(error)))
    return Written(sidecars, tuple(problems))
