"""Tags going back to where people keep them.

Each batch is noted in the store before its files change. So after a kill, a sync finds in them
only what it expects, and takes none of gcapdb's own writing for a person's.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from gcapdb.batches import batches
from gcapdb.errors import InputError
from gcapdb.files import printable
from gcapdb.images import Item, Places, Problem
from gcapdb.media.keywords import held_in, read_places
from gcapdb.media.metadata import companions
from gcapdb.media.writing import MANAGERS, can_embed, embed_keywords, find_exiftool, write_sidecar
from gcapdb.replica.lookup import locate
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import Writer
from gcapdb.settings import Settings
from gcapdb.store.protocol import ImageRecord
from gcapdb.sync import merge
from gcapdb.sync.identity import holds, is_untouched
from gcapdb.sync.merge import INSIDE, given, guessed, shadowed, terms_of
from gcapdb.sync.pairs import Pairing
from gcapdb.sync.plan import Entry, file_facts, hashed
from gcapdb.sync.session import Session
from gcapdb.sync.spellings import as_stored, to_remove
from gcapdb.sync.verdicts import KEYWORDS, synced
from gcapdb.vocabulary import Lexicon, by_key, path_key, term_key

FILES_PER_TURN = 50  # that are read and written while the lock is held
EMBEDDED_PER_TURN = 4  # exiftool is far slower


@dataclass(frozen=True)
class Written:
    """The sidecars and image files that changed, or in a dry run would have, by image id."""

    sidecars: dict[str, Path]
    problems: tuple[Problem, ...]
    embedded: dict[str, Path] = field(default_factory=dict)
    unseen: tuple[str, ...] = ()  # the images whose tags lie where `manager` does not look
    manager: str = "default"
    added: dict[str, list[str]] = field(default_factory=dict)  # the keywords that those files gain
    removed: dict[str, list[str]] = field(default_factory=dict)  # and those that they lose


@dataclass(frozen=True)
class Request:
    machine: Mapping[str | None, Sequence[str]]  # suggestions to write, by image id
    manager: str | None  # None for the remembered one
    embed: bool
    withdraw: bool
    dry_run: bool


@dataclass(frozen=True)
class _Job:
    path: Path
    places: Places  # as they were read
    before: ImageRecord  # with what has changed in its files since the last sync
    after: ImageRecord  # once they are written
    removed: list[str]
    renamed: list[str]


def write_back(replica: Replica, ids: Sequence[str] | None, request: Request) -> Written:
    if request.embed:
        find_exiftool()
    session = None if request.dry_run else Session(replica)
    settings = session.settings if session else replica.settings()
    settings = replace(settings, manager=request.manager or settings.manager)
    if session:
        session.settings = settings
    store = replica.store
    run = _Run(request, settings, Lexicon(store.terms()))
    ids = sorted(store.ids() if ids is None else set(ids))
    with replica.progress.stage("Writing keywords", len(ids)) as advance:
        for batch in batches(ids, EMBEDDED_PER_TURN if request.embed else FILES_PER_TURN):
            # The files change under the lock, so that no sync commits a half-written batch.
            with session.writing() if session else nullcontext() as writer:
                if writer:
                    run.settings, run.lexicon = writer.settings, writer.lexicon()
                run.write(sorted(store.images(batch), key=lambda image: image.id), writer)
            advance(len(batch))
    if session:
        run.pairing.link(session)
        session.store_settings()
    problems, unseen = tuple(run.problems), tuple(run.unseen)
    keywords = run.added, run.removed
    return Written(run.sidecars, problems, run.embedded, unseen, settings.manager, *keywords)


class _Run:
    def __init__(self, request: Request, settings: Settings, lexicon: Lexicon) -> None:
        self.request, self.settings, self.lexicon = request, settings, lexicon
        self.manager = MANAGERS[settings.manager]
        # A manager that was named gets all keywords, wherever they came from.
        self._writes_all = settings.manager != "default" or request.embed
        self.sidecars: dict[str, Path] = {}
        self.embedded: dict[str, Path] = {}
        self.added: dict[str, list[str]] = {}
        self.removed: dict[str, list[str]] = {}
        self.problems: list[Problem] = []
        self.unseen: list[str] = []
        self.pairing = Pairing()

    def write(self, images: Sequence[ImageRecord], writer: Writer | None) -> None:
        jobs = [(image, job) for image in images if (job := self.plan(image))]
        if writer:
            writer.put([job.after for image, job in jobs if job.after != image])
        done = [(job, self.perform(job)) for _, job in jobs]
        if writer:
            writer.put([image for job, image in done if image != job.after])

    def plan(self, image: ImageRecord) -> _Job | None:
        """None if there is nothing to write."""
        if image.facts.path is None:
            return None
        offered = self.request.machine.get(image.id, ())
        earlier = guessed(image) if self.request.withdraw else ()
        changes = self._due(image), self._renamed(image), image.rejected, image.withdrawn
        awaited = any([*changes, offered, earlier])
        if not (awaited or image.seen or self._writes_all):
            return None
        try:
            if (path := locate(image, self.settings.root)) is None:
                raise InputError("the image's file is missing")
            if not holds(path, image):
                raise InputError(
                    "its file has changed, and may be another picture. Add it again first."
                )
            places = self._places(image, path)
            if self._embeds(path) and not image.facts.fingerprint and _is_synced(image, path):
                image = _with_new_facts(image, path)  # by which a sync knows it after a kill
        except InputError as error:
            self.problems += [Problem(image.id, str(error))] if awaited else []
            return None
        job = self._job(image, path, places)
        return job if awaited or self._lags(job) else None

    def _places(self, image: ImageRecord, path: Path) -> Places:
        try:
            places = held_in(read_places(path))
        except InputError as error:
            raise InputError(f"{printable(path)}: {error}") from error
        if INSIDE in image.seen and not self._embeds(path) and companions(path, ".txt"):
            places[INSIDE] = image.seen[INSIDE]  # only `add` is told how to read a tag file
        return places

    def _embeds(self, path: Path) -> bool:
        return self.request.embed and can_embed(path)

    def _caught_up(self, image: ImageRecord, path: Path, places: Places) -> ImageRecord:
        """With only the changes to its keywords: an image from a list does not get them all."""
        new = merge.merge(image, path, places, self.lexicon)
        before, after = by_key(given(image)), by_key(given(new))
        if not image.seen or before.keys() == after.keys():
            return new
        item = as_stored(merge.merged_item(Item(image.id), new, self.settings.ignore), new)
        kept = [
            t for t in image.listed.get(KEYWORDS, ()) if path_key(t) not in before.keys() - after
        ]
        added = [tag for tag in item.tags if path_key(tag) not in before]
        return synced(new, KEYWORDS, list(by_key(kept + added).values()), self.lexicon)

    def _due(self, image: ImageRecord) -> list[str]:
        """The tags that are gcapdb's to write. One that came from the file is the file's."""
        lists = (its for source, its in image.listed.items() if source != KEYWORDS)
        due = self.lexicon.terms(chain(*lists, image.erased))
        return [tag for tag in image.tags if image.verdicts[tag] != "file" or term_key(tag) in due]

    def _renamed(self, image: ImageRecord) -> list[str]:
        names = by_key([*image.listed.get(KEYWORDS, ()), *guessed(image)]).values()
        return [name for name in names if self.lexicon.resolve(name) != name]

    def _job(self, stored: ImageRecord, path: Path, places: Places) -> _Job:
        image = self._caught_up(stored, path, places)
        self.pairing.note_rejections(stored, image)
        offered = self.request.machine.get(image.id, ())
        lexicon, held = self.lexicon, by_key(given(image))
        renamed = [name for name in self._renamed(image) if path_key(name) in held]
        new_names = lexicon.terms(renamed)
        tags = self._due(image) + [tag for tag in image.tags if term_key(tag) in new_names]
        withdrawn = lexicon.terms(image.withdrawn).keys() - by_key(image.tags)
        names = image.listed.get(KEYWORDS, ())
        out = to_remove(image) + [name for name in names if lexicon.key(name) in withdrawn]
        out_keys = set(map(path_key, out))
        kept = [name for key, name in held.items() if key not in set(map(path_key, renamed))]
        earlier = [] if self.request.withdraw else map(lexicon.resolve, guessed(image))
        after = merge.with_merged(
            _as_written(image, lexicon),
            sorted(
                by_key(name for name in [*kept, *tags] if path_key(name) not in out_keys).values()
            ),
            (name for name in [*earlier, *offered] if path_key(name) not in out_keys),
        )
        staying = by_key(after.seen[merge.MERGED]).keys() | (shadowed(image).keys() - out_keys)
        everywhere = image.seen[merge.MERGED], *merge.seen_places(image).values()
        present = {key: name for its in everywhere for key, name in terms_of(its).items()}
        removed = [name for key, name in present.items() if key not in staying]
        return _Job(path, places, image, after, removed, renamed)

    def _lags(self, job: _Job) -> bool:
        """Whether a place that is to be written lacks a change that was made in another."""
        places, wanted = job.places, by_key(job.after.seen[merge.MERGED]).keys()
        sidecars = [held for place, held in places.items() if place != INSIDE and held is not None]
        inside = [places.get(INSIDE)] if self._embeds(job.path) or not sidecars else []
        if job.before.rejected:  # a deleted suggestion, whose mark is still there
            return True
        spared = shadowed(job.after).keys() - wanted
        if any(terms_of(held).keys() - spared != wanted for held in sidecars + inside):
            return True
        if not self._writes_all:
            return job.before.seen[merge.MERGED] != job.after.seen[merge.MERGED]
        beside = sidecars or companions(job.path, ".txt")
        return bool(wanted and beside)

    def perform(self, job: _Job) -> ImageRecord:
        """Returns the record as the files now are."""
        path, dry_run, begun = job.path, self.request.dry_run, False
        try:
            # Since the batch was planned, a manager may have written, or gcapdb through a link.
            if (places := self._places(job.before, path)) != job.places:
                job = self._job(job.before, path, places)
            image = job.after
            change = given(image), guessed(image), job.removed, dry_run, job.renamed, self.manager
            embeds = self._embeds(path)
            # The sidecars go first, since theirs are the keywords that a new collection reads.
            if sidecar := write_sidecar(path, *change, create=not embeds):
                self.sidecars[image.id], begun = sidecar, True
            if embeds:
                known = _is_synced(image, path)
                if embed_keywords(path, *change):
                    self.embedded[image.id], begun = path, True
                    image = _with_new_facts(image, path) if known and not dry_run else image
            elif not self.manager.sees(path, image.seen[merge.MERGED]):
                self.unseen.append(image.id)
            if begun:
                self.added[image.id], self.removed[image.id] = _gained(job, embeds), job.removed
                image = merge.with_times(merge.with_seen(image, self._places(image, path)), path)
            return image
        except InputError as error:
            self.problems.append(Problem(image.id, str(error)))
            return image if begun else job.before


def _gained(job: _Job, embeds: bool) -> list[str]:
    """The keywords that some place to be written lacks. A new sidecar lacks them all."""
    places = [held for place, held in job.places.items() if place != INSIDE and held is not None]
    places += [job.places.get(INSIDE) or {}] if embeds else []
    keys = [terms_of(held).keys() for held in places or [{}]]
    wanted = by_key(job.after.seen[merge.MERGED])
    return [name for key, name in wanted.items() if any(key not in held for held in keys)]


def _as_written(image: ImageRecord, lexicon: Lexicon) -> ImageRecord:
    """So that neither a sync nor an undo takes our own writing for a person's."""
    before, after = by_key(image.listed.get(KEYWORDS, ())), by_key(image.tags)
    written = by_key([*image.written, *(after[key] for key in after if key not in before)])
    erased = by_key([*image.erased, *(before[key] for key in before if key not in after)])
    image = replace(image, written=tuple(written.values()), erased=tuple(erased.values()))
    return synced(image, KEYWORDS, image.tags, lexicon)


def _is_synced(image: ImageRecord, path: Path) -> bool:
    return bool(image.facts.digest) and is_untouched(image.facts, path.stat())


def _with_new_facts(image: ImageRecord, path: Path) -> ImageRecord:
    """So that the next sync finds the file unchanged."""
    entry = Entry(Item(image.id, path=path), KEYWORDS, image.id, image)
    entry.facts = file_facts(entry)
    return replace(image, facts=hashed(entry))
