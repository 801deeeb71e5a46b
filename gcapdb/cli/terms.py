"""Commands that show and change the vocabulary."""

from __future__ import annotations

from dataclasses import asdict

import click

import gcapdb
from gcapdb.cli import options
from gcapdb.cli.options import Texts
from gcapdb.cli.output import emit, say
from gcapdb.progress import counted

SHOWN = 20  # terms of an import, in a table
names = click.argument("names", nargs=-1, required=True, metavar="TERM...")
patterns = click.argument("patterns", nargs=-1, required=True, metavar="PATTERN...")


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


terms.command_class = options.Command


@terms.command()
@names
@click.option("--about", metavar="TEXT", help="What the term means, if its name does not say.")
def add(photos: gcapdb.Collection, names: Texts, about: str | None, format_: str) -> None:
    """Add terms that no image has yet, or describe terms."""
    _show(photos.add_terms(*names, about=about), format_)


@terms.command()
@click.argument("old")
@click.argument("new")
def rename(photos: gcapdb.Collection, old: str, new: str, format_: str) -> None:
    """Rename a term and those below it, or merge it into another.

    OLD becomes an alias: later imports follow it, and write-xmp replaces it in sidecars.
    """
    _show(photos.rename_term(old, new), format_)


@terms.command()
@names
def remove(photos: gcapdb.Collection, names: Texts, format_: str) -> None:
    """Take terms off every image and out of the vocabulary."""
    _show(photos.remove_terms(*names), format_)


@terms.command()
@patterns
def mute(photos: gcapdb.Collection, patterns: Texts, format_: str) -> None:
    """Stop terms, or globs such as 'Events|*', from being learned and suggested."""
    _show(photos.mute_terms(*patterns), format_)


@terms.command()
@patterns
def unmute(photos: gcapdb.Collection, patterns: Texts, format_: str) -> None:
    """Let muted terms be learned and suggested."""
    _show(photos.unmute_terms(*patterns), format_)


@terms.command()
def duplicates(photos: gcapdb.Collection, format_: str) -> None:
    """Propose terms to merge with rename, by spelling and by meaning."""
    found = photos.duplicate_terms()
    emit(map(asdict, found), format_, ["term", "into", "reason"])
    if not found:
        say("No two terms look like one.")


@terms.command("import")
@click.argument("file")
@click.option("--language", metavar="CODE", help="That of a thesaurus's labels, such as de.")
def import_(photos: gcapdb.Collection, file: str, language: str | None, format_: str) -> None:
    """Add a SKOS thesaurus, or a Lightroom keyword list."""
    found = photos.import_terms(file, language=language)
    _show(found[:SHOWN] if format_ == "table" else found, format_)
    say(f"Imported {counted(len(found), 'term')}.")


@terms.command()
def lock(photos: gcapdb.Collection) -> None:
    """Refuse typed terms outside the vocabulary, and report those that files bring."""
    photos.lock_terms()


@terms.command()
def unlock(photos: gcapdb.Collection) -> None:
    """Allow new terms again."""
    photos.unlock_terms()


@terms.command()
def export(photos: gcapdb.Collection, format_: str) -> None:
    """Print the vocabulary as a Lightroom keyword list, or with --format as rows."""
    if format_ == "table":
        click.echo(photos.export_terms().encode(), nl=False)  # UTF-8, whatever the locale
    else:
        _show(photos.terms(), format_)


def _show(found: list[gcapdb.Term], format_: str) -> None:
    columns = ["term", "images", "muted", "scope", "aliases", "about"]
    emit(map(vars, found), format_, columns + ["uri"] * any(term.uri for term in found))
