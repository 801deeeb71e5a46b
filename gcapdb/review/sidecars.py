"""The routes that write tags to sidecars, a page of images at a time."""

from gcapdb import Collection, Written
from gcapdb.review.request import Json, Request
from gcapdb.review.search import Search
from gcapdb.review.tiles import stored_id


class Sidecars:
    """Neither route can embed, so the page never changes an image file."""

    ROUTES = ("preview", "write")

    def __init__(self, photos: Collection, search: Search) -> None:
        self.photos = photos
        self._search = search

    def preview(self, asked: Request) -> Json:
        """What `write` would do to the `top` files `after` an id."""
        where: Json = self._search.filters(asked) | {"after": asked.after or None}
        if not (ids := self.photos.find(**where, limit=asked.top)):
            return _described(Written({}, ())) | {"manager": None, "read": 0, "left": 0}
        written = self.photos.write_xmp(*ids, manager=asked.manager or None, dry_run=True)
        left = self.photos.count(**where) - len(ids)
        return _described(written) | {"read": len(ids), "left": left, "next": ids[-1]}

    def write(self, asked: Request) -> Json:
        if not (ids := [stored_id(self.photos, id_) for id_ in asked.images]):
            return _described(Written({}, ()))  # to the client, no images are all images
        return _described(self.photos.write_xmp(*ids, manager=asked.manager or None))


def _described(written: Written) -> Json:
    changes = [
        {"id": id_, "sidecar": path.name, "exists": path.exists()}
        | {"added": written.added[id_], "removed": written.removed[id_]}
        for id_, path in written.sidecars.items()
    ]
    return {
        "manager": written.manager,
        "changes": changes,
        "unseen": len(written.unseen),
        "problems": list(map(str, written.problems)),
    }
