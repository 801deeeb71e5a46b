"""Commands that start something: the review page, the demo and Neo4j."""

import shlex
import sys
from pathlib import Path

import click

import gcapdb
from gcapdb.cli import options
from gcapdb.cli.output import emit, say

port = click.IntRange(0, 65_535)


@click.command()
@options.database
@click.option("--port", type=port, default=8750, help="On 127.0.0.1; 0 takes any free one.")
@click.option("--browser/--no-browser", default=True, help="Open the page.")
def review(db: str | None, port: int, browser: bool) -> None:
    """Accept, reject and explore on a local page."""
    from gcapdb.review import serve

    serve(db, port, browser=browser, notify=say)


@click.command()
@click.option("--db", metavar="LOCATION", help="Where to keep it.  [default: in the cache folder]")
@options.format_
@options.features
def demo(db: str | None, format_: str, features: str | None) -> None:
    """Build a small collection, and caption views that it has not seen."""
    from gcapdb.demo import write_demo_files

    files = write_demo_files()
    db = db or str(files.folder / f"{features or 'demo'}.gcap")
    with gcapdb.open(db, progress=True) as photos:
        if photos.info().get("root", str(files.folder)) != str(files.folder):
            raise gcapdb.InputError(f"{db}: there is another collection here. Name a new file.")
        say("Adding tagged views of the photos that ship with scikit-image.")
        photos.add(files.tagged, features=features)
        rows = []
        for caption, truth in zip(photos.captions(list(files.held_out)), files.held_out.values()):
            terms = caption.ids[: len(truth)]
            right = f"{len(set(terms) & set(truth))} of {len(truth)}"
            rows.append({"image": caption.image, "caption": terms, "truth": truth, "right": right})
        photos.add(list(files.held_out))
    emit(rows, format_)
    say(
        "\nThis shows the workflow, not accuracy: the held-out views are crops of the same photos."
        f"\nThey are now in the collection, untagged. Try: gcapdb review --db {shlex.quote(db)}"
    )


@click.command()
@click.argument("action", type=click.Choice(["start", "stop", "status"]))
@click.option("--home", type=click.Path(file_okay=False, path_type=Path), help="For its data.")
@click.option("--port", type=port, help="On 127.0.0.1.  [default: the last one used, else 7687]")
def neo4j(action: str, home: Path | None, port: int | None) -> None:
    """Run a Neo4j server on this machine. Needs Java and Maven."""
    from gcapdb.server import LocalServer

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


COMMANDS = [review, demo, neo4j]
