"""Tags going back to where people keep them.

Each batch is noted in the store before its files change. So after a kill, a sync finds in them
only what it expects, and takes none of gcapdb's own writing for a person's.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from gcapdb.adding.entries import Entry, file_facts, hashed
from gcapdb.decisions.merge import as_written, hidden, merge, terms_of
from gcapdb.decisions.pairs import Pairing
from gcapdb.errors import InputError, explained
from gcapdb.files import printable
from gcapdb.images import INSIDE, Item, Places, Problem
from gcapdb.media.keywords import KeywordChange, held_in, read_places
from gcapdb.media.metadata import companions
from gcapdb.media.writing import MANAGERS, can_embed, embed_keywords, find_exiftool, write_sidecar
from gcapdb.progress import batches
from gcapdb.replica.identity import holds, is_untouched
from gcapdb.replica.lookup import locate
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import Session, Writer
from gcapdb.settings import Settings
from gcapdb.store.protocol import KEYWORDS, ImageRecord
from gcapdb.vocabulary import Lexicon, by_key, by_path, path_key, term_key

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
    # The tags that leave the collection, since they were deleted from a file after the last sync.
    untagged: dict[str, list[str]] = field(default_factory=dict)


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
    kept: dict[str, list[str]]  # by place, people's keywords that stay though they do not count

    @property
    def wanted(self) -> dict[str, str]:
        return by_key([*self.after.keywords.held, *self.after.keywords.guesses])

    def surplus(self, place: str) -> list[str]:
        """The keywords that a place is to lose."""
        staying = self.wanted | by_key(self.kept.get(place, ()))
        held = terms_of(self.places.get(place))
        return [name for key, name in held.items() if key not in staying]

    def lacks(self, place: str) -> list[str]:
        held, due = terms_of(self.places.get(place)), by_key(self.kept.get(place, ()))
        return [name for key, name in (due | self.wanted).items() if key not in held]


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
    return replace(run.written, problems=tuple(run.problems), unseen=tuple(run.unseen))


class _Run:
    def __init__(self, request: Request, settings: Settings, lexicon: Lexicon) -> None:
        self.request, self.settings, self.lexicon = request, settings, lexicon
        self.manager = MANAGERS[settings.manager]
        # A manager that was named gets all keywords, wherever they came from.
        self._writes_all = settings.manager != "default" or request.embed
        self.written = Written({}, (), manager=settings.manager)
        self.problems: list[Problem] = []
        self.unseen: list[str] = []
        self.pairing = Pairing()

    def write(self, images: Sequence[ImageRecord], writer: Writer | None) -> None:
        jobs = [(image, job) for image in images if (job := self.plan(image))]
        for image, job in jobs:
            if lost := [tag for tag in image.tags if tag not in job.after.tags]:
                self.written.untagged[image.id] = lost
        if writer:
            merged = [job.after for image, job in jobs if job.after != image]
            muted = writer.lexicon().newly_muted(tag for image in merged for tag in image.tags)
            writer.put(merged, terms=muted)
        done = [(job, self.perform(job)) for _, job in jobs]
        if writer:
            writer.put([image for job, image in done if image != job.after])

    def plan(self, image: ImageRecord) -> _Job | None:
        """None if there is nothing to write."""
        if image.facts.path is None:
            return None
        offered = self.request.machine.get(image.id, ())
        keywords = image.keywords
        outdated = set(self._keywords(image)) != set(keywords.held)
        unreviewed = [*image.unreviewed, *keywords.unreviewed]
        changes = self._due(image), image.rejected, image.withdrawn, offered, unreviewed
        awaited = any([*changes, outdated, self.request.withdraw and keywords.guesses])
        if not (awaited or keywords.places or self._writes_all):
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
        with explained(f"{printable(path)}: "):
            places = held_in(read_places(path))
        inside = image.keywords.places.get(INSIDE)
        if inside and not self._embeds(path) and companions(path, ".txt"):
            places[INSIDE] = inside.held  # only `add` is told how to read a tag file
        return places

    def _embeds(self, path: Path) -> bool:
        return self.request.embed and can_embed(path)

    def _due(self, image: ImageRecord) -> list[str]:
        """The tags that are gcapdb's to write. One that came from the file is the file's."""
        lists = (its for source, its in image.listed.items() if source != KEYWORDS)
        due = self.lexicon.terms(chain(*lists))
        tags = sorted(set(image.tags) - image.unreviewed.keys())
        return [tag for tag in tags if image.verdicts[tag] != "file" or term_key(tag) in due]

    def _allowed(self, image: ImageRecord, names: Iterable[str]) -> list[str]:
        """Those that nobody has decided against. Of two spellings of one keyword, a tag wins."""
        against = by_path(map(self.lexicon.resolve, [*image.rejected, *image.withdrawn])).keys()
        out = against - by_path(image.tags)
        return [name for name in names if path_key(self.lexicon.resolve(name)) not in out]

    def _keywords(self, image: ImageRecord) -> list[str]:
        """What its files are to hold: people's keywords, renamed if they count, and the tags."""
        counted = by_path(image.listed.get(KEYWORDS, ()))
        theirs = [
            self.lexicon.resolve(name) if term_key(name) in counted else name
            for name in self._allowed(image, image.keywords.given)
        ]
        return sorted(by_path([*theirs, *self._due(image)]).values())

    def _job(self, stored: ImageRecord, path: Path, places: Places) -> _Job:
        image = merge(stored, path, places, self.lexicon, self.settings.ignore)
        if image.verdicts != stored.verdicts:
            self.pairing.see(image.id, path)
        held, old = self._keywords(image), image.keywords
        # A suggestion stays until it is withdrawn, and an unreviewed tag while the image has it.
        unreviewed = [] if self.request.withdraw else list(image.unreviewed)
        earlier = [] if self.request.withdraw else sorted({*old.guesses} - {*old.unreviewed})
        offered = [*map(self.lexicon.resolve, earlier), *self.request.machine.get(image.id, ())]
        offered = self._allowed(image, [*unreviewed, *offered])
        guesses = [name for key, name in by_path(offered).items() if key not in by_key(held)]
        kept = {place: self._allowed(image, hidden(old, place).values()) for place in old.places}
        new = replace(old, held=held, guesses=guesses, unreviewed=unreviewed)
        job = _Job(path, places, image, after := replace(image, keywords=new), kept)
        differs = any(job.surplus(place) or job.lacks(place) for place in self._targets(job))
        return replace(job, after=_writing(after, True)) if differs else job

    def _targets(self, job: _Job) -> list[str]:
        """The places that a write reaches, or that a new sidecar would hide."""
        sidecars = [name for name, its in job.places.items() if name != INSIDE and its is not None]
        return sidecars + [INSIDE] * (self._embeds(job.path) or not sidecars)

    def _lags(self, job: _Job) -> bool:
        """Whether its files need a write although gcapdb has nothing of its own for them."""
        # A rejection here is a deleted suggestion, whose mark is still there.
        if job.before.rejected or job.after.keywords.writing:
            return True
        if not self._writes_all:
            return set(job.before.keywords.guesses) != set(job.after.keywords.guesses)
        beside = self._targets(job) != [INSIDE] or companions(job.path, ".txt")
        return bool(job.wanted and beside)

    def perform(self, job: _Job) -> ImageRecord:
        """Returns the record as the files now are."""
        path, manager, dry_run, begun = job.path, self.manager, self.request.dry_run, False
        try:
            # Since the batch was planned, a manager may have written, or gcapdb through a link.
            if (places := self._places(job.before, path)) != job.places:
                job = self._job(job.before, path, places)
            image, embeds = job.after, self._embeds(path)
            held, guesses = image.keywords.held, image.keywords.guesses
            present = {key: name for its in places.values() for key, name in terms_of(its).items()}
            removed = [name for key, name in present.items() if key not in job.wanted]
            earlier = [*job.before.keywords.held, *job.before.keywords.guesses]
            respelt = [name for name in earlier if job.wanted.get(term_key(name), name) != name]
            change = KeywordChange(held, guesses, removed, respelt, job.kept)
            # The sidecars go first, since theirs are the keywords that a new collection reads.
            if sidecar := write_sidecar(path, change, manager, dry_run=dry_run, create=not embeds):
                self.written.sidecars[image.id], begun = sidecar, True
            if embeds:
                known = _is_synced(image, path)
                if embed_keywords(path, change, manager, dry_run=dry_run):
                    self.written.embedded[image.id], begun = path, True
                    image = _with_new_facts(image, path) if known and not dry_run else image
            elif not manager.sees(path, job.wanted.values()):
                self.unseen.append(image.id)
            if not begun:
                return _writing(image, False)
            self._report(job)
            keywords = as_written(image.keywords, path, self._places(image, path))
            return replace(image, keywords=keywords)
        except InputError as error:
            self.problems.append(Problem(job.before.id, str(error)))
            return job.after if begun else job.before

    def _report(self, job: _Job) -> None:
        """What the files gain and lose. A new sidecar gains every keyword."""
        places = self._targets(job)
        is_new = places == [INSIDE] and not self._embeds(job.path)
        gained = job.wanted.values() if is_new else chain(*map(job.lacks, places))
        self.written.added[job.after.id] = list(by_key(gained).values())
        self.written.removed[job.after.id] = list(by_key(chain(*map(job.surplus, places))).values())


def _writing(image: ImageRecord, writing: bool) -> ImageRecord:
    return replace(image, keywords=replace(image.keywords, writing=writing))


def _is_synced(image: ImageRecord, path: Path) -> bool:
    return bool(image.facts.digest) and is_untouched(image.facts, path.stat())


def _with_new_facts(image: ImageRecord, path: Path) -> ImageRecord:
    """So that the next sync finds the file unchanged."""
    entry = Entry(Item(image.id, path=path), KEYWORDS, image.id, image)
    entry.facts = file_facts(entry)
    return replace(image, facts=hashed(entry))
