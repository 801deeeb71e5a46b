"""What a program may rely on. Lines are added to surface.txt, and never changed or removed."""

import dataclasses
import inspect
from pathlib import Path

import click

import gcapdb
from gcapdb.cli import main
from gcapdb.cli.options import format_
from gcapdb.review.api import Api, Request
from gcapdb.review.finding import Finding

CALLED = ["open", "serve", "Modality", "ReadOptions", "Region"]


def parameters(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if each.kind == each.KEYWORD_ONLY else place
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.name != "self" and not each.name.startswith("_"):
            yield f"{name} {where}: {'*' * (each.kind == each.VAR_POSITIONAL)}{each.name}{default}"


def members(kind):
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for name in dict.fromkeys([*fields, *vars(kind)]):
        if not name.startswith("_"):
            value, full = getattr(kind, name, None), f"{kind.__name__}.{name}"
            yield from parameters(full, value) if inspect.isfunction(value) else [full]


def usage(name, command):
    flags = [p.opts + p.secondary_opts for p in command.params if isinstance(p, click.Option)]
    arguments = [p.name.upper() for p in command.params if isinstance(p, click.Argument)]
    yield " ".join([name, *arguments])
    yield from (f"{name} {flag}" for group in flags for flag in group)
    for each in command.params:
        if each.name != "format_":
            yield from (f"{name} {each.opts[0]} {x}" for x in getattr(each.type, "choices", ()))
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from usage(f"{name} {word}", subcommand)


def surface():
    yield from (f"gcapdb.{name}" for name in gcapdb.__all__)
    for name in CALLED:
        yield from parameters(name, getattr(gcapdb, name))
    for name in set(gcapdb.__all__) - set(CALLED):
        yield from members(getattr(gcapdb, name))
    for name, command in main.commands.items():
        yield from usage(f"gcapdb {name}", command)
    yield from (f"gcapdb --format {x}" for x in format_(click.Command("")).params[0].type.choices)
    yield from (f"POST /api/{name}" for group in (Api, Finding) for name in group.ROUTES)
    yield from (f"POST /api {field}" for field in Request.model_fields)


def test_the_public_surface_is_the_pinned_one():
    assert set(surface()) == set(Path(__file__).with_name("surface.txt").read_text().splitlines())
