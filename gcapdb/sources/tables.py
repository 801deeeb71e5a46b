"""Tables of images and their tags -> items."""

import csv
from collections.abc import Iterator
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.items import Item, Problem
from gcapdb.sources.files import Locator
from gcapdb.sources.options import ReadOptions
from gcapdb.sources.rows import blob_regions
from gcapdb.sources.tags import clean_tags
from gcapdb.sources.text import read_lines


def read_table(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    locator = Locator(path)
    rows = csv.DictReader(read_lines(path, options.encoding), restval="")
    for number, row in enumerate(rows, 1):
        place = f"{path}, line {rows.line_num}"
        try:
            tags = clean_tags(row.get("tags", "").split(";"), options.ignore)
            if "blobs" in row:
                regions = blob_regions(row["blobs"].replace(";", " ").split())
                yield Item(place, tags, id=f"{path.name}:{number}", regions=regions)
            else:
                yield Item(place, tags, locator.locate(row.get("image", "")))
        except InputError as error:
            yield Problem(place, str(error))
