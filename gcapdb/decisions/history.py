"""The history of an image's tags: who gave each term, and what its files held.

A record keeps three things apart.

- *Decisions* are made in gcapdb: every verdict but "file", and `withdrawn`. Each has its time.
  An *unreviewed* tag is a decision too, but any word from a person or a source replaces it.
- *Sources* give terms, each in its own spelling: `listed`. The image's files are one source.
- *Files* hold keywords: `keywords` has what people put there, and what they hold after our writing.

These hold after every commit.

1. A term has the verdict "file" just if a source gives it, by any alias, and nobody has decided on
   it. So `undo` restores decisions and aliases, and all else follows.
2. Nothing that gcapdb wrote counts as given, and a keyword that it erased still does. So writing
   to the files changes no tag.
3. The later word wins. A source that newly gives a term overrules a decision against it, and a
   person who deletes a keyword that gcapdb wrote rejects its term.
4. A file loses only what gcapdb put there, or what a person has since decided against or renamed.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

from gcapdb.images import Attributes, attributes_of, by_kind, filled
from gcapdb.replica.undo_log import State
from gcapdb.store.protocol import KEYWORDS, REJECTED, REVIEW, ImageRecord
from gcapdb.vocabulary import Lexicon, by_key, term_key

WITHDRAWN: Literal["withdrawn"] = "withdrawn"
AGAINST = (REJECTED, WITHDRAWN)


def states(image: ImageRecord) -> dict[str, State]:
    """By the term's key."""
    known: list[tuple[str, Any]] = [(name, WITHDRAWN) for name in image.withdrawn]
    known += [*image.verdicts.items(), *[(REVIEW, image.review)] * bool(image.review)]
    unreviewed = image.unreviewed
    return {
        (key := term_key(name)): State(name, said, image.decided.get(key, 0), unreviewed.get(name))
        for name, said in known
    }


def with_states(image: ImageRecord, changes: Mapping[str, State | None]) -> ImageRecord:
    """None forgets a term."""
    new = {key: state for key, state in {**states(image), **changes}.items() if state}
    said: dict[str, Any] = {state.name: state.verdict for state in new.values()}
    return replace(
        image,
        review=said.pop(REVIEW, None),
        verdicts={name: verdict for name, verdict in said.items() if verdict != WITHDRAWN},
        withdrawn=[name for name, verdict in said.items() if verdict == WITHDRAWN],
        decided={key: state.time for key, state in new.items() if state.time},
        confidences={key: x.confidence for key, x in new.items() if x.confidence is not None},
    )


def following_sources(image: ImageRecord, lexicon: Lexicon) -> ImageRecord:
    """Restores the first invariant."""
    known, given = states(image), lexicon.terms(chain(*image.listed.values()))
    seen = (state for state in known.values() if state.confidence is None)
    decided = {lexicon.key(state.name) for state in seen if state.verdict != "file"}
    sourced = {key for key, state in known.items() if state.verdict == "file"}
    changes: dict[str, State | None] = dict.fromkeys(sourced - given.keys())
    for key in sorted(given.keys() - decided - sourced):
        changes[key] = State(given[key], "file")
    return with_states(image, changes) if changes else image


def with_source(
    image: ImageRecord, source: str, tags: Sequence[str], news: Iterable[str], lexicon: Lexicon
) -> ImageRecord:
    """The image once `source` gives `tags`. Of those, it has not given the `news` before."""
    listed = {name: its for name, its in {**image.listed, source: list(tags)}.items() if its}
    image, known, now = replace(image, listed=listed), states(image), time.time_ns()
    if new := lexicon.terms(news):
        against = (key for key, state in known.items() if state.verdict in AGAINST)
        changes: dict[str, State | None] = {key: None for key in against if lexicon.key(key) in new}
        for key, name in new.items():
            if key in changes or key not in known:
                changes[key] = State(name, "file", now)
        image = with_states(image, changes)
    return following_sources(image, lexicon)


def with_list(
    image: ImageRecord,
    source: str,
    tags: Sequence[str],
    ignored: Sequence[str],
    lexicon: Lexicon,
    *,
    is_new: bool,
) -> ImageRecord:
    """A tag is no news if the image `is_new`, nor because a pattern has ceased to hide it."""
    had = lexicon.terms([*image.listed.get(source, ()), *image.ignored.get(source, ())])
    news = [] if is_new else [tag for tag in tags if lexicon.key(tag) not in had]
    hidden = {name: its for name, its in {**image.ignored, source: list(ignored)}.items() if its}
    return with_source(replace(image, ignored=hidden), source, tags, news, lexicon)


def with_attributes(
    image: ImageRecord, given: Attributes, in_file: Attributes | None = None
) -> ImageRecord:
    """With those that a row has `given`, and those `in_file` if it was read. A row's win.

    An attribute that neither speaks of stays.
    """
    stored, given = attributes_of(image), filled(image.given_attributes | given)
    own = {key: value for key, value in stored.items() if key not in image.given_attributes}
    names, read = {name for _, name in given}, own if in_file is None else in_file
    own = {key: value for key, value in read.items() if key[1] not in names}
    unread = in_file is None and image.from_file is None
    from_file = None if unread else sorted(name for _, name in own)
    return replace(image, **by_kind(own | given), from_file=from_file)


def strongest(states: Iterable[State]) -> State:
    """For terms that merge. A tag wins: to reject one name of a thing is not to reject it."""
    order = ("user", "accepted", "file", REJECTED, WITHDRAWN, "reviewed", "begun")
    return min(states, key=lambda x: (x.confidence is not None, order.index(x.verdict)))


def inheriting(image: ImageRecord, others: Sequence[ImageRecord], lexicon: Lexicon) -> ImageRecord:
    """With what lists gave to other files of its picture, and with the decisions on them.

    Its own decisions stand. Of the others, the latest does.
    """
    listed, given, offered = dict(image.listed), image.given_attributes, defaultdict(list)
    own = {key for key, state in states(image).items() if state.verdict not in ("file", WITHDRAWN)}
    for other in others:
        given = other.given_attributes | given
        for source in other.listed.keys() - {KEYWORDS}:
            listed[source] = list(by_key([*listed.get(source, ()), *other.listed[source]]).values())
        for state in states(other).values():
            if state.verdict != "file" and (key := lexicon.key(state.name)) not in own:
                offered[key].append(state._replace(name=lexicon.term(state.name)))
    changes = {key: latest([strongest(its), *its]) for key, its in offered.items()}
    image = with_attributes(replace(image, listed=listed), given)
    return following_sources(with_states(image, changes), lexicon)


def undecided(image: ImageRecord) -> ImageRecord:
    return with_states(image, dict.fromkeys(states(image)))


def latest(states: Iterable[State]) -> State:
    """Of a person's decisions, if there are any."""
    return max(states, key=lambda state: (state.confidence is None, state.time))
