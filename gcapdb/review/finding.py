"""The routes that find images: by filters, terms, words, an image, a region or a dropped file."""

import base64
import io
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from functools import partial
from itertools import chain, islice
from typing import Any

from gcapdb import Collection, Place, Ranking
from gcapdb.errors import InputError
from gcapdb.review.messages import MIN_CONFIDENCE, MOST, Json, Request, Routes, confidences

RELATED_TERMS = 15
KEPT_DROPS = 16
FRAMES = 6  # images that are read for each stack that is asked for
WHOLE = (0, 0, 1, 1)


class Finding(Routes):
    ROUTES = (
        *("listing", "chosen", "folders", "facets", "candidates"),
        *("search", "regions", "features", "undated"),
    )

    def __init__(self, photos: Collection) -> None:
        super().__init__(photos)
        self._drops: dict[str, Json] = {}  # rows, so that a search is refined with no new upload

    def listing(self, asked: Request) -> Json:
        """The first `top` stacks `after` an id that have the terms and pass the filters.

        `next` is the `after` of the following page, and `left` counts the images from there on.
        """
        where: Json = {"term": asked.terms, "name": asked.name or None, "pairs": False}
        where |= asked.filters(self.photos)
        where |= {"unreviewed": asked.unreviewed, "after": asked.after or None}
        stacks = self.photos.stacks(*self.photos.find(**where, limit=FRAMES * asked.top))
        files = list(chain.from_iterable(stacks[: asked.top]))
        last = max(self.photos.find(among=files, pairs=False), default="")
        return {
            "stacks": [{"ids": files} for files in stacks[: asked.top]],
            "tiles": self.tiles_of(files),
            "total": self.photos.count(**where),
            "left": self.photos.count(**dict(where, after=last)) if files else 0,
            "next": last,
        }

    def chosen(self, asked: Request) -> Json:
        """The client's queue, from where it goes on after the `images`."""
        where = {name: x for name, x in asked.filters(self.photos).items() if name != "only"}
        ids = self.photos.queue(top=asked.top + 1, after=asked.images, **where)
        return self.stacked(ids[: asked.top]) | {"more": len(ids) > asked.top}

    def folders(self, asked: Request) -> Json:
        found = self.photos.folders(asked.under).items()
        return {"folders": list(islice(found, MOST)), "more": len(found) > MOST}

    def facets(self, asked: Request) -> Json:
        """The commonest values of each facet that have the text `name`, as name, value, images."""
        found, text = [], asked.name.casefold()
        for name, values in self.photos.facets().items():
            fitting = Counter({x: n for x, n in values.items() if text in f"{name} {x}".casefold()})
            found += [(name, *each) for each in fitting.most_common(asked.top)]
        return {"facets": found}

    def features(self, _: Request) -> Json:
        """Whether pictures can be searched by words. An empty collection cannot tell yet."""
        info = self.photos.info()
        return {"words": info["features"] == "siglip2" if info["images"] else None}

    def undated(self, asked: Request) -> Json:
        """How many photos pass the other filters, but have no capture time."""
        count = partial(self.photos.count, **asked.filters(self.photos), pairs=False)
        return {"undated": count(since=None, until=None) - count(since=date.min, until=None)}

    def candidates(self, asked: Request) -> Json:
        (term,) = self.photos.terms(asked.term)
        found = self.photos.candidates(
            term.term, min_confidence=MIN_CONFIDENCE, top=asked.top + 1, **self._narrowed(asked)
        )
        related = self._related(term=term.term) if asked.stacked else Ranking(())
        extras = [{"confidence": x} for x in confidences(found).values()]
        return self._results(asked, found.ids[: asked.top], extras) | {
            "term": term.term,
            "muted": term.muted,
            "calibrated": not found.uncalibrated and self.can_calibrate(),
            "more": len(found) > asked.top,
            "related": related.entries,
        }

    def search(self, asked: Request) -> Json:
        images: list[Any] = [self.stored_id(id_) for id_ in asked.images]
        start: Json = {"term": asked.terms, "text": asked.words or (), "region": asked.regions}
        start["image"] = [*images, *self._dropped(asked.dropped)]
        if asked.regions:
            places = self._like_region(start, asked)
        else:
            found = self.photos.similar(**start, top=asked.top, **self._narrowed(asked))
            places = [found.places[id_] for id_ in found.ids]
        ids, extras = [place.image for place in places], list(map(asdict, places))
        related, more = self._related(**start), len(ids) == asked.top
        return self._results(asked, ids, extras) | {"more": more, "related": related.entries}

    def regions(self, asked: Request) -> Json:
        """An image's tile, with the parts of it that a search can start from."""
        regions = self.photos.regions(self.stored_id(asked.image))
        parts = [
            {"id": f"{asked.image}#{number}", "box": region.box, "second": region.second}
            for number, region in enumerate(regions)
            if region.box not in (None, WHOLE) or region.second is not None
        ]
        return {"tiles": self.tiles_of([asked.image], [{"regions": parts}])}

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

    def _narrowed(self, asked: Request) -> Json:
        """The filters for a ranking. Not each takes `name` and `facet`, so the ids are passed."""
        filters = asked.filters(self.photos)
        if asked.name or asked.facet:
            return {"among": self.photos.find(name=asked.name or None, **filters)}
        return filters

    def _related(self, **start: Any) -> Ranking:
        if not self.photos.terms():
            return Ranking(())
        return self.photos.similar(**start, find="terms", top=RELATED_TERMS)

    def _results(self, asked: Request, ids: Sequence[str], extras: Sequence[Json]) -> Json:
        if asked.stacked:
            return self.stacked(ids, extras)
        return {"tiles": self.tiles_of(ids, extras)}

    def _dropped(self, token: str) -> list[Json]:
        if token and token not in self._drops:
            raise InputError("the dropped file is no longer held. Drop it again.")
        return [self._drops[token]] if token else []

    def _like_region(self, start: Json, asked: Request) -> list[Place]:
        """The closest region of each other image, among regions of the same modality."""
        image, _, number = asked.regions[0].rpartition("#")
        own = self.photos.regions(self.stored_id(image))
        modality = {str(n): region.modality for n, region in enumerate(own)}.get(number)
        where, top = self._narrowed(asked), 2 * asked.top + len(own)
        while True:
            found = self.photos.similar(**start | where, find="regions", top=top, modality=modality)
            best: dict[str, Place] = {}
            for place in found.places.values():
                best.setdefault(place.image, place)
            best.pop(image, None)
            if len(best) >= asked.top or len(found) < top:
                return list(best.values())[: asked.top]
            top *= 2
