"""JSON objects, one for each image -> items. Hugging Face's metadata.jsonl is such a list."""

import json
from collections.abc import Iterator
from pathlib import Path

from gcapdb.errors import InputError
from gcapdb.items import Item, Problem
from gcapdb.sources.files import Locator
from gcapdb.sources.options import ReadOptions
from gcapdb.sources.tags import clean_tags
from gcapdb.sources.text import read_lines
from gcapdb.sources.vectors import read_regions


def read_json(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    locator = Locator(path)
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        place = f"{path}, line {number}"
        try:
            row = json.loads(line)
            tags = clean_tags(row.get("tags", ()), options.ignore)
            if "regions" in row:
                yield Item(place, tags, id=row["image"], regions=read_regions(row["regions"]))
            else:
                yield Item(place, tags, locator.locate(row["image"]))
        except (InputError, ValueError) as error:
            yield Problem(place, str(error))
