"""The keyword fields that photo tools write, and the terms that they amount to."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from gcapdb.vocabulary import LEVEL, by_key, term_key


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
        before, given, removed = self.terms(), by_key(tags), by_key(gone)
        offered = by_key([*given.values(), *machine])
        new = {key: offered[key] for key in offered if key not in before and key not in removed}
        after = {key: name for key, name in before.items() if key not in removed} | new
        marked = by_key(self.machine).keys() & before.keys()
        unreviewed = (marked | new.keys()) & (after.keys() - given.keys())
        marks = tuple(name for key, name in after.items() if key in unreviewed)
        if after == before:
            return self if unreviewed == marked else replace(self, machine=marks)
        paths = zip(self.digikam, self.digikam_terms())
        kept = [path for path, term in paths if term_key(term) in after]
        digikam = _joined(kept, map(slashed, new.values()))
        return Keywords(self._flat(after, new), self._nested(after), digikam, marks)

    def _flat(self, terms: dict[str, str], new: Collection[str]) -> tuple[str, ...]:
        allowed = terms.keys() | part_keys(terms)
        kept = [text for text in self.flat if term_key(text) in allowed]
        due = (name for key, name in terms.items() if key in new or LEVEL not in key)
        return _joined(kept, (name.rpartition(LEVEL)[2] for name in due))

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
