"""Files of terms: SKOS, and Lightroom's keyword list, which indents a keyword below its parent.

A {synonym} stands below its keyword. A [category] groups keywords and is not exported itself.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError, explained
from gcapdb.files import check_size, printable, read_text
from gcapdb.progress import log
from gcapdb.sources import problem
from gcapdb.vocabulary import LEVEL, TermRecord, Vocabulary, clean_term, path_name, shown, term_key

_SYNONYM = re.compile(r"\{(.*)\}")
_CATEGORY = re.compile(r"\[(.*)\]")
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")
_MARKUP = re.compile(r'\s*(<[?!a-z]|@?(prefix|base) .*<|\[?\s*\{\s*"|\[\s*["\n])', re.IGNORECASE)


def read_terms(path: Path, language: str | None) -> list[TermRecord]:
    if not path.is_file():
        raise InputError(str(problem(path, "no such file")))
    with explained(f"{printable(path)}: "):
        text = read_text(path, None)
        if re.search(r"w3\.org/200[48]/0[25]/skos", text):
            from gcapdb.sources.skos import read_skos

            return read_skos(path, text, language)
        is_text = path.suffix.lower() in ("", ".txt")
        if _MARKUP.match(text) or "\0" in text or (not is_text and re.search('[,;="#]', text)):
            raise InputError(
                "is neither SKOS, in Turtle or RDF/XML, nor a keyword list: a .txt file with a "
                "keyword on each line"
            )
        check_size(path.stat().st_size, limits.SIDECAR_BYTES)
    return _keywords(path, text.split("\n"))


def _keywords(path: Path, lines: list[str]) -> list[TermRecord]:
    """A record for each. It is `added` unless it does nothing but group others."""
    records: dict[str, TermRecord] = {}
    above: list[tuple[int, str]] = []  # the indent and the key of each open level
    parents = set()
    for number, line in enumerate(lines, 1):
        if not (text := line.strip()):
            continue
        indent = len(line[: line.index(text)].expandtabs())
        above = [level for level in above if level[0] < indent]
        parent = records[above[-1][1]] if above else None
        with explained(f"{printable(path)}, line {number}: "):
            record = _record(text, parent)
        if record.aliases:
            records[record.key] = record
        else:
            records.setdefault(record.key, record)
            parents.add(parent and parent.key)
            above.append((indent, record.key))
    if not records:
        raise InputError(f"{printable(path)}: there are no keywords in it")
    return [
        replace(record, added=not record.category and (key not in parents or bool(record.aliases)))
        for key, record in records.items()
    ]


def _record(text: str, parent: TermRecord | None) -> TermRecord:
    """The line's keyword, or for a synonym its parent with one more alias."""
    if _CONTROL.search(text):
        raise InputError(
            f"{shown(text)} has a tab or a control character. Give one keyword a line."
        )
    if synonym := _SYNONYM.fullmatch(text):
        if parent is None:
            raise InputError(f"the synonym {shown(text)} is not indented below a keyword")
        return replace(parent, aliases=(*parent.aliases, clean_term(synonym[1])))
    category = _CATEGORY.fullmatch(text)
    name = clean_term(category[1] if category else text)
    name = clean_term(path_name(parent.name + LEVEL + name if parent else name))
    return TermRecord(name, category=bool(category))


def keyword_list(terms: Iterable[str], vocabulary: Vocabulary) -> str:
    """The text that `read_terms` reads. A name that it cannot hold gets a warning."""
    records = {key: x for key, x in vocabulary.items() if x.category or x.aliases or x.uri}
    records = {term_key(term): TermRecord(term) for term in terms} | records
    levels: dict[tuple[str, ...], TermRecord] = {}
    for record in records.values():
        parts = [part.strip() for part in path_name(record.name).split(LEVEL)]
        odd = (_SYNONYM.fullmatch(p) or _CATEGORY.fullmatch(p) or not p for p in parts)
        if any(odd) or _CONTROL.search(record.name):
            log.warning(f"{shown(record.name)} cannot be written in a keyword list.")
            continue
        keys = tuple(map(term_key, parts))
        for depth, part in enumerate(parts, 1):
            levels.setdefault(keys[:depth], TermRecord(part))
        levels[keys] = replace(record, name=parts[-1])
    lines = []
    for keys, record in sorted(levels.items()):
        indent = "\t" * (len(keys) - 1)
        lines.append(indent + (f"[{record.name}]" if record.category else record.name))
        aliases = (a for a in record.aliases if term_key(a) != LEVEL.join(keys))
        lines += [f"{indent}\t{{{alias}}}" for alias in aliases if not _CONTROL.search(alias)]
    return "".join(line + "\n" for line in lines)
