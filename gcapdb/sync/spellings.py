"""Keeping decisions with their terms when a file's keywords are read in another spelling.

An odd spelling, such as 'Trip | Rome', is read from a file as the plain 'Trip|Rome'. It is among
an image's stored keywords if an earlier release read it, or if it was typed and then written back.
"""

from collections.abc import Iterable, Set
from dataclasses import replace

from gcapdb.batches import batches
from gcapdb.images import Item
from gcapdb.replica.writer import IMAGES_PER_COMMIT
from gcapdb.store.protocol import REJECTED, ImageRecord, Verdict
from gcapdb.sync.session import Session
from gcapdb.sync.verdicts import KEYWORDS
from gcapdb.vocabulary import by_key, leaf, path_key, path_name, term_key

_STRENGTH = ("user", "accepted", "rejected", "file")


class Respeller:
    """Gives a term its plain spelling on every image, once one image's keywords call for it.

    The others need it too: there it may have been accepted or rejected as a suggestion.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._odd: set[str] = set()  # the keys that were respelt
        self._listed: set[str] = set()  # those that some list gives, and that so remain terms

    def __call__(self, image: ImageRecord) -> ImageRecord:
        return self._respelt(image) if self._odd else image

    def see(self, images: Iterable[ImageRecord]) -> None:
        """Respells the whole collection if one of these calls for it. No lock may be held."""
        if not any(_odd_keywords(image) - self._odd for image in images):
            return
        store = self._session.store
        for image in store.images():
            self._odd |= _odd_keywords(image)
            self._listed |= _from_lists(image)
        # Images with the keyword go last, so that a second run finishes an interrupted one.
        due = sorted((bool(_odd_keywords(i)), i.id) for i in store.images() if self(i) != i)
        for ids in batches((id_ for _, id_ in due), IMAGES_PER_COMMIT):
            with self._session.writing() as writer:
                writer.put([new for image in store.images(ids) if (new := self(image)) != image])

    def _respelt(self, image: ImageRecord) -> ImageRecord:
        odd = self._odd - _from_lists(image)
        moving = {name: v for name, v in image.verdicts.items() if term_key(name) in odd}
        verdicts = {
            name: verdict
            for name, verdict in image.verdicts.items()
            if name not in moving or (verdict == REJECTED and term_key(name) in self._listed)
        }
        for name in sorted(moving, key=lambda name: _STRENGTH.index(moving[name])):
            plain = by_key(verdicts).get(path_key(name), path_name(name))
            if _gives_way(verdicts.get(plain), moving[name]):
                verdicts[plain] = moving[name]
        listed = dict(image.listed)
        if KEYWORDS in listed:
            names = (path_name(tag) if term_key(tag) in odd else tag for tag in listed[KEYWORDS])
            listed[KEYWORDS] = list(by_key(names).values())
        return replace(image, verdicts=verdicts, listed=listed)


def _gives_way(plain: Verdict | None, odd: Verdict) -> bool:
    """To reject one spelling of a keyword that the image had in two was not to reject both."""
    return plain is None or (plain == "file" and odd != REJECTED)


def _odd_keywords(image: ImageRecord) -> set[str]:
    odd = {term_key(tag) for tag in image.listed.get(KEYWORDS, ()) if path_name(tag) != tag}
    return odd and odd - _from_lists(image)


def _from_lists(image: ImageRecord) -> Set[str]:
    lists = (tags for source, tags in image.listed.items() if source != KEYWORDS)
    return {term_key(tag) for tags in lists for tag in tags}


def as_stored(item: Item, image: ImageRecord) -> Item:
    """A file's keywords and faces, under the names that its record has for them.

    Those are a list's odd spelling that was written back, and 'People|Ada' for a face named Ada.
    """
    keywords = image.listed.get(KEYWORDS, ())
    names = {path_key(tag): tag for tag in keywords if path_name(tag) != tag}
    if item.people:
        decided = [term for term, verdict in image.verdicts.items() if verdict != "file"]
        leaves = {term_key(leaf(term)): term for term in decided}
        faces = by_key(item.people).keys() - by_key(image.verdicts).keys()
        names |= {key: leaves[key] for key in faces & leaves.keys()}
    if not names:
        return item

    def renamed(tags: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(by_key(names.get(term_key(tag), tag) for tag in tags).values())

    return replace(item, tags=renamed(item.tags), people=renamed(item.people))


def to_remove(image: ImageRecord) -> list[str]:
    """The rejected terms that a sidecar should lose: not one spelling of a tag that stays."""
    staying = {path_key(t) for t in image.tags if image.verdicts[t] != "file" or path_name(t) == t}
    return [term for term in image.rejected if path_key(term) not in staying]
