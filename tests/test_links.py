import shutil
from contextlib import nullcontext

import numpy as np
import pytest

import gcapdb
from gcapdb.files import cache_folder
from gcapdb.graph.index import Cells, Index
from gcapdb.graph.links import Space
from gcapdb.store import open_store

UNSCALED = {"region": gcapdb.Modality(k=3, scaling="none")}


def brute_force_links(images, k=3):
    """`images` maps an id to its tags and vectors."""
    regions = [(id_, n, v) for id_, (_, vectors) in images.items() for n, v in enumerate(vectors)]
    links = {}
    for id_, n, vector in regions:
        others = sorted(
            (sum((a - b) ** 2 for a, b in zip(vector, v)), other, m)
            for other, m, v in regions
            if images[other][0] and (other, m) != (id_, n)
        )
        if others:
            links[f"{id_}#{n}"] = [f"{other}#{m}" for _, other, m in others[:k]]
    return links


def stored_links(db):
    store = open_store(db)
    try:
        return {link.region: list(link.near) for link in store.links()}
    finally:
        store.close()


@pytest.mark.parametrize("seed", range(3))
def test_any_series_of_changes_leaves_the_links_of_a_bulk_build(photos, db, seed):
    random, images = np.random.default_rng(seed), {}
    for _ in range(30):
        id_ = random.choice(sorted(images)) if images else None
        action = random.choice(["add", "add", "tag", "untag", "remove"]) if images else "add"
        if action == "add":
            rows = []
            for name in random.choice(25, random.integers(1, 4), replace=False):
                # On a small grid, so that duplicates and ties abound.
                vectors = random.integers(3, size=(random.integers(4), 2)).tolist()
                tags = [f"t{len(images)}-{random.integers(1e9)}"] * (random.random() < 0.7)
                if f"i{name}" in images:
                    photos.untag(f"i{name}", *images[f"i{name}"][0])
                images[f"i{name}"] = tags, vectors
                rows.append({"image": f"i{name}", "tags": tags, "regions": vectors})
            assert not photos.add(rows, modalities=UNSCALED).problems
        elif action == "tag":
            photos.tag(id_, "mine")
            images[id_] = sorted({*images[id_][0], "mine"}), images[id_][1]
        elif action == "untag":
            photos.untag(id_, *images[id_][0])
            images[id_] = [], images[id_][1]
        else:
            photos.remove(id_)
            del images[id_]
        if action in ("tag", "untag"):  # which leave the links to a later command
            if random.random() < 0.5:
                continue
            if random.random() < 0.5:
                shutil.rmtree(cache_folder("collections"))
            with gcapdb.open(db) if random.random() < 0.5 else nullcontext(photos) as client:
                client.to_networkx()
        assert stored_links(db) == brute_force_links(images)
    assert photos.check() == []


def test_links_under_a_fitted_scaling_do_not_depend_on_the_batches(tmp_path):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(30, 2, 48))[random.integers(30, size=440)]
    rows = [
        {
            "image": f"i{n * 7 % 440:03}",
            "tags": [f"t{n % 5}"],
            "regions": {"region": v, "scene": v[:1]},
        }
        for n, v in enumerate(vectors)
    ]
    for name, size in ("bulk", 200), ("steps", 25):
        with gcapdb.open(tmp_path / name) as photos:
            photos.add(rows[:240])
            for start in range(240, 440, size):
                photos.add(rows[start : start + size])
    assert stored_links(tmp_path / "bulk") == stored_links(tmp_path / "steps")


def test_among_many_duplicates_the_lowest_rows_win():
    vectors = np.full((300, 40), 1000.5, np.float32)
    links = Index.build(vectors, np.arange(300), None).nearest(vectors, 3, np.arange(300))
    assert links.near[[0, 1, 299]].tolist() == [[1, 2, 3], [0, 2, 3], [0, 1, 2]]
    assert not links.distance.any()


def test_the_scaling_is_fitted_again_when_the_core_has_doubled(file_photos):
    def distance():
        return file_photos.to_networkx().edges["region:a#0", "region:b#0"]["distance"]

    def add(**places):
        rows = [{"image": id_, "tags": ["t"], "regions": [[x]]} for id_, x in places.items()]
        file_photos.add(rows, preset="paper")

    add(a=0, b=2)
    add(c=10)
    assert distance() == pytest.approx(2 / np.std([0, 2]))
    add(d=20)
    assert distance() == pytest.approx(2 / np.std([0, 2, 10, 20]))


def test_approximate_links_recall_the_exact_ones_whatever_the_order_of_changes(approximate):
    random = np.random.default_rng(0)
    centres = random.normal(size=(60, 16))[random.integers(60, size=8_000)]
    vectors = np.float32(centres + 0.6 * random.normal(size=centres.shape))
    core = random.random(len(vectors)) < 0.7
    cells = Cells.fit(vectors, np.flatnonzero(core), 5)
    assert cells.probes < len(cells.centres) / 4
    space = Space(vectors, np.flatnonzero(core), 5, cells)
    for changes in 0, 3, 100, 1_200, 3:
        core[random.choice(len(core), changes)] ^= True
        space = space.updated(vectors, np.flatnonzero(core), None)
        found = space.all_links.links.near
        assert (found == Space(vectors, space.core, 5, cells).all_links.links.near).all()
    exact = Space(vectors, space.core, 5).all_links.links.near
    assert 0.99 <= (found[:, :, None] == exact[:, None]).any(axis=2).mean() < 1
