"""How sources and people change the terms on an image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gcapdb.errors import InputError, require_one_of
from gcapdb.progress import counted, log
from gcapdb.replica.lookup import not_stored, records
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import writing
from gcapdb.store.protocol import REJECTED, ImageRecord, Verdict
from gcapdb.vocabulary import by_key, check_tag_count, clean_term, find_term, term_key

KEYWORDS = ""  # the source of tags that an image's own file or sidecar gives
VERDICTS = ("user", "accepted", "rejected", "file")

Decisions = Mapping[tuple[str, str], Verdict | None]  # by image id and term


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


def decide(replica: Replica, decisions: Decisions) -> Decisions:
    """Stores the verdicts, all or none. Returns the earlier ones, which would undo them."""
    by_image: dict[str, dict[str, Verdict | None]] = {}
    for (id_, term), verdict in decisions.items():
        if verdict is not None:
            require_one_of(verdict, VERDICTS, "verdict")
        by_image.setdefault(id_, {})[clean_term(term)] = verdict
    with writing(replica) as writer:
        old = records(replica, by_image)
        if gone := by_image.keys() - old.keys():
            raise not_stored(min(gone))
        new = [_decided(old[id_], terms) for id_, terms in by_image.items()]
        for image in new:
            check_tag_count(len(image.tags))
        writer.put([image for image in new if image != old[image.id]])
    return {(id_, term): _verdict_on(old[id_], term) for id_, term in decisions}


def tags_on(images: Sequence[ImageRecord], terms: Sequence[str]) -> list[tuple[str, str]]:
    """The id and the tag, wherever one of these images has a tag that a term spells."""
    names = by_key(sorted({tag for image in images for tag in image.tags}))
    keys, wanted = list(names), set()
    for term in terms:
        try:
            wanted.add(keys[find_term(term, keys)])
        except InputError as error:
            has = ", ".join(map(repr, list(names.values())[:30])) or "none"
            whose = (
                f"these {counted(len(images))}; their" if images[1:] else f"{images[0].id!r}; its"
            )
            raise InputError(f"{term!r} is not one tag of {whose} tags are: {has}") from error
    return [(image.id, tag) for image in images for tag in image.tags if term_key(tag) in wanted]


def lacking(images: Sequence[ImageRecord], names: Sequence[str]) -> list[tuple[str, str]]:
    """The id and the term, wherever one of these images lacks it. Some image must lack each."""
    pairs = []
    for name in names:
        ids = [image.id for image in images if name not in image.tags]
        if not ids:
            whom = f"all {counted(len(images))}" if images[1:] else repr(images[0].id)
            raise InputError(f"{name!r} is a tag of {whom} already; untag takes it off")
        if tagged := len(images) - len(ids):
            log.warning(f"{name!r} stays a tag of {counted(tagged)}; untag takes it off.")
        pairs += [(id_, name) for id_ in ids]
    return pairs


def _verdict_on(image: ImageRecord, term: str) -> Verdict | None:
    key = term_key(term)
    return next((v for name, v in image.verdicts.items() if term_key(name) == key), None)


def _decided(image: ImageRecord, decisions: Mapping[str, Verdict | None]) -> ImageRecord:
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
