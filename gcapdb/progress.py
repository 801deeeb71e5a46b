"""Long jobs: splitting them into batches, progress bars, and warnings."""

import logging
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import TypeVar

log = logging.getLogger("gcapdb")  # warnings about results; the command line prints them
warn_once = lru_cache(64)(log.warning)  # for what each file of a folder may give again

T = TypeVar("T")


def counted(count: int, noun: str = "image") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


class Progress:
    """Shows nothing."""

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with each amount done."""
        yield lambda amount: None


class ShownProgress(Progress):
    """On stderr, once a stage has lasted a moment: a bar, or in a log a line now and then."""

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        done, over = 0, threading.Event()

        def advance(amount: int) -> None:
            nonlocal done
            done += amount

        def show_lines() -> None:
            while not over.wait(10):
                count = f"{done:,} of {total:,}" if total else f"{done:,}"
                print(f"{title}: {count}" if done else title, file=sys.stderr, flush=True)

        def show_bar() -> None:
            if over.wait(1):
                return
            from tqdm import tqdm

            with tqdm(desc=title, total=total, initial=done, unit="", leave=False) as bar:
                while not over.wait(0.2):
                    bar.bar_format = None if done else "{desc} [{elapsed}]"
                    bar.update(done - bar.n)
                    bar.refresh()

        show = show_bar if sys.stderr.isatty() else show_lines
        thread = threading.Thread(target=show, daemon=True)
        thread.start()
        try:
            yield advance
        finally:
            over.set()
            thread.join()


def batches(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """As `itertools.batched`, which Python has only from 3.12."""
    values = iter(values)
    while batch := list(islice(values, size)):
        yield batch


def slices(count: int, size: int) -> list[slice]:
    """The slices that cut `count` rows into batches of `size`, and of at least one row."""
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, count, size)]
