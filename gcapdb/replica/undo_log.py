"""The entries of the undo log, which the store keeps as text."""

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gcapdb.store.protocol import Review, Verdict
from gcapdb.store.records import term_record
from gcapdb.vocabulary import TermRecord


class State(NamedTuple):
    """What an image's record says of one term, or under the name REVIEW of them all."""

    name: str
    verdict: Verdict | Review | Literal["withdrawn"]
    time: int = 0  # when a person decided it, in nanoseconds; 0 if that is not known
    confidence: float | None = None  # of an unreviewed tag

    @property
    def timeless(self) -> "State":
        return self._replace(time=0)


Changes = dict[str, tuple[State | None, State | None]]  # before and after, by the term's key


@dataclass(frozen=True)
class Step:
    """An entry of the undo log. Each pair is something before the change and after it."""

    token: str
    action: str
    images: dict[str, tuple[str, Changes]]  # by serial: the image's id at the time, and its changes
    terms: list[tuple[TermRecord, TermRecord]]
    muting: tuple[str, str]

    @property
    def changed_nothing(self) -> bool:
        states = (pair for _, changes in self.images.values() for pair in changes.values())
        pairs = [(old and old.timeless, new and new.timeless) for old, new in states]
        return all(before == after for before, after in [*pairs, *self.terms, self.muting])

    def to_json(self) -> str:
        return json.dumps(self, default=vars, separators=(",", ":"))

    @classmethod
    def read(cls, text: str) -> "Step | None":
        """None if the entry is damaged."""

        def changes(stored: dict[str, Any]) -> Changes:
            return {key: (a and State(*a), b and State(*b)) for key, (a, b) in stored.items()}

        try:
            step = json.loads(text)
            images = {serial: (id_, changes(its)) for serial, (id_, its) in step["images"].items()}
            terms = [(term_record(a), term_record(b)) for a, b in step["terms"]]
            before, after = step["muting"]
            return cls(step["token"], step["action"], images, terms, (before, after))
        except (ValueError, TypeError, KeyError, AttributeError):
            return None
