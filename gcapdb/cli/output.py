"""Results on stdout, as a table, CSV or JSON Lines; everything else on stderr."""

import ast
import csv
import io
import json
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from gcapdb.vocabulary import guarded, tags_cell

if TYPE_CHECKING:
    from gcapdb.ranking import Ranking

Row = Mapping[str, Any]

_CONTROLS = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ARGUMENT = re.compile(r"""(?<![\w'"])`(\w+)(?:=([^`]+))?`(?![\w'"])""")  # not in a quoted term
FLAGS: set[str] = set()  # of all commands, once they are defined
# Where they differ from the arguments'.
_FLAG_NAMES = {"location": "db", "parameters": "param"}


def configure_streams() -> None:
    """Files and pipes get UTF-8. A terminal keeps its encoding, and spells out what that lacks."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def emit(rows: Iterable[Row], format_: str, columns: Sequence[str] = ()) -> None:
    """`columns` picks what a table shows, and heads a CSV that has no rows."""
    if format_ == "jsonl":
        for row in rows:
            click.echo(json.dumps(row, default=_plain))
    elif format_ == "csv":
        _emit_csv(iter(rows), columns)
    elif rows := list(rows):
        _emit_table(rows, columns or list(rows[0]))


def emit_captions(captions: Iterable["Ranking"], format_: str, measure: str = "score") -> None:
    """CSV has a row for each term, so that a spreadsheet can sort and filter by it."""

    def entry(caption: "Ranking", term: str, score: float) -> Any:
        calibrated, is_chance = term not in caption.uncalibrated, measure == "confidence"
        if format_ == "table":
            figure = f"{score:.0%}" if is_chance else f"{score:.2g}"
            return f"{term} ({figure})" if calibrated else f"{term} ({figure}, uncalibrated)"
        found = {"term": term, measure: score} | ({"calibrated": calibrated} if is_chance else {})
        return found | {"score": score} if format_ == "jsonl" else found

    rows: Iterable[Row] = ({"image": c.image, "terms": [entry(c, *x) for x in c]} for c in captions)
    if format_ == "csv":
        rows = ({"image": row["image"]} | each for row in rows for each in row["terms"])
    emit(rows, format_, ["image", "term", measure] if format_ == "csv" else ())


def say(message: object) -> None:
    click.echo(escaped(with_flags(str(message))), err=True)


def with_flags(message: str) -> str:
    """A library message, with `tags_column` as --tags-column and `k=3` as --k 3."""

    def flag(argument: re.Match[str]) -> str:
        name, value = argument.groups()
        option = "--" + _FLAG_NAMES.get(name, name).replace("_", "-")
        if value == "False":
            option = option.replace("--", "--no-")
        option = option if option in FLAGS else option.removesuffix("s")  # `facets` is --facet
        if option not in FLAGS:
            return argument[0]
        if value in (None, "True", "False"):
            return option
        with suppress(ValueError, SyntaxError):  # a placeholder, such as NAME, stays as it is
            value = shlex.quote(str(ast.literal_eval(value)))
        return f"{option} {value}"

    return _ARGUMENT.sub(flag, message)


def escaped(text: str) -> str:
    """With controls and direction overrides spelt out, so that a tag cannot steer the terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


class Skips(list[object]):
    """Called with each input that is skipped, which it names."""

    def __call__(self, *problems: object) -> None:
        self.extend(problems)
        for problem in problems:
            say(f"Skipped {problem}")


def _emit_table(rows: Sequence[Row], columns: Sequence[str]) -> None:
    from tabulate import tabulate

    def text(value: Any) -> str:
        return escaped(_shown(value)).replace("\n", "\\n")

    cells = [[text(row.get(column)) for column in columns] for row in rows]
    sides = ["right" if type(rows[0].get(c)) in (int, float) else "left" for c in columns]
    # Without disable_numparse, the tag 007 would be shown as 7.
    click.echo(tabulate(cells, [*map(text, columns)], disable_numparse=True, colalign=sides))


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) >= 0.1 else f"{value:.3g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value))
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {_shown(part)}" for key, part in value.items())
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    return "" if value is None else str(value)


def _emit_csv(rows: Iterator[Row], columns: Sequence[str]) -> None:
    first = list(islice(rows, 1))
    header = list(first[0] if first else columns)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(newline="")
    writer = csv.writer(sys.stdout)
    if header:
        writer.writerow(map(_cell, header))
    writer.writerows([_cell(row.get(column)) for column in header] for row in chain(first, rows))


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple) and all(isinstance(part, str) for part in value):
        value = tags_cell(value)
    elif isinstance(value, list | tuple | Mapping):
        value = json.dumps(value, ensure_ascii=False, default=_plain)
    elif isinstance(value, bytes):
        value = value.hex()
    return guarded(value) if isinstance(value, str) else value


def _plain(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)
