"""Lists and queries whose images have ids of their own, and a graph that was there first."""

import json
import shutil

import pandas as pd
import pytest
from click.testing import CliRunner
from made_up import Palette, photo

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
