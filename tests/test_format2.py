"""Collections of format 2, which every later release must open.

`photos.zip` has the library as it was left, and `pruned.jpg`, which had been in it.
"""

import shutil
from importlib.resources import files

import pytest
from made_up import Palette
from released import FORMAT_2, answers, restore

import gcapdb

EXPECTED = answers(FORMAT_2)
SIMILAR = "MATCH (a:Image)-[:SIMILAR_TO]->(b:Image) RETURN a.id, b.id ORDER BY a.id, b.id"


@pytest.fixture
def extractor():
    return Palette(2)


@pytest.fixture
def kept(restored, extractor):
    with gcapdb.open(restored(FORMAT_2), extractor=extractor) as photos:
        yield photos


def test_format_2_opens_whole(kept):
    assert kept.check() == []
    assert kept.info().items() >= EXPECTED["info"].items()
    for new, old in zip(kept.export(), EXPECTED["export"], strict=True):
        assert new.items() >= old.items()
    for new, old in zip(kept.terms(), EXPECTED["terms"], strict=True):
        assert {field: getattr(new, field) for field in old} == old | {
            "aliases": (*old["aliases"],)
        }
    assert EXPECTED["images"] == {
        id_: {"verdicts": image.verdicts, "taken": image.taken, "facets": image.facets}
        for id_, image in kept.images(*EXPECTED["images"]).items()
    }
    assert kept.export_terms() == EXPECTED["keywords"]
    assert list(kept.history().values()) == EXPECTED["history"]
    assert [list(row.values()) for row in kept.cypher(SIMILAR)] == EXPECTED["similar"]
    caption = kept.caption(EXPECTED["query"], exact=True)
    # The second release gave facets a fixed weight, which is now learnt.
    assert dict(caption) == pytest.approx(EXPECTED["caption"], rel=0.15)
    assert caption.ids[0] == max(EXPECTED["caption"], key=EXPECTED["caption"].get)


def test_a_sync_remembers_what_was_decided_written_and_ignored(kept, extractor, tmp_path):
    shutil.unpack_archive(FORMAT_2 / "photos.zip", tmp_path)
    root, before = tmp_path / "photos", kept.export()
    done = kept.add(root, root=root)
    assert (done.added, done.problems, extractor.calls, kept.export()) == (0, (), [], before)

    written = kept.write_xmp(dry_run=True)
    assert written.removed["2024/rome/7.jpg"] == ["mistake"]  # it was written, and then undone
    assert written.sidecars["2024/rome/7.jpg"].name == "7.jpg.xmp"  # as darktable names it

    (tmp_path / "pruned.jpg").rename(root / "returned.jpg")
    kept.add(root, EXPECTED["query"] | {"image": "party", "tags": ["Events|Party", "tigre"]})
    found = kept.images("returned.jpg", "party")
    assert found["returned.jpg"].verdicts["lighthouse"] == "user"
    assert found["party"].tags == ["Animals|Tiger", "Events|Party"]
    assert kept.terms("Events|Party")[0].muted
    kept.tag("2025/pair.dng", "both")
    assert (kept.find(term="both"), kept.check()) == (["2025/pair.dng", "2025/pair.jpg"], [])


def test_every_stored_step_can_be_undone(kept):
    assert [kept.undo().action for _ in EXPECTED["history"]] == EXPECTED["history"]
    assert not {"last", "fountain", "dusk", "Animals|Tiger"} & {term.term for term in kept.terms()}
    assert (kept.count(term="tigre"), kept.find(term="Föhr")) == (3, ["2025/0.jpg"])
    assert not any(row["rejected"] for row in kept.export())
    assert kept.check() == []


def test_a_siglip2_collection_opens_without_its_model(file_db):
    """Five of scikit-image's photos."""
    restore(FORMAT_2, file_db, name="siglip2")
    with gcapdb.open(file_db) as photos:
        assert (photos.check(), photos.info()["features"]) == ([], "siglip2")
        assert [bool(region.box) for region in photos.regions("chelsea.png")][:6] == [True] * 6


def test_a_siglip2_collection_keeps_its_captions(real_siglip2, file_db):
    restore(FORMAT_2, file_db, name="siglip2")
    ((name, expected),) = answers(FORMAT_2, "siglip2").items()
    with gcapdb.open(file_db) as photos:
        found = photos.caption(files("skimage.data") / name, exact=True)
    assert dict(found) == pytest.approx(expected, abs=0.05 * max(expected.values()))
