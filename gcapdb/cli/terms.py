"""Commands that show and change the vocabulary."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

import gcapdb
from gcapdb.cli import options
from gcapdb.cli.output import emit

if TYPE_CHECKING:
    from collections.abc import Iterable

    from gcapdb import Collection, Term

names = click.argument("names", nargs=-1, required=True, metavar="TERM...")


@click.group(invoke_without_command=True)
@options.database
@options.format_
@click.pass_context
def terms(context: click.Context, db: str | None, format_: str) -> None:
    """List the vocabulary, or change it."""
    if context.invoked_subcommand:  # whose own --db and --format come before these
        context.default_map = {context.invoked_subcommand: {"db": db, "format_": format_}}
    else:
        with gcapdb.open(db, progress=True) as photos:
            _show(photos.terms(), format_)


@terms.command()
@names
@options.collection
@options.format_
@click.option("--about", metavar="TEXT", help="What the term means, if its name does not say.")
def add(photos: Collection, names: tuple[str, ...], about: str | None, format_: str) -> None:
    """Add terms that no image has yet, or describe terms."""
    _show(photos.add_terms(*names, about=about), format_)


def _show(found: Iterable[Term], format_: str) -> None:
    emit(map(asdict, found), format_, ["term", "images", "muted", "aliases", "about"])
