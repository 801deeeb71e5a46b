"""How long work tells of itself."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("gcapdb")  # warnings about results; the command line prints them


class Progress:
    """Shows nothing."""

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with each amount done."""
        yield lambda amount: None


class ShownProgress(Progress):
    """A bar on stderr for each stage that lasts over a second."""

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        import sys

        from tqdm import tqdm

        live = sys.stderr.isatty()  # a log file gets a line now and then, not a flicker
        with tqdm(
            desc=title,
            total=total,
            unit="",
            delay=1 if live else 5,
            mininterval=0.2 if live else 15,
            leave=not live,
        ) as bar:
            yield bar.update
