"""Everything gcapdb raises on purpose."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice


class GcapError(Exception):
    """The base of gcapdb's errors. The message names the place, the cause and the way out."""


class InputError(GcapError):
    """A file, row, term or argument that cannot be used."""


class StoreError(GcapError):
    """A collection that cannot be reached, read or written."""


class Unsuited(InputError):
    """A method that cannot run on this data."""


class TooFewTags(InputError):
    """The collection cannot yet tell how often its suggestions are right."""


@contextmanager
def explained(place: str = "", way_out: str = "", failed: str = "cannot be read") -> Iterator[None]:
    """Puts the cause of an InputError, or of the system's error, between these two texts."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{error}{way_out}") from error
    except OSError as error:
        raise InputError(f"{place}{failed} ({error.strerror}){way_out}") from error


def require_one_of(value: object, known: Collection[str], what: str) -> None:
    if not isinstance(value, str) or value not in known:
        close = closest(str(value), known)
        choices = ", ".join(map(repr, islice(known, 12))) or "none"
        more = ", …" if len(known) > 12 else ""
        hint = f"Did you mean {close!r}?" if close else f"The choices are: {choices}{more}."
        raise InputError(f"{value!r} is not a known {what}. {hint}")


def closest(text: str, known: Collection[str]) -> str | None:
    """The known word that `text` may be a mistyping of."""
    return next(iter(difflib.get_close_matches(text.lower(), known, 1, 0.7)), None)
