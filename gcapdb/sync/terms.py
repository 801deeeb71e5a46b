"""Changing the vocabulary."""

from collections.abc import Sequence
from dataclasses import replace

from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import writing
from gcapdb.vocabulary import TermRecord, clean_about, clean_term, term_key


def add(replica: Replica, terms: Sequence[str], about: str | None) -> None:
    names = list(map(clean_term, terms))
    described = {} if about is None else {"about": clean_about(about)}
    with writing(replica) as writer:
        stored = {record.key: record for record in writer.store.terms()}
        records = [stored.get(term_key(name), TermRecord(name)) for name in names]
        writer.put(terms=[replace(record, added=True, **described) for record in records])  # type: ignore[arg-type]
