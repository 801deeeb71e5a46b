"""A person's change to verdicts and terms: one commit, with its entry in the undo log."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from gcapdb.decisions.history import states, with_states
from gcapdb.decisions.pairs import for_partner, partners, shared_tags
from gcapdb.decisions.undo import history
from gcapdb.errors import InputError, require_one_of
from gcapdb.progress import counted, log
from gcapdb.queries.duplicates import namesake, one_slip_from
from gcapdb.ranking import Ranking
from gcapdb.replica import journal
from gcapdb.replica.lookup import not_stored, records
from gcapdb.replica.reader import Replica
from gcapdb.replica.undo_log import State, Step
from gcapdb.replica.writer import Writer, writing
from gcapdb.store import protocol
from gcapdb.store.protocol import REJECTED, REVIEW, UNDO_ENTRIES, ImageRecord, Store, Verdict
from gcapdb.store.records import archive_entry, archived_pictures
from gcapdb.vocabulary import (
    Lexicon,
    TermRecord,
    by_key,
    check_tag_count,
    clean_term,
    find_term,
    term_key,
)

Decisions = Mapping[tuple[str, str], Verdict | None]  # by image id and term

REPEATABLE = 20  # the latest steps, among which a repeated one is looked for
VERDICTS = ("user", "accepted", "rejected", "file")
VERBS: dict[Verdict | None, str] = {
    "user": "tag",
    "accepted": "accept",
    "rejected": "reject",
    "file": "restore",
    None: "forget",
}


class Edit:
    """Gathers changes, which `editing` then commits together. With no `action`, it is no step."""

    def __init__(self, writer: Writer, action: str | None) -> None:
        self.token, self.time = journal.token(), time.time_ns()
        self.archived: dict[str, ImageRecord] = {}
        self.store, self.settings = writer.store, writer.settings
        self.stored = writer.lexicon()
        self.muting = list(self.stored.muting)
        self._writer = writer
        self.action = action
        self._terms: dict[str, TermRecord] = {}
        self._images: dict[str, tuple[ImageRecord, dict[str, State | None]]] = {}

    @property
    def lexicon(self) -> Lexicon:
        """With the changes so far."""
        records = (self.stored.records | self._terms).values()
        return Lexicon(records, self.muting) if self._terms else self.stored

    def record(self, name: str) -> TermRecord:
        return self._terms.get(term_key(name)) or self.stored.record(name)

    def set_record(self, record: TermRecord) -> None:
        self._terms[record.key] = record

    def images(
        self, pairs: Iterable[tuple[str, str]], others: Iterable[str] = ()
    ) -> dict[str, ImageRecord]:
        """The records of these (id, term) pairs' images, and of some `others`. All must exist."""
        images = records(self._writer.replica, ids := {*others, *(id_ for id_, _ in pairs)})
        if gone := ids - images.keys():
            raise not_stored(min(gone))
        return images

    def names(self, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
        """What the collection calls the terms of these pairs."""
        terms = dict.fromkeys(term for _, term in pairs)
        return {term: self.record(self.stored.typed(clean_term(term))).name for term in terms}

    def all_images(self) -> Iterator[ImageRecord]:
        """Also the archived ones, so that they return with today's terms and follow an undo."""
        self.archived = archived_pictures(self.store)
        yield from self.store.images()
        yield from self.archived.values()

    def set_states(self, image: ImageRecord, changes: Mapping[str, State | None]) -> None:
        if changes:
            self._images.setdefault(image.id, (image, {}))[1].update(changes)

    def decide(self, decisions: Sequence[tuple[ImageRecord, str, State | None]]) -> None:
        """Sets the state of each image and key, and that of the other file of its pair."""
        others, lexicon = partners(self.store, (image for image, *_ in decisions)), self.lexicon
        for image, key, state in decisions:
            if other := others.get(image.id):
                self.set_states(other, {key: for_partner(other, state, lexicon)})
            self.set_states(image, {key: state})

    def commit(self) -> None:
        images, logged = [], {}
        for old, changes in self._images.values():
            new = with_states(old, changes)
            if len(new.tags) > len(old.tags):  # several sources may have taken it over the limit
                check_tag_count(len(new.tags))
            serial, before, after = old.serial or journal.token(), states(old), states(new)
            logged[serial] = old.id, {key: (before.get(key), after.get(key)) for key in changes}
            if (new := replace(new, serial=serial)) != old:
                images.append(new)
        pairs = [(self.stored.record(new.name), new) for new in self._terms.values()]
        pairs = [(old, new) for old, new in pairs if old != new]
        muting = self._writer.header.muting, json.dumps(self.muting)
        if not (logged or pairs) and self.muting == self.stored.muting:
            return
        terms = self.lexicon.newly_muted(name for image in images for name in image.tags)
        step = Step(self.token, self.action or "", logged, pairs, muting)
        number = 1 + max(self.store.undo_log(1), default=0)
        self._writer.header = replace(self._writer.header, muting=muting[1])
        self._writer.put(
            [image for image in images if image.id not in self.archived],
            terms=list(({term.key: term for term in terms} | self._terms).values()),
            undo={number: step.to_json(), number - UNDO_ENTRIES: None} if self.action else {},
            archive={i.id: archive_entry(i) for i in images if i.id in self.archived},
        )


@contextmanager
def editing(replica: Replica, action: str | None) -> Iterator[Edit]:
    with writing(replica) as writer:
        yield (edit := Edit(writer, action))
        edit.commit()


class Decided(dict[tuple[str, str], Verdict | None]):
    """The verdicts that a batch replaced. `step` names the batch for `undo`."""

    step: str


def decide(replica: Replica, decisions: Decisions, reviewed: Sequence[str], step: str) -> Decided:
    """Stores the verdicts, all or none, and marks the `reviewed` images."""
    for verdict in decisions.values():
        if verdict is not None:
            require_one_of(verdict, VERDICTS, "verdict")
    earlier = Decided()
    with editing(replica, "decide") as edit:
        earlier.step = edit.token = step or edit.token
        images, names = edit.images(decisions, reviewed), edit.names(decisions)
        edit.action = _described(decisions, images, reviewed)
        said = []
        for (id_, term), verdict in decisions.items():
            name = names[term]
            if verdict and name not in images[id_].verdicts:
                edit.stored.require_allowed(name)
            said.append((images[id_], term_key(name), verdict and State(name, verdict, edit.time)))
            earlier[id_, term] = images[id_].verdicts.get(name)
        if step and earlier == decisions and step in history(replica, REPEATABLE):
            return earlier
        reviews = dict(_reviews(decisions, images)) if edit.settings.preset != "paper" else {}
        reviews |= dict.fromkeys(reviewed, "reviewed")
        for id_, review in reviews.items():
            if review != images[id_].review:
                said.append((images[id_], REVIEW, review and State(REVIEW, review, edit.time)))
        edit.decide(said)
    typed = {names[term] for (_, term), verdict in decisions.items() if verdict == "user"}
    _warn_of_slips(sorted(typed), edit.stored)
    return earlier


def _reviews(
    decisions: Decisions, images: Mapping[str, ImageRecord]
) -> Iterator[tuple[str, protocol.Review | None]]:
    """A suggestion that was accepted, or a term given to many images, says nothing of other terms.

    So an image that has no other tags is only begun, until it is reviewed or is tagged by itself.
    """
    ids, terms = {id_ for id_, _ in decisions}, {term for _, term in decisions}
    in_bulk = len(ids) > 1 and len(decisions) == len(ids) * len(terms)
    typed = {id_ for (id_, _), verdict in decisions.items() if verdict == "user" and not in_bulk}
    for (id_, _), verdict in decisions.items():
        image = images[id_]
        if id_ in typed and image.review == "begun":
            yield id_, None
        elif id_ not in typed and verdict in ("user", "accepted") and not image.review:
            yield id_, "begun" if image.tags == list(image.unreviewed) else None


def accept_unreviewed(replica: Replica, suggestions: Iterable[Ranking]) -> Decided:
    """Stores the calibrated terms as unreviewed tags, except where a person has spoken by now."""
    earlier = Decided()
    confidences = {
        (s.image or "", t): float(x) for s in suggestions for t, x in s if t not in s.uncalibrated
    }
    with editing(replica, "accept") as edit:
        earlier.step = edit.token
        images, names, said = edit.images(confidences), edit.names(confidences), []
        for (id_, term), confidence in confidences.items():
            name = names[term]
            if name not in images[id_].verdicts and images[id_].review != "reviewed":
                state = State(name, "accepted", edit.time, confidence)
                said.append((images[id_], term_key(name), state))
                earlier[id_, term] = None
        edit.action = f"accept {counted(len(said), 'term')} unreviewed"
        edit.decide(said)
    return earlier


def withdraw(replica: Replica) -> int:
    """Forgets every unreviewed tag, and returns how many there were."""
    with editing(replica, "withdraw the unreviewed tags") as edit:
        count = 0
        for image in edit.all_images():
            edit.set_states(image, dict.fromkeys(by_key(image.unreviewed)))
            count += 0 if image.id in edit.archived else len(image.unreviewed)
    return count


def tags_on(store: Store, ids: Sequence[str], terms: Sequence[str]) -> list[tuple[str, str]]:
    """The id and the tag, wherever one of these images has a tag that a term spells."""
    tags, vocabulary = shared_tags(store, list(store.images(ids))), Lexicon(store.terms()).records
    names = by_key(sorted(set().union(*tags.values())))
    keys, wanted = list(names), set()
    for term in terms:
        try:
            wanted.add(names[keys[find_term(term, keys, vocabulary)]])
        except InputError as error:
            has = ", ".join(map(repr, list(names.values())[:30])) or "none"
            whose = f"these {counted(len(ids))}; their" if ids[1:] else f"{ids[0]!r}; its"
            raise InputError(f"{term!r} is not one tag of {whose} tags are: {has}") from error
    return [(id_, tag) for id_, its in tags.items() for tag in sorted(its & wanted)]


def lacking(store: Store, ids: Sequence[str], terms: Sequence[str]) -> list[tuple[str, str]]:
    """The id and the term, wherever one of these images lacks it. Some image must lack each."""
    tags, lexicon = shared_tags(store, list(store.images(ids))), Lexicon(store.terms())
    known, pairs = lexicon.names, []
    for name in [known[find_term(term, known, lexicon.records)] for term in terms]:
        without = [id_ for id_, its in tags.items() if name not in its]
        if not without:
            whom = f"all {counted(len(ids))}" if ids[1:] else repr(ids[0])
            raise InputError(f"{name!r} is a tag of {whom} already; untag takes it off")
        if tagged := len(tags) - len(without):
            log.warning(f"{name!r} stays a tag of {counted(tagged)}; untag takes it off.")
        pairs += [(id_, name) for id_ in without]
    return pairs


def _warn_of_slips(names: Iterable[str], stored: Lexicon) -> None:
    for name in (name for name in names if term_key(name) not in stored.records):
        for relation, find in ("much like", namesake), ("one slip away from", one_slip_from):
            if old := find(name, stored.names):
                log.warning(
                    f"{name!r} is a new term, {relation} {old!r}. If that was meant, "
                    "undo takes the tag back."
                )
                break


def _described(
    decisions: Decisions, images: Mapping[str, ImageRecord], reviewed: Sequence[str]
) -> str:
    where = repr(min(images)) if len(images) == 1 else counted(len(images))
    if reviewed:
        return f"review {where}"
    verbs = {
        "untag" if verdict == REJECTED and term in images[id_].tags else VERBS[verdict]
        for (id_, term), verdict in decisions.items()
    }
    verb = min(verbs) if len(verbs) == 1 else "decide"
    return f"{verb} {some(sorted({term for _, term in decisions}))} on {where}"


def some(names: Iterable[str]) -> str:
    """The first few, quoted for a message."""
    quoted = list(map(repr, names))
    return ", ".join(quoted[:3]) + (f" and {len(quoted) - 3:,} more" if quoted[3:] else "")
