import base64
import io

import networkx as nx
import numpy as np
import pytest
from made_up import COLOURS, dense_walk, draw, layer, paper_graph, random_rows, relative_error
from PIL import Image

import gcapdb
from gcapdb.queries import relevance
from gcapdb.queries.interop import write_graphml

ROWS = random_rows(30)
UNTAGGED = random_rows(5, 1, prefix="u", tagged=False)
NEW = random_rows(3, 2, prefix="q")
# The arguments, the nodes that they restart at, and the images that they attach.
QUERIES = {
    "term": ({"term": "t1"}, {"term:t1"}, []),
    "image": ({"image": "i003"}, {"image:i003"}, []),
    "region": ({"region": "i004#0"}, {"region:i004#0"}, []),
    "new image": ({"image": NEW[0]}, {"image:q000"}, NEW[:1]),
    "mix": (
        {"term": ["t2", "T3"], "image": ["u001", NEW[1]], "region": "u002#0"},
        {"term:t2", "term:t3", "image:u001", "image:q001", "region:u002#0"},
        [UNTAGGED[1], UNTAGGED[2], NEW[1]],
    ),
}


@pytest.fixture
def paper(photos):
    photos.add(ROWS, UNTAGGED, preset="paper")
    return photos


def expected(start, guests, kind):
    scores = dense_walk(paper_graph(ROWS, guests), start)
    for row in UNTAGGED:
        if row not in guests:
            alone = dense_walk(paper_graph(ROWS, [*guests, row]), start)
            scores |= {node: x for node, x in alone.items() if row["image"] in node}
    own = {node.replace("image:", "region:") + "#" for node in start if node.startswith("image:")}
    kept = {n: x for n, x in scores.items() if n not in start and not n.startswith(tuple(own))}
    return layer(kept, kind)


def test_every_kind_of_query_and_result_matches_a_dense_solve(paper):
    for name, (arguments, start, guests) in QUERIES.items():
        for kind in "term", "image", "region":
            true = expected(start, guests, kind)
            for exact, tolerance in (True, 1e-6), (False, 1e-3):
                found = paper.similar(**arguments, find=f"{kind}s", top=999, exact=exact)
                assert relative_error(found, true) < tolerance, (name, kind, exact)


def test_untagged_images_are_scored_as_if_each_were_attached_alone(paper):
    true = {id_: x for id_, x in expected({"term:t1"}, [], "image").items() if id_[0] == "u"}
    assert relative_error(paper.similar(term="t1", only="untagged"), true) < 1e-3
    assert {id_[0] for id_ in paper.similar(term="t1", only="tagged", top=99).ids} == {"i"}


def test_the_shortlist_keeps_the_best_untagged_images(file_photos, monkeypatch):
    monkeypatch.setattr(relevance, "SHORTLIST", 1)
    file_photos.add(ROWS, random_rows(200, 3, prefix="u", tagged=False), preset="paper")
    found, true = (
        file_photos.similar(term="t1", only="untagged", top=3, exact=exact)
        for exact in (False, True)
    )
    assert found.ids == true.ids


def test_a_group_caption_matches_a_dense_solve(paper):
    start = {f"image:{row['image']}" for row in NEW}
    true = layer(dense_walk(paper_graph(ROWS, NEW), start), "term")
    assert relative_error(paper.caption_group(NEW, top=99, exact=True), true) < 1e-6
    assert relative_error(paper.caption_group(NEW, top=99), true) < 1e-3


def test_a_query_crosses_from_frames_to_sounds(photos):
    random, clips = np.random.default_rng(0), []
    for n in range(20):
        frame, sound = (
            random.normal(size=(1, 3)) + n % 2 * 9,
            random.normal(size=(1, 5)) - n % 2 * 9,
        )
        clips.append(
            {
                "image": f"{'ab'[n % 2]}{n}",
                "tags": [f"clip {n}"],
                "regions": {"frame": frame, "sound": sound},
            }
        )
    photos.add(clips, modalities={"sound": gcapdb.Modality(k=2, weight=3)})
    silent = {"image": "new", "regions": {"frame": [[9, 9, 9]]}}
    found = photos.similar(image=silent, find="regions", modality="sound", top=5)
    assert [(id_[0], id_[-2:]) for id_ in found.ids] == [("b", "#1")] * 5
    assert photos.info()["k"] == {"frame": 10, "sound": 2}


def test_unknown_names_get_a_way_out(file_photos):
    file_photos.add([row | {"tags": ["Animals|tiger", "sky"]} for row in ROWS])
    assert file_photos.similar(term="tiger", find="terms").ids == ["sky"]
    for arguments, message in [
        ({"term": "tigre"}, "Did you mean 'tiger'"),
        ({"image": "nowhere.jpg"}, "no such file or folder, and no image in this collection"),
        ({"region": "i000#77"}, "not a region"),
        ({}, "give a term"),
    ]:
        with pytest.raises(gcapdb.InputError, match=message):
            file_photos.similar(**arguments)


def test_shares_are_the_last_steps_of_the_dense_walk_and_sum_to_the_score(paper):
    graph = paper_graph(ROWS, NEW[:1])
    u, term = dense_walk(graph, {"image:q000"}), NEW[0]["tags"][0]
    why = paper.explain(NEW[0], term)
    true = {node: 0.34 * u[node] / graph.degree[node] for node in graph[f"term:{term}"]}
    assert relative_error([(e.image, e.share) for e in why.evidence], layer(true, "image")) < 1e-6
    assert why.score == pytest.approx(u[f"term:{term}"], rel=1e-6)
    strongest = why.evidence[0]
    pair, image = strongest.pairs[0], f"image:{strongest.image}"
    assert graph.has_edge(f"region:{pair.region}", f"region:{pair.match}")
    assert strongest.share / 2 < sum(pair.share for pair in strongest.pairs) <= strongest.share
    assert graph.has_edge(image, f"region:{pair.match}")


def test_shares_sum_to_the_default_presets_score(file_photos):
    file_photos.add(ROWS)
    term, score = file_photos.caption(NEW[0], exact=True)[0]
    shares = [each.share for each in file_photos.explain(NEW[0], term).evidence]
    assert sum(shares) == pytest.approx(score, rel=1e-5)


def test_results_show_as_pictures_and_frames(file_photos, tmp_path):
    rows = [
        {"image": draw(tmp_path / f"<{c}>{n}.png", c, n), "tags": [c]}
        for c in COLOURS
        for n in (0, 1)
    ]
    file_photos.add(rows, features="classic")
    found = file_photos.similar(term="red", find="regions", top=2)
    assert list(found.to_pandas()) == ["id", "score", "image", "box"]
    page = found._repr_html_()
    assert "<red>" not in page
    picture = Image.open(io.BytesIO(base64.b64decode(page.split("base64,")[1].split('"')[0])))
    assert np.asarray(picture).mean(axis=(0, 1)).argmax() == 0
    why = file_photos.explain(draw(tmp_path / "new.png", "blue", 9), "blue")
    for _ in range(2):
        why.save(tmp_path / "why.png")
    assert COLOURS["blue"] in {
        colour for _, colour in Image.open(tmp_path / "why.png").getcolors(10**6)
    }
    with pytest.raises(gcapdb.InputError, match="another file"):
        why.save(tmp_path / "new.png")


def test_exports_are_the_papers_graph(paper, tmp_path):
    whole, (weights, labels) = paper.to_networkx(), paper.to_scipy()
    assert set(map(frozenset, whole.edges)) == set(
        map(frozenset, paper_graph(ROWS, UNTAGGED).edges)
    )
    for graph in paper_graph(ROWS), whole:
        assert np.array_equal(weights.toarray(), nx.to_numpy_array(graph, labels))
    assert set(paper.to_networkx(term="t1", radius=2)) == set(nx.ego_graph(whole, "term:t1", 2))
    hostile = "O'Brien\"}) DELETE n // <&>"
    paper.tag("i000", hostile)
    write_graphml(paper.to_networkx(), tmp_path / "graph.graphml")
    assert nx.read_graphml(tmp_path / "graph.graphml").has_edge("image:i000", f"term:{hostile}")
