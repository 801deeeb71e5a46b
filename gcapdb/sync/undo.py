"""Taking back a step of the undo log, except where something has happened since."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

from gcapdb.errors import InputError, StoreError
from gcapdb.images import Problem
from gcapdb.replica.reader import Replica
from gcapdb.replica.undo_log import State, Step
from gcapdb.replica.writer import Writer, writing
from gcapdb.store.protocol import ImageRecord, Store, Verdict
from gcapdb.sync.pairs import partners
from gcapdb.sync.verdicts import following_sources, states, with_states
from gcapdb.vocabulary import Lexicon, TermRecord, by_key, term_key

_NOW: dict[Verdict | None, str] = {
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
        for number, step in _newest_first(writer.store):
            if step.token == token:
                return _take_back(writer, step, later.values(), [number])
            if token is None and not step.changed_nothing:
                return _take_back(writer, step, [], [number, *later])
            later[number] = step
    raise InputError(
        "there is nothing to undo" if token is None else "that step is no longer in the undo log"
    )


def history(replica: Replica, top: int) -> dict[str, str]:
    """By its token, what each of the latest steps did. The newest comes first."""
    entries = sorted(replica.store.undo_log(top).items(), reverse=True)
    steps = (_read(replica.store, entry) for _, entry in entries)
    return {step.token: step.action for step in steps}


def _newest_first(store: Store) -> Iterable[tuple[int, Step]]:
    last = store.undo_log(1)  # which is nearly always the one
    yield from ((number, _read(store, entry)) for number, entry in last.items())
    for number, entry in sorted(store.undo_log().items(), reverse=True)[1:]:
        yield number, _read(store, entry)


def _read(store: Store, entry: str) -> Step:
    if step := Step.read(entry):
        return step
    raise StoreError(f"{store.name}: the undo log is damaged. Check it with `repair=True`.")


def _take_back(writer: Writer, step: Step, later: Iterable[Step], numbers: list[int]) -> Undone:
    stored, left = writer.lexicon(), list[Problem]()
    terms = [_restored(before, after, stored, left) for before, after in step.terms]
    if writer.header.muting == step.muting[1]:
        writer.header = replace(writer.header, muting=step.muting[0])
    lexicon = Lexicon((stored.records | {term.key: term for term in terms}).values())
    # Images that came after a rename have followed its alias too.
    renamed = any(before.aliases != after.aliases for before, after in step.terms)
    images = _images(writer.store, step, everything=renamed)
    decided = {(n, key) for each in later for n, (_, keys) in each.images.items() for key in keys}
    changed, serials = [], {image.id: image.serial for image in images}
    # A pair that formed after the step has its decisions on both files.
    for id_, other in partners(writer.store, images).items():
        if other.serial not in step.images:
            if other.id not in serials:
                images.append(other)
            serials[other.id] = serials[id_]
    for old in images:
        _, changes = step.images.get(serials[old.id] or "", ("", {}))
        now = states(old)
        wanted = {
            key: before
            for key, (before, after) in changes.items()
            if _verdict(now.get(key)) == _verdict(after) and (old.serial, key) not in decided
        }
        new = _following_people(with_states(old, wanted), lexicon)
        now = states(new)
        for key, (before, after) in changes.items():
            if (verdict := _verdict(now.get(key))) != _verdict(before):
                name = state.name if (state := before or after) else key
                left.append(Problem(old.id, f"{name!r} {_NOW[verdict]}"))
        changed += [new] if new != old else []
    gone = step.images.keys() - {image.serial for image in images}
    left += [Problem(step.images[serial][0], "is no longer in the collection") for serial in gone]
    writer.put(changed, terms=terms, undo=dict.fromkeys(numbers))
    ids, names = sorted(image.id for image in changed), sorted(term.name for term in terms)
    return Undone(step.action, tuple(ids), tuple(names), tuple(sorted(left, key=str)))


def _following_people(image: ImageRecord, lexicon: Lexicon) -> ImageRecord:
    """A keyword that gcapdb wrote does not become a tag because it has ceased to be an alias."""
    ours = by_key(image.written)
    theirs = (name for name in chain(*image.listed.values()) if term_key(name) not in ours)
    known = states(image) | lexicon.terms(theirs)
    stray = [name for name in ours.values() if lexicon.key(name) not in known]
    return following_sources(replace(image, withdrawn=(*image.withdrawn, *stray)), lexicon)


def _images(store: Store, step: Step, *, everything: bool) -> list[ImageRecord]:
    """Those of the step, under whatever id they now have."""
    if everything:
        return list(store.images())
    found = list(store.images([id_ for id_, _ in step.images.values()]))
    if {image.serial for image in found} == step.images.keys():
        return found
    return [image for image in store.images() if image.serial in step.images]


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


def _verdict(state: State | None) -> Verdict | None:
    return None if state is None or state.verdict == "withdrawn" else state.verdict
