"""What in a database is gcapdb's, as pieces of Cypher. All the rest is the user's, and stays.

A label does not tell, since anyone may have a Region or an Image. The properties that every format
has written do. A Term has none that would, so ours are marked. A tag may also lead to a Term of
the user's, which is then read, but never renamed or deleted.
"""

from dataclasses import fields
from typing import get_args

from gcapdb.store.protocol import ANSWERS, Header, ImageRecord, Origin
from gcapdb.store.records import MARKS, image_fields
from gcapdb.vocabulary import TermRecord

MARK = "{application: 'gcapdb'}"
PUBLISHED = f"SUGGESTED|SIMILAR_TO|RELATED_TO|HAS_FACET {MARK}"


def _names(record: type) -> list[str]:
    return [field.name for field in fields(record)]


PROPERTIES = {
    "Image": [*image_fields(ImageRecord("")), "given", "stamp"],
    "Region": ["id", "modality", "vector", "box", "token"],
    "Term": ["application", "key", *_names(TermRecord)],
    "Facet": ["application", "name", "value"],
    "Attribute": ["application", "name", "number", "text", "position"],
    "Blob": ["id", "clustering", "centre"],
    "Collection": ["application", "scaling", "lease", "expires", "queue", *_names(Header)],
    "Undo": ["number", "entry"],
    "Archived": ["application", "key", "entry"],
}
_WEIGHED = ["weight", "weight_revision"]
_PUBLISHED = ["application", "revision"]
# By label or type, all the properties that gcapdb may write.
WRITTEN = {
    **PROPERTIES,
    "Image": [*PROPERTIES["Image"], "embedding", "embedded"],
    "HAS_TERM": ["origin", *MARKS, *_WEIGHED],
    "HAS_FACET": _PUBLISHED + _WEIGHED,
    "NEAR": ["rank", "distance", *_WEIGHED],
    **dict.fromkeys(("HAS_REGION", "IN_BLOB", "REJECTED", "HAS_ATTRIBUTE", "HAS_UNDO"), _WEIGHED),
    **{kind: [*values, *_PUBLISHED] for kind, values in ANSWERS.items()},
}


def image(n: str) -> str:
    return f"{n}.listed STARTS WITH '{{'"


def region(n: str) -> str:
    return f"({n}.modality IS NOT NULL AND {n}.id =~ '(?s).*#[0-9]+')"


def blob(n: str) -> str:
    return f"{n}.id STARTS WITH toStringOrNull({n}.clustering) + ':'"


def verdict(v: str, t: str) -> str:
    """Whether an edge from our image to a Term counts. One that was made by hand does, unless the
    Term has no name, or a key of the user's own."""
    return f"""({t}.application = 'gcapdb' OR {v}:REJECTED OR {v}.origin IN {list(get_args(Origin))}
        OR ({t}.name IS :: STRING NOT NULL
            AND ({t}.key IS NULL OR {t}.key = toLower(toStringOrNull({t}.name)))))"""


def used(term: str, types: str = "HAS_TERM|REJECTED") -> str:
    return f"""EXISTS {{ (user:Image)-[use:{types}]->({term})
        WHERE {image("user")} AND {verdict("use", term)} }}"""


def term(n: str) -> str:
    """Whether it is in the vocabulary: used, or kept as `TermRecord.kept` says."""
    return f"""(coalesce({n}.key IS NOT NULL AND true IN [{n}.added, {n}.muted, {n}.unmuted], false)
        OR coalesce({n}.application = 'gcapdb'
            AND (coalesce({n}.about, {n}.aliases, {n}.uri) IS NOT NULL
            OR {n}.category = true), false) OR {used(n)})"""


def shared(label: str) -> str:
    """Whether the node `n`, with none of our relationships left, has anything of the user's."""
    return f"""(size(labels(n)) > 1 OR EXISTS {{ (n)--() }}
        OR any(key IN keys(n) WHERE NOT key IN {PROPERTIES[label]}))"""


def removal(label: str, keeping: list[str], relabel: bool = False) -> str:
    """Deletes the node `n`. If it is shared, only our properties go, except those of `keeping`."""
    stripped = [f"n.{name}" for name in PROPERTIES[label] if name not in keeping]
    change = f"REMOVE {', '.join(stripped)}" + f" REMOVE n:{label} SET n:Removed{label}" * relabel
    return f"""WITH n, {shared(label)} AS shared
        FOREACH (_ IN CASE WHEN shared THEN [1] ELSE [] END | {change})
        FOREACH (_ IN CASE WHEN shared THEN [] ELSE [1] END | DELETE n)"""
