"""What the review page's server refuses, and what it keeps."""

import http.client
import io
import json
import os
import time
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
from made_up import photo
from PIL import ExifTags, Image

import gcapdb
from gcapdb.adding import storing
from gcapdb.files import cache_folder, recall
from gcapdb.limits import UPLOAD_BYTES
from gcapdb.media import draw
from gcapdb.review import messages
from gcapdb.review.server import running

DECISION = {"decisions": [{"image": "a.png", "term": "cat", "verdict": "user"}]}


class Client:
    def __init__(self, url):
        self.address = urlsplit(url).netloc

    def send(self, method, path, body=None, headers=()):
        with closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    def ask(self, name, body, **changes):
        headers = {"Origin": f"http://{self.address}", "Content-Type": "application/json"} | changes
        given = {name: value for name, value in headers.items() if value}
        status, text, _ = self.send("POST", f"/api/{name}", json.dumps(body), given)
        return status, json.loads(text)


@pytest.fixture
def client(file_photos, tmp_path):
    for name, colour in ("a", "red"), ("b", "blue"), ("private", "green"):
        Image.new("RGB", (40, 30), colour).save(tmp_path / f"{name}.png")
    file_photos.add(tmp_path / "a.png", tmp_path / "b.png", features="classic")
    file_photos.tag("b.png", "sea")
    with running(file_photos, 0) as server:
        yield Client(server.url)


def test_another_site_can_neither_read_nor_change_the_collection(client, file_photos):
    before = file_photos.export()
    for headers in (
        {"Origin": "http://site.example"},
        {"Origin": "http://127.0.0.1"},
        {"Origin": "null"},
        {"Origin": None},
        {"Host": "site.example", "Origin": "http://site.example"},
        {"Host": "localhost.site.example", "Origin": "http://localhost.site.example"},
    ):
        assert client.ask("decide", DECISION, **headers)[0] == 403
        assert client.ask("summary", {}, **headers)[0] == 403
    for headers in {"Sec-Fetch-Site": "cross-site"}, {"Host": "site.example"}:
        assert client.send("GET", "/picture?id=a.png", headers=headers)[0] == 403
    assert file_photos.export() == before
    assert "frame-ancestors 'none'" in client.send("GET", "/")[2]["Content-Security-Policy"]
    assert client.ask("decide", DECISION)[0] == 200
    assert file_photos.export()[0]["tags"] == ["cat"]


def test_only_images_of_the_collection_are_read(client, tmp_path):
    assert client.send("GET", "/picture?id=a.png")[0] == 200
    for name in "private.png", str(tmp_path / "private.png"), f"../{tmp_path.name}/private.png":
        assert client.send("GET", f"/picture?id={quote(name)}")[0] == 404
        assert client.ask("search", {"images": [name]})[0] == 400
        assert client.ask("why", {"image": name, "term": "sea"})[0] == 400


def test_an_upload_past_the_limit_is_refused_before_it_is_read(client):
    headers = {"Origin": f"http://{client.address}", "Content-Length": str(UPLOAD_BYTES + 1)}
    assert client.send("POST", "/api/drop", headers=headers)[0] == 413


def test_a_malformed_request_gets_a_reason(client):
    for name, body in (
        ("cards", []),
        ("cards", {"images": "a.png"}),
        ("cards", {"images": ["\ud800"]}),
        ("queue", {"top": 0}),
        ("arrivals", {"offset": -1}),
        ("search", {}),
        ("search", {"terms": ["sea"], "top": 0}),
        ("search", {"terms": ["sea"], "only": []}),
        ("search", {"regions": ["a.png#99"]}),
        ("search", {"dropped": "forgotten"}),
        ("candidates", {"term": "land"}),
        ("decide", {"decisions": [1]}),
        ("decide", {"decisions": [{"image": "a.png", "term": "cat"}]}),
        ("decide", {"decisions": [{"image": "a.png", "term": " ", "verdict": "user"}]}),
        ("decide", {"decisions": [{"image": "c.png", "term": "cat", "verdict": "user"}]}),
    ):
        status, answer = client.ask(name, body)
        assert (status, list(answer)) == (400, ["error"]), body


def test_thumbnails_are_cached_until_the_file_changes(client, tmp_path):
    draw.evict(room=0)
    _, data, headers = client.send("GET", "/picture?id=a.png")
    (cached,) = cache_folder("thumbnails").iterdir()
    assert recall(cached) == data
    again = {"If-None-Match": headers["ETag"]}
    assert client.send("GET", "/picture?id=a.png", headers=again)[0] == 304

    os.utime(cached, (0, 0))
    Image.new("RGB", (1000, 500), "white").save(tmp_path / "a.png")
    _, data, _ = client.send("GET", "/picture?id=a.png", headers=again)
    assert Image.open(io.BytesIO(data)).size == (480, 240)
    draw.evict(room=len(data) + 10)
    assert [recall(path) for path in cache_folder("thumbnails").iterdir()] == [data]


def test_the_pages_of_the_queue_make_up_the_whole_list(file_photos):
    file_photos.add(
        {"image": f"{n:02}", "regions": [[n]], "tags": [f"t{n % 2}"] * (n % 3 == 0)}
        for n in range(14)
    )
    with running(file_photos, 0) as server:
        client = Client(server.url)
        _, whole = client.ask("images", {})
        assert whole["tagged"] == [int(n % 3 == 0) for n in range(14)]
        for only, wanted in (None, (0, 1)), ("tagged", (1,)), ("untagged", (0,)):
            ids = [id_ for id_, tagged in zip(whole["ids"], whole["tagged"]) if tagged in wanted]
            after, previous = "", None
            for first in range(0, len(ids), 3):
                _, page = client.ask("queue", {"only": only, "after": after, "top": 3})
                assert page["ids"] == ids[first : first + 3]
                assert (page["first"], page["total"]) == (first, len(ids))
                assert page["previous"] == previous
                after, previous = page["next"], after
            assert after is None
            _, again = client.ask("queue", {"only": only, "after": ids[-1], "top": 3})
            assert again["ids"] == ids[:3]


def test_each_reader_of_the_arrivals_has_its_own_place(photos):
    photos.add({"image": name, "regions": [[1]]} for name in "bd")
    with running(photos, 0) as server:
        client = Client(server.url)
        _, start = client.ask("arrivals", {})
        photos.add({"image": name, "regions": [[1]]} for name in "ac")
        photos.remove("b", "d")
        _, late = client.ask("arrivals", {})
        _, first = client.ask("arrivals", start)
        _, second = client.ask("arrivals", first)
    assert start["changes"] == late["changes"] == second["changes"] == []
    assert (first["changes"], first["recent"]) == ([["a", True], ["c", True]], 2)


def test_look_alikes_with_few_tags_are_the_nearest_vectors(file_photos):
    places = np.random.default_rng(0).normal(size=30)
    file_photos.add({"image": f"{n:02}", "regions": [[x]]} for n, x in enumerate(places))
    with running(file_photos, 0) as server:
        _, found = Client(server.url).ask("search", {"images": ["00"], "top": 5})
        file_photos.tag("00", "first")
        _, candidates = Client(server.url).ask("candidates", {"term": "first", "top": 5})
    nearest = [f"{n:02}" for n in np.argsort(abs(places - places[0]))[1:6]]
    assert [tile["id"] for tile in found["tiles"]] == nearest
    assert [tile["id"] for tile in candidates["tiles"]] == nearest


@pytest.mark.parametrize("rows", ["blobs,tags\n1 2,sky\n2 3,sea\n1 3,\n", "blobs,tags\n1 2,\n"])
def test_a_collection_with_no_files_or_vectors_has_every_view(file_photos, tmp_path, rows):
    (tmp_path / "set.csv").write_text(rows)
    file_photos.add(tmp_path / "set.csv")
    last = file_photos.export()[-1]["image"]
    with running(file_photos, 0) as server:
        client = Client(server.url)
        assert client.ask("cards", {"images": [last]})[1]["tiles"][0]["file"] is False
        assert client.ask("groups", {})[1]["groups"][0][0]["id"] == last
        assert client.ask("search", {"images": [last]})[0] == 200
        assert client.ask("doubts", {})[0] == 400
        file_photos.remove(*(row["image"] for row in file_photos.export()))
        assert client.ask("summary", {})[1]["images"] == 0
        assert client.ask("groups", {})[1] == {"groups": []}
        assert client.ask("cards", {"images": [last]})[1]["tiles"] == []


def test_a_taken_port_and_a_missing_collection_are_plain_errors(client, file_photos, tmp_path):
    port = int(client.address.split(":")[1])
    with pytest.raises(gcapdb.GcapError, match=f"port {port} is taken"), running(file_photos, port):
        pass
    missing = gcapdb.open(tmp_path / "none.gcap")
    with (
        pytest.raises(gcapdb.InputError, match="no collection here"),
        running(missing, 0),
    ):
        pass


def test_the_page_searches_with_the_users_own_extractor(file_db, tmp_path):
    class Means:
        name, side = "means", 8

        def extract(self, image):
            return [gcapdb.Region(np.asarray(image).mean(axis=(0, 1)))]

    for colour in "red", "blue", "navy":
        Image.new("RGB", (40, 30), colour).save(tmp_path / f"{colour}.png")
    with gcapdb.open(file_db, extractor=Means()) as photos:
        photos.add(tmp_path / "red.png", tmp_path / "blue.png")
        with running(photos, 0) as server:
            client, data = Client(server.url), (tmp_path / "navy.png").read_bytes()
            answer = client.send("POST", "/api/drop", data, {"Origin": server.url[:-1]})[1]
            _, found = client.ask("search", {"dropped": json.loads(answer)["token"]})
    assert [tile["id"] for tile in found["tiles"]] == ["blue.png"]


def test_listings_make_up_the_whole_list_and_split_no_burst(file_photos):
    lengths = [1, 3, 1, 5, 2, 1, 1, 4, 1]
    centres = np.random.default_rng(0).normal(size=(len(lengths), 8))
    bursts = [[f"{n}-{frame}" for frame in range(length)] for n, length in enumerate(lengths)]
    file_photos.add(
        {
            "image": id_,
            "taken": f"2024-05-01T09:0{n}:0{frame}",
            "regions": [centres[n] + frame / 99],
        }
        for n, burst in enumerate(bursts)
        for frame, id_ in enumerate(burst)
    )
    with running(file_photos, 0) as server:
        client, found, page = Client(server.url), [], {"next": "", "left": sum(lengths)}
        while left := page["left"]:
            _, page = client.ask("listing", {"after": page["next"], "top": 2})
            found += [stack["ids"] for stack in page["stacks"]]
            assert page["total"] == left == page["left"] + len(page["tiles"])
    assert found == bursts
    assert all(file_photos.stacks(id_) == [burst] for burst in bursts for id_ in burst)


def test_a_photo_is_new_for_a_week_and_a_move_does_not_make_it_so(photos, tmp_path, monkeypatch):
    lib, week = tmp_path / "lib", messages.NEW_SECONDS
    for n, name in enumerate(["a", "b"]):
        photo(lib / f"old/{name}.jpg", n)
    with monkeypatch.context() as patch:
        patch.setattr(storing, "time", SimpleNamespace(time=lambda: time.time() - week - 60))
        photos.add(lib, features="classic")
    (lib / "old").rename(lib / "renamed")
    (lib / "renamed/b.jpg").unlink()
    photo(lib / "renamed/c.jpg", 7)
    photos.add(lib, prune=True)
    photos.tag("renamed/c.jpg", "sea")
    photos.copy(tmp_path / "copy.gcap")
    with gcapdb.open(tmp_path / "copy.gcap") as copy, running(photos, 0) as server:
        _, found = Client(server.url).ask("listing", {"new": True, "top": 9})
        assert copy.arrivals() == photos.arrivals()
    assert [tile["id"] for tile in found["tiles"]] == ["renamed/c.jpg"]
    assert len(photos.arrivals()) == 2


def test_an_unplugged_photo_has_a_small_upright_picture(file_photos, tmp_path):
    exif, path = Image.Exif(), tmp_path / "turned.jpg"
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (800, 400), "red").save(path, exif=exif)
    file_photos.add(path, features="classic")
    path.unlink()
    small = Image.open(io.BytesIO(file_photos.thumbnail("turned.jpg")))
    assert (small.size, small.getpixel((9, 9))) == ((96, 192), pytest.approx((255, 0, 0), abs=3))


def test_a_change_that_two_servers_get_is_undone_by_one_undo(client, file_photos):
    before = file_photos.export(), file_photos.terms()
    rename = {"action": "rename", "term": "sea", "to": "ocean"}
    removal = {"decisions": [{"image": "b.png", "term": "sea", "verdict": "rejected"}]}
    for route, body in ("decide", DECISION), ("decide", removal), ("edit", rename):
        for _ in range(2):
            client.ask(route, body | {"key": "k"})
        with running(file_photos, 0) as server:
            step = Client(server.url).ask(route, body | {"key": "k"})[1]
        assert client.ask("undo", step) == (200, {"left": []})
        assert (file_photos.export(), file_photos.terms()) == before


def test_only_what_a_preview_showed_is_written(client, file_photos, tmp_path):
    file_photos.tag("a.png", "sun")
    changes = client.ask("preview", {"top": 9})[1]["changes"]
    file_photos.tag("b.png", "late")
    body = {"images": [x["id"] for x in changes], "marks": [x["mark"] for x in changes]}
    assert [x["added"] for x in client.ask("write", body)[1]["changes"]] == [["sun"]]
    assert [path.name[0] for path in tmp_path.glob("*.xmp")] == ["a"]


def test_a_change_that_is_sent_twice_is_made_once(client, file_photos):
    first, again = (client.ask("decide", DECISION | {"key": "k"})[1] for _ in range(2))
    assert client.ask("undo", again) == (200, {"left": []})
    assert (first, file_photos.export()[0]["tags"]) == (again, [])


def test_writing_for_no_images_writes_none(client, tmp_path):
    assert client.ask("write", {"manager": "darktable"})[1]["changes"] == []
    assert client.ask("write", {"images": [str(tmp_path)]})[0] == 400
    assert not list(tmp_path.glob("*.xmp"))
