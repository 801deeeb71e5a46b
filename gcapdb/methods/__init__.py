"""GCap and its rivals, behind one interface. A method's own module is imported on first use."""

import difflib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gcapdb.errors import InputError
from gcapdb.methods.protocol import Method, MethodOptions, Unsuited

if TYPE_CHECKING:
    from gcapdb.graph.corpus import Corpus
    from gcapdb.graph.graph import Graph

__all__ = [
    "METHODS",
    "Method",
    "MethodOptions",
    "Unsuited",
    "make_method",
    "method_names",
    "needs_clustering",
]

UNWEIGHTED = "-unweighted"
WEIGHTED_TABLES = ("corr", "cos", "svdcorr", "svdcos")
UNWEIGHTED_TABLES = tuple(name + UNWEIGHTED for name in WEIGHTED_TABLES)
TABLES = (*WEIGHTED_TABLES, "em", *UNWEIGHTED_TABLES)
ALL = ("gcap", *WEIGHTED_TABLES, "em", "knn", "2pknn", "prior")
METHODS: tuple[str, ...] = ALL + UNWEIGHTED_TABLES


def method_names(spec: str | Sequence[str]) -> list[str]:
    """The methods that 'gcap,em' or ['all', 'cos-unweighted'] asks for, each once."""
    text = spec if isinstance(spec, str) else ",".join(spec)
    words = filter(None, (word.strip().lower() for word in text.split(",")))
    names = [name for word in words for name in (ALL if word == "all" else [_known(word)])]
    if not names:
        raise InputError(f"No method was named. The methods are {', '.join(METHODS)}.")
    return list(dict.fromkeys(names))


def needs_clustering(name: str, corpus: "Corpus", options: MethodOptions) -> str | None:
    """The clustering whose blobs this method reads; None if it reads given blobs, or none."""
    if name not in TABLES:
        return None
    from gcapdb.methods.translation import clustering_for

    return clustering_for(corpus, options.blobs)


def make_method(name: str, graph: "Graph", options: MethodOptions) -> Method:
    """The method, ready to score. Raises `Unsuited` if the collection cannot serve it."""
    _known(name)
    if not graph.corpus.terms:
        raise Unsuited(f"{name} has nothing to learn from: no image is tagged. Tag some first.")
    if name == "gcap":
        from gcapdb.methods.gcap import Gcap

        return Gcap(graph, exact=options.exact)
    if name == "prior":
        from gcapdb.methods.prior import Prior

        return Prior(graph.corpus)
    if name in TABLES:
        from gcapdb.methods.translation import Translation

        return Translation(name, graph, options.blobs)
    from gcapdb.methods.neighbours import Knn, TwoPassKnn

    return Knn(graph.corpus) if name == "knn" else TwoPassKnn(graph.corpus)


def _known(name: str) -> str:
    if name in METHODS:
        return name
    close = difflib.get_close_matches(name, METHODS, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The methods are {', '.join(METHODS)}."
    raise InputError(f"{name!r} is not a method. {hint}")
