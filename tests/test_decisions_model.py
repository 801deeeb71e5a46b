"""Random events in a library, played against a plain model of what was decided on each picture.

GCAPDB_MODEL_ROUNDS sets the number of rounds on the file store.
"""

import os
import random
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from made_up import Palette, photo, rate

import gcapdb

ROUNDS = int(os.environ.get("GCAPDB_MODEL_ROUNDS", "6"))
STEPS = 25
FOLDERS = "home", "trip", "drive"
NAMES = [f"{folder}/{stem}.jpg" for folder in FOLDERS for stem in "abc"]
EVENTS = (
    *("tag", "untag", "add", "write_xmp") * 2,
    *("rename", "move", "copy", "swap", "edit", "unmount", "prune"),
    *("delete", "shoot", "bring_back"),
)


@dataclass(frozen=True)
class File:
    picture: int
    synced: bool = False  # gcapdb has seen it under this name


class Library:
    """Picture n has the keyword 'n key' in its file, and only ever gets terms that start with n."""

    def __init__(self, folder, photos, seed):
        self.root, self.away, self.photos = folder / "lib", folder / "away", photos
        self.random = random.Random(seed)
        self.files = {}  # by name, also while their drive is away
        self.sidecars = {}  # the picture that each name's sidecar is about
        self.stored = {}  # the picture of each name, when a sync last saw it
        self.decided = {}  # by term: whether it is a tag
        self.deleted = []  # a picture and its bytes
        self.pictures, self.mounted, self.log = 0, True, []
        for name in FOLDERS:
            (self.root / name).mkdir(parents=True)
            (self.root / name / "notes.md").touch()  # so that no folder looks like a mount point
        for _ in range(4):
            self.shoot()
        self.add()

    def play(self):
        for event in self.random.choices(EVENTS, k=STEPS):
            self.log.append(event)
            getattr(self, event)()
        if not self.mounted:
            self.unmount()
        self.prune()
        while self.deleted and self._free():
            self.bring_back()
        self.prune()
        assert self.photos.find() == sorted(self.files)

    # In gcapdb

    def tag(self):
        if name := self._one(self.photos.find()):
            self._decide(name, f"{self.stored[name]} {self.random.choice('xyz')}", True)

    def untag(self):
        tags = [(row["image"], tag) for row in self.photos.export() for tag in row["tags"]]
        if tags:
            self._decide(*self._one(tags), False)

    def _decide(self, name, term, wanted):
        """Copies are separate images, so those that would contradict it are told too."""
        self.log.append((name, term))
        for row in self.photos.export():
            if wanted and (row["image"] == name or term in row["rejected"]):
                self.photos.tag(row["image"], term)
            elif not wanted and term in row["tags"]:
                self.photos.untag(row["image"], term)
        self.decided[term] = wanted

    def write_xmp(self):
        for name in self.photos.write_xmp().sidecars:
            assert self.files[name].picture == self.stored[name]
            self.sidecars.setdefault(name, self.stored[name])

    def add(self, prune=False):
        done = self.photos.add(self.root, prune=prune)
        assert not (done.problems and self.mounted and self.files)  # or it looks unmounted
        for name in self._present():
            self.files[name] = replace(self.files[name], synced=True)
            self.stored[name] = self.files[name].picture
        self._check()

    def prune(self):
        self.add(prune=True)

    def _check(self):
        rows = {row["image"]: row for row in self.photos.export()}
        assert rows.keys() >= {name for name, file in self.files.items() if file.synced}
        for name, row in rows.items():
            assert {int(t.split()[0]) for t in row["tags"] + row["rejected"]} <= {self.stored[name]}
        for term, wanted in self.decided.items():
            own = [row for name, row in rows.items() if self.stored[name] == int(term.split()[0])]
            assert not own or any(term in row["tags" if wanted else "rejected"] for row in own)
            assert not (wanted and any(term in row["rejected"] for row in own))
            verdicts = [i.verdicts.get(term) for i in self.photos.images(*rows).values()]
            assert wanted or "user" not in verdicts

    # On the disk

    def shoot(self):
        if name := self._one(self._free()):
            photo(self.root / name, self.pictures, keyword=f"{self.pictures} key")
            self.files[name] = File(self.pictures)
            self.pictures += 1

    def rename(self):
        if old := self._one(self._present()):
            near = [name for name in self._free() if Path(name).parent == Path(old).parent]
            self._transfer(old, self._one(near), Path.rename)

    def move(self):
        self._transfer(self._one(self._present()), self._one(self._free()), Path.rename)

    def copy(self):
        self._transfer(self._one(self._present()), self._one(self._free()), shutil.copy2)

    def _transfer(self, old, new, carry):
        if not (old and new):
            return
        file = self.files[old]
        with_sidecar = self.sidecars.get(old) == file.picture and (
            self.random.random() < 0.5 or not file.synced
        )
        self.log.append(f"with sidecar: {with_sidecar}")
        for suffix in ("", ".xmp") if with_sidecar else ("",):
            carry(self.root / (old + suffix), self.root / (new + suffix))
        self.files[new] = File(file.picture)
        if with_sidecar:
            self.sidecars[new] = file.picture
        if carry is Path.rename:
            del self.files[old]
            if with_sidecar:
                del self.sidecars[old]

    def swap(self):
        one, other = self._one(self._leavable()), self._one(self._leavable())
        if one and self.files[one].picture != self.files[other].picture:
            spare = (self.root / one).rename(self.root / "spare")
            (self.root / other).rename(self.root / one)
            spare.rename(self.root / other)
            pictures = self.files[other].picture, self.files[one].picture
            self.files[one], self.files[other] = map(File, pictures)

    def edit(self):
        if name := self._one(self._present()):
            rate(self.root / name, self.random.randrange(6))

    def delete(self):
        if name := self._one(self._leavable()):
            self.deleted.append((self.files.pop(name).picture, (self.root / name).read_bytes()))
            (self.root / name).unlink()

    def bring_back(self):
        if self.deleted and (name := self._one(self._free())):
            picture, data = self.deleted.pop()
            (self.root / name).write_bytes(data)
            self.files[name] = File(picture)

    def unmount(self):
        """Or mounts the drive again."""
        point = self.root / "drive"
        if self.mounted:
            point.rename(self.away)
            point.mkdir() if self.random.random() < 0.5 else point.symlink_to("nowhere")
        else:
            point.unlink() if point.is_symlink() else point.rmdir()
            self.away.rename(point)
        self.mounted = not self.mounted

    def _reachable(self):
        return [name for name in NAMES if self.mounted or not name.startswith("drive")]

    def _present(self):
        return [name for name in self._reachable() if name in self.files]

    def _free(self):
        return [name for name in self._reachable() if name not in self.files]

    def _leavable(self):
        """Nothing tells whose a sidecar is, if its file came and went between two syncs."""
        return [n for n in self._present() if self.files[n].synced or n not in self.sidecars]

    def _one(self, choices):
        chosen = self.random.choice(choices) if choices else None
        self.log.append(chosen)
        return chosen


def play(db, folder, seed):
    with gcapdb.open(db, extractor=Palette(1)) as photos:
        library = Library(folder, photos, seed)
        try:
            library.play()
        finally:
            print(*library.log)  # which pytest shows after a failure


@pytest.mark.parametrize("seed", sorted({*range(ROUNDS), 397, 439}))  # two rare cases
def test_every_decision_stays_with_its_picture(file_db, tmp_path, seed):
    play(file_db, tmp_path, seed)


@pytest.mark.parametrize("seed", [1_000, 1_001])
def test_every_decision_stays_with_its_picture_in_neo4j(neo4j_db, tmp_path, seed):
    play(neo4j_db, tmp_path, seed)
