"""Taking back a step of the undo log, except where something has happened since."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice

from gcapdb.decisions.history import following_sources, states, with_states
from gcapdb.decisions.pairs import partners
from gcapdb.errors import InputError, StoreError
from gcapdb.images import Problem
from gcapdb.replica.reader import Replica
from gcapdb.replica.undo_log import Changes, State, Step
from gcapdb.replica.writer import Writer, writing
from gcapdb.store.protocol import REVIEW, UNDO_ENTRIES, ImageRecord, Store
from gcapdb.store.records import archive_entry, archived_pictures
from gcapdb.vocabulary import Lexicon, TermRecord

_NOW: dict[str | None, str] = {
    "file": "stays, since a source now gives it",
    "user": "stays, since it was tagged later",
    "accepted": "stays, since it was accepted later",
    "rejected": "stays rejected, since that was decided later",
    None: "stays off, since it was taken off later",
}


@dataclass(frozen=True)
class Undone:
    """What an `undo` took back, and what it left because of a later decision or sync."""

    action: str  # as in "rename 'tigers' to 'tiger'"
    images: tuple[str, ...]  # the ids of those whose verdicts changed
    terms: tuple[str, ...]  # those whose spelling, aliases, description or muting changed
    left: tuple[Problem, ...]


def undo(replica: Replica, token: str | None) -> Undone:
    """Takes back the step with this token, or else the last one that changed something."""
    with writing(replica) as writer:
        later: dict[int, Step] = {}
        # The last step, which is nearly always the one, is read before the whole log is.
        others = islice(_newest_first(writer.store), 1, None)
        for number, step in chain(_newest_first(writer.store, 1), others):
            if step.token == token:
                return _take_back(writer, step, number, later.values())
            if token is None and not step.changed_nothing:
                for repeat in later:  # which changed only the times of decisions
                    _take_back(writer, later[repeat], repeat)
                return _take_back(writer, step, number)
            later[number] = step
    raise InputError(
        "there is nothing to undo" if token is None else "that step is no longer in the undo log"
    )


def history(replica: Replica, top: int) -> dict[str, str]:
    """By its token, what each of the latest steps did. The newest comes first."""
    return {step.token: step.action for _, step in _newest_first(replica.store, top)}


def _newest_first(store: Store, last: int = UNDO_ENTRIES) -> Iterable[tuple[int, Step]]:
    for number, entry in sorted(store.undo_log(last).items(), reverse=True):
        if not (step := Step.read(entry)):
            raise StoreError(f"{store.name}: the undo log is damaged. Check it with `repair=True`.")
        yield number, step


def _take_back(writer: Writer, step: Step, number: int, later: Iterable[Step] = ()) -> Undone:
    stored, left = writer.lexicon(), list[Problem]()
    terms = [_restored(before, after, stored, left) for before, after in step.terms]
    if writer.header.muting == step.muting[1]:
        writer.header = replace(writer.header, muting=step.muting[0])
    lexicon = Lexicon((stored.records | {term.key: term for term in terms}).values())
    images = list(writer.store.images([id_ for id_, _ in step.images.values()]))
    archived = {}
    # An image may have moved or left since, and one that came after a rename has followed it too.
    renamed = any(before.aliases != after.aliases for before, after in step.terms)
    if renamed or {image.serial for image in images} != step.images.keys():
        images, archived = list(writer.store.images()), archived_pictures(writer.store)
    decided = {(n, key) for each in later for n, (_, keys) in each.images.items() for key in keys}
    changed = []
    for old, changes in _concerned(writer.store, step, images, archived.values()):
        since = {key for key in (*changes, *states(old)) if (old.serial, key) in decided}
        since |= _changed_since(states(old), changes)
        new = _before(old, changes, since, stored, lexicon) if changes or renamed else old
        changed += [new] if new != old else []
        left += [] if old.id in archived else _left(new, changes)
    gone = step.images.keys() - {image.serial for image in (*images, *archived.values())}
    left += [Problem(step.images[serial][0], "is no longer in the collection") for serial in gone]
    entries = {image.id: archive_entry(image) for image in changed if image.id in archived}
    changed = [image for image in changed if image.id not in archived]
    writer.put(changed, terms=terms, undo={number: None}, archive=entries)
    ids, names = sorted(image.id for image in changed), sorted(term.name for term in terms)
    return Undone(step.action, tuple(ids), tuple(names), tuple(sorted(left, key=str)))


def _concerned(
    store: Store, step: Step, images: list[ImageRecord], archived: Iterable[ImageRecord]
) -> Iterable[tuple[ImageRecord, Changes]]:
    """Each record, with the step's changes to it or to the one whose decisions it has taken on.

    That is the other file of its pair, or a copy. A decision is known there by its time.
    """
    by_serial = {serial: changes for serial, (_, changes) in step.images.items()}
    by_state = {after: its for its in by_serial.values() for _, after in its.values() if after}
    others = partners(store, (image for image in images if image.serial in by_serial))
    by_pair = {others[i.id].id: by_serial[i.serial or ""] for i in images if i.id in others}
    for image in {image.id: image for image in (*others.values(), *images, *archived)}.values():
        inherited = (by_state.get(state) for state in states(image).values() if state.time)
        found = chain([by_serial.get(image.serial or ""), by_pair.get(image.id)], inherited)
        yield image, next(filter(None, found), {})


def _changed_since(now: Mapping[str, State], changes: Changes) -> set[str]:
    """The keys whose states are not those that the step left."""
    keys = set()
    for key in (*changes, *now):
        state, (_, after) = now.get(key), changes.get(key, (None, None))
        again = state and after and state.verdict != "file" and state.time > after.time
        if _verdict(state) != _verdict(after) or again:
            keys.add(key)
    return keys


def _before(
    image: ImageRecord, changes: Changes, since: Container[str], stored: Lexicon, lexicon: Lexicon
) -> ImageRecord:
    """The image without the step, but for the terms changed `since`. `stored` becomes `lexicon`."""
    now = states(image)
    wanted = {key: before for key, (before, _) in changes.items() if key not in since}
    # A later decision on a renamed term goes back to the names that the image had it by.
    names = [*chain(*image.listed.values()), *(old.name for old, _ in changes.values() if old)]
    for name in names:
        key, renamed = lexicon.key(name), stored.key(name)
        state = now.get(renamed)
        if key != renamed and state and state.verdict != "file" and renamed in since:
            wanted[key] = state._replace(name=lexicon.term(name))
            if renamed not in lexicon.terms(names):
                wanted[renamed] = None
    return following_sources(with_states(image, wanted), lexicon)


def _left(image: ImageRecord, changes: Changes) -> Iterable[Problem]:
    now = states(image)
    for key, (before, after) in changes.items():
        if key != REVIEW and (verdict := _verdict(now.get(key))) != _verdict(before):
            name = state.name if (state := before or after) else key
            yield Problem(image.id, f"{name!r} {_NOW[verdict]}")


def _restored(
    before: TermRecord, after: TermRecord, stored: Lexicon, left: list[Problem]
) -> TermRecord:
    """Field by field, so that what gcapdb has set since stays."""
    now = stored.records.get(after.key, after)
    changed = {field: old for field, old in vars(before).items() if old != vars(after)[field]}
    since = [f for f in changed if vars(now)[f] not in (changed[f], vars(after)[f])]
    if told := [field for field in since if field != "scope"]:  # which no person sets
        left.append(Problem(now.name, f"its {' and '.join(told)} changed later"))
    return replace(now, **{field: old for field, old in changed.items() if field not in since})


def _verdict(state: State | None) -> str | None:
    return None if state is None or state.verdict == "withdrawn" else state.verdict
