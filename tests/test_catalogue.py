"""Lists and queries whose images have ids of their own, and a graph that was there first."""

import json
import shutil

import pandas as pd
import pytest
from click.testing import CliRunner
from made_up import Palette, photo, random_rows

import gcapdb
from gcapdb import ReadOptions
from gcapdb.cli import main

SKU = ReadOptions(id_column="SKU")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(3):
        photo(tmp_path / "shop" / f"{n}.jpg", n)
    (tmp_path / "shop/list.csv").write_text(
        "SKU,file,tags\n007,0.jpg,red\n1.jpg,0.jpg,blue\n007,0.jpg,hat\n,1.jpg,x\n9,1.jpg,\n"
        "two,1.jpg,\ntwo,2.jpg,\n"
    )
    with gcapdb.open("shop.gcap", extractor=Palette(2)) as photos:
        yield photos


def tags(photos):
    return {row["image"]: row["tags"] for row in photos.export()}


def test_two_products_that_share_a_picture_stay_two(shop, tmp_path):
    done = shop.add("shop/list.csv", options=SKU)
    expected = {"007": ["hat", "red"], "1.jpg": ["blue"], "9": []}
    assert tags(shop) == expected
    assert [(x.place[-6:], x.cause[:21]) for x in done.problems] == [
        ("line 5", "it needs one id, unde"),
        ("line 7", "another row gives its"),
    ]
    assert shop.thumbnail("1.jpg") == shop.thumbnail("007") != shop.thumbnail("9")
    again = shop.add("shop/list.csv", options=ReadOptions(facets={"sku": "SKU"}), prune=True)
    assert (again.added, again.removed, tags(shop)) == (0, 0, expected)

    shop.tag("007", "mine")
    shutil.move("shop/0.jpg", "shop/new.jpg")
    (tmp_path / "shop/list.csv").write_text("SKU,file,tags\nnew,new.jpg,\n007,new.jpg,red\n")
    done = shop.add("shop/list.csv", prune=True)
    assert (done.added, done.moved, done.missing) == (1, 0, ("1.jpg",))
    assert tags(shop) == {"007": ["mine", "red"], "9": [], "new": []}

    shutil.move("shop", "moved")
    assert shop.add("moved/list.csv").added == 0
    assert shop.write_xmp("007").sidecars == {"007": tmp_path / "moved/new.jpg.xmp"}
    assert (shop.add(root="moved").problems, shop.check()) == ((), [])


def test_ids_from_json_and_frames_are_texts(shop):
    frame = pd.DataFrame({"SKU": [17, None], "image": ["shop/0.jpg"] * 2})
    rows = [{"sku": 18, "image": "shop/0.jpg"}, {"SKU": [1, 2], "image": "shop/0.jpg"}]
    done = shop.add(frame, rows, {"SKU": 0, "regions": [], "tags": ["a"]}, options=SKU)
    assert (tags(shop), len(done.problems)) == ({"0": ["a"], "17": [], "18": []}, 2)
    assert "'nope', for each" in str(
        shop.add("shop/list.csv", options=ReadOptions(id_column="nope")).problems
    )


def test_what_a_row_has_is_used_or_reported_once(shop, tmp_path, caplog):
    rows = [
        {"image": f"v{n}", "regions": [[n, 1]], "blobs": [n, "x"], "transcript": "hi", "mood": None}
        for n in range(3)
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "t.csv").write_text(",id,image,tags,Notes,Blank,width\n0,5,shop/0.jpg,a,fine,,3\n")
    shop.add("rows.jsonl")
    assert [region.blob for region in shop.regions("v2")] == [None, "2", "x"]
    shop.add("rows.jsonl", options=ReadOptions(words={"said": "transcript"}))
    with gcapdb.open("other.gcap", extractor=Palette(2)) as other:
        other.add("t.csv")
    assert [message.partition(". ")[0] for message in caplog.messages] == [
        "rows.jsonl: nothing was taken from 'transcript'",
        "t.csv: nothing was taken from 'id', 'Notes'",
    ]


@pytest.mark.parametrize("command", ["add", "caption", "evaluate"])
def test_a_url_is_named_as_it_was_typed(shop, command):
    shop.add("shop/list.csv", options=SKU)
    url = "https://example.invalid/a/b.jpg"
    printed = CliRunner().invoke(main, [command, url, "--db", "shop.gcap"]).stderr
    assert f"Skipped {url}: gcapdb reads files, not URLs." in printed


CATALOGUE = """
    CREATE (:Region {id: 'north'}), (:Region {id: 'north'}), (:Region {id: 7, modality: 1}),
        (:Collection {name: 'Spring'}), (:Term {name: 'Net 30'}), (:Blob {id: 1, clustering: 2})
    WITH 1 AS one UNWIND [[1, '0.jpg', 'red'], [2, '0.jpg', 'blue'], [3.0, '1.jpg', null],
        [null, '1.jpg', 'red'], [5, null, 'red'], ['six', '2.jpg', 'red']] AS row
    CREATE (:Product {sku: row[0], colour: row[2], price: 2.5, since: date('2024-05-01')})
        -[:SHOWN_IN]->(:Image {id: row[0], file: row[1], listed: true})"""
PRODUCTS = """MATCH (p:Product)-[:SHOWN_IN]->(i) RETURN {} AS id, i.file AS image,
    p.colour AS tags, p.price AS price, p.since AS taken, {{kind: labels(p)}} AS facets"""


@pytest.fixture
def their_schema(neo4j_db, by_hand):
    """A database with none of gcapdb's indexes, which the next collection makes again."""

    def drop_all():
        for kind in "CONSTRAINT", "INDEX":
            for (name,) in by_hand(
                f"SHOW {kind} YIELD name, type WHERE type <> 'LOOKUP' RETURN name"
            ):
                by_hand(f"DROP {kind} {name}")

    drop_all()
    yield
    drop_all()


def test_a_collection_starts_in_a_neo4j_catalogue_and_reads_it(
    shop, neo4j_db, by_hand, their_schema, caplog
):
    def theirs():
        return sorted(map(repr, by_hand("MATCH (n {theirs: true}) RETURN n, COUNT { (n)--() }")))

    by_hand("CREATE CONSTRAINT images FOR (i:Image) REQUIRE i.id IS UNIQUE")
    by_hand("CREATE CONSTRAINT words FOR (t:Term) REQUIRE t.name IS UNIQUE")
    by_hand("CREATE INDEX blobs FOR (b:Blob) ON b.id")
    by_hand(CATALOGUE)
    by_hand("MATCH (n) SET n.theirs = true")
    before, price = theirs(), ReadOptions(numbers={"price": "price"})
    with gcapdb.open(neo4j_db, extractor=Palette(2)) as photos:
        assert len(photos.cypher(PRODUCTS.format("p.sku"))) == 6
        with pytest.raises(gcapdb.StoreError, match="did not make has the id 'six'"):
            photos.add(cypher=PRODUCTS.format("p.sku"), root="shop")
        query = PRODUCTS.format("CASE p.sku WHEN 'six' THEN 6 ELSE p.sku END")
        done = photos.add(cypher=query, root="shop", options=price)
        assert tags(photos) == {"1": ["red"], "2": ["blue"], "3": [], "6": ["red"]}
        assert [problem.cause for problem in done.problems] == [
            "it needs one id, under 'id'",
            "no image is named",
        ]
        (image,) = photos.images("3").values()
        assert (image.taken[:10], image.facets) == ("2024-05-01", {"kind": ["Product"]})
        assert image.attributes["numbers"] == {"price": 2.5}
        assert photos.add(cypher=query, root="shop", options=price).unchanged == 4
        with pytest.raises(gcapdb.StoreError, match=r"constraint.*'Term'.*'Net 30'"):
            photos.tag("3", "Net 30")
        photos.add(cypher="MATCH (i:Image) RETURN i.id AS id, i.file AS image LIMIT 0")
        assert caplog.text.count("matches gcapdb's images too") == 1
        photos.publish(vectors=True)
        photos.rebuild()
        assert (photos.check(), photos.info()["images"], theirs()) == ([], 4, before)
    by_hand("CREATE (:Region {id: 'north'})")  # no constraint of gcapdb's binds their labels


def test_the_next_publish_follows_edges_that_an_application_wrote_in_neo4j(neo4j_db, by_hand):
    def suggested():
        query = "MATCH (i)-[s:SUGGESTED]->(t) RETURN i.id, t.name ORDER BY i.id DESC, t.name"
        return list(map(tuple, by_hand(query)))

    def write(kind, image, term):
        query = "MATCH (i:Image {id: $image}) MERGE (t:Term {name: $term})"
        by_hand(f"{query} CREATE (i)-[:{kind} {{by: 'shop'}}]->(t)", image=image, term=term)

    rows = [*random_rows(60), *random_rows(9, 1, prefix="u", tagged=False)]
    with gcapdb.open(neo4j_db) as photos, gcapdb.open(neo4j_db) as other:
        photos.add(rows)
        first, (no, *_, yes) = photos.publish(), suggested()[:5]
        assert other.find(term=yes[1], among=[yes[0]]) == []
        write("REJECTED", *no)
        write("HAS_TERM", *yes)
        write("HAS_TERM", "i001", "Brand new")
        write("REJECTED", "i000", rows[0]["tags"][0])
        assert photos.publish().revision != first.revision
        assert {no, yes}.isdisjoint(suggested())
        assert other.find(term=yes[1], among=[yes[0]]) == [yes[0]]
        assert other.find(term="brand new") == ["i001"]
        assert photos.check() == []
        photos.add(rows)
        assert photos.export()[0]["rejected"] == rows[0]["tags"][:1]
        assert photos.publish().revision == photos.publish().revision
    assert len(by_hand("MATCH ()-[e {by: 'shop'}]->() RETURN e")) == 4
