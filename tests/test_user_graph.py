"""The user's own nodes, labels, properties and edges in a collection's Neo4j database."""

import shutil

import pytest
from made_up import Palette, photo, pixels, random_rows
from PIL import Image

import gcapdb

PLACES = "MATCH (i:Image)-[:TAKEN_AT]->(p) RETURN i.id, p.name"
THEIR_NODES = """
    CREATE (norway:Region {name: 'Norway'})-[:NEAR {km: 1630}]->(:Region {name: 'Sweden', id: 7}),
        (:Country)-[:HAS_REGION]->(norway), (:Region {id: 'oslo#1'}),
        (:Region {id: 'geo#no', modality: 'rail'}),
        (:Term {key: 'tabby', name: 'Tabby', about: 'a coat', category: 'fur', scope: 'note'}),
        (:Blob {id: 'b', clustering: 'x'}),
        (poster:Image {title: 'poster'})-[:HAS_TERM {by: 'them'}]->(:Term {name: 'Spring 2024'}),
        (poster)-[:HAS_REGION]->(norway), (:Image {id: 'logo.png', digest: 'd', listed: true}),
        (:Term {key: 'autumn', name: 'Autumn 2024'}), (:Term), (:Facet {name: 'shoot', value: '.'}),
        (:Collection {name: 'stamps'}), (:Undo {number: 1}), (:Archived {key: 'k'})
    WITH norway MATCH (i:Image {id: '6.jpg'})
    CREATE (i)-[:HAS_TERM]->(:Term {uri: 'aat:9'}), (i)-[:HAS_REGION]->(norway),
        (i)-[:HAS_TERM]->(:Term {key: 'AAT-300', name: 'Airshow'})"""
THEIR_ADDITIONS = """
    CREATE (hub:Hub) WITH hub
    MATCH (n) WHERE n.theirs IS NULL AND n <> hub
    SET n:Starred, n.note = elementId(n) CREATE (hub)-[:LIKES {since: date('2024-05-01')}]->(n)
    WITH DISTINCT hub MATCH (a:Image {id: '0.jpg'}), (b:Image {id: '1.jpg'}), (t:Term {key: 'cat'})
    CREATE (a)-[:SIMILAR_TO {score: 9, revision: 'mine'}]->(b), (b)-[:SUGGESTED {x: 9}]->(t),
        (t)-[:RELATED_TO]->(t)
    WITH hub MATCH (i:Starred)-[h:HAS_TERM]->(:Starred) SET h.checked = i.id"""


@pytest.fixture
def library(neo4j_db, tmp_path):
    for n in range(12):
        photo(tmp_path / "photos" / f"{n}.jpg", n, ["cat;pet", "dog;pet", "bird", None][n % 4])
    with gcapdb.open(neo4j_db, extractor=Palette(2)) as photos:
        photos.add(tmp_path / "photos")
        yield photos


def test_every_command_that_writes_leaves_the_users_graph_whole(
    library, neo4j_db, by_hand, tmp_path
):
    def theirs():
        nodes = "MATCH (n {theirs: true}) RETURN elementId(n), labels(n), properties(n)"
        starred = "MATCH (n:Starred) RETURN elementId(n), n.note"
        edges = """MATCH (a)-[e]->(b) WHERE (a.theirs AND e.application IS NULL) OR a:Hub
            OR (b.theirs AND b.key IS NULL OR b.key = 'AAT-300') OR (e.application IS NULL
            AND e:SIMILAR_TO|SUGGESTED|RELATED_TO)
            RETURN elementId(a), type(e), properties(e), elementId(b)"""
        tags = "MATCH (i)-[h:HAS_TERM|REJECTED]->() WHERE h.checked IS NOT NULL RETURN h.checked"
        return [sorted(map(repr, by_hand(query))) for query in (nodes, starred, edges, tags)]

    def node(id_):
        return by_hand("MATCH (i:Image {id: $id}) RETURN i.note", id=id_)[0][0]

    library.tag("2.jpg", "pet")
    folder, counts = tmp_path / "photos", library.info()
    by_hand("MATCH (n) SET n.ours = true")
    by_hand(THEIR_NODES)
    by_hand("MATCH (n) SET n.theirs = CASE WHEN n.ours IS NULL THEN true END REMOVE n.ours")
    by_hand(THEIR_ADDITIONS)
    by_hand(
        "MATCH (:Image {id: '2.jpg'})-[h]->(:Term {key: 'pet'}) REMOVE h.checked"
    )  # to be undone
    before, first = theirs(), {f"{n}.jpg": node(f"{n}.jpg") for n in range(12)}
    assert (library.info(), library.check()) == (counts, [])

    def added_after(*changes):
        for change in changes:
            change()
        return library.add(folder, prune=True)

    def swap():
        (folder / "4.jpg").rename(folder / "spare")
        (folder / "5.jpg").rename(folder / "4.jpg")
        (folder / "spare").rename(folder / "5.jpg")

    def brighten():
        photo(folder / "1.jpg", Image.fromarray(pixels(1) // 8 * 7 + 30), "dog;pet")

    def other_features():
        with gcapdb.open(neo4j_db, extractor=Palette(3)) as other:
            other.rebuild(features="palette 3")

    for command in [
        library.undo,
        lambda: library.rebuild(k=4),
        lambda: library.publish(vectors=True),
        lambda: library.tag("0.jpg", "tabby"),
        lambda: library.untag("0.jpg", "pet"),
        library.undo,
        lambda: library.reject("3.jpg", "cat"),
        lambda: library.rename_term("cat", "Felis"),
        library.undo,
        lambda: library.rename_term("bird", "dog"),
        library.undo,
        lambda: library.rename_term("cat", "animal|cat"),
        lambda: library.mute_terms("pet"),
        lambda: library.add_terms("fish", about="in water"),
        lambda: library.remove_terms("fish", "tabby"),
        lambda: added_after(lambda: (folder / "0.jpg").rename(folder / "moved.jpg"), swap),
        lambda: added_after(brighten),
        lambda: library.add(folder, reread=True),
        lambda: added_after(lambda: shutil.move(folder / "7.jpg", tmp_path)),
        lambda: added_after(lambda: shutil.move(tmp_path / "7.jpg", folder / "back.jpg")),
        lambda: library.remove("11.jpg"),
        lambda: library.caption(folder / "2.jpg", method="corr", blobs=2),
        library.write_xmp,
        library.publish,
        other_features,
        lambda: library.check(repair=True),
    ]:
        command()
        assert theirs() == before
    assert library.check() == []
    assert (library.info()["images"], library.info()["regions"]) == (11, 11)
    for old, new in {"0": "moved", "1": "1", "4": "5", "5": "4", "7": "back"}.items():
        assert node(f"{new}.jpg") == first[f"{old}.jpg"]
    assert by_hand("MATCH (n:RemovedImage) RETURN n.id")[0][0] == "11.jpg"
    assert by_hand("MATCH (t:Term {name: 'animal|cat'})-[:RELATED_TO]->(t) RETURN t.note")
    assert [term.term for term in library.terms()] == ["animal|cat", "bird", "dog", "pet"]


def test_another_photo_under_an_old_name_does_not_get_the_users_additions(
    library, by_hand, tmp_path
):
    by_hand("MATCH (i:Image {id: '0.jpg'}) SET i.note = 'the first'")
    photo(tmp_path / "photos" / "0.jpg", 99)
    library.add(tmp_path / "photos")
    assert by_hand("MATCH (n {note: 'the first'}) RETURN labels(n)")[0][0] == ["RemovedImage"]


def test_properties_on_links_last_while_the_link_does(library, by_hand):
    marked = "MATCH (a)-[n:NEAR]->(b) WHERE n.seen = a.id + b.id RETURN count(n)"
    by_hand("MATCH (a)-[n:NEAR]->(b) SET n.seen = a.id + b.id")
    library.rebuild()
    assert by_hand(marked)[0][0] == library.info()["links"] > 0


def test_tags_made_by_hand_and_merged_tags_keep_their_properties(library, by_hand):
    def edges():
        rows = by_hand("MATCH ({id: '0.jpg'})-[h:HAS_TERM]->(t) RETURN t.key, properties(h)")
        return sorted(map(tuple, rows), key=lambda row: (row[0], row[1].get("by")))

    by_hand("""MATCH (i {id: '0.jpg'})-[h:HAS_TERM]->(t {key: 'cat'}), (bird:Term {key: 'bird'})
        SET h.card = 7 CREATE (i)-[:HAS_TERM {by: 1, origin: 'card'}]->(bird),
            (i)-[:HAS_TERM {by: 2, origin: 'user'}]->(bird)""")
    library.rebuild()
    library.rename_term("cat", "pet")
    assert library.check() == []
    assert edges() == [
        ("bird", {"by": 1, "origin": "card"}),
        ("bird", {"by": 2, "origin": "user"}),
        ("pet", {"card": 7, "origin": "file", "gcapdb_merged": ['["cat", "card", "card"]']}),
    ]


def test_undoing_merges_gives_each_tag_its_own_properties_back(library, by_hand):
    def edges():
        query = "MATCH (i:Image)-[h:HAS_TERM]->(t) RETURN i.id + t.key, properties(h)"
        return dict(map(tuple, by_hand(query)))

    library.tag("0.jpg", "dog")
    by_hand("MATCH ()-[h:HAS_TERM]->(t) SET h.note = t.key, h[t.key] = date('2024-05-01')")
    before = edges()
    library.rename_term("cat", "pet")
    library.rename_term("pet", "dog")
    assert {"cat", "pet", "dog"} <= {*map(str, edges()["0.jpgdog"].values())} & {
        *edges()["0.jpgdog"]
    }
    library.undo()
    library.undo()
    assert edges() == before


def test_nothing_is_left_of_images_and_terms_that_only_gcapdb_used(library, by_hand):
    library.publish(vectors=True)
    library.remove(*library.find())
    assert by_hand("MATCH (n) RETURN labels(n)")[0][0] == ["Collection"]
    assert len(by_hand("MATCH (n) RETURN n")) == 1


def test_the_users_image_with_the_same_id_is_not_taken_over(library, by_hand, tmp_path):
    by_hand("CREATE (:Image {id: 'new.jpg', width: 1})")
    with pytest.raises(gcapdb.StoreError, match=r"did not make has the id 'new\.jpg'"):
        library.add(photo(tmp_path / "photos" / "new.jpg", 50))
    assert dict(by_hand("MATCH (i {id: 'new.jpg'}) RETURN i")[0][0]) == {
        "id": "new.jpg",
        "width": 1,
    }


def test_a_copy_says_what_it_leaves_out(library, by_hand, tmp_path, caplog):
    library.publish(vectors=True)
    library.tag("3.jpg", "cat")
    library.copy(tmp_path / "plain.gcap")
    assert "what was published" in caplog.text
    assert "yourself" not in caplog.text
    by_hand(
        "MATCH (i {id: '2.jpg'})-[h:HAS_TERM]->() SET i:Best, h.by = 1 CREATE (i)-[:AT]->(:Region)"
    )
    library.copy(tmp_path / "less.gcap")
    assert "yourself: AT, Best, HAS_TERM.by." in caplog.text


def test_the_users_nodes_become_a_facet_of_the_walk(neo4j_db, by_hand, tmp_path, caplog):
    rows = random_rows(40)
    with gcapdb.open(neo4j_db) as photos, gcapdb.open(tmp_path / "given.gcap") as given:
        place = {row["image"]: "Oslo" if "t1" in row["tags"] else "Rome" for row in rows[:25]}
        photos.add(rows)
        given.add([row | {"facets": {"place": place.get(row["image"])}} for row in rows])
        by_hand(
            "UNWIND keys($place) AS id MATCH (i:Image {id: id}) "
            "MERGE (p:Place {name: $place[id]}) CREATE (i)-[:TAKEN_AT]->(p)",
            place=place,
        )
        photos.rebuild(facets={"place": PLACES})
        assert "facet:place=Oslo" in photos.to_scipy()[1]
        assert (photos.to_scipy()[0] != given.to_scipy()[0]).nnz == 0
        assert photos.similar(facet="place=Oslo", find="terms").ids[0] == "t1"
        assert photos.similar(term="t1", find="facets").ids[0] == "place=Oslo"

        by_hand("MATCH (p:Place {name: 'Oslo'}) SET p.name = 'Bergen'")
        photos.add(rows)
        photos.rebuild()
        assert photos.similar(term="t1", find="facets").ids[0] == "place=Bergen"
        photos.copy(tmp_path / "copy.gcap")
        photos.rebuild(facets={"place": ""})
        assert not [id_ for id_ in photos.similar(term="t1", find="facets").ids if "place" in id_]
    with gcapdb.open(tmp_path / "copy.gcap") as copy:
        copy.rebuild()
        assert "'place' keeps the values" in caplog.text
        assert copy.similar(term="t1", find="facets").ids[0] == "place=Bergen"


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("MATCH (i:Image) RETURN i.id", "two columns"),
        ("MATCH (i:Image) RETURN i.id, i", "two columns"),
        ("MATCH (i:Image) RETURN 'x' AS a, i.id AS b", "no row has a stored image's id"),
        ("MATCH (i:Image) SET i.path = 'x' RETURN i.id, 1", "refused"),
    ],
)
def test_a_query_that_gives_no_facet_changes_nothing(file_photos, query, cause):
    file_photos.add(random_rows(5))
    revision = file_photos.revision
    with pytest.raises(gcapdb.InputError, match=f"(?s)'place'.*{cause}"):
        file_photos.rebuild(facets={"place": query})
    assert file_photos.revision == revision


def test_answers_can_be_limited_to_the_rows_of_a_query(file_photos, caplog):
    file_photos.add(random_rows(80), random_rows(20, 1, prefix="u", tagged=False))
    rows = file_photos.cypher("MATCH (i:Image) WHERE i.id ENDS WITH '1' RETURN i.id, 5")
    chosen = {row["i.id"] for row in rows}
    every = file_photos.similar(image="u000", top=100)
    assert file_photos.similar(image="u000", among=rows).ids == [
        i for i in every.ids if i in chosen
    ]
    some = [(each.image, each.ids) for each in file_photos.suggest() if each.image in chosen]
    assert (
        [(s.image, s.ids) for s in file_photos.suggest(among=[*chosen, "stranger"])] == some != []
    )
    assert file_photos.suggest(among=["stranger"]) == []
    assert "'stranger'" in caplog.text
    assert file_photos.suggest(among=[]) == []
    assert not file_photos.similar(term="t1", among=[])
