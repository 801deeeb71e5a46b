"""Commands that maintain or export a collection, and those that start a server or the demo."""

from __future__ import annotations

import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import gcapdb
from gcapdb.cli import options
from gcapdb.cli.options import Texts
from gcapdb.cli.output import Skips, emit, say
from gcapdb.progress import counted


@options.command
def info(photos: gcapdb.Collection, format_: str) -> None:
    """Show the counts and settings."""
    facts = photos.info()
    if not facts["images"]:
        say("The collection is empty. Fill it with 'gcapdb add'.")
    if format_ == "table":
        emit([{"fact": name, "value": [value]} for name, value in facts.items()], format_)
    else:
        emit([facts], format_)


@options.command
@click.option("--graphml", type=options.new_file, help="Write the whole graph to this file.")
@options.all_filters
@click.option("--attributes", is_flag=True, help="Add times, cameras, captions and positions.")
def export(photos: gcapdb.Collection, format_: str, graphml: Path | None, **filters: Any) -> None:
    """List every image with its tags."""
    if graphml and any(filters.values()):
        raise click.UsageError("--graphml writes the whole graph, so it takes no filter.")
    if graphml:
        photos.write_graphml(graphml)
    else:
        rows = photos.export(**filters)
        more = [name for name in ("unreviewed", "uris") if any(row.get(name) for row in rows)]
        more += ["taken", "facets", "numbers", "words"] * filters["attributes"]
        emit(rows, format_, ["image", "tags", "width", "height", *more])


@options.command
@click.argument("images", nargs=-1, metavar="[IMAGE|FOLDER]...")
@options.min_confidence(None, "Also write suggestions this confident, marked as unreviewed.")
@click.option("--withdraw", is_flag=True, help="Take out the suggestions written earlier.")
@click.option(
    "--for",
    "manager",
    type=click.Choice(["lightroom", "darktable", "digikam", "immich", "captureone", "default"]),
    help="Use the names and fields that this photo manager reads. It is remembered.",
)
@click.option("--embed", is_flag=True, help="Change JPEG, TIFF and DNG files, through exiftool.")
@click.option("--dry-run", is_flag=True, help="Only list the files that would change.")
@options.all_filters
def write_xmp(
    photos: gcapdb.Collection, images: Texts, format_: str, skipped: Skips, **rest: Any
) -> None:
    """Write tags to XMP sidecars. Image files change only with --embed."""
    done = photos.write_xmp(*images, **rest)
    changed = {"sidecar": done.sidecars} | ({"embedded": done.embedded} if rest["embed"] else {})
    skipped(*done.problems)
    rows = (
        {"image": id_}
        | {kind: str(its[id_]) if id_ in its else None for kind, its in changed.items()}
        for id_ in sorted({*done.sidecars, *done.embedded})
    )
    emit(rows, format_, ["image", *changed])
    files = f" and {counted(len(done.embedded), 'image file')}" if rest["embed"] else ""
    verb = "would change" if rest["dry_run"] else "changed"
    say(f"{counted(len(done.sidecars), 'sidecar')}{files} {verb}.")
    if done.unseen:
        name, cause = _UNSEEN[done.manager]
        say(f"{name} won't see the tags of {counted(len(done.unseen))}: {cause}")


_UNSEEN = {
    "lightroom": (
        "Lightroom",
        "it reads sidecars only for camera raw files. --embed writes into JPEG, TIFF and DNG.",
    ),
    "captureone": ("Capture One", "another file with the same stem has the sidecar's name."),
}


@options.command
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
def copy(source: str, target: str) -> None:
    """Copy a whole collection to a new file or an empty Neo4j."""
    with gcapdb.open(source, progress=True) as photos:
        photos.copy(target)


@options.command
@options.features
@options.k
@options.restart
@options.named(
    "--facet",
    "facets",
    "NAME=CYPHER",
    "Take a facet from a query that returns images' ids and values. NAME= removes it.",
)
@options.named(
    "--weight",
    "weights",
    "NAME=N",
    "How much an attribute counts, from 0 to 1. NAME= lets it be learned again.",
    lambda text: float(text) if text else None,
)
@click.option("--skip-missing", is_flag=True, help="Go on without images whose files are offline.")
@options.scheduler
def rebuild(photos: gcapdb.Collection, **settings: Any) -> None:
    """Fit the scaling and find the links again.

    With --features, first move the collection to those features and to today's default settings.
    Every decision stays. After an interruption, run it again.
    """
    photos.rebuild(**settings)
    facts = photos.info()
    say(f"Rebuilt {counted(facts['images'])}, with {counted(facts['links'], 'link')}.")


@options.command
@click.option("--vectors", is_flag=True, help="Also give images an indexed embedding, in Neo4j.")
@options.min_confidence(0.5, "The lowest confidence of a suggestion.")
@options.top(10)
def publish(photos: gcapdb.Collection, format_: str, **rest: Any) -> None:
    """Write answers into the graph, where Cypher can read them.

    They are the suggestions, similar images, related terms, and the weights of the walk.
    """
    emit([asdict(photos.publish(**rest))], format_)


@options.command
@click.option("--repair", is_flag=True, help="Repair what can be computed from the rest.")
def check(photos: gcapdb.Collection, format_: str, repair: bool) -> None:
    """Check the collection for damage."""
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


port = click.IntRange(0, 65_535)


@options.command
@click.option("--port", type=port, default=8750, help="The port on 127.0.0.1; 0 takes a free one.")
@click.option("--browser/--no-browser", default=True, help="Open the page.")
def review(photos: gcapdb.Collection, port: int, browser: bool) -> None:
    """Review suggestions and search in your browser."""
    gcapdb.serve(photos, port=port, browser=browser, notify=say)


@options.command
@click.option(
    "--db", metavar="LOCATION", help="Where to keep the collection.  [default: in the cache folder]"
)
@options.features
def demo(db: str | None, format_: str, features: str | None) -> None:
    """Build a small collection, and caption new pictures."""
    from gcapdb.demo import SEARCHES, write_demo_files

    files = write_demo_files()
    db = db or str(files.folder / f"{features or 'demo'}.gcap")
    with gcapdb.open(db, progress=True) as photos:
        if photos.info().get("root", str(files.folder)) != str(files.folder):
            raise gcapdb.InputError(f"{db}: there is another collection here. Name a new file.")
        say("Adding tagged views of the photos that ship with scikit-image.")
        photos.add(files.tagged, features=features or photos.info().get("features", "dinov2"))
        rows = []
        for caption, truth in zip(photos.captions(list(files.held_out)), files.held_out.values()):
            terms = caption.ids[: len(truth)]
            right = f"{len(set(terms) & set(truth))} of {len(truth)}"
            rows.append({"image": caption.image, "caption": terms, "truth": truth, "right": right})
        photos.add(list(files.held_out))
        emit(rows, format_)
        if photos.info()["features"] == "siglip2":
            say("\nSearch by words, none of which is a tag:")
            for text in SEARCHES:
                say(f"  {text}: {', '.join(photos.similar(text=text, top=3).ids)}")
    say(
        "\nThis shows the workflow, not accuracy: the held-out views are crops of the same photos."
        f"\nThey are now in the collection, untagged. Try: gcapdb review --db {shlex.quote(db)}"
    )


@options.command
@click.argument("action", type=click.Choice(["start", "stop", "status"]))
@click.option("--home", type=click.Path(file_okay=False, path_type=Path), help="Its data folder.")
@click.option(
    "--port", type=port, help="The port on 127.0.0.1.  [default: the last one used, else 7687]"
)
def neo4j(action: str, home: Path | None, port: int | None) -> None:
    """Run a Neo4j server on this machine. Needs Java and Maven."""
    from gcapdb.local_neo4j import LocalServer

    server = LocalServer(home, port)
    if action == "stop":
        click.echo("Neo4j has stopped." if server.stop() else "Neo4j was not running.")
        return
    if action == "start":
        server.start(say)
    if not server.running:
        click.echo("Neo4j is not running.")
        sys.exit(1)
    click.echo(f"Neo4j is running at {server.uri}")
    if server.password_file.exists():
        say(f"gcapdb finds its password in {server.password_file}")
