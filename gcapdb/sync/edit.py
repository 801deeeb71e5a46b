"""A person's change to verdicts and terms: one commit, with its entry in the undo log."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from gcapdb.errors import require_one_of
from gcapdb.progress import counted, log
from gcapdb.queries.duplicates import namesake, one_slip_from
from gcapdb.replica import journal
from gcapdb.replica.lookup import not_stored, records
from gcapdb.replica.reader import Replica
from gcapdb.replica.undo_log import State, Step
from gcapdb.replica.writer import Writer, writing
from gcapdb.store.protocol import REJECTED, UNDO_ENTRIES, ImageRecord, Verdict
from gcapdb.sync.pairs import partners
from gcapdb.sync.verdicts import Decisions, states, with_states
from gcapdb.vocabulary import Lexicon, TermRecord, check_tag_count, clean_term, term_key

VERDICTS = ("user", "accepted", "rejected", "file")
VERBS: dict[Verdict | None, str] = {
    "user": "tag",
    "accepted": "accept",
    "rejected": "reject",
    "file": "restore",
    None: "forget",
}


class Edit:
    """Gathers changes, which `editing` then commits together."""

    def __init__(self, writer: Writer, action: str) -> None:
        self.token = journal.token()
        self.store = writer.store
        self.stored = writer.lexicon()
        self.muting = list(self.stored.muting)
        self._writer = writer
        self.action = action
        self._terms: dict[str, TermRecord] = {}
        self._images: dict[str, tuple[ImageRecord, dict[str, State | None]]] = {}

    @property
    def lexicon(self) -> Lexicon:
        """With the changes so far."""
        return Lexicon((self.stored.records | self._terms).values(), self.muting)

    def record(self, name: str) -> TermRecord:
        return self._terms.get(term_key(name)) or self.stored.record(name)

    def set_record(self, record: TermRecord) -> None:
        self._terms[record.key] = record

    def set_states(self, image: ImageRecord, changes: Mapping[str, State | None]) -> None:
        if changes:
            self._images.setdefault(image.id, (image, {}))[1].update(changes)

    def commit(self) -> None:
        images, logged = [], {}
        for old, changes in self._images.values():
            new = with_states(old, changes)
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
        terms = self.stored.newly_muted(name for image in images for name in image.tags)
        step = Step(self.token, self.action, logged, pairs, muting)
        number = 1 + max(self.store.undo_log(1), default=0)
        self._writer.header = replace(self._writer.header, muting=muting[1])
        self._writer.put(
            images,
            terms=list(({term.key: term for term in terms} | self._terms).values()),
            undo={number: step.to_json(), number - UNDO_ENTRIES: None},
        )


@contextmanager
def editing(replica: Replica, action: str) -> Iterator[Edit]:
    with writing(replica) as writer:
        yield (edit := Edit(writer, action))
        edit.commit()


class Decided(dict[tuple[str, str], Verdict | None]):
    """The verdicts that a batch replaced. `step` names the batch for `undo`."""

    step: str


def decide(replica: Replica, decisions: Decisions) -> Decided:
    """Stores the verdicts, all or none."""
    for verdict in decisions.values():
        if verdict is not None:
            require_one_of(verdict, VERDICTS, "verdict")
    names = {term: clean_term(term) for _, term in decisions}
    earlier = Decided()
    with editing(replica, "decide") as edit:
        earlier.step = edit.token
        images = records(replica, ids := {id_ for id_, _ in decisions})
        if gone := ids - images.keys():
            raise not_stored(min(gone))
        edit.action = _described(decisions, images)
        names = {term: edit.record(edit.stored.typed(name)).name for term, name in names.items()}
        others = partners(edit.store, images.values())
        for (id_, term), verdict in decisions.items():
            name = names[term]
            if other := others.get(id_):
                edit.set_states(other, {term_key(name): _shared(other, name, verdict, edit.stored)})
            edit.set_states(images[id_], {term_key(name): verdict and State(name, verdict)})
            earlier[id_, term] = images[id_].verdicts.get(name)
    typed = {names[term] for (_, term), verdict in decisions.items() if verdict == "user"}
    _warn_of_slips(sorted(typed), edit.stored)
    return earlier


def _shared(
    other: ImageRecord, name: str, verdict: Verdict | None, lexicon: Lexicon
) -> State | None:
    """For the other file of a pair, whose own sources speak where nothing is decided."""
    if verdict is None or verdict == "file":
        given = lexicon.terms(chain(*other.listed.values()))
        return State(name, "file") if verdict and term_key(name) in given else None
    return State(name, verdict)


def _warn_of_slips(names: Iterable[str], stored: Lexicon) -> None:
    for name in (name for name in names if term_key(name) not in stored.records):
        for relation, find in ("much like", namesake), ("one slip away from", one_slip_from):
            if old := find(name, stored.names):
                log.warning(
                    f"{name!r} is a new term, {relation} {old!r}. If that was meant, "
                    "undo takes the tag back."
                )
                break


def _described(decisions: Decisions, images: Mapping[str, ImageRecord]) -> str:
    verbs = {
        "untag" if verdict == REJECTED and term in images[id_].tags else VERBS[verdict]
        for (id_, term), verdict in decisions.items()
    }
    ids, terms = {id_ for id_, _ in decisions}, {term for _, term in decisions}
    verb = min(verbs) if len(verbs) == 1 else "decide"
    where = repr(min(ids)) if len(ids) == 1 else counted(len(ids))
    return f"{verb} {some(sorted(terms))} on {where}"


def some(names: Iterable[str]) -> str:
    """The first few, quoted for a message."""
    quoted = list(map(repr, names))
    return ", ".join(quoted[:3]) + (f" and {len(quoted) - 3:,} more" if quoted[3:] else "")
