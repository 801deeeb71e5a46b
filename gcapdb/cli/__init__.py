"""The command line: a thin layer over the client. Heavy imports wait for a command."""

import gc
import logging
import os
import sys
from typing import Any

import click

from gcapdb.cli import admin, edit, query, terms
from gcapdb.cli.output import FLAGS, configure_streams, escaped, say, with_flags
from gcapdb.errors import GcapError

ADDRESS_SPACE = 2 * 10**9  # bytes. The libraries alone take half of that on two cores
TASKS: dict[str, list[click.Command]] = {
    "Tag your photos": [admin.demo, edit.add, admin.review, query.suggest, admin.write_xmp],
    "Decide on tags": [query.queue, edit.tag, edit.untag, edit.reject, edit.undo, terms.terms],
    "Check the tags": [query.explain, query.audit, query.report, edit.withdraw],
    "Search and list": [query.find, query.similar, admin.export, admin.info],
    "Look after a collection": [edit.remove, admin.copy, admin.check, admin.rebuild],
    "Work with the graph": [query.cypher, admin.publish, admin.neo4j],
    "Try and measure methods": [query.caption, query.evaluate],
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(f"{x.name:9}", x.get_short_help_str(66)) for x in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as under `| head`
        except (GcapError, OSError) as error:
            raise click.ClickException(escaped(with_flags(str(error)))) from error
        except UnicodeEncodeError as error:
            cause = f"{error.object!r} cannot be spelt in {error.encoding}. Use a UTF-8 locale."
            raise click.ClickException(cause) from error
        except ImportError as error:  # as when a library does not fit into the address space
            raise click.ClickException(f"a library could not be loaded: {error}") from error
        except MemoryError:
            raise click.ClickException("out of memory; the collection is whole") from None


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"Warning: {record.getMessage()}")


@click.group(
    cls=_Commands,
    commands=[command for commands in TASKS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="gcapdb")
def main() -> None:
    """Tags images in your own vocabulary, from the ones that you have tagged."""
    logging.getLogger("gcapdb").handlers = [_Warnings(logging.WARNING)]
    # These libraries' failures reach us as errors. Dask would reset a level as it is imported.
    for library in "neo4j", "rdflib":
        logging.getLogger(library).setLevel(logging.CRITICAL)
    logging.getLogger("distributed.client").disabled = True
    _warn_of_little_memory()


def _warn_of_little_memory() -> None:
    """Beforehand, since FAISS and OpenBLAS crash without a word if they get no address space."""
    if sys.platform != "win32":
        import resource

        if 0 <= (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) < ADDRESS_SPACE:
            say(
                f"Warning: this process is limited to {limit // 10**6:,} MB of address space, and "
                f"may crash for lack of memory. Allow {ADDRESS_SPACE // 10**6:,} MB or more with "
                "'ulimit -v'."
            )


def _flags(command: click.Command) -> set[str]:
    own = {flag for each in command.params for flag in each.opts + each.secondary_opts}
    return own.union(*map(_flags, getattr(command, "commands", {}).values()))


FLAGS.update(_flags(main))


def run() -> None:
    """The entry point, with the tuning that only the owner of a process may do."""
    # Idle FAISS threads would otherwise spin, and take the cores from numpy's and from other work.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # A short command is mostly imports, whose objects the collector would search in vain.
    gc.set_threshold(200_000)
    configure_streams()
    try:
        main(prog_name="gcapdb")
    finally:
        gc.freeze()
