"""The body of a request, checked."""

from dataclasses import dataclass
from typing import Any, TypeVar

from gcapdb.errors import InputError
from gcapdb.graph.corpus import Only
from gcapdb.vocabulary import storable
from gcapdb.workspace import Decisions

MOST = 2_000  # entries in a list, and results asked for
VERDICTS = (None, "file", "user", "accepted", "rejected")

T = TypeVar("T")


@dataclass(frozen=True)
class Asked:
    body: object

    def text(self, name: str) -> str:
        return _text(name, self._get(name, ""))

    def texts(self, name: str) -> list[str]:
        return [_text(name, value) for value in self._list(name)]

    def count(self, name: str) -> int:
        value = _typed(name, self._get(name, 1), int)
        if not 1 <= value <= MOST:
            raise InputError(f"{name!r} must lie between 1 and {MOST:,}")
        return value

    def only(self) -> Only:
        value = self._get("only", None)
        if value not in (None, "tagged", "untagged"):
            raise InputError("'only' must be 'tagged' or 'untagged'")
        return value

    def decisions(self) -> Decisions:
        entries = [Asked(entry) for entry in self._list("decisions")]
        if not all(entry._get("verdict", "") in VERDICTS for entry in entries):
            raise InputError(f"a verdict must be one of {VERDICTS}")
        return {(e.text("image"), e.text("term")): e._get("verdict", None) for e in entries}

    def _list(self, name: str) -> list[Any]:
        values = _typed(name, self._get(name, []), list)
        if len(values) > MOST:
            raise InputError(f"at most {MOST:,} {name} can be sent at once")
        return values

    def _get(self, name: str, default: Any) -> Any:
        return _typed("the request", self.body, dict).get(name, default)


def _text(name: str, value: object) -> str:
    return storable(_typed(name, value, str), name)


def _typed(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise InputError(f"{name}: expected {kind.__name__}, not {type(value).__name__}")
    return value
