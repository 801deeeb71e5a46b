"""What a user can say about a source when gcapdb cannot tell by itself."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ReadOptions:
    """Each field but `keywords` is the command-line flag of the same name."""

    image_column: str | None = None
    tags_column: str | None = None
    separator: str | None = None  # between the tags of one cell
    encoding: str | None = None
    ignore: tuple[str, ...] = ()  # glob patterns of tags to drop
    labels: Path | None = None  # Mulan's XML list of an ARFF file's labels
    sheet: str | None = None
    keywords: bool = True  # False leaves image files' keywords unread
