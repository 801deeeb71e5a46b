"""What the page asks, answered by the client."""

import base64
import io
import secrets
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from gcapdb import Collection, Ranking
from gcapdb.errors import InputError, TooFewTags
from gcapdb.limits import FEWEST_TAGGED, ID_CHARACTERS, UPLOAD_BYTES
from gcapdb.review.arrivals import Arrivals

ROUTES = (
    *("revision", "summary", "images", "queue", "arrivals", "tiles", "cards", "candidates"),
    *("decide", "undo", "why", "regions", "search", "doubts", "groups"),
)
MOST = 2_000  # entries in a list, and results asked for
SUGGESTIONS = 5
MIN_CONFIDENCE = 0.03
RELATED_TERMS = 15
EVIDENCE = 8
KEPT_DROPS = 16
WHOLE = (0, 0, 1, 1)

Json = dict[str, Any]
Text = Annotated[str, Field(max_length=ID_CHARACTERS)]
Texts = Annotated[list[Text], Field(max_length=MOST)]
Count = Annotated[int, Field(ge=1, le=MOST)]


class Decision(BaseModel):
    image: Text
    term: Text
    verdict: Literal["file", "user", "accepted", "rejected"] | None


class Request(BaseModel):
    """The body of a request. Each route reads the fields that it needs."""

    image: Text = ""
    term: Text = ""
    dropped: Text = ""
    step: Text = ""
    after: Text = ""
    log: Text = ""
    offset: Annotated[int, Field(ge=0)] = 0
    images: Texts = []
    terms: Texts = []
    regions: Texts = []
    only: Literal["tagged", "untagged"] | None = None
    top: Count = 1
    round: Count = 1
    decisions: Annotated[list[Decision], Field(max_length=MOST)] = []


class Api:
    """A method for each of the ROUTES. A confidence of None marks an uncalibrated guess."""

    def __init__(self, photos: Collection) -> None:
        self.photos = photos
        self._arrivals = Arrivals(photos)
        self._drops: dict[str, Json] = {}  # rows, so that a search is refined with no new upload

    def revision(self, _: Request) -> Json:
        return {"revision": self.photos.revision}

    def summary(self, _: Request) -> Json:
        photos, name = self.photos, self.photos.location
        return {
            "name": name if "://" in name else PurePath(name).name,
            "revision": photos.revision,
            "images": photos.count(pairs=False),
            "tagged": photos.count(only="tagged", pairs=False),
            "terms": [(each.term, each.images) for each in photos.terms()],
            "limits": {"upload": UPLOAD_BYTES, "results": MOST, "fewest": FEWEST_TAGGED},
        }

    def images(self, _: Request) -> Json:
        """Every id, at a cost that grows with the collection. The page asks for the `queue`."""
        ids, tagged = self.photos.find(pairs=False), set(self.photos.find(only="tagged"))
        return {"ids": ids, "tagged": [int(id_ in tagged) for id_ in ids]}

    def queue(self, asked: Request) -> Json:
        """A page of `top` ids. It is named by the id before it, so that tagging shifts no page.

        `previous` and `next` are the `after` of those pages, or None where there is none.
        """
        find = partial(self.photos.find, only=asked.only, pairs=False)
        total, first = self.photos.count(only=asked.only, pairs=False), 0

        def at(position: int) -> str:
            return next(iter(find(offset=position, limit=1)), "")  # the queue may have shrunk

        if asked.after and (ids := find(after=asked.after, limit=asked.top + 1)):
            first = bisect_right(range(total), asked.after, key=at)
        else:
            ids = find(limit=asked.top + 1)  # also once the rest is done, for what was passed over
        before = at(first - asked.top - 1) if first > asked.top else ""
        return {
            "ids": ids[: asked.top],
            "first": first,
            "total": total,
            "previous": before if first else None,
            "next": ids[asked.top - 1] if len(ids) > asked.top else None,
        }

    def arrivals(self, asked: Request) -> Json:
        """The images that came or went since the answer that gave this `log` and `offset`."""
        log, name = self._arrivals.log(), self._arrivals.name
        start = asked.offset if asked.log == name else len(log)
        changes = log[start : start + MOST]
        end = start + len(changes)
        return {"changes": changes, "log": name, "offset": end, "more": end < len(log)}

    def tiles(self, asked: Request) -> Json:
        return {"tiles": self._tiles(asked.images)}

    def cards(self, asked: Request) -> Json:
        tiles, found = self._tiles(asked.images), {}
        if tiles and self.photos.terms():
            ids = [tile["id"] for tile in tiles]
            rankings = self.photos.suggest(
                *ids, min_confidence=MIN_CONFIDENCE, top=SUGGESTIONS, guess=True
            )
            found = {ranking.image: _confidences(ranking) for ranking in rankings}
        for tile in tiles:
            terms = found.get(tile["id"], {})
            tile["suggestions"] = [{"term": t, "confidence": c} for t, c in terms.items()]
        guessed = any(None in terms.values() for terms in found.values())
        return {"calibrated": not guessed and self._enough_tags(), "tiles": tiles}

    def candidates(self, asked: Request) -> Json:
        (term,) = self.photos.terms(asked.term)
        found = self.photos.candidates(
            term.term, min_confidence=MIN_CONFIDENCE, top=asked.top + 1, only=asked.only
        )
        extras = [{"confidence": x} for x in _confidences(found).values()]
        return {
            "term": term.term,
            "calibrated": not found.uncalibrated and self._enough_tags(),
            "more": len(found) > asked.top,
            "tiles": self._tiles(found.ids[: asked.top], extras),
        }

    def decide(self, asked: Request) -> Json:
        decided = self.photos.decide({(d.image, d.term): d.verdict for d in asked.decisions})
        return {"step": decided.step}

    def undo(self, asked: Request) -> Json:
        try:
            return {"left": list(map(str, self.photos.undo(asked.step).left))}
        except (
            InputError
        ) as error:  # another client has taken it back, which must not block the rest
            return {"left": [str(error)]}

    def why(self, asked: Request) -> Json:
        found = self.photos.explain(self._stored(asked.image), asked.term)
        images = [each for each in found.evidence if each.kind == "image"]
        shown = images[:EVIDENCE]
        extras = [
            {
                "share": each.share / found.score,
                "pairs": [asdict(p) | {"share": p.share / found.score} for p in each.pairs],
            }
            for each in shown
        ]
        return {
            "term": found.term,
            "tiles": self._tiles([asked.image]),
            "evidence": self._tiles([each.image for each in shown], extras),
            "others": len(images) - len(shown),
            "besides": {e.kind: e.share / found.score for e in found.evidence if e.kind != "image"},
        }

    def regions(self, asked: Request) -> Json:
        """An image's tile, with the parts of it that a search can start from."""
        regions = self.photos.regions(self._stored(asked.image))
        parts = [
            {"id": f"{asked.image}#{number}", "box": region.box}
            for number, region in enumerate(regions)
            if region.box not in (None, WHOLE)
        ]
        return {"tiles": self._tiles([asked.image], [{"regions": parts}])}

    def search(self, asked: Request) -> Json:
        images: list[Any] = [*map(self._stored, asked.images), *self._dropped(asked.dropped)]
        start: Json = {"term": asked.terms, "image": images, "region": asked.regions}
        related, extras = Ranking(()), None
        if self.photos.terms():
            related = self.photos.similar(**start, find="terms", top=RELATED_TERMS)
        if asked.regions:
            ids, extras = self._like_region(start, asked)
        else:
            ids = self.photos.similar(**start, top=asked.top, only=asked.only).ids
        tiles = self._tiles(ids, extras)
        return {"tiles": tiles, "more": len(ids) == asked.top, "related": related.entries}

    def doubts(self, asked: Request) -> Json:
        try:
            doubts = self.photos.audit(top=asked.top)
        except TooFewTags:
            raise InputError(
                f"An audit takes {FEWEST_TAGGED} tagged images, and a few for each term. "
                "Tag some more first."
            ) from None
        extras = [{"term": doubt.term, "confidence": doubt.confidence} for doubt in doubts]
        return {"tiles": self._tiles([doubt.image for doubt in doubts], extras)}

    def groups(self, asked: Request) -> Json:
        return {"groups": [self._tiles(ids) for ids in self.photos.groups(seed=asked.round)]}

    def drop(self, data: bytes) -> Json:
        """A dropped file is searched with, and never stored."""
        token = secrets.token_hex(8)
        row: Json = {"image": token, "regions": {}}
        try:
            regions = self.photos.regions(io.BytesIO(data))
        except InputError as error:  # the page knows the file's name, and adds it
            raise InputError(str(error).removeprefix("image 1: ")) from error
        for region in regions:
            row["regions"].setdefault(region.modality, []).append(region.vector)
        self._drops = dict([*self._drops.items(), (token, row)][-KEPT_DROPS:])
        # Made here, since a browser cannot show TIFF or HEIC.
        preview = base64.b64encode(self.photos.thumbnail(io.BytesIO(data)) or b"").decode()
        return {"token": token, "preview": f"data:image/jpeg;base64,{preview}"}

    def _dropped(self, token: str) -> list[Json]:
        if token and token not in self._drops:
            raise InputError("the dropped file is no longer held. Drop it again.")
        return [self._drops[token]] if token else []

    def _like_region(self, start: Json, asked: Request) -> tuple[list[str], list[Json]]:
        """Regions of its kind in other images. Those of its own are near, whatever they show."""
        image, _, number = asked.regions[0].rpartition("#")
        own = self.photos.regions(self._stored(image))
        modality = {str(n): region.modality for n, region in enumerate(own)}.get(number)
        top = asked.top + len(own)
        found = self.photos.similar(
            **start, find="regions", top=top, only=asked.only, modality=modality
        )
        places = [place for place in found.places.values() if place.image != image][: asked.top]
        return [place.image for place in places], [{"box": place.box} for place in places]

    def _enough_tags(self) -> bool:
        return self.photos.count(only="tagged") >= FEWEST_TAGGED

    def _stored(self, id_: str) -> str:
        """The client would take any other name for a path, and read that file."""
        if not self.photos.images(id_):
            raise InputError(f"{id_!r} is not an image in this collection")
        return id_

    def _tiles(self, ids: Sequence[str], extras: Sequence[Json] | None = None) -> list[Json]:
        """In the order given, each with its extras. An image that has been removed is left out."""
        stored = self.photos.images(*ids)
        return [
            {
                "id": id_,
                "file": image.path is not None,
                "tags": image.tags,
                "verdicts": list(image.verdicts.items()),
            }
            | extra
            for id_, extra in zip(ids, extras or [{}] * len(ids))
            if (image := stored.get(id_))
        ]


def _confidences(found: Ranking) -> dict[str, float | None]:
    return {id_: None if id_ in found.uncalibrated else score for id_, score in found}
