"""The routes that show suggestions with their evidence, store decisions, and write sidecars."""

import re
import time
from dataclasses import asdict
from functools import partial
from pathlib import PurePath
from typing import Any

from gcapdb import Ranking, Written
from gcapdb.errors import InputError, TooFewTags
from gcapdb.limits import FEWEST_TAGGED, UPLOAD_BYTES
from gcapdb.review.messages import MIN_CONFIDENCE, MOST, Json, Request, Routes, confidences, mark_of

SUGGESTIONS = 100  # for one photo. A card must have all the likely ones, and shows few others
SURE = 0.8  # the confidence from which suggestions are accepted unseen
SAMPLE = 400  # photos whose suggestions stand for all
EVIDENCE = 8
LOOK_ALIKES = 4


class Api(Routes):
    ROUTES = (
        *("revision", "summary", "images", "queue", "arrivals", "tiles", "cards", "why"),
        *("doubts", "groups", "vocabulary", "duplicates", "decide", "edit", "undo"),
        *("sure", "report", "preview", "write"),
    )

    def revision(self, _: Request) -> Json:
        return {"revision": self.photos.revision}

    def summary(self, _: Request) -> Json:
        photos, name, terms = self.photos, self.photos.location, self.photos.terms()
        return {
            "name": name if "://" in name else PurePath(name).name,
            "id": self.address(),
            "revision": photos.revision,
            "images": photos.count(pairs=False),
            "tagged": photos.count(only="tagged", pairs=False),
            "unreviewed": photos.count(unreviewed=True, pairs=False),
            "terms": [(each.term, each.images) for each in terms],
            "aliases": [(alias, each.term) for each in terms for alias in each.aliases],
            "limits": {"upload": UPLOAD_BYTES, "results": MOST, "fewest": FEWEST_TAGGED},
        }

    def images(self, _: Request) -> Json:
        """Every id, at a cost that grows with the collection. The page asks for a `listing`."""
        ids, tagged = self.photos.find(pairs=False), set(self.photos.find(only="tagged"))
        return {"ids": ids, "tagged": [int(id_ in tagged) for id_ in ids]}

    def queue(self, asked: Request) -> Json:
        """A page of `top` ids. It is named by the id before it, so that tagging shifts no page.

        `previous` and `next` are the `after` of those pages, or None where there is none.
        """
        find = partial(self.photos.find, only=asked.only, pairs=False)
        count = partial(self.photos.count, only=asked.only, pairs=False)
        total, first = count(), 0
        if asked.after and (ids := find(after=asked.after, limit=asked.top + 1)):
            first = total - count(after=asked.after)
        else:
            ids = find(limit=asked.top + 1)  # also once the rest is done, for what was passed over
        before = find(offset=first - asked.top - 1, limit=1) if first > asked.top else []
        return {
            "ids": ids[: asked.top],
            "first": first,
            "total": total,
            "previous": next(iter(before), "") if first else None,
            "next": ids[asked.top - 1] if len(ids) > asked.top else None,
        }

    def arrivals(self, asked: Request) -> Json:
        """What came since the answer with this `log` and `offset`, and any new `recent`."""
        photos, start = self.photos, asked.offset or time.time()
        came, log = photos.arrivals(start), str(photos.count())
        changes = [(id_, True) for id_ in photos.find(among=list(came), pairs=False)]
        moved = came or log != asked.log
        recent = photos.count(**Request(new=True).filters(photos), pairs=False) if moved else None
        place = {"log": log, "offset": max(came.values(), default=start), "more": False}
        return place | {"changes": changes, "recent": recent}

    def tiles(self, asked: Request) -> Json:
        return {"tiles": self.tiles_of(asked.images)}

    def cards(self, asked: Request) -> Json:
        tiles, found = self.tiles_of(asked.images), {}
        if tiles and self.photos.terms():
            ids = [tile["id"] for tile in tiles]
            rankings = self.photos.suggest(
                *ids, min_confidence=MIN_CONFIDENCE, top=SUGGESTIONS, guess=True, reasons=True
            )
            found = {ranking.image: ranking for ranking in rankings}
        for tile in tiles:
            ranking = found.get(tile["id"], Ranking(()))
            terms = confidences(ranking).items()
            tile["suggestions"] = [{"term": term, "confidence": x} for term, x in terms]
            tile["reason"] = ranking.reason
        guessed = any(ranking.uncalibrated for ranking in found.values())
        return {"calibrated": not guessed and self.can_calibrate(), "tiles": tiles}

    def why(self, asked: Request) -> Json:
        """The evidence leaves out the stack's own tags, and the shares of the rest add up to 1."""
        photos, image = self.photos, self.stored_id(asked.image)
        found, (files,) = photos.explain(image, asked.term), photos.stacks(image)
        evidence = [each for each in found.evidence if each.image not in files]
        score = sum(each.share for each in evidence)
        images = [each for each in evidence if each.kind == "image"]
        shown = images[:EVIDENCE]
        extras = [
            {
                "share": each.share / score,
                "pairs": [asdict(p) | {"share": p.share / score} for p in each.pairs],
            }
            for each in shown
        ]
        parts = dict[str, Json]()  # each attribute's, with its strongest reason
        for each in evidence:
            name = each.attribute if each.kind == "attribute" else each.kind
            part = parts.setdefault(name, asdict(each) | {"share": 0, "pairs": (), "images": 0})
            part["share"] += each.share / score
            part["images"] += bool(each.image)
        (tile,), alike = self.tiles_of([image]), []
        if found.term in tile["tags"]:
            nearest = photos.similar(image=image, only="tagged", top=LOOK_ALIKES + len(files)).ids
            alike = [id_ for id_ in nearest if id_ not in files][:LOOK_ALIKES]
        pictured = [*(x.image for x in shown), *alike, *(x["image"] for x in parts.values())]
        return {
            "term": found.term,
            "tiles": [tile],
            "evidence": self.tiles_of([each.image for each in shown], extras),
            "others": len(images) - len(shown),
            "besides": {kind: parts[kind]["share"] for kind in parts.keys() & {"name", "shoot"}},
            "parts": sorted(parts.values(), key=lambda part: -part["share"]),
            "alike": self.tiles_of(alike),
            "stacked": self.stacked(pictured),
        }

    def doubts(self, asked: Request) -> Json:
        try:
            doubts = self.photos.audit(top=asked.top, sample=asked.sample)
        except TooFewTags:
            raise InputError(
                f"An audit takes {FEWEST_TAGGED} tagged images, and a few for each term. "
                "Tag some more first."
            ) from None
        extras = [{"term": doubt.term, "confidence": doubt.confidence} for doubt in doubts]
        ids = [doubt.image for doubt in doubts]
        return {"tiles": self.tiles_of(ids, extras), "stacked": self.stacked(ids)}

    def sure(self, asked: Request) -> Json:
        """How many tags `accept` would store. The sample stays the same from one to the next."""
        ids = self.photos.find(**asked.filters(self.photos), pairs=False)
        sample = ids[:: 1 + len(ids) // SAMPLE]
        found = sum(len(each) - len(each.uncalibrated) for each in self._sure(among=sample))
        estimate = round(found * len(ids) / max(len(sample), 1))
        return {"sure": estimate, "estimated": len(sample) < len(ids), "confidence": SURE}

    def report(self, _: Request) -> Json:
        return asdict(self.photos.report())

    def groups(self, asked: Request) -> Json:
        groups = self.photos.groups(seed=asked.round)
        return {"groups": [self.tiles_of(ids) for ids in groups]} | (
            {"stacks": [self.photos.stacks(*ids) for ids in groups]} if asked.stacked else {}
        )

    def vocabulary(self, _: Request) -> Json:
        return {"terms": list(map(asdict, self.photos.terms()))}

    def duplicates(self, _: Request) -> Json:
        return {"duplicates": list(map(asdict, self.photos.duplicate_terms()))}

    def decide(self, asked: Request) -> Json:
        """The page sends a change again if it got no answer, though a server may have it."""
        decisions = {(each.image, each.term): each.verdict for each in asked.decisions}
        return {"step": self.photos.decide(decisions, reviewed=asked.reviewed, step=asked.key).step}

    def edit(self, asked: Request) -> Json:
        """Changes the vocabulary, or the unreviewed tags. The `step` is None if nothing changed."""
        photos = self.photos
        change: Any = {
            "add": partial(photos.add_terms, asked.term, about=asked.about or None),
            "rename": partial(photos.rename_term, asked.term, asked.to),
            "mute": partial(photos.mute_terms, asked.term),
            "unmute": partial(photos.unmute_terms, asked.term),
            "distinguish": partial(photos.distinguish_terms, asked.term, asked.to),
            "accept": lambda: photos.accept(*self._sure(**asked.filters(photos)), reviewed=False),
            "withdraw": photos.withdraw,
        }[asked.action]
        before = {} if asked.key else photos.history()  # a repeat logs no step of its own
        change()
        term = re.escape(repr(asked.term)) if asked.term else "[^']*unreviewed"
        what = f"{asked.action} {term}"
        own = (step for step, did in photos.history().items() if re.match(what, did))
        return {"step": next((step for step in own if step not in before), None)}

    def undo(self, asked: Request) -> Json:
        try:
            return {"left": list(map(str, self.photos.undo(asked.step).left))}
        except InputError as error:  # it was undone before; later changes must still go on
            return {"left": [str(error)]}

    def preview(self, asked: Request) -> Json:
        """What `write` would do to the `top` files `after` an id."""
        where: Json = asked.filters(self.photos) | {"after": asked.after or None}
        if not (ids := self.photos.find(**where, limit=asked.top)):
            return _described(Written({}, ())) | {"manager": None, "read": 0, "left": 0}
        written = self.photos.write_xmp(*ids, manager=asked.manager or None, dry_run=True)
        left = self.photos.count(**where) - len(ids)
        return _described(written) | {"read": len(ids), "left": left, "next": ids[-1]}

    def write(self, asked: Request) -> Json:
        """Given `marks`, only what the preview showed. It cannot embed, so no photo changes."""
        write = partial(self.photos.write_xmp, manager=asked.manager or None)
        ids, problems = [self.stored_id(id_) for id_ in asked.images], []
        if ids and asked.marks is not None:
            now, marks = _described(write(*ids, dry_run=True)), set(asked.marks)
            ids, problems = [x["id"] for x in now["changes"] if x["mark"] in marks], now["problems"]
        done = _described(write(*ids) if ids else Written({}, ()))  # no images would be all images
        return done | {"problems": problems + done["problems"]}

    def _sure(self, **where: Any) -> list[Ranking]:
        """Nothing for a photo that a person has confirmed as complete."""
        if not self.can_calibrate():
            return []
        found = self.photos.suggest(**where, min_confidence=SURE, top=SUGGESTIONS, guess=True)
        stored = self.photos.images(*(each.image or "" for each in found))
        return [x for x in found if (image := stored.get(x.image or "")) and not image.reviewed]


def _described(written: Written) -> Json:
    changes = []
    for id_ in sorted({*written.sidecars, *written.untagged}):
        path = written.sidecars.get(id_)
        file = {"id": id_, "sidecar": path and path.name, "exists": not path or path.exists()}
        terms = {x: vars(written)[x].get(id_, []) for x in ("added", "removed", "untagged")}
        changes.append(file | terms | {"mark": mark_of([file, terms])})
    return {
        "manager": written.manager,
        "changes": changes,
        "unseen": len(written.unseen),
        "problems": list(map(str, written.problems)),
    }
