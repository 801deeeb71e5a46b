"""Changing the vocabulary. Each command is one step of the undo log."""

import fnmatch
import glob
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from gcapdb.decisions.edit import Edit, editing, some
from gcapdb.decisions.history import WITHDRAWN, states, strongest
from gcapdb.errors import InputError
from gcapdb.progress import counted, log
from gcapdb.replica.reader import Replica
from gcapdb.replica.undo_log import State
from gcapdb.sources.keyword_list import read_terms
from gcapdb.store.protocol import KEYWORDS, REJECTED, ImageRecord
from gcapdb.vocabulary import (
    LEVEL,
    LOCK,
    Lexicon,
    TermRecord,
    by_key,
    clean_about,
    clean_term,
    find_family,
    find_level,
    find_term,
    is_below,
    path_key,
    path_name,
    term_key,
)


def add(replica: Replica, terms: Sequence[str], about: str | None) -> set[str]:
    """Like the other commands, it returns the keys of the terms that it concerned."""
    names, text = list(map(clean_term, terms)), None if about is None else clean_about(about)
    with editing(replica, f"add {some(names)}") as edit:
        for name in names:
            record = edit.record(edit.stored.typed(name))
            description = record.about if about is None else text
            edit.set_record(replace(record, added=True, about=description))
    return set(by_key(map(edit.stored.typed, names)))


def rename(replica: Replica, old: str, new: str) -> set[str]:
    old, new = clean_term(old), path_name(clean_term(new))
    with editing(replica, f"rename {old!r} to {new!r}") as edit:
        moves = _moves(edit.stored, old, new)
        _check_moves(edit, moves)
        if any(_spelling(key, edit.stored) != name for key, name in moves.items()):
            _move(edit, moves)
    return set(by_key(moves.values()))


def respell(replica: Replica) -> None:
    """Renames the keywords that the first release read in an odd spelling, such as 'Trip | Rome'.

    Files now give them as 'Trip|Rome', which the decisions on them have to follow.
    """
    store = replica.store
    if odd := {term.key for term in store.terms() if path_name(term.name) != term.name}:
        odd &= by_key(name for i in store.images() for name in i.listed.get(KEYWORDS, ())).keys()
    if odd:
        with editing(replica, None) as edit:
            names = {key: edit.record(key).name for key in sorted(odd)}
            _move(edit, {key: edit.stored.term(path_name(name)) for key, name in names.items()})


def _moves(lexicon: Lexicon, old: str, new: str) -> dict[str, str]:
    """By key, the new name of the term or level `old` and of each term below it."""
    if (meant := lexicon.key(old)) != term_key(old):
        if meant != lexicon.key(new):
            raise InputError(f"{old!r} is now an alias of {lexicon.resolve(old)!r}. Rename that.")
        old = lexicon.resolve(old)  # it has been done before
    keys = sorted(lexicon.records)
    top = term_key(old) if term_key(old) in keys else find_level(old, lexicon.names)
    if lexicon.key(new) not in (top, term_key(new)):  # an alias, but not a name that `old` once had
        other = lexicon.record(lexicon.resolve(new))
        if term_key(new) in by_key(other.aliases):  # as in a swap, which must not end in a merge
            raise InputError(
                f"{new!r} is an alias of {other.name!r}, and sources may still use it. "
                f"Choose another name, or merge by renaming to {other.name!r}."
            )
        new = other.name
    moves = {top: new}
    if path_key(top) == top and not is_below(new, top):
        for key in (key for key in keys if key.startswith(top + LEVEL)):
            below = lexicon.records[key].name.split(LEVEL)[top.count(LEVEL) + 1 :]
            name = clean_term(LEVEL.join([new, *below]))
            names_another = lexicon.key(name) not in (key, term_key(name))
            moves[key] = lexicon.resolve(name) if names_another else name
    return moves


def _check_moves(edit: Edit, moves: Mapping[str, str]) -> None:
    """An old name stays as an alias, so it cannot name something else as well."""
    for key, name in moves.items():
        if term_key(name) != key and term_key(name) in moves:
            raise InputError(f"{name!r} would be both an old name and a new one. Rename it first.")
        if is_below(name, key) and not _is_term(key, edit):
            raise InputError(
                f"the level {_spelling(key, edit.stored)!r} cannot move below itself. "
                "Rename the terms under it one by one."
            )


def _is_term(key: str, edit: Edit) -> bool:
    """Whether it is more than a level, which has a record too once it was renamed or muted."""
    return edit.record(key).added or any(key in by_key(i.verdicts) for i in edit.store.images())


def _move(edit: Edit, moves: Mapping[str, str]) -> None:
    """Gives terms new names, all at once. Those that get the same name merge."""
    spelt = {key: _spelling(key, edit.stored) for key in moves}
    merging: dict[str, list[TermRecord]] = defaultdict(list)
    for key, name in moves.items():
        merging[name].append(edit.record(spelt[key]))
    for key in moves:
        edit.set_record(TermRecord(spelt[key]))
    staying = edit.lexicon.records.keys() - moves.keys()
    for name, records in merging.items():
        if term_key(name) in staying:
            records.insert(0, edit.record(name))
        edit.set_record(_merged(name, records, edit.stored))
    targets = by_key(moves.values())
    for record in edit.lexicon.records.values():  # a name stands for one term only
        if taken := (by_key(record.aliases).keys() & targets.keys()) - {record.key}:
            aliases = tuple(alias for alias in record.aliases if term_key(alias) not in taken)
            edit.set_record(replace(record, aliases=aliases))
    _move_verdicts(edit, moves)


def _move_verdicts(edit: Edit, moves: Mapping[str, str]) -> None:
    targets, overruled = by_key(moves.values()), list[tuple[ImageRecord, str, State]]()
    for image in edit.all_images():
        had = states(image)
        arriving = defaultdict(list)
        for key in had.keys() & moves.keys():
            arriving[term_key(moves[key])].append(had[key])
        changes: dict[str, State | None] = dict.fromkeys(had.keys() & moves.keys())
        for key, its in arriving.items():
            if key in had and key not in moves:
                its.append(had[key])
            changes[key] = kept = strongest(its)._replace(name=targets[key])
            if kept.verdict != REJECTED and any(state.verdict == REJECTED for state in its):
                overruled.append((image, key, kept._replace(time=edit.time)))
        edit.set_states(image, changes)
    edit.decide(overruled)
    if ids := sorted({image.id for image, *_ in overruled} - edit.archived.keys()):
        log.warning(
            f"On {counted(len(ids))} one name was a tag and the other was rejected. "
            f"The tag stays: {some(ids)}"
        )


def _spelling(key: str, lexicon: Lexicon) -> str:
    """The name for a key: that of a term, or of a level that is only the start of terms."""
    if key in lexicon.records:
        return lexicon.records[key].name
    names = (path_name(record.name) for record in lexicon.records.values())
    levels = (LEVEL.join(name.split(LEVEL)[: key.count(LEVEL) + 1]) for name in names)
    return next(level for level in levels if term_key(level) == key)


def _merged(name: str, records: Sequence[TermRecord], stored: Lexicon) -> TermRecord:
    """Where they differ, the first record wins. Old spellings stay as aliases, for write-back."""
    first = records[0]
    names = chain.from_iterable((*record.aliases, record.name) for record in records)
    return replace(
        first,
        name=name,
        added=any(record.added for record in records),
        about=next((record.about for record in records if record.about), None),
        uri=next((record.uri for record in records if record.uri), None),
        muted=first.muted or (stored.record(name).muted and not first.unmuted),
        aliases=tuple(alias for alias in dict.fromkeys(names) if alias != name),
    )


def remove(replica: Replica, terms: Sequence[str]) -> set[str]:
    """Sources that give a removed term are not heeded until they give it anew."""
    with editing(replica, f"remove {some(terms)}") as edit:
        lexicon, names = edit.stored, edit.stored.names
        gone = {term_key(names[find_term(term, names, lexicon.records)]) for term in terms}
        for key in gone:
            edit.set_record(TermRecord(lexicon.records[key].name))
        for image in edit.all_images():
            given = by_key(chain(*image.listed.values(), *image.ignored.values()))
            edit.set_states(image, dict.fromkeys(gone & states(image).keys()))
            keys = [key for key, name in given.items() if lexicon.key(name) in gone]
            edit.set_states(image, {key: State(given[key], WITHDRAWN, edit.time) for key in keys})
    return gone


def mute(replica: Replica, patterns: Sequence[str], *, muted: bool) -> set[str]:
    """A glob also holds for the terms that arrive later."""
    chosen: set[str] = set()
    with editing(replica, f"{'mute' if muted else 'unmute'} {some(patterns)}") as edit:
        keys = sorted(edit.stored.records)
        for pattern in map(clean_term, patterns):
            if (key := edit.stored.key(pattern)) in keys:
                chosen.add(key)
            elif glob.escape(pattern) == pattern:
                family = find_family(pattern, edit.stored.names, edit.stored.records)
                chosen.update(keys[n] for n in family)
            else:
                rule = term_key(pattern)
                edit.muting = [*(old for old in edit.muting if old[0] != rule), (rule, muted)]
                chosen.update(matches := [key for key in keys if fnmatch.fnmatchcase(key, rule)])
                if not matches:
                    log.warning(f"No term matches {pattern!r} yet. It holds for those that arrive.")
        for key in chosen:
            edit.set_record(replace(edit.stored.records[key], muted=muted, unmuted=not muted))
    return chosen


def distinguish(replica: Replica, term: str, other: str) -> None:
    with editing(replica, f"distinguish {term!r} from {other!r}") as edit:
        known, records = edit.stored.names, edit.stored.records
        record, unlike = (edit.record(known[find_term(x, known, records)]) for x in (term, other))
        keys = {*(record.unlike or "").splitlines(), unlike.key}
        edit.set_record(replace(record, unlike="\n".join(sorted(keys))))


def lock(replica: Replica, *, locked: bool) -> None:
    with editing(replica, f"{'lock' if locked else 'unlock'} the vocabulary") as edit:
        edit.muting = [rule for rule in edit.muting if rule != LOCK] + [LOCK] * locked


def import_file(replica: Replica, path: Path, language: str | None) -> set[str]:
    """A stored term that is a synonym there, or a concept under an earlier name, merges into it."""
    listed = read_terms(path, language)
    with editing(replica, f"import {path.name!r}") as edit:
        stored = edit.stored
        names = {term.key: stored.resolve(term.name) for term in listed}
        keys, uris = by_key(names.values()), {x.uri: names[x.key] for x in listed if x.uri}
        earlier = (record for key, record in stored.records.items() if key not in keys)
        renamed = {record.key: uris[record.uri] for record in earlier if record.uri in uris}
        synonyms = _unambiguous_synonyms(listed, names, stored, renamed, path)
        muted = {name for key, name in renamed.items() if stored.records[key].muted}
        for term in listed:
            record = edit.record(names[term.key])
            new = [alias for alias in term.aliases if term_key(alias) in synonyms]
            record = replace(
                record,
                added=record.added or term.added,
                about=record.about or term.about,
                muted=record.muted or record.name in muted,
                category=term.category,
                aliases=tuple(dict.fromkeys([*record.aliases, *new])),
                uri=record.uri or term.uri,
            )
            edit.set_record(record)
        if moves := {key: x for key, x in synonyms.items() if key in stored.records} | renamed:
            _move(edit, {key: edit.record(name).name for key, name in moves.items()})
    if moves:
        old = some(stored.records[key].name for key in moves)
        log.warning(f"Renamed to their terms in {path.name}, with the old names as aliases: {old}")
    return set(keys)


def _unambiguous_synonyms(
    listed: Iterable[TermRecord],
    names: Mapping[str, str],
    stored: Lexicon,
    renamed: Container[str],
    path: Path,
) -> dict[str, str]:
    """By key, the term that each new synonym stands for, unless it could mean another too."""
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for term in listed:
        for key in by_key(term.aliases):
            meanings[key] |= by_key([names[term.key]])
    clear, unclear = {}, []
    for key, terms in meanings.items():
        if (meant := stored.key(key)) in terms or meant in renamed:
            continue
        is_concept = key in stored.records and stored.records[key].uri
        if len(terms) > 1 or key in names or is_concept or meant != key:
            unclear.append(key)
        else:
            (clear[key],) = terms.values()
    if unclear:
        log.warning(f"{path}: synonyms that name two terms were passed over: {some(unclear)}")
    return clear
