"""Unreviewed tags, half-done images, the queue and the spot check."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from made_up import photo, random_rows
from scipy.stats import beta

import gcapdb
from gcapdb import Ranking, Scored

ROWS = random_rows(150, terms=12, length=6)
HIDDEN = random_rows(150, 1, prefix="u", terms=12, length=6)
TRUTH = {row["image"]: row["tags"] for row in HIDDEN}
UNTAGGED = [row | {"tags": []} for row in HIDDEN]


def offered(photos, floor=0.5):
    found = photos.suggest(min_confidence=floor, among=list(TRUTH))
    return {(each.image, term): x for each in found for term, x in each}


def guess(image, term, confidence=0.9):
    return Ranking((Scored(term, confidence),), image)


def clusters(count, size, tags=False):
    """Tight groups of look-alikes, in file order."""
    random = np.random.default_rng(0)
    return [
        {
            "image": f"{group}/{n}",
            "tags": [f"t{group}"] * tags,
            "regions": [(centre + random.normal(size=8) / 10).tolist()],
        }
        for group, centre in enumerate(random.normal(size=(count, 8)))
        for n in range(size)
    ]


def test_an_unreviewed_tag_is_found_as_any_other_until_it_is_confirmed_or_withdrawn(photos):
    photos.add(ROWS[:30], UNTAGGED[:4])
    photos.accept(*(guess(f"u00{n}", "t1", 0.9 - n / 10) for n in range(3)), reviewed=False)
    marks = "MATCH (i:Image)-[t:HAS_TERM]->() WHERE t.unreviewed RETURN i.id AS id, t.origin AS o, "
    marks += "t.accepted_confidence AS c, t.accepted_at AS at ORDER BY id"
    first, *_ = photos.cypher(marks)
    assert (first["id"], first["o"], first["c"], first["at"][:2]) == ("u000", "accepted", 0.9, "20")
    assert photos.find(term="t1", unreviewed=True) == ["u000", "u001", "u002"]
    assert photos.find(only="untagged") == ["u003"]
    assert photos.export()[30]["unreviewed"] == photos.export()[30]["tags"] == ["t1"]
    assert [(x.image, x.unreviewed) for x in photos.audit(top=4)][:3] == [
        (f"u00{n}", True) for n in (2, 1, 0)
    ]
    photos.decide({("u000", "t1"): "accepted"})
    assert [row["id"] for row in photos.cypher(marks)] == ["u001", "u002"]
    photos.undo()
    photos.rename_term("t1", "one")
    assert photos.images("u000")["u000"].unreviewed == {"one": 0.9}
    photos.tag("u000", "one")
    assert photos.withdraw() == 2
    assert [row["tags"] + row["rejected"] for row in photos.export()[30:33]] == [["one"], [], []]
    photos.undo()
    assert len(photos.cypher(marks)) == photos.count(unreviewed=True) == 2
    assert photos.check() == []


def test_unreviewed_tags_neither_teach_nor_calibrate_nor_grade(file_photos):
    file_photos.add(ROWS, UNTAGGED)
    before, (graded,) = offered(file_photos), file_photos.evaluate()
    taken = file_photos.accept(*file_photos.suggest(min_confidence=0.8), reviewed=False)
    assert len(taken) > 50
    assert offered(file_photos) == pytest.approx(
        {k: x for k, x in before.items() if k not in taken}
    )
    assert file_photos.evaluate()[0].accuracy == graded.accuracy


def test_a_wholesale_accept_leaves_out_guesses_and_confirmed_photos(file_photos):
    file_photos.add(UNTAGGED[:3])
    file_photos.decide({}, reviewed="u000")
    unsure = replace(guess("u001", "cat"), uncalibrated=frozenset(["cat"]))
    done = file_photos.accept(guess("u000", "cat"), unsure, guess("u002", "cat"), reviewed=False)
    assert [id_ for id_, _ in done] == file_photos.find(term="cat") == ["u002"]


def test_a_persons_word_outranks_an_unreviewed_tag(file_photos):
    file_photos.add(UNTAGGED[:3])
    file_photos.decide({("u000", "cat"): "rejected", ("u001", "kitten"): "rejected"})
    file_photos.accept(*(guess(f"u00{n}", "cat") for n in range(3)), reviewed=False)
    assert file_photos.terms("cat")[0].images == 2
    file_photos.rename_term("kitten", "cat")
    file_photos.add([UNTAGGED[2] | {"tags": ["cat"]}])
    images = file_photos.images("u000", "u001", "u002").values()
    assert [x.verdicts["cat"] for x in images] == ["rejected", "rejected", "file"]
    assert not file_photos.count(unreviewed=True)


def test_an_unreviewed_tag_is_written_as_the_machines_and_leaves_the_file_with_it(
    file_photos, tmp_path
):
    def written(name):
        file_photos.write_xmp()
        file_photos.add(tmp_path / "p")
        path = file_photos.write_xmp(dry_run=True).sidecars.get(name) or tmp_path / f"p/{name}.xmp"
        text = subprocess.check_output(["exiftool", "-XMP:all", "-s", path], text=True)
        return text.count("cat")

    for n in range(3):
        photo(tmp_path / f"p/{n}.jpg", n)
    file_photos.add(tmp_path / "p", features="classic", root=tmp_path / "p")
    file_photos.accept(*(guess(f"{n}.jpg", "cat") for n in range(3)), reviewed=False)
    marked = written("0.jpg")
    with gcapdb.open(tmp_path / "other.gcap") as other:
        other.add(tmp_path / "p", features="classic")
        assert other.info()["tagged"] == 0
    sidecar = tmp_path / "p/2.jpg.xmp"
    sidecar.write_text(sidecar.read_text().replace("<rdf:li>cat</rdf:li>", "", 1))
    file_photos.tag("0.jpg", "cat")
    assert 0 < written("0.jpg") < marked
    assert file_photos.images("2.jpg")["2.jpg"].verdicts == {"cat": "rejected"}
    file_photos.withdraw()
    assert (written("1.jpg"), written("0.jpg") > 0) == (0, True)


def test_accepting_one_term_on_each_image_buries_no_others(file_photos):
    file_photos.add(ROWS, UNTAGGED)
    right = [pair for pair in offered(file_photos) if pair[1] in TRUTH[pair[0]]]
    taken = set(dict(reversed(right)).items())
    file_photos.decide(dict.fromkeys(taken, "accepted"))
    others = set(right) - taken
    assert len(others & offered(file_photos).keys()) >= 0.9 * len(others) > 30
    assert file_photos.check() == []


def test_an_accepted_term_speaks_for_look_alikes_and_is_explained(file_photos):
    rows = clusters(4, 6, tags=True)
    file_photos.add([x if x["image"][0] != "3" else x | {"tags": []} for x in rows])
    before = dict(file_photos.caption("3/0")).get("t1", 0)
    file_photos.accept(guess("3/1", "t1"), guess("3/2", "t1"))
    (best, score), *_ = file_photos.caption("3/0", exact=True)
    why = file_photos.explain("3/0", "t1")
    assert best == "t1"
    assert before < score == pytest.approx(why.score)
    assert {each.image for each in why.evidence[:2]} == {"3/1", "3/2"}


def test_rejections_of_sure_suggestions_lower_the_confidence_of_other_terms_too(file_photos):
    file_photos.add(ROWS, UNTAGGED)
    before = offered(file_photos, 0.8)
    file_photos.decide({pair: "rejected" for pair in before if pair[1] in ("t0", "t1", "t2", "t3")})
    others = [pair for pair in before if pair[1] not in ("t0", "t1", "t2", "t3")]
    after = offered(file_photos, 0)
    assert np.mean([before[pair] - after[pair] for pair in others]) > 0.05


def test_the_queue_visits_every_subject_before_any_twice_with_no_tags(photos):
    photos.add(clusters(6, 10))
    first = photos.queue(top=3)
    assert photos.queue(top=6) == first + photos.queue(top=3, after=first)
    assert len({id_[0] for id_ in photos.queue(top=6)}) == 6
    assert sorted(photos.queue(top=99)) == photos.find()
    assert {id_[0] for id_ in photos.queue(under="2")} == {"2"}


def test_an_image_stays_in_the_queue_until_it_is_reviewed(file_photos):
    file_photos.add(ROWS, [row | {"image": f"trip/{row['image']}"} for row in UNTAGGED[:30]])
    trip = file_photos.find(under="trip")
    half, done, *_ = (each for each in file_photos.suggest("trip") if len(each) > 1)
    file_photos.accept(guess(half.image, half.ids[0]))
    file_photos.accept(done, reviewed=False)
    file_photos.tag("trip", "France")
    assert sorted(file_photos.queue(top=99, under="trip")) == trip
    file_photos.accept(*file_photos.suggest(half.image, min_confidence=0.05))
    assert half.image in file_photos.queue(top=99, under="trip")
    file_photos.decide({}, reviewed=done.image)
    assert sorted([done.image, *file_photos.queue(top=99, under="trip")]) == trip
    assert file_photos.undo().action == f"review {done.image!r}"
    assert done.image in file_photos.queue(top=99)


def test_the_queue_has_a_burst_once(file_photos):
    rows = clusters(5, 3)
    file_photos.add([x | {"taken": f"2024-05-01T09:00:0{x['image'][-1]}"} for x in rows])
    assert sorted(id_[0] for id_ in file_photos.queue()) == list("01234")


def test_a_report_counts_the_random_draws_alone(photos, tmp_path):
    photos.add(ROWS[:60], UNTAGGED[:60])
    photos.accept(*(guess(row["image"], "<b>") for row in HIDDEN[:60]), reviewed=False)
    assert photos.report() == gcapdb.Report(60, 0, None, 0, 1, 0)
    abandoned, drawn = (photos.audit(sample=20) for _ in range(2))
    assert abandoned != drawn
    picked = next(doubt for doubt in abandoned if doubt not in drawn)
    photos.untag(picked.image, picked.term)
    verdicts = ["accepted"] * 15 + ["rejected"] * 4
    photos.decide({(doubt.image, doubt.term): x for doubt, x in zip(drawn, verdicts)})
    found = photos.report(html=tmp_path / "report.html")
    assert (found.unreviewed, found.checked, found.right, found.waiting) == (40, 19, 15 / 19, 1)
    assert (found.low, found.high) == pytest.approx(
        (beta.ppf(0.025, 15, 5), beta.ppf(0.975, 16, 4))
    )
    page = (tmp_path / "report.html").read_text()
    assert "79% are right" in page
    assert page.count("<polyline") == 2
    assert "&lt;b&gt;" in page
    photos.accept(guess("u000", "later"), reviewed=False)
    assert photos.report().checked == 0
