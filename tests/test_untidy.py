"""Confidence on libraries with thin tags, blanket keywords, events, bursts and rejections."""

import numpy as np
import pytest
from click.testing import CliRunner

import gcapdb
from gcapdb.cli import main

SUBJECTS = [f"subject {letter}" for letter in "abcdefghij"]
CENTRES = np.random.default_rng(99).normal(size=(len(SUBJECTS) + 4, 64))
TRAITS = ["grass", "sky", "snow", "water"]


def library(count=400, seed=0, prefix="", subjects=range(10), shoots=8):
    """Each image shows a subject and two traits, and lies in one of the shoots' folders."""
    random, rows = np.random.default_rng(seed), []
    for n in range(count):
        subject, traits = random.choice(subjects), random.permutation(4)[:2]
        vector = 1.5 * CENTRES[subject] + CENTRES[10 + traits].sum(axis=0) + random.normal(size=64)
        tags = [SUBJECTS[subject], *(TRAITS[trait] for trait in traits)]
        image = f"shoot {n % shoots}/{prefix}{n:03}"
        rows.append({"image": image, "tags": tags, "regions": {"scene": vector}})
    return rows


TAGGED, NEW = library(), library(200, 1, "new")


def untagged(rows):
    return [row | {"tags": []} for row in rows]


def scored(db, rows, new=NEW):
    """At 0.8: the share of suggestions that are right, and of true tags that are found."""
    truth = {row["image"]: row["tags"] for row in new}
    with gcapdb.open(db) as photos:
        photos.add(rows)
        found = photos.suggest(*truth, min_confidence=0.8)
        assert photos.check() == []
    right = [term in truth[each.image] for each in found for term in each.ids]
    return np.mean(right), sum(right) / sum(map(len, truth.values()))


def thin(rows):
    random = np.random.default_rng(0)
    counts = random.choice([1, 2, 3], len(rows), p=[0.5, 0.35, 0.15])
    return [r | {"tags": random.permutation(r["tags"])[:n].tolist()} for r, n in zip(rows, counts)]


def keyword(rows):
    return [row | {"tags": [*row["tags"], "imported"]} for row in rows]


def events(rows):
    return [row | {"tags": [*row["tags"], f"Outing {row['image'][6]}"]} for row in rows]


def bursts(rows):
    random = np.random.default_rng(0)
    return [
        row | {"image": f"{row['image']}-{n}", "regions": {"scene": random.normal(vector, 0.2)}}
        for row in rows
        for n, vector in enumerate([row["regions"]["scene"]] * 3)
    ]


@pytest.mark.parametrize(
    "rows",
    [
        thin(TAGGED) + untagged(NEW),
        keyword(TAGGED + untagged(NEW)),
        events(TAGGED + untagged(NEW)),
        bursts(TAGGED) + untagged(NEW),
        events(keyword(bursts(thin(TAGGED)) + untagged(NEW))),
    ],
    ids=["thin", "keyword", "events", "bursts", "all"],
)
def test_habits_cost_few_suggestions_and_those_are_right(file_db, rows):
    right, found = scored(file_db, rows)
    assert right > 0.85 and found > 0.6


def test_a_blanket_term_is_kept_and_found_and_is_learned_again_once_it_is_rare(photos):
    photos.add(keyword(TAGGED[:40] + untagged(NEW[:40])))
    assert [term.scope for term in photos.terms("imported", "sky")] == ["blanket", None]
    assert (len(photos.find(term="imported")), len(photos.find(only="untagged"))) == (80, 40)
    photos.add(TAGGED[40:100])
    assert (photos.terms("imported")[0].scope, photos.check()) == (None, [])


def test_subjects_that_nobody_tagged_are_not_given_a_known_one(file_db, file_photos):
    known = [row | {"tags": row["tags"][:1]} for row in library(150, subjects=range(3))]
    assert scored(file_db, known + untagged(NEW))[0] > 0.9
    strangers = [row["image"] for row in NEW if row["tags"][0] not in SUBJECTS[:3]]
    result = CliRunner().invoke(main, ["suggest", *strangers, "--db", file_db])
    assert result.stderr.count(": it is unlike the tagged images") > 0.85 * len(strangers)


def test_evaluate_is_not_flattered_by_bursts(tmp_path):
    random = np.random.default_rng(0)
    rows = [row | {"tags": [*row["tags"], f"noise {random.integers(9)}"]} for row in TAGGED]
    accuracies = []
    for name, given in ("plain", rows), ("bursts", bursts(rows)):
        with gcapdb.open(tmp_path / name) as photos:
            photos.add(given)
            accuracies.append(photos.evaluate(folds=5)[0].accuracy)
    assert accuracies[1] == pytest.approx(accuracies[0], abs=0.02)


def test_rejections_lower_the_term_on_similar_images_at_once(file_photos):
    # One subject looks just like another, but only the first has the term.
    twins = [
        r | {"regions": {"scene": r["regions"]["scene"] + 1.5}} for r in library(30, 2, "twin", [0])
    ]
    others = [row["image"] for row in NEW if row["tags"][0] == SUBJECTS[0]]
    file_photos.add(TAGGED, untagged(NEW + twins))

    def confidence(ids):
        found = file_photos.suggest(*ids, min_confidence=0)
        return np.mean([dict(each).get(SUBJECTS[0], 0) for each in found])

    ids = [row["image"] for row in twins]
    before = confidence(ids[12:]), confidence(others)
    file_photos.decide({(id_, SUBJECTS[0]): "rejected" for id_ in ids[:12]})
    assert confidence(ids[12:]) < 0.6 * before[0]
    assert confidence(others) > 0.8 * before[1]


@pytest.mark.parametrize("name", ["Rome 2019", "Day out"])
def test_an_event_spreads_to_its_own_shoot_and_no_other(photos, name):
    shoot = [row["image"] for row in TAGGED + NEW if row["image"].startswith("shoot 3")]
    photos.add(TAGGED, untagged(NEW))
    photos.decide({(id_, name): "user" for id_ in shoot[::3]})
    offered = [each.image for each in photos.suggest() if name in each.ids]
    assert sorted(offered) == sorted(set(shoot) - set(shoot[::3]))
    assert [each.kind for each in photos.explain(offered[0], name).evidence] == ["shoot"]


def test_a_subject_tagged_in_one_shoot_is_no_event(file_db):
    filed = [row | {"image": f"{row['tags'][0]}/{n}"} for n, row in enumerate(TAGGED)]
    new = [row | {"image": f"new/{n}"} for n, row in enumerate(NEW)]
    right, found = scored(file_db, filed + untagged(new), new)
    assert right > 0.9 and found > 0.8


def test_a_folder_is_split_into_shoots_at_long_gaps(file_photos):
    days = ["2024-05-01T10:00", "2024-05-02T09:00", "2024-06-20T10:00", None]
    file_photos.add(
        row | {"image": f"all/{n}", "taken": days[n % 4], "facets": {"lens": f"{35 + n % 2}mm"}}
        for n, row in enumerate(TAGGED[:12])
    )
    first = file_photos.similar(facet="shoot=all 2024-05-01", top=6).ids
    assert sorted(int(id_[4:]) for id_ in first) == [0, 1, 4, 5, 8, 9]
    assert file_photos.similar(facet="shoot=all 2024-06-20", find="facets").ids[0] == "lens=35mm"
    with pytest.raises(gcapdb.InputError, match="Did you mean 'lens'"):
        file_photos.similar(facet="lense=35mm")


def test_a_facet_speaks_for_its_terms_and_one_folder_for_everything_is_inert(file_photos):
    rows = [
        row | {"image": f"all/{n}", "facets": {"site": f"s{n % 4}"}, "tags": [f"found at {n % 4}"]}
        for n, row in enumerate(TAGGED)
    ]
    file_photos.add(rows)
    assert [x for x in file_photos.to_scipy()[1] if x.startswith("facet:")] == [
        f"facet:site=s{n}" for n in range(4)
    ]
    for site in range(4):
        plain, placed = (NEW[0] | {"facets": facets} for facets in ({}, {"site": f"s{site}"}))
        before, after = (dict(file_photos.caption(row)) for row in (plain, placed))
        term = f"found at {site}"
        assert after[term] / sum(after.values()) > before.get(term, 0) / sum(before.values()) + 0.03


def test_a_parent_finds_its_children_and_a_muted_term_its_images(file_photos):
    file_photos.add(
        row | {"tags": [f"Things|{row['tags'][0]}", *row["tags"][1:]]} for row in TAGGED[:50]
    )
    file_photos.add(untagged(NEW[:20]))
    file_photos.mute_terms("sky")
    for term in "Things", "sky":
        having = file_photos.find(term=term)
        assert sorted(file_photos.similar(term=term, top=len(having)).ids) == having
    assert not any("sky" in each.ids for each in file_photos.suggest(min_confidence=0))


def test_the_commonest_subject_is_no_blanket_term(file_photos):
    most = [row | {"tags": ["usual"]} for row in library(50, subjects=[0])]
    most[0]["tags"].append("sky")
    file_photos.add(most, untagged(NEW[:60]))
    assert file_photos.terms("usual")[0].scope is None
    file_photos.remove(*(row["image"] for row in NEW[:60]))
    file_photos.add(row | {"tags": ["rare"]} for row in NEW[:3])
    assert file_photos.terms("usual")[0].scope is None


def test_untagged_images_that_lie_nearer_than_held_out_ones_lose_no_confidence(file_db):
    frames = [row | {"image": f"{row['image']}x"} for row in bursts(TAGGED[:200])[::3]]
    with gcapdb.open(file_db) as photos:
        photos.add(TAGGED, untagged(frames))
        assert np.median([each[0].score for each in photos.suggest(only="untagged")]) > 0.95
