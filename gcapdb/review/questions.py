"""All that the page may ask. These routes are internal, and change with the page."""

from collections.abc import Callable
from pathlib import PurePath

from gcapdb.errors import InputError
from gcapdb.limits import UPLOAD_BYTES
from gcapdb.queries.calibration import FEWEST_IMAGES, TooFewTags
from gcapdb.review import exploring
from gcapdb.review.asked import MOST, Asked
from gcapdb.review.desk import Desk
from gcapdb.review.drops import Drops
from gcapdb.review.likeness import varied_groups
from gcapdb.review.proposals import Proposer
from gcapdb.review.tiles import Json, tiles


class Questions:
    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        self.drops = Drops()
        self._proposer = Proposer()

    def by_name(self) -> dict[str, Callable[[Asked], Json]]:
        answers = (
            *(self.revision, self.summary, self.images, self.tiles, self.cards, self.candidates),
            *(self.decide, self.why, self.regions, self.search, self.doubts, self.groups),
        )
        return {answer.__name__: answer for answer in answers}

    def revision(self, _: Asked) -> Json:
        with self.desk.seat("lookup") as space:
            return {"revision": space.replica.header().revision}

    def summary(self, _: Asked) -> Json:
        with self.desk.reading() as (space, graph):
            assert space.replica.held
            corpus, name = graph.corpus, space.store.name
            return {
                "name": name if "://" in name else PurePath(name).name,
                "revision": space.replica.held.token,
                "images": len(corpus),
                "tagged": int(corpus.core.sum()),
                "terms": list(zip(corpus.terms, corpus.frequency.tolist())),
                "limits": {"upload": UPLOAD_BYTES, "results": MOST, "fewest": FEWEST_IMAGES},
            }

    def images(self, _: Asked) -> Json:
        with self.desk.reading() as (_space, graph):
            return {"ids": graph.corpus.ids, "tagged": graph.corpus.core.astype(int).tolist()}

    def tiles(self, asked: Asked) -> Json:
        with self.desk.seat("lookup") as space:
            return {"tiles": tiles(space.store, asked.texts("images"))}

    def cards(self, asked: Asked) -> Json:
        with self.desk.reading() as (space, graph):
            return self._proposer.cards(space, graph, asked.texts("images"))

    def candidates(self, asked: Asked) -> Json:
        term, only, top = asked.text("term"), asked.only(), asked.count("top")
        with self.desk.reading() as (space, graph):
            return self._proposer.candidates(space, graph, term, only, top)

    def decide(self, asked: Asked) -> Json:
        undo = self.desk.decide(asked.decisions())
        return {"undo": [{"image": i, "term": t, "verdict": v} for (i, t), v in undo.items()]}

    def why(self, asked: Asked) -> Json:
        with self.desk.reading() as (space, graph):
            return exploring.why(space, graph, asked.text("image"), asked.text("term"))

    def regions(self, asked: Asked) -> Json:
        with self.desk.reading() as (space, graph):
            return exploring.with_regions(space, graph, asked.text("image"))

    def search(self, asked: Asked) -> Json:
        names = asked.texts("terms"), asked.texts("images"), asked.texts("regions")
        dropped = self.drops.get(token) if (token := asked.text("dropped")) else None
        with self.desk.reading() as (space, graph):
            start = exploring.start_at(space, graph, *names, dropped)
            return exploring.search(space, graph, start, asked.only(), asked.count("top"))

    def doubts(self, asked: Asked) -> Json:
        with self.desk.reading("audit") as (space, graph):
            try:
                doubts = space.suggester.audit(graph, asked.count("top"), reuse=True)
            except TooFewTags:
                raise InputError(
                    f"An audit takes {FEWEST_IMAGES} tagged images, and a few for each term. "
                    "Tag some more first."
                ) from None
            extras = [{"term": doubt.term, "confidence": doubt.confidence} for doubt in doubts]
            return {"tiles": tiles(space.store, [doubt.image for doubt in doubts], extras)}

    def groups(self, asked: Asked) -> Json:
        with self.desk.reading() as (space, graph):
            ids, groups = graph.corpus.ids, varied_groups(graph.corpus, asked.count("round"))
            return {"groups": [tiles(space.store, [ids[n] for n in group]) for group in groups]}
