"""Commands that look after a collection, and take it elsewhere."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import gcapdb
from gcapdb.cli import options
from gcapdb.cli.output import Skips, emit, say

if TYPE_CHECKING:
    from gcapdb import Collection


@click.command()
@options.collection
@options.format_
def info(photos: Collection, format_: str) -> None:
    """Counts and settings."""
    facts = photos.info()
    if not facts["images"]:
        say("The collection is empty. Fill it with 'gcapdb add'.")
    if format_ == "table":
        emit([{"fact": name, "value": [value]} for name, value in facts.items()], format_)
    else:
        emit([facts], format_)


@click.command()
@options.collection
@options.format_
@click.option(
    "--graphml", type=options.new_file, help="Write the whole graph to this file instead."
)
def export(photos: Collection, format_: str, graphml: Path | None) -> None:
    """List every image with its tags."""
    if graphml:
        from gcapdb.queries.export import write_graphml

        write_graphml(photos.to_networkx(), graphml)
    else:
        emit(photos.export(), format_, ["image", "tags", "width", "height"])


@click.command("write-xmp")
@click.argument("images", nargs=-1, metavar="[IMAGE]...")
@options.collection
@options.format_
@click.option(
    "--min-confidence",
    type=options.confidence,
    help="Also write suggestions this sure, marked as the machine's.",
)
@click.option("--dry-run", is_flag=True, help="Only list the sidecars that would change.")
def write_xmp(photos: Collection, images: tuple[str, ...], format_: str, **rest: Any) -> None:
    """Write tags to XMP sidecars. Image files are never touched."""
    done = photos.write_xmp(*images, **rest)
    with Skips() as skipped:
        for problem in done.problems:
            skipped(problem)
        rows = ({"image": id_, "sidecar": str(path)} for id_, path in done.sidecars.items())
        emit(rows, format_, ["image", "sidecar"])
        say(f"{len(done.sidecars)} sidecars {'would change' if rest['dry_run'] else 'changed'}.")


@click.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
def copy(source: str, target: str) -> None:
    """Copy a whole collection to a new file or an empty Neo4j."""
    with gcapdb.open(source, progress=True) as photos:
        photos.copy(target)


@click.command()
@options.collection
@options.k
@options.restart
def rebuild(photos: Collection, **settings: Any) -> None:
    """Fit the scaling and find the links again."""
    photos.rebuild(**settings)


@click.command()
@options.collection
@options.format_
@click.option("--repair", is_flag=True, help="Mend what can be derived.")
def check(photos: Collection, format_: str, repair: bool) -> None:
    """Verify links, orphans, vectors and counts."""
    faults = photos.check(repair=repair)
    emit(({"fault": fault} for fault in faults), format_, ["fault"])
    if faults:
        say(
            "These faults cannot be mended; restore a backup."
            if repair
            else "'gcapdb check --repair' mends what it can."
        )
        sys.exit(1)
    say("The collection is sound.")


COMMANDS = [info, export, write_xmp, copy, rebuild, check]
