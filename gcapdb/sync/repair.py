"""Repairing damage before a rebuild. It is looked for with no lock, and repaired under it."""

from dataclasses import replace

from gcapdb.maintenance import (
    damaged_archive,
    damaged_entries,
    is_usable,
    without_clashing_aliases,
)
from gcapdb.progress import batches, log
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import IMAGES_PER_COMMIT, Writer
from gcapdb.sync.session import Session


def repair(replica: Replica) -> None:
    """Drops whatever is damaged. The next `add` extracts the images that lost regions again."""
    session, store = Session(replica), replica.store
    if store.faults():
        with session.writing():
            store.sweep()
    if damaged_entries(store) or damaged_archive(store) or without_clashing_aliases(store):
        with session.writing() as writer:
            undo = dict.fromkeys(damaged_entries(store))
            entries = dict.fromkeys(damaged_archive(store))
            writer.put(terms=without_clashing_aliases(store), undo=undo, archive=entries)
    suspects = {r.image for r in store.regions() if not is_usable(r, session.settings)}
    count = 0
    for ids in batches(sorted(suspects), IMAGES_PER_COMMIT):
        with session.writing() as writer:
            count += _drop_damaged_regions(writer, ids)
    if count:
        log.warning(f"{count} images lost damaged vectors. Add their sources again.")


def _drop_damaged_regions(writer: Writer, suspects: list[str]) -> int:
    """Returns how many of the images still had any."""
    regions = [(r, is_usable(r, writer.settings)) for r in writer.store.regions(suspects)]
    ids = sorted({region.image for region, usable in regions if not usable})
    images = [replace(i, facts=replace(i.facts, digest=None)) for i in writer.store.images(ids)]
    sound = [r for r, usable in regions if usable and r.image in ids]
    writer.put(images, sound, ids, successors={image.id: image.id for image in images})
    return len(ids)
