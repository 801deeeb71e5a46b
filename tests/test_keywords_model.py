"""Random work on a few photos' keywords, played against a plain model of who said what.

The model is a diary of what was said about each photo, in which the last word on a term stands. To
undo a step is to strike it out. GCAPDB_MODEL_ROUNDS sets the number of rounds.
"""

import os
import random
import re
from dataclasses import dataclass, field

import pytest
from lxml import etree
from made_up import Palette, pixels
from PIL import Image
from raw_files import dng
from test_metadata import pytestmark  # noqa: F401

import gcapdb

ROUNDS, STEPS = int(os.environ.get("GCAPDB_MODEL_ROUNDS", "10")), 14
WORDS = "cat", "dog", "owl"
RDF, SUBJECT = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}", "{http://purl.org/dc/elements/1.1/}"
EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF[1:-1]}"><rdf:Description
    xmlns:dc="{SUBJECT[1:-1]}"><dc:subject><rdf:Bag/></dc:subject></rdf:Description></rdf:RDF>
    </x:xmpmeta>""".encode()


def packet(path):
    found = path.exists() and re.search(rb"(?s)<x:xmpmeta.*</x:xmpmeta>", path.read_bytes())
    return etree.fromstring(found[0] if found else EMPTY)


def keywords(path):
    return {entry.text for entry in packet(path).iterfind(f".//{SUBJECT}subject//{RDF}li")}


def save(path, picture, add=(), delete=None):
    """As a photo manager would: to a sidecar, or into a JPEG."""
    root = packet(path)
    for entry in [entry for entry in root.iter(f"{RDF}li") if entry.text == delete]:
        entry.getparent().remove(entry)
    if (bag := root.find(f".//{SUBJECT}subject/{RDF}Bag")) is None:  # exiftool drops an empty one
        bag = (root := etree.fromstring(EMPTY)).find(f".//{RDF}Bag")
    for word in add:
        etree.SubElement(bag, f"{RDF}li").text = word
    if path.suffix == ".xmp":
        path.write_bytes(etree.tostring(root))
    else:
        Image.fromarray(pixels(picture)).save(path, xmp=etree.tostring(root))


@dataclass(eq=False)
class Photo:
    name: str
    picture: int
    short: bool = False  # whether its sidecar is a.xmp
    here: bool = True
    given: set = field(default_factory=set)  # the keywords that people gave it
    hidden: set = field(default_factory=set)  # those inside it that its sidecar lacks
    listed: set = field(default_factory=set)
    said: list = field(default_factory=list)  # a time, a name and a verdict, or None to forget


class Album:
    """a.jpg, a pair b.jpg and b.dng, and c.jpg, which comes later."""

    def __init__(self, photos, folder, inside, beside, short=False, from_list=False):
        self.photos, self.root, self.away = photos, folder / "album", folder / "away"
        self.a, self.b, self.raw, self.c = self.all = [
            *(Photo("a.jpg", 0, short), Photo("b.jpg", 1), Photo("b.dng", 1)),
            Photo("c.jpg", 2, here=False),
        ]
        self.aliases, self.steps, self.ignored, self.time = {}, [], "", 0
        self.read = not from_list  # whether the keywords count
        self.root.mkdir(), self.away.mkdir()
        self.path(self.raw).write_bytes(dng(pixels(1), pixels(1)))
        for photo in self.a, self.b, self.c:
            save(self.path(photo), photo.picture, inside.get(photo.name, ()))
            photo.given = set(inside.get(photo.name, ()))
        if beside is not None:
            save(self.sidecar(self.a), None, beside)
            self.a.given, self.a.hidden = set(beside), self.a.given - set(beside)
        self.sync()

    # What follows from all that was said

    def term(self, name):
        return self.aliases.get(name, name)

    def names(self, term):
        return {word for word in WORDS if self.term(word) == term}

    def counted(self, photo):
        return ((photo.given if self.read else set()) | photo.listed) - {self.ignored}

    def last_word(self, photo, term):
        return max((x for x in photo.said if self.term(x[1]) == term), default=(0, term, None))

    def verdict(self, photo, term):
        sourced = term in map(self.term, self.counted(photo))
        return self.last_word(photo, term)[2] or ("file" if sourced else None)

    def tags(self, photo):
        return {w for w in map(self.term, WORDS) if self.verdict(photo, w) in ("user", "file")}

    def is_against(self, photo, name):
        return self.verdict(photo, self.term(name)) in ("rejected", "removed")

    def both(self, photo):
        paired = photo in (self.b, self.raw) and self.raw.name == "b.dng"
        return [self.b, self.raw] if paired else [photo]

    def say(self, photos, names, verdict):
        self.time += 1
        for photo in photos:
            photo.said += [(self.time, name, verdict) for name in names]

    def step(self, change):
        aliases, start = dict(self.aliases), self.time
        change()
        self.steps.append((aliases, range(start + 1, self.time + 1)))

    def gains(self, photo, name):
        """A source gives it anew, which overrules what was said against it."""
        if name != self.ignored and self.verdict(photo, self.term(name)) not in ("user", "file"):
            against = [each for each in self.both(photo) if self.verdict(each, self.term(name))]
            if self.verdict(photo, self.term(name)) != "rejected":
                against = []  # a removal is each file's own
            self.say({photo, *against}, [name], None)

    def check(self):
        found = {row["image"]: set(row["tags"]) for row in self.photos.export()}
        assert found == {photo.name: self.tags(photo) for photo in self.present()}

    # In gcapdb

    def tag(self, photo, word):
        if photo.here and self.verdict(photo, self.term(word)) != "user":
            self.photos.tag(photo.name, word)
            self.step(lambda: self.say(self.both(photo), [self.term(word)], "user"))

    def untag(self, photo, word):
        if photo.here and self.term(word) in self.tags(photo):
            self.photos.untag(photo.name, self.term(word))
            self.step(lambda: self.say(self.both(photo), [self.term(word)], "rejected"))

    def reject_everywhere(self, word):
        term = self.term(word)
        free = [p for p in self.present() if all(term not in self.tags(x) for x in self.both(p))]
        if term in self.terms() and any(self.verdict(p, term) != "rejected" for p in free):
            self.photos.reject(self.root, term)
            self.step(lambda: self.say(free, [term], "rejected"))

    def rename(self, word, other):
        old, new = self.term(word), self.term(other)

        def merge():
            order = ["user", "file", "rejected", "removed", None]
            said, overruled = [], []
            for photo in self.all:
                verdicts = {name: self.verdict(photo, name) for name in (old, new)}
                name = min(verdicts, key=lambda name: order.index(verdicts[name]))
                if self.last_word(photo, old if name == new else new)[0]:
                    said.append(([photo], [name], self.last_word(photo, name)[2]))
                if {*verdicts.values()} == {"file", "rejected"}:
                    overruled.append((self.both(photo), [name], None))
            for each in said + overruled:
                self.say(*each)
            self.aliases |= dict.fromkeys(self.names(old), new)

        if old != new and old in self.terms():
            self.photos.rename_term(old, new)
            self.step(merge)

    def remove_term(self, word):
        def remove():
            for photo in self.all:
                sourced = names & (self.counted(photo) | photo.listed)
                self.say([photo], names, None)
                self.say([photo], sourced, "removed")
            self.aliases = {name: x for name, x in self.aliases.items() if name not in names}

        names = self.names(term := self.term(word))
        # A photo that is away may be in the archive, which the command reaches, or may not.
        away = [photo for photo in self.all if not photo.here and names & photo.given]
        if term in self.terms() and not away:
            self.photos.remove_terms(term)
            self.step(remove)

    def undo(self):
        if self.steps:
            self.photos.undo()
            self.aliases, times = self.steps.pop()
            for photo in self.all:
                photo.said = [entry for entry in photo.said if entry[0] not in times]

    def write(self, embed=False):
        assert not self.photos.write_xmp(embed=embed).problems
        for photo in self.present():
            counted = self.counted(photo) if self.read else ()
            theirs = {name for name in photo.given if not self.is_against(photo, name)}
            wanted = {self.term(name) if name in counted else name for name in theirs}
            wanted |= self.tags(photo)
            has_sidecar = self.sidecar(photo).exists()
            assert keywords(self.sidecar(photo) if has_sidecar else self.path(photo)) == wanted
            spared = {name for name in photo.hidden if not self.is_against(photo, name)}
            assert not embed or keywords(self.path(photo)) == wanted | spared

    def embed(self):
        self.write(embed=True)

    def sync(self):
        rows = (f"{photo.name},{';'.join(sorted(photo.listed))}\n" for photo in self.present())
        (self.root / "list.csv").write_text("".join(["image,tags\n", *rows]))
        sources = [self.root] * self.read + [self.root / "list.csv"]
        options = gcapdb.ReadOptions(ignore=(self.ignored,))
        assert not self.photos.add(*sources, options=options, prune=True).problems

    def add_folder(self):
        self.read = True
        self.sync()

    def ignore(self, word):
        self.ignored = "" if self.ignored else word
        self.sync()

    # Elsewhere

    def edit_list(self, photo, word):
        if photo.here:
            if self.term(word) not in map(self.term, photo.listed):
                self.gains(photo, word)
            photo.listed ^= {word}
            self.sync()

    def edit_keyword(self, photo, word):
        """Adds or deletes one, where a manager shows the tags as gcapdb last wrote them."""
        if not (photo.here and self.read and (self.sidecar(photo).exists() or photo != self.raw)):
            return
        self.write()
        place = self.sidecar(photo) if self.sidecar(photo).exists() else self.path(photo)
        if word in keywords(place):
            save(place, photo.picture, delete=word)
            term, was_ours = self.term(word), word not in photo.given
            stays = term in map(self.term, keywords(place))
            photo.given -= {word} if stays else self.names(term)
            photo.hidden -= {word} if stays else self.names(term)
            if was_ours and not stays and term in self.tags(photo):
                said = {name for _, name, _ in photo.said}
                names = self.names(term) & (photo.listed | said)
                self.say(self.both(photo), names, "rejected")
        else:
            save(place, photo.picture, add=[word])
            self.gains(photo, word)
            photo.given.add(word)
            photo.hidden.discard(word)
        self.sync()

    def leave_or_return(self, photo):
        if self.read and photo in (self.a, self.c):
            files = self.path(photo), self.sidecar(photo)
            photo.here = not photo.here
            for old, new in zip(files, (self.path(photo), self.sidecar(photo))):
                if old.exists():
                    old.rename(new)
            self.sync()

    def part_or_pair(self):
        raw, files = self.raw, (self.path(self.raw), self.sidecar(self.raw))
        raw.name = "z.dng" if raw.name == "b.dng" else "b.dng"
        for old, new in zip(files, (self.path(raw), self.sidecar(raw))):
            if old.exists():
                old.rename(new)
        if raw.name == "b.dng":
            self.steps.clear()  # what the two had said apart is now one
            for term in set(map(self.term, WORDS)):
                words = [self.last_word(x, term) for x in (self.b, raw) if self.verdict(x, term)]
                time, _, verdict = max((x for x in words if x[2]), default=(0, term, None))
                overruled = verdict != "user" and any(later > time for later, *_ in words)
                if verdict:
                    self.say([self.b, raw], [term], None if overruled else verdict)
        self.sync()

    def stranger(self, name):
        """Another picture comes under the name or the stem of a.jpg, and gets none of its tags."""
        if self.a.here:
            self.write()
            if name == "a.jpg":
                self.photos.remove(name)
            if name == "a.dng":
                (self.root / name).write_bytes(dng(pixels(9), pixels(9)))
            else:
                Image.fromarray(pixels(9)).save(self.root / name)
            self.photos.add(self.root)
            assert set(self.photos.images(name)[name].tags) <= set(map(self.term, self.a.given))

    def terms(self):
        return {term.term for term in self.photos.terms()}

    def present(self):
        return [photo for photo in self.all if photo.here]

    def path(self, photo):
        return (self.root if photo.here else self.away) / photo.name

    def sidecar(self, photo):
        path = self.path(photo)
        return path.with_suffix(".xmp") if photo.short else path.with_name(f"{path.name}.xmp")

    def play(self, script):
        """Each event is a method's name and its arguments, as in 'tag a cat'."""
        for event in script:
            print(event)  # which pytest shows after a failure
            name, *arguments = event.split()
            photos = dict(zip(("a", "b", "raw", "c"), self.all))
            getattr(self, name)(*(photos.get(argument, argument) for argument in arguments))
            if name != "stranger":
                self.check()


EVENTS = {
    "tag {photo} {word}": 4,
    "untag {photo} {word}": 3,
    "reject_everywhere {word}": 1,
    "rename {word} {other}": 2,
    "remove_term {word}": 0.5,
    "undo": 4,
    "write": 3,
    "embed": 0.15,  # exiftool is slow
    "add_folder": 0.5,
    "ignore {word}": 0.7,
    "edit_list {photo} {word}": 1.5,
    "edit_keyword {photo} {word}": 3,
    "leave_or_return {lone}": 1.5,
    "part_or_pair": 1,
}


def play_at_random(db, folder, seed):
    chance = random.Random(seed)

    def some():
        return chance.sample(WORDS, chance.randrange(3))

    def filled(event):
        word, other = chance.sample(WORDS, 2)
        photo, lone = chance.choice(["a", "a", "b", "raw", "c"]), chance.choice("ac")
        return event.format(photo=photo, lone=lone, word=word, other=other)

    script = map(filled, chance.choices(list(EVENTS), list(EVENTS.values()), k=STEPS))
    beside = chance.choice([None, some()])
    start = {
        "inside": {name: some() for name in ("a.jpg", "b.jpg", "c.jpg")},
        "beside": beside,
        "short": beside is not None and chance.random() < 0.5,
        "from_list": chance.random() < 0.25,
    }
    print(start)
    with gcapdb.open(db, extractor=Palette(1)) as photos:
        stranger = f"stranger a.{chance.choice(['jpg', 'png', 'dng'])}"
        Album(photos, folder, **start).play([*script, "write", stranger])


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_tags_and_files_follow_the_last_word_on_each_term(file_db, tmp_path, seed):
    play_at_random(file_db, tmp_path, seed)


def test_tags_and_files_follow_the_last_word_in_neo4j(neo4j_db, tmp_path):
    play_at_random(neo4j_db, tmp_path, 1_000)


@pytest.mark.parametrize(
    ("start", "script"),
    [
        ({"from_list": True}, "tag a cat, write, undo, write, tag a cat, embed, undo, embed"),
        ({}, "ignore cat, tag a cat, write, undo, write"),
        ({"beside": ["owl"]}, "tag a cat, embed, undo, embed"),
        ({"beside": ["owl"]}, "tag a cat, untag a cat, embed, undo, undo, embed"),
        ({}, "edit_keyword a cat, reject_everywhere cat"),
        ({}, "rename cat dog, leave_or_return c, write, undo, write"),
        ({}, "tag a cat, rename cat dog, write, leave_or_return a, undo, leave_or_return a, write"),
        ({}, "tag a cat, leave_or_return a, rename cat dog, leave_or_return a, undo"),
        ({}, "rename cat dog, edit_keyword a dog, undo, write"),
        ({}, "tag a owl, rename owl dog, edit_keyword a dog, undo, write"),
        ({}, "tag b owl, part_or_pair, untag b owl, part_or_pair"),
        ({}, "tag a owl, untag a owl, tag a owl, edit_keyword a owl, undo, undo"),
        ({"beside": [], "short": True}, "tag a owl, stranger a.png"),
        ({"beside": [], "short": True}, "tag a owl, stranger a.dng"),
        ({}, "tag a owl, stranger a.jpg"),
    ],
)
def test_sequences_that_once_lost_or_misplaced_a_keyword(file_db, tmp_path, start, script):
    inside = dict.fromkeys(("a.jpg", "b.jpg", "c.jpg"), ("cat",))
    with gcapdb.open(file_db, extractor=Palette(1)) as photos:
        Album(photos, tmp_path, inside, **{"beside": None} | start).play(script.split(", "))
