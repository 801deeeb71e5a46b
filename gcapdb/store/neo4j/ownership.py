"""What in a database is gcapdb's, as pieces of Cypher. All the rest is the user's, and stays.

A label does not tell, since anyone may have a Region or a Term. The properties that every format
has written do.
"""

from dataclasses import fields

from gcapdb.store.protocol import FileFacts, Header
from gcapdb.vocabulary import TermRecord

MARK = "{application: 'gcapdb'}"
PUBLISHED = f"SUGGESTED|SIMILAR_TO|RELATED_TO|HAS_FACET {MARK}"


def _names(record: type) -> list[str]:
    return [field.name for field in fields(record)]


PROPERTIES = {
    "Image": [
        *("id", "listed", "written", "erased", "withdrawn", "serial", "seen", "ignored"),
        *("given", "pair", "stamp", *_names(FileFacts)),
    ],
    "Region": ["id", "modality", "vector", "box", "token"],
    "Term": ["key", *_names(TermRecord)],
    "Facet": ["application", "name", "value"],
    "Blob": ["id", "clustering", "centre"],
    "Collection": ["application", "scaling", "lease", "expires", "queue", *_names(Header)],
    "Undo": ["number", "entry"],
    "Archived": ["application", "key", "entry"],
}
# With the properties that they have before `publish` gives them a weight.
RELATIONSHIPS = {
    "HAS_TERM": ["origin"],
    "REJECTED": [],
    "HAS_FACET": [],
    "HAS_REGION": [],
    "NEAR": ["rank", "distance"],
    "IN_BLOB": [],
    "HAS_UNDO": [],
}


def image(n: str) -> str:
    return f"{n}.listed STARTS WITH '{{'"


def region(n: str) -> str:
    return f"({n}.id CONTAINS '#' AND {n}.modality IS NOT NULL)"


def blob(n: str) -> str:
    return f"{n}.id STARTS WITH toStringOrNull({n}.clustering) + ':'"


def used(term: str, types: str = "HAS_TERM|REJECTED") -> str:
    return f"EXISTS {{ (user:Image)-[:{types}]->({term}) WHERE {image('user')} }}"


def kept(n: str) -> str:
    """As `TermRecord.kept`."""
    return f"""({n}.key IS NOT NULL AND ({n}.about IS NOT NULL OR {n}.aliases IS NOT NULL
        OR coalesce(true IN [{n}.added, {n}.muted, {n}.unmuted, {n}.category], false)))"""


def term(n: str) -> str:
    return f"({kept(n)} OR {used(n)})"


# For each label, whether the node `n` that has it is ours.
NODES = {
    "Image": image("n"),
    "Region": region("n"),
    "Term": term("n"),
    "Blob": blob("n"),
    "Undo": f"EXISTS {{ (:Collection {MARK})-[:HAS_UNDO]->(n) }}",
    **dict.fromkeys(("Facet", "Collection", "Archived"), "n.application = 'gcapdb'"),
}


def annotated(label: str, *others: str) -> str:
    """Whether the user has given our node `n` a label or a property."""
    own = [*PROPERTIES[label], *others]
    return f"(size(labels(n)) > 1 OR any(key IN keys(n) WHERE NOT key IN {own}))"


def shared(label: str) -> str:
    """Whether the node `n`, with none of our relationships left, has anything of the user's."""
    return f"({annotated(label)} OR EXISTS {{ (n)--() }})"


def removal(label: str, keeping: list[str], relabel: bool = False) -> str:
    """Deletes the node `n`. If it is shared, only our properties go, except those of `keeping`."""
    stripped = [f"n.{name}" for name in PROPERTIES[label] if name not in keeping]
    change = f"REMOVE {', '.join(stripped)}" + f" REMOVE n:{label} SET n:Removed{label}" * relabel
    return f"""WITH n, {shared(label)} AS shared
        FOREACH (_ IN CASE WHEN shared THEN [1] ELSE [] END | {change})
        FOREACH (_ IN CASE WHEN shared THEN [] ELSE [1] END | DELETE n)"""
