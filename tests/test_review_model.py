"""Random keys and clicks against a slow server that restarts, while another client writes.

A plain model notes the decision that was shown at each press, and the store must end up the same.
GCAPDB_MODEL_ROUNDS sets how many rounds are played.
"""

import os
import random
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from review_page import press, saved

import gcapdb
from gcapdb.review.server import running

pytest_plugins = ["review_page"]

ROUNDS = int(os.environ.get("GCAPDB_MODEL_ROUNDS", "1"))
MOVES = 150
REVIEWED = None  # in a term's place
WORDS = ["autumn", "rural", "urban"]  # full of the letters that are keys
KEYS = [
    *"aaarrr  cccdduuuuff.np",
    *["Enter", "ArrowRight"] * 3,
    "ArrowLeft",
    "ArrowUp",
    "ArrowDown",
]


def library(photos):
    """Returns the stack of each photo. The last frame of each burst has a tag of its own."""
    chance = np.random.default_rng(0)
    kinds, rows, stacks = chance.normal(size=(3, 12)), [], {}
    for n in range(54):
        tags, vector = [f"kind {n % 3}", f"mood {n % 3}"], kinds[n % 3] + chance.normal(size=12) / 2
        ids = [f"{n:02}-{frame}" for frame in range(3 if n >= 24 and n % 2 else 1)]
        stacks |= dict.fromkeys(ids, ids)
        rows += [
            {"image": id_, "regions": [vector + f / 99], "taken": f"2024-05-01T09:{n:02}:0{f}"}
            | {"tags": tags if n < 24 else ["best"] * (f == 2)}
            for f, id_ in enumerate(ids)
        ]
    photos.add(rows)
    photos.add_terms(*WORDS, "best")
    return stacks


def all_verdicts(photos):
    images = photos.images(*photos.find()).values()
    reviewed = {(each.image, REVIEWED): "yes" for each in images if each.reviewed}
    return {
        (each.image, term): x for each in images for term, x in each.verdicts.items()
    } | reviewed


class Model:
    def __init__(self, stacks, verdicts):
        self.stacks, self.verdicts, self.steps = stacks, verdicts, []

    def frames(self, seen):
        return [seen["photo"]] if seen["alone"] else self.stacks.get(seen["photo"])

    def confirm(self, seen):
        said = dict.fromkeys(seen["ticks"], "accepted")
        if seen["key"] == "d":
            tags = [
                {term for (at, term), x in self.verdicts.items() if at == id_ and x != "rejected"}
                for id_ in self.stacks.get(seen["previous"], [None])
            ]
            if not (same := set.intersection(*tags) - {REVIEWED}):
                return
            said = dict.fromkeys(said, "rejected") | dict.fromkeys(same, "accepted")
        said[REVIEWED] = "yes"
        new = {(id_, term): said[term] for id_ in self.frames(seen) for term in said}
        if before := dict.fromkeys(new.keys() - self.verdicts.keys()):
            self.verdicts = new | self.verdicts
            self.steps.append((before, seen))

    def decide(self, seen, term, verdict):
        now = {(id_, term): self.verdicts.get((id_, term)) for id_ in self.frames(seen)}
        replaced = {"user": [None, "rejected"], "rejected": [None, "file", "user", "accepted"]}
        replaced["accepted"] = ["rejected"] if set(now.values()) == {"rejected"} else [None]
        if before := {pair: x for pair, x in now.items() if x in replaced[verdict]}:
            self.verdicts |= dict.fromkeys(before, verdict)
            self.steps.append((before, seen))

    def undo(self):
        before, seen = self.steps.pop() if self.steps else ({}, {})
        self.verdicts = {pair: x for pair, x in (self.verdicts | before).items() if x}
        return seen


class Player:
    def __init__(self, page, model, chance):
        self.page, self.model, self.chance = page, model, chance

    def key(self):
        press(self.page, key := self.chance.choice(KEYS))
        if key != "u":
            self._note_decision()
        elif (undone := self.model.undo()).get("term") or undone.get("key") in ("c", "d"):
            now = self.page.evaluate("outlined()")
            places = [(undone["term"] and x["term"], self.model.frames(x)) for x in (now, undone)]
            assert places[0] == places[1], "Undo left the cursor elsewhere"

    def click(self):
        if point := self.page.evaluate("x => someButton(x)", self.chance.random()):
            self.page.mouse.click(*point)
            self._note_decision()

    def type(self, meanwhile=lambda: None):
        word = self.chance.choice(WORDS)
        press(self.page, "t", *word[:2])
        meanwhile()
        press(self.page, *word[2:], "Enter")
        seen = self.page.evaluate("seen")
        assert seen["text"] == word, "typed letters went elsewhere"
        if seen["photo"]:
            self.model.decide(seen, word, "user")
        press(self.page, "Control+a", "Backspace", "Escape")

    def _note_decision(self):
        seen = self.page.evaluate("seen")
        if seen and seen["key"] in ("c", "d"):
            self.model.confirm(seen)
        elif seen and seen["term"] and seen["key"] in ("a", "r", " "):
            yes = seen["key"] == "a" or (seen["key"] == " " and not seen["ticked"])
            self.model.decide(seen, seen["term"], "accepted" if yes else "rejected")


def slow_down(monkeypatch, chance):
    """Every answer is late, and now and then a decision is stored with no answer at all."""

    def late(name):
        method = getattr(gcapdb.Collection, name)

        def call(*given, **named):
            time.sleep(chance.uniform(0, 0.15))
            result = method(*given, **named)
            if name == "decide" and given[0].serving and chance.random() < 0.05:
                raise gcapdb.StoreError("the connection broke")
            return result

        monkeypatch.setattr(gcapdb.Collection, name, call)

    for name in "decide", "undo", "suggest":
        late(name)
    monkeypatch.setattr(gcapdb.Collection, "serving", False, raising=False)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_the_store_holds_what_was_shown_at_each_press(file_photos, page, monkeypatch, seed):
    chance, db = random.Random(seed), file_photos.location
    model = Model(library(file_photos), all_verdicts(file_photos))
    player, other = Player(page, model, chance), f"{db}.copy"
    file_photos.copy(other)
    untouched = dict(model.verdicts)
    slow_down(monkeypatch, random.Random(seed))
    page.add_init_script(path=Path(__file__).with_name("review_eye.js"))

    with ExitStack() as server:

        def serve(location, port):
            server.close()
            if location:
                photos = server.enter_context(gcapdb.open(location))
                photos.serving = True
                return server.enter_context(running(photos, port)).url
            return None

        def command():
            pair = f"{chance.randrange(24):02}-0", f"kind {chance.randrange(3)}"
            file_photos.decide({pair: "user"})
            model.verdicts[pair] = "user"

        def come_back():
            serve(db, port)
            page.locator("#lost").wait_for(state="hidden")

        port = urlsplit(url := serve(db, 0)).port
        page.goto(url)
        page.locator(".item").nth(18).focus()  # near the end of the first page
        for move in range(MOVES):
            if move % 50 in (20, 28):
                serve(None if move % 50 == 20 else other, port)
            elif move % 50 == 34:
                player.type(come_back)
            else:
                acts = [player.key, player.click, player.type, command]
                chance.choices(acts, [20, 2, 2, 1])[0]()
        saved(page)

    assert all_verdicts(file_photos) == model.verdicts != untouched
    assert any(seen["key"] == "c" for _, seen in model.steps)
    assert page.locator("#problem").all_inner_texts() == [""]
    with gcapdb.open(other) as copy:
        assert all_verdicts(copy) == untouched
