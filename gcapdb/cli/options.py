"""What several commands share: their options, and how those reach them."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import gcapdb
from gcapdb.cli.output import Skips

Callback = Callable[..., None]
Texts = tuple[str, ...]

database = click.option(
    "--db",
    metavar="LOCATION",
    help="A file, or neo4j://host:7687.  [default: GCAPDB_DB, else collection.gcap]",
)
format_ = click.option(
    "--format",
    "format_",
    type=click.Choice(["table", "csv", "jsonl"]),
    default="table",
    help="A table for people, or CSV or JSON Lines for programs.",
)
exact = click.option("--exact", is_flag=True, help="Compute exact scores, which is slower.")
blobs = click.option(
    "--blobs",
    type=click.IntRange(1),
    help="The number of blobs for the translation tables.  [default: found by G-means]",
)
only = click.option(
    "--only",
    type=click.Choice(["tagged", "untagged"]),
    help="Only the tagged or only the untagged images.",
)
facet = click.option(
    "--facet", multiple=True, metavar="NAME=VALUE", help="Only images with this facet."
)
among = click.option(
    "--among", metavar="CYPHER", help="Only the images whose ids this query returns."
)
k = click.option("--k", type=click.IntRange(1), help="The number of links from each region.")
restart = click.option(
    "--restart",
    type=click.FloatRange(0.01, 1, max_open=True),
    help="The walk's restart probability.",
)
features = click.option(
    "--features",
    type=click.Choice(["siglip2", "dinov2", "classic"]),
    help="How pixels become vectors. Only siglip2 can search by words.",
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Extract features on this Dask cluster."
)
sources = click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
new_file = click.Path(dir_okay=False, path_type=Path)

_READING = {
    "image_column": "The column that names the images.",
    "id_column": "The column of your own ids, in place of the files' paths.",
    "tags_column": "The column that holds the tags.",
    "separator": "What stands between two tags.",
    "encoding": "A list's text encoding.",
    "sheet": "A workbook's sheet.",
}
_ATTRIBUTES = {
    "facets": ("--facet", "a facet"),
    "numbers": ("--number", "a number"),
    "words": ("--words", "words"),
}


class Command(click.Command):
    """Gives its function what that has a parameter for.

    `photos` is the collection that --db names, `format_` comes from --format, and `skipped` takes
    the inputs that are skipped, after which the status is 1.
    """

    def __init__(self, name: str, callback: Callback, **others: Any) -> None:
        super().__init__(name, callback=callback, **others)
        self._wanted = inspect.signature(callback).parameters
        for parameter, option in ("photos", database), ("format_", format_):
            if parameter in self._wanted:
                option(self)

    def invoke(self, ctx: click.Context) -> None:
        given, skipped = ctx.params, Skips()
        if "photos" in self._wanted:
            given["photos"] = ctx.with_resource(gcapdb.open(given.pop("db"), progress=True))
        if "skipped" in self._wanted:
            given["skipped"] = skipped
        if given.get("among") is not None:
            given["among"] = given["photos"].cypher(given["among"])
        super().invoke(ctx)
        if skipped:
            ctx.exit(1)


def command(function: Callback) -> Command:
    return click.command(cls=Command)(function)


def named(
    flag: str, name: str, metavar: str, text: str, read: Callable[[str], Any] = str
) -> Callable[[Callback], Callback]:
    """An option that is given as NAME=VALUE, any number of times. It passes a dictionary."""

    def parsed(ctx: click.Context, option: click.Parameter, pairs: list[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, equals, given in (map(str.strip, pair.partition("=")) for pair in pairs):
            try:
                value = read(given)
            except ValueError:
                equals = ""
            if not (key and equals):
                raise click.BadParameter(f"write it as {metavar}")
            if found.setdefault(key, value) != value:
                raise click.BadParameter(f"{key!r} is given twice")
        return found

    return click.option(flag, name, multiple=True, metavar=metavar, callback=parsed, help=text)


def _column(name: str) -> str:
    if not name:
        raise ValueError
    return name


def top(default: int) -> Callable[[Callback], Callback]:
    return click.option(
        "--top", type=click.IntRange(1), default=default, help="The most results to give."
    )


def min_confidence(default: float | None, text: str) -> Callable[[Callback], Callback]:
    return click.option("--min-confidence", type=click.FloatRange(0, 1), default=default, help=text)


def filters(command: Callback) -> Callback:
    """Adds the options that narrow down the stored images, but for --facet."""
    for flag, metavar, kind, text in (
        ("--words", "TEXT", str, "with these words in a title, caption or other text"),
        ("--rating", "N", float, "with at least this many stars"),
        ("--until", "DATE", str, "taken up to the end of this year, month or day"),
        ("--since", "DATE", str, "taken from this date on: 2024, 2024-05 or 2024-05-31"),
        ("--under", "FOLDER", str, "in this folder or below it"),
    ):
        click.option(flag, metavar=metavar, type=kind, help=f"Only images {text}.")(command)
    return command


def all_filters(command: Callback) -> Callback:
    return filters(facet(command))


def reading(command: Callback) -> Callback:
    """Adds the options that settle how a source is read, and passes them as `options`."""

    @click.option("--labels", type=click.Path(path_type=Path), help="An ARFF file's XML labels.")
    @click.option(
        "--ignore",
        multiple=True,
        metavar="PATTERN",
        help="Tags to leave out, as in 'private|*'; add remembers them.",
    )
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        chosen = {
            name: arguments.pop(name) for name in (*_READING, *_ATTRIBUTES, "labels", "ignore")
        }
        command(options=gcapdb.ReadOptions(**chosen), **arguments)

    for kind, (flag, what) in reversed(_ATTRIBUTES.items()):
        named(flag, kind, "NAME=COLUMN", f"Take {what} from a list's column or key.", _column)(run)
    for name, text in reversed(_READING.items()):
        click.option(f"--{name.replace('_', '-')}", help=text)(run)
    return run
