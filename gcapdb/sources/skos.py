"""A SKOS thesaurus, in Turtle, N-Triples or RDF/XML -> a term for each concept.

A term is named by its path from a top concept. Its label, its other labels, and its paths through
any other broader concepts are its aliases.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lxml import etree
from rdflib import OWL, RDF, SKOS, Graph, Literal, Namespace, URIRef

from gcapdb.errors import InputError, require_one_of
from gcapdb.limits import TERM_CHARACTERS
from gcapdb.progress import counted, log
from gcapdb.vocabulary import LEVEL, TermRecord, by_key, clean_about, clean_term, storable, term_key

_XL = Namespace("http://www.w3.org/2008/05/skos-xl#")
MOST_SUGGESTED = 300  # concepts. The text model takes 0.13 s to read each name

Texts = dict[Any, list[tuple[str, str]]]  # by node, each with its language before it


def read_skos(path: Path, text: str, language: str | None) -> list[TermRecord]:
    """In a small thesaurus the narrowest concepts are `added`, and so suggested by their names."""
    graph = _parsed(path, text)
    preferred, others = _texts(graph, "prefLabel"), _texts(graph, "altLabel", "hiddenLabel")
    notes, definitions = _texts(graph, "scopeNote"), _texts(graph, "definition")
    language = _language(preferred, language)

    def spoken(texts: Iterable[tuple[str, str]]) -> list[str]:
        """Those in the language, or in none. A variant such as en-GB comes after it."""
        fit = [x for x in texts if x[0].partition("-")[0] in (language.partition("-")[0], "")]
        return [text for _, text in sorted(fit, key=lambda x: (x[0] != language, not x[0]))]

    concepts = {*graph.subjects(RDF.type, SKOS.Concept), *preferred}
    concepts -= {*graph.subjects(OWL.deprecated, Literal(True))}
    for kind in SKOS.ConceptScheme, SKOS.Collection, SKOS.OrderedCollection:
        concepts -= {*graph.subjects(RDF.type, kind)}
    usable = sorted(x for x in concepts if isinstance(x, URIRef) and preferred[x])
    if not usable:
        raise InputError("has no SKOS concept with a URI and a prefLabel")
    if lost := len(concepts) - len(usable):
        log.warning(f"{path}: left out {counted(lost, 'concept')} with no URI or no prefLabel.")
    if foreign := sum(not spoken(preferred[concept]) for concept in usable):
        log.warning(f"{path}: {counted(foreign, 'label')} could not be had in {language!r}.")
    if not (is_small := len(usable) <= MOST_SUGGESTED):
        log.warning(f"{path}: a concept is suggested once an image has it, or you add it.")

    labels = {}
    for concept in usable:
        _, fallback = min(preferred[concept], key=lambda its: its[0][:2] != "en")
        labels[concept] = [*spoken(preferred[concept]), fallback][0].replace(LEVEL, "/")
    parents: dict[Any, set[Any]] = {concept: set() for concept in labels}
    for child, parent in graph.subject_objects(SKOS.broader | ~SKOS.narrower):
        if child != parent and child in labels and parent in labels:
            parents[child].add(parent)
    names, taken = dict(_names(labels, parents)), by_key(labels.values())
    broader, records = set().union(*parents.values()), []
    for concept, label in labels.items():
        synonyms = spoken(preferred[concept] + others[concept])
        paths = [names[parent] + LEVEL + label for parent in sorted(parents[concept])]
        aliases = by_key([label, *(x for x in synonyms if term_key(x) not in taken), *paths])
        aliases.pop(term_key(names[concept]), None)
        note = [*spoken(notes[concept]), *spoken(definitions[concept]), ""][0]
        record = TermRecord(
            names[concept],
            added=is_small and concept not in broader,
            about=clean_about(note[:TERM_CHARACTERS]),
            aliases=tuple(clean_term(x) for x in aliases.values() if len(x) <= TERM_CHARACTERS),
            uri=storable(str(concept), "URI"),
        )
        records.append(record)
    return records


def _parsed(path: Path, text: str) -> Graph:
    """These two parsers fetch nothing. That of JSON-LD would, for any context that a file names."""
    if re.match(r"\s*(\[\s*)?\{", text):
        raise InputError("JSON-LD is not read. Save the thesaurus as Turtle or RDF/XML.")
    is_xml = re.match(r"\s*<([?!]|[\w:]+\s)", text)
    try:
        # lxml bounds what entities may expand to. rdflib would take minutes over a few lines.
        data = etree.tostring(etree.fromstring(path.read_bytes())) if is_xml else text
        syntax = "xml" if is_xml else "turtle"
        return Graph("SimpleMemory").parse(data=data, format=syntax, publicID=path.as_uri())
    except Exception as error:  # rdflib reports damage in every way
        cause = " ".join(str(error).partition(" at ^")[0].split())
        raise InputError(f"is not valid {'RDF/XML' if is_xml else 'Turtle'} ({cause})") from error


def _texts(graph: Graph, *properties: str) -> Texts:
    found: Texts = defaultdict(list)
    for name in properties:
        ways = SKOS[name] | _XL[name] / _XL.literalForm | SKOS[name] / RDF.value
        for node, value in sorted(graph.subject_objects(ways), key=lambda pair: str(pair[1])):
            if isinstance(value, Literal) and (words := value.split()):
                found[node].append(((value.language or "").lower(), " ".join(words)))
    return found


def _language(labels: Texts, chosen: str | None) -> str:
    """By default that of the most labels, and of equals English."""
    counts = Counter(tag.partition("-")[0] for its in labels.values() for tag, _ in its if tag)
    if chosen is None:
        return min(counts, key=lambda tag: (-counts[tag], tag != "en", tag), default="")
    if counts:
        require_one_of(chosen.lower().partition("-")[0], sorted(counts), "language of its labels")
    return chosen.lower()


def _names(labels: Mapping[Any, str], parents: Mapping[Any, set[Any]]) -> Iterator[tuple[Any, str]]:
    """Each concept's shortest path from the first top concept above it. A cycle gets a top too."""
    children, placed, taken = defaultdict(list), set(), set()
    for concept in labels:
        for parent in parents[concept] or [None]:
            children[parent].append(concept)
    namesakes = Counter((up, term_key(labels[x])) for up, its in children.items() for x in its)
    for top in *children[None], *labels:
        queue: list[tuple[Any, Any, str]] = [(top, None, "")]
        for concept, parent, above in (each for each in queue if each[0] not in placed):
            name = (above if len(above) < TERM_CHARACTERS / 2 else "") + labels[concept]
            if namesakes[parent, term_key(labels[concept])] > 1:
                name += f" ({re.split('[/#:]', concept.rstrip('/'))[-1]})"
            name = clean_term(f"{name} ({concept})" if term_key(name) in taken else name)
            placed.add(concept)
            taken.add(term_key(name))
            queue += [(child, concept, name + LEVEL) for child in children[concept]]
            yield concept, name
