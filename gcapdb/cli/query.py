"""Commands that query a collection."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import gcapdb
from gcapdb.cli import options
from gcapdb.cli.options import Texts
from gcapdb.cli.output import Skips, emit, emit_captions, say
from gcapdb.progress import counted

EXPLAINED_IMAGES = 10  # in a table
EVALUATION_COLUMNS = (
    *("method", "images", "accuracy", "95% interval"),
    *("precision", "recall", "f1", "n_plus"),
)
UNLEARNED = {None: "muted", "blanket": "on nearly every image", "event": "an event in other shoots"}
_METHODS = "gcap, corr, cos, svdcorr, svdcos, em, knn, 2pknn, ridge, names or prior"


def _methods(ctx: click.Context, parameter: click.Parameter, value: str) -> str:
    from gcapdb.methods import method_names

    try:
        return ",".join(method_names(value))
    except gcapdb.InputError as error:
        raise click.BadParameter(str(error)) from None


@options.command
@options.sources
@options.top(5)
@click.option("--method", default="gcap", callback=_methods, help=f"{_METHODS}.")
@options.exact
@options.blobs
@click.option("--group", is_flag=True, help="One caption for all the images together.")
@options.reading
def caption(
    photos: gcapdb.Collection, sources: Texts, format_: str, skipped: Skips, **rest: Any
) -> None:
    """Rank terms for new images, or for stored ones by id."""
    if not rest.pop("group"):
        return emit_captions(photos.captions(*sources, skipped=skipped, **rest), format_)
    if rest.pop("method") != "gcap":
        raise click.UsageError("--group is a walk, so it needs --method gcap.")
    del rest["blobs"]
    return emit_captions([photos.caption_group(*sources, skipped=skipped, **rest)], format_)


@options.command
@click.argument("images", nargs=-1, metavar="[IMAGE|FOLDER]...")
@options.min_confidence(0.5, "The lowest to show. At 0.8, about four in five or more are right.")
@options.top(10)
@options.only
@options.all_filters
@options.among
@click.option("--term", help="Only this term, on the images that most probably lack it.")
@click.option("--accept", is_flag=True, help="Store these suggestions as unreviewed tags.")
def suggest(
    photos: gcapdb.Collection,
    images: Texts,
    format_: str,
    term: str | None,
    accept: bool,
    **rest: Any,
) -> None:
    """Suggest terms for stored images, each with a confidence."""
    if term is not None and images:
        raise click.UsageError("--term looks through all images. Narrow them down with --under.")
    if term is None:
        every = photos.suggest(*images, reasons=True, **rest)
    else:
        every = list(_by_image(photos.candidates(term, **rest), photos.terms(term)[0].term))
    found, empty = [each for each in every if each], [each for each in every if not each]
    if not found:
        say(f"Nothing to suggest at a confidence of {rest['min_confidence']:g} or more.")
    if len(every) <= len(images):  # each was named by itself
        for each in empty:
            say(f"{each.image}: {each.reason}.")
    elif empty:
        say(f"{counted(len(empty))} got no suggestion. To see why, name one: gcapdb suggest IMAGE")
    if found and accept:
        done = photos.accept(*found, reviewed=False)
        say(f"Accepted {counted(len(done), 'term')} on {counted(len(dict(done.keys())))}.")
        say("They count as unreviewed. To check them: gcapdb audit --sample 50")
        if any(each.uncalibrated for each in found):
            say("Uncalibrated terms were left out. Look at a few of them, and tag those.")
    emit_captions(found, format_, "confidence")


def _by_image(candidates: gcapdb.Ranking, term: str) -> Iterator[gcapdb.Ranking]:
    for id_, confidence in candidates:
        guessed = frozenset([term] * (id_ in candidates.uncalibrated))
        yield gcapdb.Ranking((gcapdb.Scored(term, confidence),), id_, uncalibrated=guessed)


@options.command
@options.top(10)
@options.all_filters
def queue(photos: gcapdb.Collection, format_: str, **query: Any) -> None:
    """List the images to tag next, which teach the most."""
    if not (found := photos.queue(**query)):
        say("Nothing is left to review.")
    emit(({"image": id_} for id_ in found), format_, ["image"])


@options.command
@options.top(20)
@click.option(
    "--sample",
    type=click.IntRange(1),
    metavar="N",
    help="Draw this many random unreviewed tags, for the report.",
)
def audit(photos: gcapdb.Collection, format_: str, **query: Any) -> None:
    """List the tags that are most likely to be wrong."""
    found = photos.audit(**query)
    if query["sample"]:
        advice = "Confirm each with tag, or take it off with untag. Then run: gcapdb report"
        say(advice if found else "There are no unreviewed tags.")
    marked = ["unreviewed"] * any(each.unreviewed for each in found)
    emit(map(asdict, found), format_, ["image", "term", "confidence", *marked])


@options.command
@click.option("--html", type=options.new_file, help="Also write a page to hand to others.")
def report(photos: gcapdb.Collection, format_: str, html: Path | None) -> None:
    """Say what share of the unreviewed tags is right."""
    found = photos.report(html=html)
    if found.waiting:
        say(f"{counted(found.waiting, 'drawn tag')} had no decision yet, which may bias the share.")
    elif not found.unreviewed:
        say("No tag is unreviewed.")
    elif not found.checked:
        say("None was checked since the last were accepted. Run: gcapdb audit --sample 50")
    emit([asdict(found)], format_, ["unreviewed", "checked", "right", "low", "high"])


@options.command
@click.option("--term", multiple=True, help="Has this term, or one below it.")
@click.option("--not", "without", multiple=True, help="Has neither this term nor one below it.")
@click.option("--name", metavar="GLOB", help="The file's name or the id, as in 'IMG_1*'.")
@click.option("--unreviewed", is_flag=True, help="Has a tag that nobody has looked at.")
@options.only
@options.all_filters
def find(photos: gcapdb.Collection, format_: str, **query: Any) -> None:
    """List the stored images that meet every condition."""
    found = photos.images(*photos.find(**query)).values()
    if not found:
        say("No image was found.")
    rows = [
        {"image": x.image, "tags": x.tags, "taken": x.taken, "unreviewed": list(x.unreviewed)}
        for x in found
    ]
    marked = ["unreviewed"] * any(each.unreviewed for each in found)
    emit(rows, format_, ["image", "tags", "taken", *marked])


@options.command
@click.option("--term", multiple=True, help="A term of the collection.")
@click.option("--text", multiple=True, help="Any words, as in 'a dog in the snow'.")
@click.option("--image", multiple=True, help="A stored image, or a new file.")
@click.option("--region", multiple=True, help="A part of a stored image, as in 'photo.jpg#2'.")
@click.option(
    "--facet", multiple=True, metavar="NAME=VALUE", help="A facet's value, as in shoot=2024/rome."
)
@options.named("--weight", "weights", "KIND=N", "How much a kind of input counts: image=2.", float)
@click.option(
    "--find",
    type=click.Choice(["terms", "images", "regions", "facets"]),
    default="images",
    help="What to rank.",
)
@options.top(10)
@options.only
@options.filters
@options.among
@click.option("--modality", help="With --find regions, the kind of region, such as scene.")
@options.exact
def similar(photos: gcapdb.Collection, format_: str, **query: Any) -> None:
    """Search by words, terms, images, regions or facets."""
    if not any(query[kind] for kind in ("term", "text", "image", "region", "facet")):
        raise click.UsageError("Give at least one --term, --text, --image, --region or --facet.")
    found = photos.similar(**query)
    shown = ["image", "box"] if query["find"] == "regions" else []
    shown += ["second"] if any(x.second is not None for x in found.places.values()) else []
    rows = [x._asdict() | {key: vars(found.places[x.id])[key] for key in shown} for x in found]
    emit(rows, format_, () if rows else ["id", "score"])


@options.command
@click.argument("image")
@click.argument("term")
@click.option("--picture", type=options.new_file, help="Draw the region pairs in this PNG file.")
def explain(
    photos: gcapdb.Collection, image: str, term: str, format_: str, picture: Path | None
) -> None:
    """Show the tagged images that a term's score came from."""
    why = photos.explain(image, term)
    images = sum(each.kind == "image" for each in why.evidence)
    say(f"{why.term!r} scores {why.score:.3g} for {why.image}, through {counted(images)}.")
    (known,) = photos.terms(why.term)
    if not why.evidence and (known.muted or known.scope):
        say(f"It is not learned from pictures, since it is {UNLEARNED[known.scope]}.")
    rows = [asdict(each) | {"fraction": each.share / why.score} for each in why.evidence]
    if format_ == "table":
        for row, each in zip(rows, why.evidence[:EXPLAINED_IMAGES]):
            ends = [(p.region.rpartition("#")[2], p.match.rpartition("#")[2]) for p in each.pairs]
            row["image"] = each.image or f"({each.attribute if each.kind != 'name' else 'name'})"
            row["pairs"] = [f"#{ours} to #{theirs}" for ours, theirs in ends]
        rows = rows[:EXPLAINED_IMAGES]
    emit(rows, format_, ["image", "share", "fraction", "pairs", "reason"])
    if picture:
        why.save(picture)


@options.command
@click.argument("source", required=False)
@click.option(
    "--method", default="gcap", callback=_methods, help=f"'all', or any of {_METHODS}, with commas."
)
@options.exact
@options.blobs
@click.option("--holdout", type=float, help="With no SOURCE, the share to test on.  [default: 0.2]")
@click.option("--folds", type=int, help="With no SOURCE, test on each of this many parts in turn.")
@click.option("--seed", type=int, default=0, help="Changes which images are held out.")
@click.option("--report", type=options.new_file, help="Also write this HTML page.")
@options.reading
def evaluate(
    photos: gcapdb.Collection, source: str | None, format_: str, skipped: Skips, **rest: Any
) -> None:
    """Measure methods on a tagged SOURCE, or on held-out images."""
    rows = [each.row() for each in photos.evaluate(source, skipped=skipped, **rest)]
    if format_ == "table":
        for row in rows:
            row["95% interval"] = f"{row['accuracy_low']:.3f} to {row['accuracy_high']:.3f}"
    emit(rows, format_, EVALUATION_COLUMNS)


@options.command
@click.argument("query", required=False)
@options.database
@click.option("--named", metavar="NAME", help="One of the queries that ship with gcapdb.")
@click.option("--list", "list_", is_flag=True, help="Show the named queries.")
@click.option("--param", multiple=True, metavar="K=V", help="A parameter. V is JSON, or else text.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=60, help="In seconds.")
def cypher(format_: str, db: str | None, list_: bool, param: Texts, **asked: Any) -> None:
    """Run a Cypher query that only reads."""
    if [asked["query"] is not None, asked["named"] is not None, list_].count(True) != 1:
        raise click.UsageError("Give a QUERY, --named NAME or --list.")
    if list_:
        emit(gcapdb.Collection.named_queries(), format_)
        return
    if any("=" not in pair for pair in param):
        raise click.BadParameter("a parameter looks like term=tiger", param_hint="--param")
    texts = dict(pair.split("=", 1) for pair in param)
    values = texts if asked["named"] else {name: _value(text) for name, text in texts.items()}
    with gcapdb.open(db, progress=True) as photos:
        emit(photos.cypher(parameters=values, **asked), format_)


def _value(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
