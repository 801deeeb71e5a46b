"""Writing the walk's answers and weights into the store, where Cypher can read them.

They are found with no lock, and written in batches. Each batch replaces what its images had, so a
run that is cut short leaves every image with the answers of one revision.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcapdb.errors import TooFewTags
from gcapdb.graph.attributes import VECTORS
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import NOBODY
from gcapdb.images import SCENE
from gcapdb.progress import batches, counted, log
from gcapdb.queries.relevance import TermPart
from gcapdb.queries.similar import Neighbours, Search
from gcapdb.queries.suggest import Suggester
from gcapdb.ranking import rank
from gcapdb.replica import journal
from gcapdb.replica.load import region_ids
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import relink
from gcapdb.replica.writer import IMAGES_PER_COMMIT, writing
from gcapdb.store.protocol import FORMAT, GIVEN, Edge, Publication, blob_id
from gcapdb.upkeep.check import follow_edits
from gcapdb.vocabulary import families, path_key, term_key

IMAGES_PER_BATCH = 512


@dataclass(frozen=True)
class Published:
    """How much `publish` wrote, and the revision that it is from."""

    revision: str
    suggestions: int = 0
    similar: int = 0
    related: int = 0
    weights: int = 0
    vectors: int = 0


def publish(
    replica: Replica, suggester: Suggester, top: int, floor: float, with_vectors: bool
) -> Published:
    with writing(replica) as writer:
        if writer.header.format < FORMAT:
            writer.commit(pending=writer.header.pending)
    follow_edits(replica)
    relink(replica)
    revision = replica.revision()
    graph = revision.graph
    answers = Answers(graph, suggester, top, floor)
    if with_vectors:
        replica.store.index_vectors(*answers.neighbours.space())
    written, kept = Counter[str](), 0
    with replica.progress.stage("Publishing", len(graph.corpus)) as advance:
        for batch in answers.publications(revision.position.token, with_vectors):
            with writing(replica):
                kept += replica.store.publish(batch)
            written.update(_amounts(batch))
            advance(len(batch.images))
    if kept:
        log.warning(f"{counted(kept, 'edge')} had a weight of your own, which stays as it is.")
        written["weights"] -= kept
    return Published(revision.position.token, **written)


def _amounts(batch: Publication) -> Counter[str]:
    """By the fields of `Published`."""
    amounts = Counter(related=len(batch.related or ()), vectors=len(batch.vectors or ()))
    for its in batch.images.values():
        for kind, edges in its.items():
            name = {"SUGGESTED": "suggestions", "SIMILAR_TO": "similar"}.get(kind, "weights")
            amounts[name] += sum(edge[2] is not None for edge in edges)
    return amounts


class Answers:
    """The edges that are published for one graph."""

    def __init__(self, graph: Graph, suggester: Suggester, top: int, floor: float) -> None:
        self.graph, self.corpus, self.top, self.floor = graph, graph.corpus, top, floor
        self.neighbours = Neighbours(graph)
        self._suggester = suggester if self.corpus.terms else None
        self._suggested = self.corpus.one_per_pair(np.ones(len(self.corpus), bool))
        self._matrix = graph.matrix

    def publications(self, revision: str, with_vectors: bool) -> Iterator[Publication]:
        for batch in batches(range(len(self.corpus)), IMAGES_PER_BATCH):
            found = {image: defaultdict[str, list[Edge]](list) for image in batch}
            for part in self._suggestions, self._similar, self._tags, self._facets, self._regions:
                for image, kind, edge in part(np.array(batch)):
                    found[image][kind].append(edge)
            for some in batches(batch, IMAGES_PER_COMMIT):
                images = {self.corpus.ids[image]: found[image] for image in some}
                vectors = self._vectors(images) if with_vectors else None
                yield Publication(revision, journal.token(), images, vectors=vectors)
        yield Publication(revision, journal.token(), related=list(self._related()))

    def _related(self) -> Iterator[Edge]:
        """What `similar` finds among the terms, for each."""
        keys, below = self.corpus.keys, families(self.corpus.terms, self.corpus.vocabulary)
        for key in keys:
            search = Search(self.graph, [TermPart(self.graph, below[path_key(key)])], [1])
            yield from ((key, *found) for found in rank(keys, search.terms(), self.top))

    def _vectors(self, ids: Iterable[str]) -> dict[str, list[float]]:
        found = ((id_, self.neighbours.vector(self.corpus.position[id_])) for id_ in ids)
        return {id_: vector.tolist() for id_, vector in found if vector is not None}

    # Each of these yields an image's position, and an edge of its own with that edge's type.

    def _suggestions(self, images: np.ndarray) -> Iterator[tuple[int, str, Edge]]:
        if self._suggester is None:
            return
        chosen = images[self._suggested[images]]
        try:
            found = list(self._suggester.suggest(self.graph, chosen, self.top, self.floor, False))
        except TooFewTags as error:
            log.warning(f"No suggestions are published: {error}")
            self._suggester, found = None, []
        said = [(i, term_key(t), x) for i, terms in zip(chosen.tolist(), found) for t, x in terms]
        terms = [self.corpus.labels.position[key] for _, key, _ in said]
        evidence = _evidence(self.graph, [image for image, *_ in said], terms) if said else ()
        for (image, *answer), why in zip(said, evidence):
            yield image, "SUGGESTED", (self.corpus.ids[image], *answer, *why)

    def _similar(self, images: np.ndarray) -> Iterator[tuple[int, str, Edge]]:
        for image, found in zip(images.tolist(), self.neighbours.of(images, self.top)):
            for other, score in found:
                yield image, "SIMILAR_TO", (self.corpus.ids[image], other, score)

    def _tags(self, images: np.ndarray) -> Iterator[tuple[int, str, Edge]]:
        rows, terms = self.corpus.learned_tags[images].nonzero()
        weights = self._weights(self._matrix.image_node[images[rows]], terms)
        for image, term, weight in zip(images[rows].tolist(), terms.tolist(), weights):
            yield image, "HAS_TERM", (self.corpus.ids[image], self.corpus.keys[term], weight)

    def _facets(self, images: np.ndarray) -> Iterator[tuple[int, str, Edge]]:
        """All of them, with or without a weight, since the store does not have the shoots."""
        facets = self.corpus.facets
        rows, values = facets.members[images].nonzero()
        weights = self.graph.weights.of_facets[values] * self.corpus.core[images[rows]]
        for image, value, weight in zip(images[rows].tolist(), values.tolist(), weights.tolist()):
            yield image, "HAS_FACET", (self.corpus.ids[image], facets.values[value], weight or None)

    def _regions(self, images: np.ndarray) -> Iterator[tuple[int, str, Edge]]:
        corpus, matrix = self.corpus, self._matrix
        for name, layer in corpus.layers.items():
            rows = layer.rows_of(images[corpus.core[images]])
            owners, ids = layer.owner[rows].tolist(), region_ids(corpus, name, rows)
            nodes = matrix.region_node[name][rows]
            weights = self._weights(matrix.image_node[owners], nodes)
            for image, id_, weight in zip(owners, ids, weights):
                yield image, "HAS_REGION", (corpus.ids[image], id_, weight)
            if name in self.graph.spaces:
                near = self.graph.spaces[name].all_links.links.take(rows).near
                starts, ranks = np.nonzero(near != NOBODY)
                kind, ends = "NEAR", matrix.region_node[name][near[starts, ranks]]
                targets = region_ids(corpus, name, near[starts, ranks])
            else:
                starts, tokens = np.arange(len(rows)), layer.values[rows]
                kind, ends = "IN_BLOB", matrix.blob_nodes(tokens)
                targets = [blob_id(GIVEN, token) for token in tokens]
            weights = self._weights(nodes[starts], ends)
            for start, target, weight in zip(starts.tolist(), targets, weights):
                yield owners[start], kind, (ids[start], target, weight)

    def _weights(self, starts: np.ndarray, ends: np.ndarray) -> list[float | None]:
        """Between these nodes of the matrix; None where the walk has no such edge."""
        real, found = (starts != NOBODY) & (ends != NOBODY), np.zeros(len(starts))
        if real.any():
            found[real] = self._matrix.weights[starts[real], ends[real]]
        return [weight or None for weight in found.tolist()]


def _evidence(graph: Graph, owners: list[int], terms: list[int]) -> Iterator[tuple[str, Any]]:
    """For each image and term, the attribute that says most, and the likest image that has it.

    Only a walk's first step counts, since `explain` takes an exact solve for each.
    """
    (images, rows), matrix = np.unique(owners, return_inverse=True), graph.matrix
    queries, links = graph.as_queries(images)
    asked, attached = graph.asked(queries, images, own_tags=True), graph.attach(queries, links)
    parts = defaultdict[str, Any](float, {VECTORS: (votes := matrix.votes(attached))})
    if graph.names and (scenes := queries.layers.get(SCENE)) and scenes.joint is not None:
        parts["name"] = np.zeros(votes.shape)
        parts["name"][scenes.owner] = graph.names.shares(scenes.joint[:])
    mixture = graph.weights.mixture(asked, np.diff(attached.to_regions.indptr) > 0)
    parts = defaultdict(float, {name: x * mixture.kept for name, x in parts.items()})
    for attribute, factors in mixture.factors:
        parts[attribute.name] += factors * attribute.votes(asked)[0]
    strongest = np.argmax([part[rows, terms] for part in parts.values()], axis=0)
    through = matrix.reached(attached)[rows] * matrix.tags.T.tocsr()[terms]
    for part, image, share in zip(strongest, through.argmax(axis=1), through.sum(axis=1)):
        yield list(parts)[part], graph.corpus.ids[matrix.images[image]] if share else None
