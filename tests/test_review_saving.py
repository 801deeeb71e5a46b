"""Fast hands, a slow server and failed saves. Every outcome is looked up in the store."""

import re
import signal
import subprocess
import sys
import threading
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from review_page import card, copied, enter, paint, press, rows, saved, shown, tags, verdicts

import gcapdb
from gcapdb.review.server import running
from gcapdb.store import open_store, protocol

pytest_plugins = ["review_page"]


@pytest.fixture
def wordy(tagged):
    """Each blue image has five terms, so a new one gets five suggestions."""
    with gcapdb.open(tagged) as photos:
        terms = "navy", "sea", "sky"
        photos.decide({(f"blue-{n}.png", term): "user" for n in range(10) for term in terms})
    return tagged


def slow_double_click(page, control):
    control.hover()
    for _ in range(2):
        page.mouse.down()
        page.mouse.up()
        saved(page)
        page.wait_for_timeout(250)


def test_accepting_rejecting_typing_and_undoing_reach_the_store(colours, db, page, visit):
    visit(copied(colours, db))
    image = "new-red-0.png"
    item = card(page, image)
    expect(item.locator('[data-term="red"] .share')).to_have_text(re.compile(r"\d+%"))
    item.get_by_label("Accept red").click()
    item.get_by_label("Reject warm").click()
    enter(page, item.get_by_role("combobox"), "brick")
    expect(tags(item)).to_have_text(["red", "brick"])
    saved(page)
    assert verdicts(db, image) == {"red": "accepted", "warm": "rejected", "brick": "user"}

    for _ in range(2):
        page.locator("#undo").click()
    expect(item.locator('[data-term="warm"]')).to_have_attribute("data-state", "open")
    saved(page)
    assert verdicts(db, image) == {"red": "accepted"}
    page.reload()
    page.locator("#undo").click()
    expect(page.locator("#undo")).to_be_disabled()
    saved(page)
    assert verdicts(db, image) == {}
    with gcapdb.open(db) as photos:
        assert photos.check() == []


def test_quick_keys_act_on_the_rows_that_were_shown_however_slow_the_server(
    wordy, page, visit, monkeypatch
):
    decide, may_answer = gcapdb.Collection.decide, threading.Event()

    def late(*given, **named):
        may_answer.wait(60)
        return decide(*given, **named)

    monkeypatch.setattr(gcapdb.Collection, "decide", late)
    visit(wordy)
    images = [f"new-blue-{n}.png" for n in range(3)]
    first, second, third = before = [rows(card(page, image)) for image in images]
    expect(card(page, images[0])).to_be_focused()
    press(page, *"aaa", "ArrowRight", "a", "ArrowDown", "a", "r", "u")
    expect(page.locator("#unsaved")).to_contain_text("5 changes not saved yet")
    assert verdicts(wordy, images[0]) == {}
    may_answer.set()

    press(page, "ArrowRight", "a")
    saved(page)
    with page.expect_response("**/api/cards"):
        pass
    page.wait_for_timeout(200)
    press(page, "ArrowDown", "a")  # the same keys as on the second, after fresh suggestions came
    saved(page)
    wanted = first[:3], second[:3:2], third[:3:2]
    assert [verdicts(wordy, x) for x in images] == [dict.fromkeys(x, "accepted") for x in wanted]
    assert [rows(card(page, image)) for image in images] == before


def test_after_undo_the_next_key_corrects_the_same_decision(wordy, page, visit):
    visit(wordy)
    top = rows(card(page, "new-blue-0.png"))[0]
    press(page, "a", "ArrowRight", "u", "r")
    saved(page)
    assert [verdicts(wordy, f"new-blue-{n}.png") for n in (0, 1)] == [{top: "rejected"}, {}]

    press(page, "4")
    expect(page.locator(".doubt").first).to_be_focused()
    press(page, *"aur")
    saved(page)
    assert verdicts(wordy, "green-0.png")["red"] == "rejected"


def test_a_double_click_acts_once_and_one_undo_takes_it_back(wordy, page, visit):
    visit(wordy, "#review?show=all")
    item, before = card(page, "blue-0.png"), verdicts(wordy, "blue-0.png")
    slow_double_click(page, item.get_by_label("Remove blue"))
    assert verdicts(wordy, "blue-0.png") == before | {"blue": "rejected"}
    press(page, "u")
    saved(page)
    assert verdicts(wordy, "blue-0.png") == before

    page.get_by_role("link", name="Untagged").click()
    item = card(page, "new-blue-0.png")
    top = rows(item)[0]
    slow_double_click(page, item.locator(".accept").first)
    with gcapdb.open(wordy) as photos:
        assert verdicts(wordy, "new-blue-0.png") == {top: "accepted"}
        photos.tag("new-blue-0.png", top)
    press(page, "u")
    expect(page.locator("#problem")).to_contain_text("stays, since it was tagged later")
    assert verdicts(wordy, "new-blue-0.png") == {top: "user"}


def test_a_failed_save_stays_visible_outlasts_a_reload_and_is_made_later(
    tagged, page, visit, monkeypatch
):
    monkeypatch.setattr(protocol, "WRITER_WAIT", 0.1)
    visit(tagged)
    item, notice = card(page, "new-red-0.png"), page.locator("#unsaved")
    warns = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    page.on("dialog", lambda dialog: dialog.accept())
    with closing(open_store(tagged)) as other, other.writing():
        item.get_by_label("Accept red").click()
        expect(notice).to_contain_text(re.compile("another writer.*Accept “red” on new-red-0.png"))
        assert page.evaluate(warns)
        page.reload()
        expect(notice).to_contain_text("1 change not saved yet")
        expect(item.locator(".pending")).to_have_attribute("data-term", "red")
        item.get_by_role("button", name="warm", exact=True).click()  # reading goes on
        expect(page.locator("#why figure").first).to_be_visible()
        assert verdicts(tagged, "new-red-0.png") == {}
    expect(notice).to_be_hidden()
    assert verdicts(tagged, "new-red-0.png") == {"red": "accepted"}
    assert not page.evaluate(warns)

    press(page, "Escape")
    enter(page, item.get_by_role("combobox"), "darktable|x")
    expect(page.locator("#problem")).to_contain_text("Not saved: Add “darktable|x” on new-red-0")
    expect(item.get_by_role("combobox")).to_have_value("darktable|x")


def test_the_page_follows_add_from_a_terminal_and_outlives_its_server(tagged, page, tmp_path):
    command = [sys.executable, "-m", "gcapdb"]
    review = [*command, "review", "--db", tagged, "--port", "0", "--no-browser"]
    with subprocess.Popen(review, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stderr.readline())[0]
            page.goto(url)
            shown(page)
            late = paint(tmp_path / "late.png", "green", 10)
            subprocess.run([*command, "add", "--db", tagged, late], check=True, capture_output=True)
            expect(page.locator("#arrivals")).to_contain_text("1 new photo")
            page.get_by_role("link", name="Show").click()
            expect(page.locator(".item")).to_have_count(1)
            expect(card(page, late.as_posix()).locator(".loaded")).to_be_visible()
            server.send_signal(signal.SIGINT)
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()
    expect(page.locator("#lost")).to_contain_text("not answering")
    page.get_by_label("Accept green").click()
    expect(page.locator("#unsaved")).to_contain_text("Accept “green” on late.png")

    with gcapdb.open(tagged) as photos, running(photos, urlsplit(url).port):
        expect(page.locator("#lost")).to_be_hidden()
        expect(page.locator("#unsaved")).to_be_hidden()
        page.reload()
        page.get_by_role("link", name="Untagged").click()
        expect(page.locator("main")).to_contain_text("No untagged photos pass these filters")
        page.get_by_role("link", name="Just added").click()
        expect(page.locator(".new")).to_have_text("New this week 40")
    assert verdicts(tagged, late.as_posix()) == {"green": "accepted"}
