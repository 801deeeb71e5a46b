"""How sources and people change the terms on an image."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal

from gcapdb.errors import InputError
from gcapdb.progress import counted, log
from gcapdb.replica.undo_log import State
from gcapdb.store.protocol import REJECTED, ImageRecord, Verdict
from gcapdb.vocabulary import Lexicon, Vocabulary, by_key, find_term, term_key

KEYWORDS = ""  # the source of tags that an image's own file or sidecar gives
WITHDRAWN: Literal["withdrawn"] = "withdrawn"

Decisions = Mapping[tuple[str, str], Verdict | None]  # by image id and term


def states(image: ImageRecord) -> dict[str, State]:
    """By the term's key."""
    withdrawn = (State(name, WITHDRAWN) for name in image.withdrawn)
    known = chain(withdrawn, map(State._make, image.verdicts.items()))
    return {term_key(state.name): state for state in known}


def with_states(image: ImageRecord, changes: Mapping[str, State | None]) -> ImageRecord:
    """None forgets a term. If gcapdb has written it to the sidecar, it is withdrawn instead."""
    written = by_key(image.written)
    verdicts: dict[str, Verdict] = {}
    withdrawn = []
    for key, state in {**states(image), **changes}.items():
        if state is None:
            if key in written:
                withdrawn.append(written[key])
        elif state.verdict == "withdrawn":
            withdrawn.append(state.name)
        else:
            verdicts[state.name] = state.verdict
    return replace(image, verdicts=verdicts, withdrawn=tuple(withdrawn))


def strongest(states: Iterable[State]) -> State:
    """For terms that merge. A tag wins: to reject one name of a thing is not to reject it."""
    order = ("user", "accepted", "file", REJECTED, WITHDRAWN)
    return min(states, key=lambda state: order.index(state.verdict))


def with_decisions(
    image: ImageRecord, others: Iterable[ImageRecord], lexicon: Lexicon
) -> ImageRecord:
    """With what was decided on other files of its picture, where it has no decision of its own."""
    own = {key for key, state in states(image).items() if state.verdict not in ("file", WITHDRAWN)}
    offered = defaultdict(list)
    for name, verdict in (state for other in others for state in states(other).values()):
        if verdict != "file" and (key := lexicon.key(name)) not in own:
            offered[key].append(State(lexicon.record(lexicon.resolve(name)).name, verdict))
    changes = {key: strongest(its) for key, its in offered.items()}
    return following_sources(with_states(image, changes), lexicon)


def with_lists(image: ImageRecord, others: Iterable[ImageRecord]) -> ImageRecord:
    """With the tags and facets that lists gave to other files of its picture."""
    listed, facets = dict(image.listed), image.facets
    for other in others:
        facets = {**other.facets, **facets}
        for source in other.listed.keys() - {KEYWORDS}:
            listed[source] = list(by_key([*listed.get(source, ()), *other.listed[source]]).values())
    return replace(image, listed=listed, facets=facets)


def undecided(image: ImageRecord) -> ImageRecord:
    verdicts = {name: verdict for name, verdict in image.verdicts.items() if verdict == "file"}
    return replace(image, verdicts=verdicts, withdrawn=())


def synced(
    image: ImageRecord,
    source: str,
    tags: Sequence[str],
    lexicon: Lexicon,
    known: Iterable[str] = (),
) -> ImageRecord:
    """The image once `source` says `tags`. What was decided inside gcapdb stands.

    Only a keyword that the source did not have before overrules a rejection or a withdrawal.
    Those that were ignored, or are `known` in another way, do not.
    """
    had = [*image.listed.get(source, ()), *image.ignored.get(source, ()), *known]
    news = lexicon.terms(tags).keys() - lexicon.terms(had).keys()
    image = replace(
        image,
        verdicts={
            name: verdict
            for name, verdict in image.verdicts.items()
            if verdict != REJECTED or term_key(name) not in news
        },
        listed={name: its for name, its in {**image.listed, source: list(tags)}.items() if its},
        withdrawn=tuple(name for name in image.withdrawn if lexicon.key(name) not in news),
        erased=tuple(name for name in image.erased if term_key(name) not in news),
    )
    if source == KEYWORDS and (image.written or image.erased):
        keys = by_key(tags)
        written = tuple(name for name in image.written if term_key(name) in keys)
        # Write-back takes out no tag, so a person deleted these, with the names that they replaced.
        deleted = (lexicon.terms(had).keys() - lexicon.terms(tags)) & by_key(image.tags).keys()
        erased = tuple(
            name
            for name in image.erased
            if term_key(name) not in keys and lexicon.key(name) not in deleted
        )
        image = replace(image, written=written, erased=erased)
    return following_sources(image, lexicon)


def following_sources(image: ImageRecord, lexicon: Lexicon) -> ImageRecord:
    """With the verdict "file" on just those terms that a source gives and nobody decided on."""
    given, erased = lexicon.terms(chain(*image.listed.values())), lexicon.terms(image.erased)
    verdicts = {
        name: verdict
        for name, verdict in image.verdicts.items()
        if verdict != "file" or term_key(name) in given or term_key(name) in erased
    }
    decided = set(map(term_key, verdicts))
    withdrawn = tuple(name for name in image.withdrawn if lexicon.key(name) not in decided)
    for key in sorted(given.keys() - decided - lexicon.terms(withdrawn).keys()):
        verdicts[given[key]] = "file"
    return replace(image, verdicts=verdicts, withdrawn=withdrawn)


def tags_on(
    images: Sequence[ImageRecord], terms: Sequence[str], vocabulary: Vocabulary
) -> list[tuple[str, str]]:
    """The id and the tag, wherever one of these images has a tag that a term spells."""
    names = by_key(sorted({tag for image in images for tag in image.tags}))
    keys, wanted = list(names), set()
    for term in terms:
        try:
            wanted.add(keys[find_term(term, keys, vocabulary)])
        except InputError as error:
            has = ", ".join(map(repr, list(names.values())[:30])) or "none"
            if len(images) > 1:
                whose = f"these {counted(len(images))}; their"
            else:
                whose = f"{images[0].id!r}; its"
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
