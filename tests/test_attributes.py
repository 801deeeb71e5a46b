"""Times, categories, numbers, words and an image's own tags, as evidence beside the vectors."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import gcapdb

TERMS = ["heron", "otter", "pine", "quay"]
NOISE = [f"word{n}" for n in range(60)]


def telling(kind, term, random):
    """An attribute that gives the term away."""
    if kind == "facets":
        return {"clue": f"site {term}"}
    if kind == "numbers":
        return {"clue": 10 * term + random.uniform(0, 8)}
    return {"clue": " ".join(random.permutation([f"code{term}", *random.choice(NOISE, 8)]))}


def rows(count, seed, kind=None, signal=0.0):
    """Each has useless attributes of every kind, and perhaps a telling one."""
    random, found = np.random.default_rng(seed), []
    for n in range(count):
        term = n % 4
        row = {
            "image": f"{seed}-{n:03}",
            "tags": [TERMS[term]],
            "regions": {"scene": random.normal(size=40) + signal * np.eye(40)[term]},
            "taken": str(datetime(2024, 5, 1) + timedelta(hours=random.uniform(0, 300))),
            "facets": {"body": f"b{random.integers(5)}"},
            "numbers": {"depth": random.normal()},
            "words": {"note": " ".join(random.choice(NOISE, 6))},
        }
        found.append(row | ({kind: row[kind] | telling(kind, term, random)} if kind else {}))
    return found


def accuracy(photos, new):
    return np.mean([found.ids[:1] == row["tags"] for found, row in zip(photos.captions(new), new)])


def shares(photos):
    return photos.info()["attributes"]


@pytest.mark.parametrize("kind", ["facets", "numbers", "words"])
def test_one_attribute_among_noise_gives_the_tag_away(file_photos, kind):
    known, new = rows(80, 0, kind), rows(100, 1, kind)
    file_photos.add(known)
    assert accuracy(file_photos, new) >= 0.95
    assert next(iter(shares(file_photos))) == "clue"
    blind = [{"image": "x", "regions": [], kind: x[kind], "tags": x["tags"]} for x in new]
    assert accuracy(file_photos, blind) >= 0.9

    why = file_photos.explain(new[0], TERMS[0])
    assert why.score == pytest.approx(dict(file_photos.caption(new[0], exact=True))[TERMS[0]], 1e-4)
    assert sum(part.share for part in why.evidence if part.attribute == "clue") > why.score / 2
    assert "clue" in why.evidence[0].reason

    model = gcapdb.GCap().fit(known, [row["tags"] for row in known])
    assert model.decision_function(new) == pytest.approx(
        file_photos.scores(new).values, rel=1e-3, abs=1e-6
    )


def test_useless_attributes_cost_nothing(tmp_path):
    known, new = rows(120, 0, signal=2.5), rows(400, 1, signal=2.5)
    found = []
    for keys in ("image", "tags", "regions"), known[0].keys():
        with gcapdb.open(tmp_path / str(len(keys))) as photos:
            photos.add({key: row[key] for key in keys} for row in known)
            found.append(accuracy(photos, new))
    assert 0.6 < found[0] < 0.95
    assert found[1] >= found[0] - 0.01


def trips(count=120):
    """Pictures decide the subject, the time decides the place, and the shape decides 'upright'."""
    random, found = np.random.default_rng(0), []
    for n, row in enumerate(rows(count, 0, signal=6)):
        upright, start = (
            random.random() < 0.3,
            datetime(2024, 1, 1) + timedelta(days=40 * (n // 20)),
        )
        found.append(
            row
            | {
                "tags": [*row["tags"], f"place {n // 20}", *["upright"] * upright],
                "taken": str(start + timedelta(minutes=3 * (n % 20))),
                "facets": {"shape": "portrait" if upright else "landscape", "shoot": "all"},
            }
        )
    return found


def test_each_term_is_decided_by_its_own_attribute(file_photos):
    every = trips()
    file_photos.add(row | {"tags": []} if n % 5 == 2 else row for n, row in enumerate(every))
    offered = {each.image: set(each.ids) for each in file_photos.suggest(only="untagged")}
    assert np.mean([offered[row["image"]] == set(row["tags"]) for row in every[2::5]]) >= 0.9
    row = next(row for row in every[2::5] if "upright" in row["tags"])
    for term, attribute in zip(row["tags"], ["vectors", "time", "shape"]):
        why = file_photos.explain(row["image"], term)
        assert sum(x.share for x in why.evidence if x.attribute == attribute) > why.score / 2
    reasons = [part.reason for part in file_photos.explain("0-002", "place 0").evidence]
    assert "taken 3 minutes after 0-001, which has it" in reasons
    assert reasons.count("taken 6 minutes before 0-004, which has it") == 1


def test_a_photo_from_a_later_trip_gets_its_subject_and_no_sure_place(file_photos):
    every = [row | {"facets": {"shape": row["facets"]["shape"]}} for row in trips(140)]
    file_photos.add(every[:120], (row | {"tags": []} for row in every[120:]))
    found = file_photos.suggest(only="untagged")
    for each, row in zip(found, every[120:], strict=True):
        places = {term: x for term, x in each if term.startswith("place")}
        assert set(each.ids) - places.keys() == {*row["tags"]} - {"place 6"}
        assert max(places.values(), default=0) < 0.7


def test_a_photo_is_no_evidence_for_its_own_tag(file_photos):
    every = trips()
    every[50]["tags"].append("once")
    file_photos.add(every)
    assert (
        file_photos.explain("0-050", "once").score < file_photos.explain("0-051", "once").score / 20
    )


def test_typing_a_city_raises_its_country(file_photos):
    places = [("Rome", "Italy"), ("Pisa", "Italy"), ("Oslo", "Norway"), ("Bodø", "Norway")]
    known = [row | {"tags": places[n % 4]} for n, row in enumerate(rows(60, 0))]
    file_photos.add(known, rows(1, 1)[0] | {"image": "new", "tags": []})
    (before,) = map(dict, file_photos.suggest("new", min_confidence=0))
    file_photos.decide({("new", "Rome"): "user"})
    (after,) = map(dict, file_photos.suggest("new", min_confidence=0))
    assert before["Italy"] < 0.75 < after["Italy"] and after["Norway"] < before["Norway"]
    first = file_photos.explain("new", "Italy").evidence[0]
    assert (first.attribute, first.reason) == (
        "tags",
        "tagged 'Rome': 15 of 15 such tagged images have it",
    )


def test_a_term_that_the_words_name_rises(file_photos):
    file_photos.add(rows(40, 0))
    row = rows(1, 1)[0]
    for term in TERMS:
        named = row | {"words": {"note": f"An old {term.upper()}, at dusk."}}
        assert file_photos.caption(named).ids[0] == term
        assert file_photos.explain(named, term).evidence[0].reason == "in its note"


def test_a_weight_that_the_user_sets_is_kept(file_photos):
    file_photos.add(rows(80, 0, "facets"))
    file_photos.rebuild(weights={"clue": 0, "depth": 1})
    found = shares(file_photos)
    assert found["clue"] == 0 and found["depth"] > 0.8
    assert sum(found.values()) == pytest.approx(1)


def test_the_paper_preset_weighs_the_users_attributes_equally_and_reads_no_others(file_photos):
    known = [row | {"regions": [row["regions"]["scene"][:4]]} for row in rows(80, 0, "facets")]
    file_photos.add(known, preset="paper")
    weights, left, taken = file_photos._replica.graph().weights, 1.0, {}
    for attribute, weight in reversed([*zip(weights.attributes, weights.overall)]):
        if attribute.kind != "named":  # which takes the walks of its words
            taken[attribute.name], left = left * weight, left * (1 - weight)
    assert taken == pytest.approx(dict.fromkeys(["body", "clue", "depth", "note"], left))


def test_a_further_modality_that_gives_the_tag_away_comes_to_count(file_photos):
    def heard(given):
        random = np.random.default_rng(len(given))
        sounds = (random.normal(size=40) + 9 * np.eye(40)[n % 4] for n in range(len(given)))
        return [row | {"regions": row["regions"] | {"sound": x}} for row, x in zip(given, sounds)]

    file_photos.add(heard(rows(80, 0)))
    assert accuracy(file_photos, heard(rows(60, 1))) >= 0.9


@pytest.mark.parametrize("kind", ["facets", "numbers", "words"])
def test_the_estimator_takes_attributes_as_columns(kind):
    def frame(given):
        return pd.DataFrame({"scene": x["regions"]["scene"], **x[kind]} for x in given)

    known, new = rows(80, 0, kind), rows(60, 1, kind)
    model = gcapdb.GCap().fit(frame(known), [row["tags"] for row in known])
    assert model.score(frame(new), [row["tags"] for row in new]) >= 0.9


def test_a_year_in_a_name_makes_no_event(file_photos):
    known = [row | {"image": f"{n // 30}/{n}"} for n, row in enumerate(rows(120, 0, signal=6))]
    file_photos.add(known)
    for term in "Peugeot 2008", "Events|Fair":
        file_photos.decide({(f"0/{n}", term): "user" for n in (0, 4, 8)})
    assert [term.scope for term in file_photos.terms("Peugeot 2008", "Fair")] == [None, "event"]
    offered = {each.image for each in file_photos.suggest() if "Events|Fair" in each.ids}
    assert offered == {f"0/{n}" for n in range(30)} - {"0/0", "0/4", "0/8"}


def test_one_example_of_each_term_gives_confidences_that_hold(file_photos):
    random = np.random.default_rng(0)
    centres = random.normal(size=(20, 64))
    every = [
        {
            "image": f"{n:03}",
            "tags": [f"t{n}"] * (n < 20),
            "regions": {"scene": random.normal(centres[n % 20], 0.4)},
        }
        for n in range(220)
    ]
    file_photos.add(every)
    found = file_photos.suggest(only="untagged")
    right = [term == f"t{int(each.image) % 20}" for each in found for term in each.ids]
    assert len(right) > 80 and np.mean(right) > 0.85


class Recorder:
    takes_attributes, seen = True, []

    def fit(self, X, y):
        self.classes_ = [term for (term,) in y]
        Recorder.seen = X

    def decision_function(self, X):
        return np.ones((len(X), len(self.classes_)))


@pytest.mark.parametrize("kind", ["facets", "numbers", "words"])
def test_evaluate_gives_attributes_to_a_users_own_method(file_photos, kind, caplog):
    file_photos.add(rows(120, 0, kind))
    methods = {"walk": "gcap", "own": gcapdb.GCap(), "paper": gcapdb.GCap("paper")}
    walk, own, paper = file_photos.evaluate(rows(40, 1, kind), method=methods)
    assert min(walk.accuracy, own.accuracy) >= 0.9 > 0.6 > paper.accuracy
    assert "which paper gets only" in caplog.text and "which own" not in caplog.text


def test_a_users_own_method_gets_rows_as_they_were_added(file_photos):
    row = {"facets": {"site": ["a", "b"]}, "words": {"note": "at dawn"}}
    row |= {"numbers": {"depth": 2.5, "position": [-33.9, 151.2]}, "taken": "2024-05-01T09:30:00"}
    file_photos.add([{"image": t, "tags": [t], "regions": [[1.0]]} | row for t in TERMS])
    file_photos.evaluate(method=Recorder(), folds=2)
    seen = Recorder.seen[0]
    assert seen["numbers"] == {"depth": 2.5, "position": pytest.approx([-33.9, 151.2])}
    assert (seen["words"], seen["taken"]) == (row["words"], row["taken"])
    assert seen["facets"] == row["facets"] | {"shoot": ["."]}
