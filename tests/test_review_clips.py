"""Video clips on the review page."""

import pytest
from made_up import Palette, draw
from playwright.sync_api import expect
from review_page import card, press, saved, verdicts
from test_clips import colour, write
from test_review_server import Client

import gcapdb
from gcapdb.review.server import running

pytest_plugins = ["review_page"]


@pytest.fixture
def served(file_db, tmp_path):
    write(tmp_path / "in/a #1.webm", "red", "green", "blue", codec="VP80")
    write(tmp_path / "in/old.avi", "red", codec="MJPG")
    draw(tmp_path / "in/blue.png", "blue")
    with gcapdb.open(file_db, extractor=Palette(2)) as photos:
        photos.add(tmp_path / "in")
        with running(photos, 0) as server:
            yield server.url


def test_search_shows_the_frame_that_matches_and_the_clip_plays_from_there(served, file_db, page):
    page.goto(f"{served}#search?image=blue.png")
    item, video = card(page, "a #1.webm"), page.locator("#viewer video")
    expect(item.locator(".badge")).to_contain_text(["0:0"])
    second = int(item.locator(".badge").inner_text()[-1])
    frame = Client(served).send("GET", item.locator("img").get_attribute("src"))[1]
    assert (colour(frame), second in (4, 5)) == ("blue", True)

    item.press("Enter")
    expect(video).to_have_js_property("videoWidth", 64)
    assert int(video.evaluate("video => video.currentTime")) == second
    press(page, "z")
    expect(video).to_have_js_property("ended", True)
    video.click()
    press(page, "t", *"sea", "Enter", "Escape", "Escape")
    saved(page)
    assert verdicts(file_db, "a #1.webm") == {"sea": "user"}

    card(page, "old.avi").press("Enter")
    expect(page.locator("#viewer")).to_contain_text("cannot be played here")
    expect(page.locator("#viewer .loaded")).to_be_visible()
    page.goto(f"{served}#search?image=a+%231.webm")
    page.locator(".regions").last.get_by_role("link").last.click()
    expect(page.locator(".item").first).to_have_attribute("data-id", "blue.png")


def test_only_a_clip_of_the_collection_is_served_and_in_ranges(served, tmp_path):
    client, path = Client(served), tmp_path / "in/old.avi"
    status, data, _ = client.send("GET", "/clip?id=old.avi", headers={"Range": "bytes=10-19"})
    assert (status, data) == (206, path.read_bytes()[10:20])
    assert (
        client.send("GET", "/clip?id=old.avi", headers={"Sec-Fetch-Site": "cross-site"})[0] == 403
    )
    for second, status in ("nan", 400), ("-1", 400), ("x", 400), ("1", 200):
        assert client.send("GET", f"/picture?id=old.avi&second={second}")[0] == status
    write(tmp_path / "in/private.avi", "red", codec="MJPG")
    path.unlink()
    for name in "private.avi", tmp_path / "in/private.avi", "blue.png", "old.avi":
        assert client.send("GET", f"/clip?id={name}")[0] == 404
