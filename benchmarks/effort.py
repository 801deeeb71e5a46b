"""What an owner's work buys: python benchmarks/effort.py DATA RELEASED

An owner who knows the true tags starts with none, and reviews one page of cards after another.
After each page, the suggestions for the other photos are counted down to the lowest confidence at
which nine in ten are right, as if they were accepted wholesale. RELEASED is a folder that holds an
earlier release's `gcapdb` package. The plot goes to docs/img/effort.png.
"""

import csv
import json
import logging
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import replay

import gcapdb
from gcapdb.files import cache_folder

TABLES = {"corel5k": "train260.csv", "grocery": "all.csv", "ucmerced": "train.csv"}
SETS = "corel5k", "grocery", *replay.LIBRARIES
OWNERS = "queue", "random order", "released page"
GOAL, PRECISION, ENOUGH = 0.4, 0.9, 0.5  # shares: of the true tags, that are right, and to stop at
SCORED = 600  # photos whose suggestions stand for all
HERE = Path(gcapdb.__file__).parent.parent

Truth = dict[str, set[str]]
Pairs = dict[tuple[str, str], float]


@contextmanager
def untagged(data: Path, name: str) -> Iterator[tuple[gcapdb.Collection, Truth]]:
    """A new copy of the set's collection, which each version of the code makes once."""
    if name in TABLES:
        with (data / name / TABLES[name]).open(encoding="utf-8") as table:
            rows = [r | {"image": str(data / name / r["image"])} for r in csv.DictReader(table)]
    else:
        rows = replay.with_metadata(replay.photos_of(data, name), "camera's")
    kept = cache_folder("benchmarks") / f"effort-{name}-{hasattr(gcapdb, 'Report')}.gcap"
    if not kept.exists():
        with replay.collection(rows, 0) as (photos, _):
            photos.copy(kept)
    tags = {Path(row["image"]).name: set(replay.tags_of(row)) - {""} for row in rows}
    with TemporaryDirectory() as folder, gcapdb.open(shutil.copy(kept, folder)) as photos:
        yield photos, {id_: tags[Path(id_).name] for id_ in photos.find()}


def offered(photos: gcapdb.Collection, ids: list[str], floor: float) -> Pairs:
    try:
        found = photos.suggest(*ids, min_confidence=floor, top=99) if ids else []
    except gcapdb.InputError:  # too few tags
        return {}
    return {(each.image, term): x for each in found for term, x in each}


def review(photos: gcapdb.Collection, ids: list[str], truth: Truth, owner: str = "queue") -> int:
    """Returns the actions that these cards took."""
    ticked, true = offered(photos, ids, 0.5).keys(), {(i, t) for i in ids for t in truth[i]}
    true -= {(id_, term) for id_, x in photos.images(*ids).items() for term in x.tags}
    decisions = dict.fromkeys(true, "user") | dict.fromkeys(ticked, "rejected")
    decisions |= dict.fromkeys(true & ticked, "accepted")
    if owner == "released page":  # where each suggestion is accepted or rejected by itself
        photos.decide(decisions)  # and that also moves on; else the next photo takes a key
        return len(decisions) + len(set(ids).difference(id_ for id_, _ in ticked))
    photos.decide(decisions, reviewed=ids)
    return len(ids) + len(true ^ ticked)


def found_wholesale(pairs: Pairs, truth: Truth) -> int:
    right = np.cumsum([t in truth[i] for i, t in sorted(pairs, key=pairs.get, reverse=True)])
    return int(right[right >= PRECISION * np.arange(1, len(right) + 1)].max(initial=0))


def play(data: Path, name: str, owner: str, seed: int = 0) -> Iterator[tuple[int, float]]:
    """After each page, the actions so far, and the share of the true tags that can be stored."""
    with untagged(data, name) as (photos, truth):
        shuffled = random.Random(seed).sample(sorted(truth), len(truth))
        scored, done, actions = random.Random(-7).sample(sorted(truth), len(truth)), set(), 0
        order = shuffled
        if owner == "released page":  # its Start view, and then the order of the files
            order = list(dict.fromkeys([*(group[0] for group in photos.groups()), *sorted(truth)]))
        share, total = 0.0, sum(map(len, truth.values()))
        while share < ENOUGH:
            size, left = max(10, len(done) // 4), [id_ for id_ in order if id_ not in done]
            page = (photos.queue(top=size) if owner == "queue" else None) or left[:size]
            actions += review(photos, page, truth, owner)
            done.update(page)
            rest = [id_ for id_ in scored if id_ not in done]
            found = found_wholesale(offered(photos, rest[:SCORED], 0.05), truth)
            share = sum(len(truth[id_]) for id_ in done) + found * max(len(rest) / SCORED, 1)
            yield actions + 1, (share := share / total)


def to_goal(curve: list) -> float:
    actions, shares = np.array([(0, 0), *curve]).T
    at = np.argmax(shares >= GOAL)
    return float(np.interp(GOAL, shares[at - 1 : at + 1], actions[at - 1 : at + 1]))


def effort(data: Path, released: Path) -> Iterator[dict]:
    """The actions that it takes to store 40% of the true tags."""
    from matplotlib import pyplot

    figure, plots = pyplot.subplots(1, len(SETS), figsize=(11, 2.9), sharey=True, layout="tight")
    for name, plot in zip(SETS, plots):
        row: dict = {"set": name}
        for owner in OWNERS:
            environment = os.environ | {"PYTHONPATH": str(released if "page" in owner else HERE)}
            command = [sys.executable, __file__, "--run", str(data), name, owner]
            curve = json.loads(subprocess.check_output(command, env=environment))
            plot.plot(*np.array([(0, 0), *curve]).T * [[1], [100]], label=owner)
            row[owner] = round(to_goal(curve))
        plot.set(title=name, xlabel="actions", xlim=0, ylim=(0, 100 * ENOUGH))
        plot.grid(alpha=0.3)
        yield row
    plots[0].set_ylabel("% of the true tags stored")
    plots[0].legend(loc="lower right")
    figure.savefig(HERE / "docs/img/effort.png", dpi=110)


@contextmanager
def partly(data: Path, name: str, count: int, one: bool = False) -> Iterator[tuple]:
    """With `count` photos tagged, perhaps with `one` of their terms. It also gives the others."""
    with untagged(data, name) as (photos, truth):
        choosing = random.Random(0)
        ids = choosing.sample(sorted(truth), len(truth))
        tags = {id_: sorted(truth[id_]) for id_ in ids[:count]}
        tags = {id_: choosing.sample(x, 1) if one and x else x for id_, x in tags.items()}
        photos.decide({(id_, term): "user" for id_ in tags for term in tags[id_]})
        photos.rebuild()
        yield photos, truth, ids[count : count + SCORED]


def right(pairs: Pairs, truth: Truth) -> set[tuple[str, str]]:
    return {(id_, term) for id_, term in pairs if term in truth[id_]}


def burying(data: Path, _: Path) -> Iterator[dict]:
    """The share of the other right suggestions at 0.5 that are still offered after accepting."""
    for name, count in ("corel5k", 300), ("ucmerced", 100), *((x, 100) for x in replay.LIBRARIES):
        with partly(data, name, count) as (photos, truth, others):
            before, accuracy = offered(photos, others, 0.5), photos.evaluate()[0].accuracy
            true = right(before, truth)
            taken = photos.accept(*photos.suggest(*others, min_confidence=0.8), reviewed=False)
            left = true - taken.keys()
            row = {
                "set": name,
                "wholesale": len(left & offered(photos, others, 0.5).keys()) / len(left),
            }
            row["evaluate moves by"] = photos.evaluate()[0].accuracy - accuracy
            photos.undo()
            best = set(dict(sorted(true, key=before.get)).items())
            photos.decide(dict.fromkeys(best, "accepted"))
            after, left = offered(photos, others, 0.5), true - best
            row["one by hand"] = len(left & after.keys()) / len(left)
            row["right before"] = len(left) / (len(before) - len(best))
            yield row | {"right after": len(right(after, truth)) / len(after)}


def one_tag(data: Path, _: Path) -> Iterator[dict]:
    """Suggestions at 0.8, where the tagged photos have one tag each, and 30 more are reviewed."""
    for name, count in ("corel5k", 1_500), ("ucmerced", 600), ("grocery", 400):
        for tags in "complete", "one", "one, and 30 reviewed":
            with partly(data, name, count, tags != "complete") as (photos, truth, others):
                for _ in range(3 * tags.endswith("reviewed")):
                    among = set(truth).difference(others)
                    review(photos, photos.queue(top=10, among=among), truth)
                sure, total = offered(photos, others, 0.8), sum(len(truth[x]) for x in others)
                count_right = len(right(sure, truth))
                row = {"set": name, "tags": tags, "found": count_right / total}
                yield row | {"right": count_right / max(len(sure), 1)}


def spot_checks(data: Path, _: Path) -> Iterator[dict]:
    """How often the interval from 50 draws holds the true share, in 200 checks."""
    with partly(data, replay.LIBRARIES[0], 100) as (photos, truth, others):
        taken = photos.accept(*photos.suggest(*others), reviewed=False)
        share, reports = len(right(taken, truth)) / len(taken), []
        for _ in range(200):
            drawn = {(each.image, each.term): 0.0 for each in photos.audit(sample=50)}
            confirmed = dict.fromkeys(right(drawn, truth), "accepted")
            photos.decide(dict.fromkeys(drawn, "rejected") | confirmed)
            reports.append(photos.report())
            photos.undo()
        held = fmean(each.low <= share <= each.high for each in reports)
        yield {"unreviewed": len(taken), "true share": share, "intervals that hold it": held}


if __name__ == "__main__":
    logging.getLogger("gcapdb").setLevel(logging.ERROR)  # owners misspell terms
    if sys.argv[1:2] == ["--run"]:
        _ = gcapdb.Collection  # which imports the graph
        replay.leave_out(sys.argv[3])
        print(json.dumps(list(play(Path(sys.argv[2]), *sys.argv[3:]))))
        sys.exit()
    from harness import run_tables

    tables = effort, burying, one_tag, spot_checks
    run_tables(__doc__, {table.__name__: table for table in tables}, released=True)
