"""Long jobs: splitting them into batches, progress bars, and warnings."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from itertools import islice
from typing import TypeVar

log = logging.getLogger("gcapdb")  # warnings about results; the command line prints them
warn_once = lru_cache(64)(log.warning)  # for what each file of a folder may give again

LINE_SECONDS = 10.0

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
            start = time.monotonic()
            while not over.wait(LINE_SECONDS):
                line = f"{title}: {done:,}" if done else title
                if done and total:
                    left = (time.monotonic() - start) * max(total - done, 0) / done
                    line += f" of {total:,}, {timedelta(seconds=round(left))} left"
                print(line, file=sys.stderr, flush=True)

        def show_bar() -> None:
            if over.wait(1):
                return
            from tqdm import tqdm

            counter = "{l_bar}{bar}| {n}/{total}, {remaining} left" if total else "{desc}: {n}"
            # Images arrive in bursts, so the time left goes by the mean rate and not the latest.
            with tqdm(None, title, total, initial=done, leave=False, smoothing=0, delay=0.1) as bar:
                while not over.wait(0.2):
                    bar.bar_format = counter if done else "{desc} [{elapsed}]"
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
