"""Terms that may be one: by their spelling, and by their meaning to the text model."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np

from gcapdb.errors import GcapError
from gcapdb.graph.corpus import Corpus, sample
from gcapdb.graph.details import unaccented
from gcapdb.graph.names import Embed, subject
from gcapdb.progress import log
from gcapdb.vocabulary import leaf, path_name, term_key

SAME_MEANING = 0.72  # a cosine, chosen on 38 model-labelled pairs of terms
SUPPORT = 0.5  # a cosine of names or photos, which 'grass' and 'glass' are far below
SHORTEST_WORD = 4  # in a shorter one, a slip nearly always gives another word

Words = tuple[str, ...]
Pairs = Iterator[tuple[int, int]]


@dataclass(frozen=True)
class Duplicate:
    """A proposal to rename `term` to `into`."""

    term: str
    into: str
    reason: str  # "spelling", "hierarchy", "plural", "slip" or "meaning"


def duplicates(corpus: Corpus, embed: Embed | None) -> list[Duplicate]:
    """Each pair once. The term to keep is one in a hierarchy, or else the commoner."""
    names, keys, count = corpus.terms, corpus.keys, corpus.all_tags.counts.tolist()
    words, meanings = list(map(_words, names)), _meanings(corpus, embed)
    leaves = [_words(leaf(path_name(name))) for name in names]
    flat = [whole == last for whole, last in zip(words, leaves)]

    def related(a: int, b: int) -> bool:
        """'Places|Paris' is not 'People|Paris', but 'Paris' may be either."""
        return flat[a] or flat[b] or words[a][: -len(leaves[a])] == words[b][: -len(leaves[b])]

    def slip(a: int, b: int) -> bool:
        # Two short words that are both in use, like 'horse' and 'house', are both meant.
        if not _is_slip(leaves[a], leaves[b], 7 if min(count[a], count[b]) > 2 else 5):
            return False
        views = (meanings.get(a), meanings.get(b)), (_look(corpus, a), _look(corpus, b))
        cosines = [x @ y for x, y in views if x is not None and y is not None]
        return max(cosines, default=1) >= SUPPORT

    def meant(a: int, b: int) -> bool:
        """Whoever gave one photo both 'yacht' and 'boat' meant both."""
        return bool(np.isin(corpus.images_with(a), corpus.images_with(b)).any())

    found = {
        "spelling": _sharing(words, lambda its: ["".join(its)]),
        "hierarchy": (p for p in _sharing(leaves, lambda its: ["".join(its)]) if related(*p)),
        "plural": (p for p in _sharing(leaves, _singulars) if related(*p)),
        "slip": (p for p in _sharing(leaves, _shortenings) if related(*p) and slip(*p)),
        "meaning": (p for p in _close(meanings) if related(*p) and not meant(*p)),
    }
    numbers = [re.findall(r"\d+", " ".join(last)) for last in leaves]
    unlike = {key: (its.unlike or "").splitlines() for key, its in corpus.vocabulary.items()}
    proposals: dict[tuple[int, int], Duplicate] = {}
    for reason, pairs in found.items():
        for a, b in pairs:
            apart = any(keys[x] in unlike.get(keys[y], ()) for x, y in ((a, b), (b, a)))
            if numbers[a] == numbers[b] and not apart and (a, b) not in proposals:
                into, term = sorted((a, b), key=lambda t: (flat[t], -count[t], len(names[t])))
                proposals[a, b] = Duplicate(names[term], names[into], reason)
    return sorted(proposals.values(), key=lambda each: (term_key(each.into), term_key(each.term)))


def namesake(name: str, others: Iterable[str]) -> str | None:
    """The first of `others` that is `name` but for its punctuation, or the levels above one."""
    whole, last = _words(name), _words(leaf(name))
    return next((o for o in others if _words(o) in (whole, last) or _words(leaf(o)) == whole), None)


def one_slip_from(name: str, others: Iterable[str]) -> str | None:
    """The first of `others` that `name` may be a mistyping of, in full or in its last part."""
    typed = _words(name)
    for other in sorted(others):
        for meant in _words(other), _words(leaf(other)):
            if _is_slip(typed, meant, SHORTEST_WORD):
                return other
    return None


def _words(name: str) -> Words:
    text = re.sub("['’]", "", unaccented(name))
    return tuple(re.findall(r"[^\s_\-–./|:,]+", text)) or (name,)


def _sharing(terms: Sequence[Words], forms: Callable[[Words], Iterable[Hashable]]) -> Pairs:
    """The pairs that have a form in common, found without comparing each with each."""
    groups = defaultdict(list)
    for number, words in enumerate(terms):
        for form in set(forms(words)):
            groups[form].append(number)
    return chain.from_iterable(combinations(group, 2) for group in groups.values())


def _singulars(words: Words) -> Iterator[str]:
    """By the rules of English, and with the word itself."""
    yield (text := "".join(words))
    if len(words[-1]) >= SHORTEST_WORD:
        for plural, singular in ("(?<!s)s", ""), ("(?<=[sxzho])es", ""), ("ies", "y"), ("ves", "f"):
            yield re.sub(f"{plural}$", singular, text)


def _shortenings(words: Words) -> Iterator[str]:
    """Two texts that are one slip apart have one of these in common."""
    yield (text := " ".join(words))
    yield from (text[:n] + text[n + 1 :] for n in range(len(text)) if text[n].isalpha())


def _is_slip(one: Words, other: Words, shortest_changed: int) -> bool:
    """Whether one word has a letter more, two swapped or, if it is long enough, one changed."""
    differing = [(a, b) for a, b in zip(one, other) if a != b]
    if len(one) != len(other) or len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    if len(long) < SHORTEST_WORD or re.findall(r"\d+", short) != re.findall(r"\d+", long):
        return False
    at = next((n for n, (a, b) in enumerate(zip(short, long)) if a != b), len(short))
    if len(short) < len(long):
        return short[at:] == long[at + 1 :] and len(long) >= min(shortest_changed, 5)
    swapped = short[at : at + 2] == long[at : at + 2][::-1] and short[at + 2 :] == long[at + 2 :]
    return swapped or (short[at + 1 :] == long[at + 1 :] and len(long) >= shortest_changed)


def _look(corpus: Corpus, term: int) -> np.ndarray | None:
    """The direction of its images' mean vector. The vectors are centred."""
    layer, images = corpus.layers.get(corpus.modality() or ""), corpus.labels.by_value[[term]]
    if layer is None or not len(rows := layer.rows_of(sample(images.indices, 100))):
        return None
    return (mean := layer.take(rows).means().mean(axis=0)) / (np.linalg.norm(mean) or 1)


def _meanings(corpus: Corpus, embed: Embed | None) -> dict[int, np.ndarray]:
    """Of the learned terms only: to the model, one person's name or event is like another."""
    terms = np.flatnonzero(corpus.learned).tolist()
    try:
        if embed and len(terms) > 1:
            return dict(zip(terms, embed([subject(corpus, term) for term in terms])))
    except GcapError as error:
        log.warning(f"Terms are compared by their spelling alone: {error}")
    return {}


def _close(meanings: dict[int, np.ndarray]) -> Pairs:
    terms, vectors = np.array(list(meanings)), np.array(list(meanings.values()))
    for at, term in enumerate(meanings):
        close = terms[at + 1 :][vectors[at + 1 :] @ vectors[at] >= SAME_MEANING]
        yield from ((term, other) for other in close.tolist())
