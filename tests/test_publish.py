"""What `publish` writes, read back by Cypher and compared with the client's own answers."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from made_up import random_rows

import gcapdb
from gcapdb.upkeep import publish

ROWS = [
    row | {"facets": {"place": f"p{n % 5}"}}
    for n, row in enumerate(
        [
            *random_rows(50, prefix="a/"),
            *random_rows(30, 1, prefix="b/"),
            *random_rows(20, 2, prefix="b/u", tagged=False),
        ]
    )
]
WEIGHTS = [
    "MATCH (a:Image)-[e:HAS_TERM]->(b:Term) RETURN 'image:' + a.id AS a, 'term:' + b.name AS b",
    "MATCH (a:Image)-[e:HAS_REGION]->(b:Region) RETURN 'image:' + a.id AS a, 'region:' + b.id AS b",
    "MATCH (a:Region)-[e:NEAR]->(b:Region) RETURN 'region:' + a.id AS a, 'region:' + b.id AS b",
    "MATCH (a:Region)-[e:IN_BLOB]->(b:Blob) RETURN 'region:' + a.id AS a, 'blob:' + b.id AS b",
    "MATCH (a:Image)-[e:HAS_FACET]->(b:Facet) "
    "RETURN 'image:' + a.id AS a, 'facet:' + b.name + '=' + b.value AS b",
]


def named(photos, name, **parameters):
    return [tuple(row.values()) for row in photos.cypher(None, parameters, named=name)]


def assert_same(found, ranking):
    assert dict(found) == pytest.approx(dict(ranking), rel=1e-3)


def assert_weights_are_the_walks(photos):
    weights, labels = photos.to_scipy()
    rebuilt, node = np.zeros(weights.shape), {label: n for n, label in enumerate(labels)}
    for query in WEIGHTS:
        for row in photos.cypher(f"{query}, e.weight AS weight"):
            if row["weight"] is not None:
                a, b = node[row["a"]], node[row["b"]]
                rebuilt[a, b] = rebuilt[b, a] = row["weight"]
    assert np.array_equal(rebuilt, weights.toarray())
    return {label.partition(":")[0] for label in labels}


def test_cypher_gives_the_clients_answers_and_the_walks_weights(photos, monkeypatch):
    monkeypatch.setattr(publish, "IMAGES_PER_COMMIT", 30)
    photos.add(ROWS)
    done = photos.publish()
    assert done.revision == photos.revision
    suggested = photos.cypher(
        "MATCH (i:Image)-[s:SUGGESTED]->(t:Term) RETURN i.id, t.name, s.confidence, s.revision"
    )
    expected = [(s.image, term, x, done.revision) for s in photos.suggest() for term, x in s]
    assert sorted(tuple(row.values()) for row in suggested) == sorted(expected)
    assert done.suggestions == len(expected) > 10
    image, term, confidence, _ = expected[-1]
    assert_same(named(photos, "image-suggestions", image=image), photos.suggest(image)[0])
    assert (image, confidence) in named(photos, "term-suggestions", term=term)
    assert_same(named(photos, "similar-images", image=image), photos.similar(image=image))
    assert_same(named(photos, "related-terms", term=term), photos.similar(term=term, find="terms"))
    assert assert_weights_are_the_walks(photos) == {"term", "image", "region", "facet"}

    for (path,) in named(photos, "why-term", image=image, term=term) or [[]]:
        assert (path[0]["id"], path[-1]["name"], len(path)) == (image, term, 9)
    assert (
        named(photos, "around-image", image=image)[0][0][2]["id"] in photos.similar(image=image).ids
    )
    scores = [path[1]["score"] for (path,) in named(photos, "term-map", top=5)]
    assert scores == sorted(scores, reverse=True) != []

    photos.reject(image, term)
    assert term not in dict(named(photos, "image-suggestions", image=image))
    photos.untag("a/000", *ROWS[0]["tags"])
    photos.remove("a/001")
    photos.rename_term("t2", "two")
    again = photos.publish(top=3)
    for kind, count in ("SUGGESTED", again.suggestions), ("SIMILAR_TO", 99 * 3), ("RELATED_TO", 24):
        stamps = photos.cypher(f"MATCH ()-[e:{kind}]->() RETURN e.revision AS at, count(*) AS n")
        assert stamps == [{"at": photos.revision, "n": count}]
    assert_weights_are_the_walks(photos)
    assert photos.check() == []


def test_given_blobs_get_their_weights_too(photos, tmp_path):
    (tmp_path / "blobs.csv").write_text("image,blobs,tags\na,1 2,sky\nb,2 3,sea\nc,3 4,\n")
    photos.add(tmp_path / "blobs.csv")
    photos.publish()
    assert assert_weights_are_the_walks(photos) == {"term", "image", "region", "blob"}


def test_under_the_paper_preset_similar_images_are_the_walks(file_photos, caplog):
    file_photos.add(random_rows(4), preset="paper")
    assert named(file_photos, "similar-images", image="i000") == []
    assert "Nothing is published yet" in caplog.text
    assert file_photos.publish().suggestions == 0
    assert "No suggestions are published" in caplog.text
    assert_same(
        named(file_photos, "similar-images", image="i000"), file_photos.similar(image="i000")
    )
    with pytest.raises(gcapdb.InputError, match="a file has no vector index"):
        file_photos.publish(vectors=True)


def test_among_very_many_images_most_neighbours_are_still_found(file_photos, approximate):
    file_photos.add(random_rows(1_700, length=16, tagged=False))
    file_photos.publish()
    for image in "i000", "i1234":
        found = dict(named(file_photos, "similar-images", image=image))
        assert len(found.keys() & file_photos.similar(image=image).ids) >= 9


@pytest.mark.parametrize("regions", [1, 4])
def test_the_vector_index_finds_an_images_nearest(neo4j_db, by_hand, regions):
    nearest = """MATCH (i:Image {id: $id})
        CALL db.index.vector.queryNodes('image_embedding', 11, i.embedding) YIELD node
        RETURN node.id AS id"""
    rows = random_rows(150, length=12 + regions)
    with gcapdb.open(neo4j_db) as photos:
        photos.add([row | {"regions": row["regions"][:regions]} for row in rows])
        assert photos.publish(vectors=True).vectors == 150
        for id_ in photos.find()[::15]:
            found = {row["id"] for row in by_hand(nearest, id=id_)}
            assert len(found & {*photos.similar(image=id_).ids}) >= 9
        assert {row["id"] for row in photos.cypher(nearest, {"id": id_})} == found


def test_the_users_weights_embeddings_and_other_properties_are_not_overwritten(
    neo4j_db, by_hand, caplog
):
    with gcapdb.open(neo4j_db) as photos:
        photos.add(random_rows(10))
        by_hand("MATCH (i:Image {id: 'i000'})-[h:HAS_TERM]->() SET h.weight = 7, i.embedding = [1]")
        with pytest.raises(gcapdb.StoreError, match="'embedding' that gcapdb did not write"):
            photos.publish(vectors=True)
        photos.publish()
        by_hand("MATCH ()-[e:SIMILAR_TO|RELATED_TO]->() SET e.seen = true")
        by_hand("MATCH ()-[e:HAS_TERM]->() SET e.revision = 12")
        done = photos.publish(top=2)
    edges = "MATCH ()-[e:SIMILAR_TO|RELATED_TO]->() RETURN e.seen, count(e.score), count(*)"
    assert [list(row) for row in by_hand(edges)] == [[True, *[done.similar + done.related] * 2]]
    assert [row[0] for row in by_hand("MATCH ()-[e:HAS_TERM]->() RETURN DISTINCT e.revision")] == [
        12
    ]
    assert "a weight of your own" in caplog.text
    kept = "MATCH (i:Image {id: 'i000'})-[h:HAS_TERM]->() RETURN DISTINCT h.weight, i.embedding"
    assert [list(row) for row in by_hand(kept)] == [[7, [1]]]


def test_a_suggestion_carries_evidence_that_explain_puts_near_the_top(file_photos):
    rows = random_rows(120)
    rows = [row | {"facets": {"brand": f"b{n % 4}"}} for n, row in enumerate(rows)]
    rows = [
        row | {"tags": [*row["tags"], f"of b{n % 4}"] * (n < 100)} for n, row in enumerate(rows)
    ]
    file_photos.add(rows)
    file_photos.publish()
    found = file_photos.cypher(
        "MATCH (i:Image)-[s:SUGGESTED]->(t:Term) WHERE i.id >= 'i100' "
        "RETURN i.id AS image, t.name AS term, s.attribute AS attribute, s.evidence AS evidence"
    )
    same = []
    for row in found:
        assert row["attribute"] == ("brand" if row["term"].startswith("of") else "vectors")
        if row["attribute"] == "vectors":
            assert row["evidence"] in file_photos.find(term=row["term"])
            first = file_photos.explain(row["image"], row["term"]).evidence[:3]
            same.append(row["evidence"] in [each.image for each in first])
    assert len(found) > len(same) > 10
    assert np.mean(same) > 0.9


def test_a_second_publish_on_a_file_leaves_the_rows_that_are_still_right(file_photos, file_db):
    def rows():
        with closing(sqlite3.connect(file_db)) as db:
            return set(db.execute("SELECT * FROM published WHERE type IN ('SIMILAR_TO', 'NEAR')"))

    file_photos.add(ROWS)
    first, before = file_photos.publish(), rows()
    file_photos.reject("b/u000", "t0")
    again = file_photos.publish()
    assert rows() == before and len(before) == 180
    stamps = "MATCH ()-[e:SUGGESTED|SIMILAR_TO|RELATED_TO]->() RETURN DISTINCT e.revision AS at"
    assert file_photos.cypher(stamps) == [{"at": again.revision}] != [{"at": first.revision}]


def test_a_second_publish_rewrites_only_what_has_changed(neo4j_db, by_hand):
    def edges():
        return dict(map(tuple, by_hand("MATCH ()-[e]->() RETURN elementId(e), properties(e)")))

    with gcapdb.open(neo4j_db) as photos:
        photos.add(ROWS)
        first, before = photos.publish(), edges()
        assert (photos.publish(), edges()) == (first, before)
        photos.reject("b/u000", "t0")
        photos.publish()
        after = edges()
    assert len(before.keys() - after.keys()) < 5
    weighed = [
        its["weight_revision"] for its in after.values() if "rank" in its and "weight" in its
    ]
    assert set(weighed) == {first.revision}
