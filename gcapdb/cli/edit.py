"""Commands that change a collection's images and tags."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

import gcapdb
from gcapdb.cli import options
from gcapdb.cli.options import Texts
from gcapdb.cli.output import Skips, emit, say
from gcapdb.progress import counted

image = click.argument("image", metavar="IMAGE|FOLDER")
terms = click.argument("terms", nargs=-1, required=True, metavar="TERM...")


@options.command
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.option(
    "--preset",
    type=click.Choice(["default", "paper"]),
    help="Today's settings, or those of the 2004 paper.",
)
@options.features
@options.k
@options.restart
@click.option("--cypher", metavar="QUERY", help="Add its rows: id, image, tags, and attributes.")
@click.option("--root", metavar="FOLDER", help="The folder that the photos have moved to.")
@click.option("--prune", is_flag=True, help="Remove the images whose files are gone.")
@click.option("--reread", is_flag=True, help="Read every file again, even if it seems unchanged.")
@options.scheduler
@options.reading
def add(
    photos: gcapdb.Collection, sources: Texts, format_: str, skipped: Skips, **settings: Any
) -> None:
    """Add images with their tags, or follow what changed.

    A SOURCE is an image, a folder, or a file that lists images. The first add fixes the preset
    and the features.
    """
    if not (given := sources or settings["cypher"]) and settings["root"] is None:
        raise click.UsageError("Give an image, a folder, or a file that lists images.")
    done = photos.add(*sources, **settings)
    skipped(*done.problems)
    for id_ in done.missing:
        say(f"{'Removed' if done.removed else 'Missing'} {id_}: its file is gone")
    if done.missing and not done.removed:
        say("Missing images stay in the collection until you add with --prune.")
    counts = {name: n for name, n in asdict(done).items() if isinstance(n, int)}
    row: dict[str, Any] = counts | {"missing": len(done.missing), "skipped": len(skipped)}
    if others := done.passed_over:
        kinds = (f"{n:,} {suffix or 'with no suffix'}" for suffix, n in others.items())
        say(f"Passed over files that are not read as images: {', '.join(kinds)}")
        row |= {"passed_over": others} if format_ == "jsonl" else {}
    emit([row], format_)
    if given and not any(counts.values()) and not skipped:
        say("No images were found there.")


@options.command
@image
@terms
def tag(photos: gcapdb.Collection, image: str, terms: Texts) -> None:
    """Give terms to a stored image, or to all in a folder."""
    say(f"Tagged {counted(photos.tag(image, *terms))}.")


@options.command
@image
@terms
def untag(photos: gcapdb.Collection, image: str, terms: Texts) -> None:
    """Take terms off an image, or off all in a folder."""
    say(f"Untagged {counted(photos.untag(image, *terms))}.")


@options.command
@image
@terms
def reject(photos: gcapdb.Collection, image: str, terms: Texts) -> None:
    """Stop terms from being suggested for an image or folder."""
    say(f"Rejected for {counted(photos.reject(image, *terms))}.")


@options.command
def withdraw(photos: gcapdb.Collection) -> None:
    """Take off all the tags that were accepted unreviewed."""
    say(f"Withdrew {counted(photos.withdraw(), 'unreviewed tag')}.")


@options.command
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
def remove(photos: gcapdb.Collection, images: Texts) -> None:
    """Remove images from the collection. Their files stay."""
    photos.remove(*images)
    say(f"Removed {counted(len(set(images)))}.")


@options.command
def undo(photos: gcapdb.Collection, format_: str) -> None:
    """Take back the last decision, batch or change of terms."""
    done = photos.undo()
    for problem in done.left:
        say(f"Not undone: {problem}")
    counts = {name: len(getattr(done, name)) for name in ("images", "terms", "left")}
    emit([{"undone": done.action} | counts], format_)
