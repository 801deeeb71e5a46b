"""The keyword fields that photo tools write, and the terms that they amount to."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from gcapdb.sources.tags import by_key
from gcapdb.terms import LEVEL, term_key


@dataclass(frozen=True)
class Keywords:
    flat: tuple[str, ...] = ()  # dc:subject, IPTC, Windows and tag files
    nested: tuple[str, ...] = ()  # lr:hierarchicalSubject, as 'People|Ada'
    digikam: tuple[str, ...] = ()  # digiKam:TagsList, as 'People/Ada'
    machine: tuple[str, ...] = ()  # the terms that gcapdb wrote and nobody reviewed

    def terms(self) -> dict[str, str]:
        """Every term by its key. A flat keyword that is a part of a nested one is no term."""
        nested = by_key([*self.nested, *self.digikam_terms()])
        flat = by_key(self.flat)
        repeated = part_keys([*nested, *flat]) - nested.keys()
        return {key: name for key, name in flat.items() if key not in repeated} | nested

    def given(self) -> list[str]:
        """The terms that a person gave."""
        marked = by_key(self.machine)
        return [name for key, name in self.terms().items() if key not in marked]

    def digikam_terms(self) -> list[str]:
        """digiKam's '/' may be a level or a letter, as in 'Music/AC/DC'. The other fields tell."""
        nested = {term_key(slashed(term)): term for term in self.nested}
        flat = by_key(self.flat) if self.digikam else {}
        return [nested.get(term_key(path)) or _unslashed(path, flat) for path in self.digikam]

    def edited(
        self, tags: Iterable[str], machine: Iterable[str], gone: Iterable[str]
    ) -> "Keywords":
        """The fields with terms added and removed, and every other entry as it was."""
        before, marked = self.terms(), by_key(self.machine)
        given, guessed, removed = by_key(tags), by_key(machine), by_key(gone)
        added = {key: name for key, name in (guessed | given).items() if key not in before}
        after = {key: name for key, name in (before | added).items() if key not in removed}
        marks = {
            key: name
            for key, name in after.items()
            if key not in given and (key in marked or key in added)
        }
        if after == before:
            same = marks.keys() == marked.keys() & before.keys()
            return (
                self if same else Keywords(self.flat, self.nested, self.digikam, (*marks.values(),))
            )
        new = [name for key, name in after.items() if key in added]
        kept = zip(self.digikam, self.digikam_terms())
        digikam = [path for path, term in kept if term_key(term) in after]
        return Keywords(
            self._flat(after),
            self._nested(after),
            _joined(digikam, map(slashed, new)),
            (*marks.values(),),
        )

    def _flat(self, terms: dict[str, str]) -> tuple[str, ...]:
        allowed = terms.keys() | part_keys(terms)
        kept = [text for text in self.flat if term_key(text) in allowed]
        return _joined(kept, (name.rpartition(LEVEL)[2] for name in terms.values()))

    def _nested(self, terms: dict[str, str]) -> tuple[str, ...]:
        kept = [text for text in self.nested if term_key(text) in terms]
        # Once there is a hierarchy, tools take this field for the whole list, flat terms included.
        needed = kept or any(LEVEL in key for key in terms)
        return _joined(kept, terms.values() if needed else ())


def part_keys(terms: Iterable[str]) -> set[str]:
    return {term_key(part) for term in terms if LEVEL in term for part in term.split(LEVEL)}


def slashed(term: str) -> str:
    return term.replace(LEVEL, "/")


def _unslashed(path: str, flat: Collection[str]) -> str:
    parts = path.split("/")
    # A leaf with very many slashes is not looked for: the search would be quadratic.
    starts = range(max(0, len(parts) - 8), len(parts))
    leaf = next((n for n in starts if term_key("/".join(parts[n:])) in flat), len(parts) - 1)
    return LEVEL.join([*parts[:leaf], "/".join(parts[leaf:])])


def _joined(kept: list[str], more: Iterable[str]) -> tuple[str, ...]:
    present = by_key(kept)
    return (*kept, *(name for key, name in by_key(more).items() if key not in present))
