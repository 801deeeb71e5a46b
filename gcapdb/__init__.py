"""gcapdb tags images in their owner's own vocabulary. Start with `gcapdb.open`."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from gcapdb.errors import GcapError, InputError, StoreError

if TYPE_CHECKING:
    from neo4j import Driver

    from gcapdb.adding import Added
    from gcapdb.collection import Collection
    from gcapdb.decisions.undo import Undone
    from gcapdb.estimator import GCap
    from gcapdb.evaluation import Evaluation
    from gcapdb.features import Extractor
    from gcapdb.images import Problem, Region
    from gcapdb.queries.duplicates import Duplicate
    from gcapdb.queries.explain import Evidence, Explanation, Pair
    from gcapdb.queries.interop import LabelledMatrix
    from gcapdb.queries.suggest import Doubt
    from gcapdb.ranking import Place, Ranking, Scored
    from gcapdb.replica.lookup import StoredImage
    from gcapdb.review.server import serve
    from gcapdb.settings import Modality
    from gcapdb.sources import ReadOptions
    from gcapdb.upkeep.publish import Published
    from gcapdb.vocabulary import Term
    from gcapdb.write_back import Written

__all__ = [
    "Added",
    "Collection",
    "Doubt",
    "Duplicate",
    "Evaluation",
    "Evidence",
    "Explanation",
    "Extractor",
    "GCap",
    "GcapError",
    "InputError",
    "LabelledMatrix",
    "Modality",
    "Pair",
    "Place",
    "Problem",
    "Published",
    "Ranking",
    "ReadOptions",
    "Region",
    "Scored",
    "StoreError",
    "StoredImage",
    "Term",
    "Undone",
    "Written",
    "open",
    "serve",
]

# Imported on use, so that `gcapdb --help` does not wait for numpy.
_HOMES = {
    "Added": "adding",
    "Collection": "collection",
    "Doubt": "queries.suggest",
    "Duplicate": "queries.duplicates",
    "Evaluation": "evaluation",
    "Evidence": "queries.explain",
    "Explanation": "queries.explain",
    "Extractor": "features",
    "GCap": "estimator",
    "LabelledMatrix": "queries.interop",
    "Modality": "settings",
    "Pair": "queries.explain",
    "Place": "ranking",
    "Problem": "images",
    "Published": "upkeep.publish",
    "Ranking": "ranking",
    "ReadOptions": "sources",
    "Region": "images",
    "Scored": "ranking",
    "StoredImage": "replica.lookup",
    "Term": "vocabulary",
    "Undone": "decisions.undo",
    "Written": "write_back",
    "serve": "review.server",
}


def open(
    location: "str | os.PathLike[str] | Driver | None" = None,
    *,
    auth: tuple[str, str] | None = None,
    database: str | None = None,
    extractor: "Extractor | None" = None,
    progress: bool = False,
) -> "Collection":
    """The collection in a file or at a Neo4j address. The first `add` creates it.

    `location` defaults to GCAPDB_DB, else collection.gcap, and `auth` to NEO4J_USERNAME and
    NEO4J_PASSWORD. `location` may also be your own `neo4j.Driver`, which stays yours to close, and
    `database` names one of that server's. `extractor` is your own in place of the built-in
    features. With `progress`, long work shows on stderr.
    """
    from gcapdb.collection import Collection
    from gcapdb.progress import Progress, ShownProgress
    from gcapdb.store import open_store

    store = open_store(location or os.environ.get("GCAPDB_DB") or "collection.gcap", auth, database)
    try:
        store.header()  # refuses what is no collection of ours at once
    except GcapError:
        store.close()
        raise
    return Collection(store, ShownProgress() if progress else Progress(), extractor)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gcapdb' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gcapdb.{_HOMES[name]}"), name)
