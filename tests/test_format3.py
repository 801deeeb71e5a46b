"""Collections of format 3, which every later release must open.

`photos.zip` has the library as it was left, and a shop's list with ids and columns of its own.
"""

import json
import shutil
from dataclasses import asdict

import pytest
from made_up import COLOURS, Palette
from released import FORMAT_3, answers

import gcapdb

QUERY = {"image": "new", "regions": {"palette": [COLOURS["green"] * 4]}}
GRAPH = """MATCH (a:Image)-[:SIMILAR_TO]->(b:Image), (a)-[:HAS_ATTRIBUTE]->(p {name: 'position'})
    RETURN a.id, b.id, p.position.latitude ORDER BY a.id, b.id"""


def facts(photos):
    """What is stored, as JSON would hold it."""
    images, info = photos.images(*photos.find()), photos.info()
    found = {
        "info": {name: x for name, x in info.items() if name != "attributes"},  # those are learnt
        "export": photos.export(attributes=True),
        "verdicts": {id_: image.verdicts for id_, image in images.items()},
        "terms": list(map(asdict, photos.terms())),
        "unreviewed": [asdict(doubt) for doubt in photos.audit(top=5)],
        "report": {name: round(x, 6) for name, x in asdict(photos.report()).items()},
        "seconds": [region.second for region in photos.regions("2025/tide.mp4")],
        "history": list(photos.history().values()),
        "graph": [list(row.values()) for row in photos.cypher(GRAPH)],
    }
    return json.loads(json.dumps(found))


def within(old, new):
    """A later release may say more of each thing."""
    if isinstance(old, dict):
        return all(name in new and within(old[name], new[name]) for name in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.fixture
def extractor():
    return Palette(2)


@pytest.fixture
def kept(restored, extractor):
    with gcapdb.open(restored(FORMAT_3), extractor=extractor) as photos:
        yield photos


def test_format_3_opens_whole(kept):
    expected = answers(FORMAT_3)
    caption, found = expected.pop("caption"), facts(kept)
    assert [name for name in expected if not within(expected[name], found[name])] == []
    assert (kept.caption(QUERY, exact=True).ids[0], kept.check()) == (next(iter(caption)), [])
    assert kept.find(words="the tide is out") == ["2025/tide.mp4"]
    assert kept.find(facet="shelf=low") == ["A-2"]
    with pytest.raises(gcapdb.InputError, match="locked"):
        kept.tag("A-1", "unheard of")


def test_a_sync_remembers_the_lists_columns_and_what_was_written(kept, extractor, tmp_path):
    shutil.unpack_archive(FORMAT_3 / "photos.zip", tmp_path)
    root, before = tmp_path / "photos", kept.export(attributes=True)
    done = kept.add(root / "2024", root / "2025", root=root)
    assert (done.added, done.problems, extractor.calls) == (0, (), [])
    assert kept.export(attributes=True) == before
    written = kept.write_xmp(root, dry_run=True)
    assert (written.manager, written.sidecars, written.problems) == ("digikam", {}, ())

    shop = root / "shop.csv"
    shop.write_text(shop.read_text().replace("2.5", "3"))
    assert (kept.add(shop).added, extractor.calls) == (0, [])
    assert (kept.images("A-1")["A-1"].attributes["numbers"], kept.check()) == ({"price": 3}, [])


def test_every_stored_step_can_be_undone(kept):
    history = answers(FORMAT_3)["history"]
    assert [kept.undo().action for _ in history] == history
    assert not any(row["unreviewed"] or row["rejected"] for row in kept.export())
    assert not any(term.uri for term in kept.terms())
    assert (kept.count(term="kitty"), kept.tag("A-1", "unheard of"), kept.check()) == (4, 1, [])
