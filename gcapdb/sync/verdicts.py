"""How sources and people change the terms on an image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gcapdb.store.protocol import REJECTED, ImageRecord, Verdict
from gcapdb.vocabulary import term_key

KEYWORDS = ""  # the source of tags that an image's own file or sidecar gives


def synced(image: ImageRecord, source: str, tags: Sequence[str]) -> ImageRecord:
    """The image once `source` says `tags`. What was decided inside gcapdb stands.

    Only a keyword that the source did not have before overrules a rejection.
    """
    before = {term_key(tag) for tag in image.listed.get(source, ())}
    news = {term_key(tag) for tag in tags} - before
    listed = {name: its for name, its in {**image.listed, source: list(tags)}.items() if its}
    given = {term_key(tag): tag for its in listed.values() for tag in its}
    verdicts = {
        name: verdict
        for name, verdict in image.verdicts.items()
        if (verdict != "file" or term_key(name) in given)
        and (verdict != REJECTED or term_key(name) not in news)
    }
    for key in given.keys() - set(map(term_key, verdicts)):
        verdicts[given[key]] = "file"
    return replace(image, verdicts=verdicts, listed=listed)


def verdict_on(image: ImageRecord, term: str) -> Verdict | None:
    key = term_key(term)
    return next((v for name, v in image.verdicts.items() if term_key(name) == key), None)


def decided(image: ImageRecord, decisions: Mapping[str, Verdict | None]) -> ImageRecord:
    """The image with these verdicts on terms; None forgets the term."""
    by_key = {
        term_key(name): (name, v) for name, v in [*image.verdicts.items(), *decisions.items()]
    }
    return replace(image, verdicts={name: v for name, v in by_key.values() if v is not None})


def from_keywords_only(image: ImageRecord, tag: str) -> bool:
    """Whether no list and no person gave this tag, but only the image's own file or sidecar."""
    lists = (its for source, its in image.listed.items() if source != KEYWORDS)
    return image.verdicts[tag] == "file" and all(
        term_key(tag) not in map(term_key, its) for its in lists
    )
