import shutil

import numpy as np
import pytest
from made_up import COLOURS, draw, random_rows

import gcapdb
from gcapdb.ranking import Scored

ROWS = random_rows(300, terms=12, length=6)
HIDDEN = random_rows(200, 1, prefix="u", terms=12, length=6)


def untagged(rows):
    return [row | {"tags": []} for row in rows]


def test_confidence_is_about_the_share_that_is_right(file_photos):
    file_photos.add(ROWS, untagged(HIDDEN))
    truth = {row["image"]: row["tags"] for row in HIDDEN}
    found = file_photos.suggest(min_confidence=0.1, only="untagged")
    confidence, right = np.array([(x, t in truth[s.image]) for s in found for t, x in s]).T
    for low, high in (0.1, 0.4), (0.4, 1), (0.8, 1):
        band = (low <= confidence) & (confidence <= high)
        assert band.sum() > 40
        assert right[band].mean() == pytest.approx(confidence[band].mean(), abs=0.12)


def test_suggestions_teach_nothing_until_accepted_and_stay_away_once_rejected(photos):
    photos.add(ROWS[:80], untagged(HIDDEN[:10]))
    before = photos.export()
    first, second, *_ = photos.suggest(only="untagged")
    assert photos.export() == before
    photos.reject(first.image, first.ids[0])
    photos.accept(second)
    again = {each.image: each.ids for each in photos.suggest(min_confidence=0)}
    assert first.ids[0] not in again[first.image]
    assert not set(second.ids) & set(again[second.image])
    assert photos.info()["tagged"] == 81


def test_a_tagged_image_is_offered_the_term_that_it_lacks(file_photos):
    rows = [row | {"tags": [*row["tags"], *(f"also {t}" for t in row["tags"])]} for row in ROWS]
    lacking = next(row for row in rows if len(row["regions"]) == 1)
    lost = lacking["tags"].pop()
    file_photos.add(rows)
    assert file_photos.suggest(lacking["image"])[0].ids[0] == lost


def test_an_image_unlike_any_known_gets_nothing(file_photos):
    file_photos.add(ROWS, {"image": "alien", "regions": [[40, -40] * 3]})
    assert file_photos.suggest("alien", min_confidence=0.03) == []


@pytest.mark.parametrize("at_once", [True, False])
def test_a_small_collection_of_embeddings_tells_kin_from_strangers(file_photos, at_once):
    random = np.random.default_rng(0)
    kinds = random.normal(size=(4, 600))

    def row(id_, kind, *tags):
        return {"image": id_, "tags": tags, "regions": {"scene": [random.normal(kinds[kind])]}}

    tagged = [row(f"i{n}", n % 3, f"t{n % 3}") for n in range(60)]
    new = [row(f"new{kind}", kind) for kind in range(4)]
    file_photos.add(tagged + new * at_once)
    file_photos.add(new)
    found = {each.image: each.ids for each in file_photos.suggest(only="untagged")}
    assert found == {"new0": ["t0"], "new1": ["t1"], "new2": ["t2"]}


def test_too_few_tags_are_said_to_be_too_few(file_photos):
    file_photos.add(ROWS[:4], untagged(HIDDEN[:5]))
    with pytest.raises(gcapdb.InputError, match="too few tags to calibrate"):
        file_photos.suggest()


def test_audit_finds_planted_tags_and_passes_over_accepted_ones(file_photos):
    planted = {
        (row["image"], next(t for t in ("t0", "t5", "t9", "t3", "t7") if t not in row["tags"]))
        for row in ROWS[:10]
    }
    file_photos.add(
        [r | {"tags": r["tags"] + [t for i, t in planted if i == r["image"]]} for r in ROWS]
    )
    doubts = file_photos.audit(top=15)
    assert len({(doubt.image, doubt.term) for doubt in doubts} & planted) >= 7
    file_photos.accept(gcapdb.Ranking((Scored(doubts[0].term, 1.0),), doubts[0].image))
    assert file_photos.audit(top=14) == doubts[1:]


@pytest.mark.parametrize("kind", ["scene", "blobs"])
def test_audit_finds_a_wrong_tag_that_came_before_or_after_the_first_audit(file_photos, kind):
    random = np.random.default_rng(0)
    centres, rows = random.normal(size=(6, 40)), []
    for n in range(120):
        scene = {"regions": {"scene": [centres[n % 6] + random.normal(size=40) / 2]}}
        content = scene if kind == "scene" else {"blobs": [f"b{n % 6}", f"c{n % 7}"]}
        rows.append({"image": f"i{n:03}", "tags": [f"t{n % 6 if n else 3}"]} | content)
    file_photos.add(rows)
    assert [(x.image, x.term) for x in file_photos.audit(top=1)] == [("i000", "t3")]
    file_photos.tag("i050", "t5")
    assert {(x.image, x.term) for x in file_photos.audit(top=2)} == {("i000", "t3"), ("i050", "t5")}


def test_audit_trusts_a_term_whose_images_are_all_alike(file_photos):
    random = np.random.default_rng(0)
    centres, rows = random.normal(size=(6, 40)), []
    for n in range(60):
        scene = centres[n % 6] + random.normal(size=40) / (50 if n % 6 == 3 and n > 3 else 5)
        tags = [f"t{n % 6 if n else 3}"]
        rows.append({"image": f"i{n:03}", "tags": tags, "regions": {"scene": [scene]}})
    file_photos.add(rows)
    doubts = [x for x in file_photos.audit(top=60) if x.term == "t3"]
    assert [x.image for x in doubts if x.confidence < 0.5] == ["i000"]


def test_unreviewed_terms_in_sidecars_are_not_learnt_by_a_sync(file_photos, tmp_path):
    rows = [
        {"image": draw(tmp_path / f"{c}{n}.png", c, n), "tags": [c] * (n > 0)}
        for c in COLOURS
        for n in range(9)
    ]
    file_photos.add(rows, features="classic", root=tmp_path)
    written = file_photos.write_xmp(min_confidence=0.5).sidecars
    guessed = [name for name in written if "0" in name]
    assert guessed
    assert all(name[:-5] in written[name].read_text() for name in guessed)
    file_photos.add(tmp_path)
    assert file_photos.info()["tagged"] == 24


def test_a_warm_cache_suggests_as_none_does_however_the_tags_change(tmp_path, monkeypatch):
    random, paths = np.random.default_rng(0), [tmp_path / "first.gcap", tmp_path / "copy.gcap"]
    with gcapdb.open(paths[0]) as photos:
        photos.add(ROWS, untagged(HIDDEN))

    def sure(path, cache="warm"):
        monkeypatch.setenv("GCAPDB_CACHE", str(tmp_path / cache))
        with gcapdb.open(path) as photos:
            return [(each.image, *x) for each in photos.suggest(min_confidence=0.8) for x in each]

    latest = [sure(paths[0])] * 2
    shutil.copy(*paths)
    for step, count in enumerate([3, 300, 2, 30, 5]):
        changed = (step + 1) // 2 % 2
        # Tags move between images, as in a list that is a row off, so every count stays the same.
        chosen = [ROWS[n] for n in random.permutation(len(ROWS))[:count]]
        moved = [a | {"tags": b["tags"]} for a, b in zip(chosen, chosen[1:] + chosen[:1])]
        with gcapdb.open(paths[changed]) as photos:
            photos.add([row for row in ROWS if row not in chosen] + moved)
        latest[changed] = sure(paths[changed])
        cold = sure(paths[changed], f"cold {step}")
        assert len(latest[changed]) == pytest.approx(len(cold), rel=0.05)
        assert sure(paths[1 - changed]) == latest[1 - changed]
