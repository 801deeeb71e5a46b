"""The review page in a real browser. Every outcome is then looked up in the store."""

import base64
import csv
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect, sync_playwright

import gcapdb
from gcapdb.review.server import running
from gcapdb.store import open_store, protocol

COLOURS = {"red": (200, 40, 30), "green": (40, 160, 60), "blue": (40, 70, 200)}
MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
PATIENCE = 60_000  # ms; the first suggestion waits for numba


def paint(path, colour, seed):
    chance = np.random.default_rng(seed)
    pixels = np.array(COLOURS[colour]) + chance.normal(0, 10, (48, 64, 3))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    x, y = chance.integers(4, 24, 2).tolist()
    ImageDraw.Draw(image).ellipse((x, y, x + 20, y + 20), tuple(c + 50 for c in COLOURS[colour]))
    image.save(path)
    return path


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """Ten tagged and three untagged images of each colour. One green one is wrongly 'red'."""
    folder, rows = tmp_path_factory.mktemp("album"), [("image", "tags")]
    for c, colour in enumerate(COLOURS):
        for n in range(13):
            name = f"{colour}-{n}.png" if n < 10 else f"new-{colour}-{n - 10}.png"
            paint(folder / name, colour, [c, n])
            tags = f"{colour};{'warm' if colour == 'red' else 'cool'}" if n < 10 else ""
            rows.append((name, tags + (";red" if name == "green-0.png" else "")))
    with (folder / "tags.csv").open("w", newline="") as table:
        csv.writer(table).writerows(rows)
    with gcapdb.open(folder / "album.gcap") as photos:
        photos.add(folder / "tags.csv", features="classic")
    return folder


def copied(album, db):
    with gcapdb.open(album / "album.gcap") as photos:
        photos.copy(db)
    return db


@pytest.fixture
def tagged(album, file_db):
    return copied(album, file_db)


def verdicts(db, image):
    with closing(open_store(db)) as store:
        (record,) = store.images([image])
    return dict(record.verdicts)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no chromium on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the content policy or an outside request."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: urlsplit(r.url).hostname == "127.0.0.1" or faults.append(r))
        yield page
    assert not faults


@pytest.fixture
def visit(page):
    with ExitStack() as servers:

        def go(db, view=""):
            photos = servers.enter_context(gcapdb.open(db))
            page.goto(servers.enter_context(running(photos, 0)).url + view)

        yield go


def card(page, image):
    return page.locator(f'.item[data-id="{image}"]')


def tags(item):
    return item.locator(".chip .term")


def shown(page):
    expect(page.locator(".item").first).to_be_visible()
    return page.locator(".item").evaluate_all("items => items.map(item => item.dataset.id)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_accepting_rejecting_typing_and_undoing_reach_the_store(album, db, page, visit):
    visit(copied(album, db))
    image = "new-red-0.png"
    item = card(page, image)
    expect(item.locator('[data-term="red"] .share')).to_have_text(re.compile(r"\d+%"))
    item.get_by_label("Accept red").click()
    expect(tags(item)).to_have_text(["red"])
    item.get_by_label("Reject warm").click()
    expect(item.locator('[data-term="warm"]')).to_have_count(0)
    item.get_by_role("combobox").fill("brick")
    press(page, "Enter")
    expect(tags(item)).to_have_text(["brick", "red"])
    assert verdicts(db, image) == {"red": "accepted", "warm": "rejected", "brick": "user"}

    for _ in range(2):
        page.locator("#undo").click()
    expect(item.locator('[data-term="warm"]')).to_be_visible()
    assert verdicts(db, image) == {"red": "accepted"}
    page.locator("#undo").click()
    expect(page.locator("#undo")).to_be_disabled()
    assert verdicts(db, image) == {}
    with gcapdb.open(db) as photos:
        assert photos.check() == []


def test_the_keyboard_alone_is_enough(tagged, page, visit):
    visit(tagged)
    expect(card(page, "new-blue-0.png")).to_be_focused()
    item = card(page, "new-blue-1.png")
    second = item.locator(".suggestion .term").nth(1).text_content()
    press(page, "ArrowRight", "ArrowDown", "r")
    expect(item.locator(f'[data-term="{second}"]')).to_have_count(0)
    press(page, "t", "w", "a", "ArrowDown", "Enter", "Escape")
    expect(tags(item)).to_have_text(["warm"])
    assert verdicts(tagged, "new-blue-1.png") == {second: "rejected", "warm": "user"}
    press(page, "u", "u")
    expect(page.locator("#undo")).to_be_disabled()
    expect(item.locator(".suggestion .term").nth(1)).to_have_text(second)
    current = item.locator(".current").get_attribute("data-term")
    press(page, "w")
    expect(page.get_by_role("dialog")).to_contain_text(f"See every candidate for “{current}”")
    press(page, "a")
    expect(tags(item)).to_have_text([current])
    assert verdicts(tagged, "new-blue-1.png") == {current: "accepted"}


def numbered(db, numbers):
    """Untagged images with vectors and no files."""
    with gcapdb.open(db) as photos:
        photos.add({"image": f"{n:03}", "regions": [[n, n % 7]]} for n in numbers)
    return [f"{n:03}" for n in numbers]


def expect_page(page, label, ids):
    expect(page.locator(".pager.end")).to_contain_text(label)
    expect(page.locator(".item .name")).to_have_text(ids)


def test_paging_neither_skips_nor_repeats_images_while_they_get_tagged(file_db, page, visit):
    ids, routes = numbered(file_db, range(65)), set()
    page.on("request", lambda request: routes.add(urlsplit(request.url).path))
    visit(file_db, "#review")
    expect_page(page, "1–20 of 65 images", ids[:20])
    expect(page.locator(".pager.end [aria-disabled]")).to_have_text("Previous")
    for image in ids[0], ids[19]:  # the last one names the next page
        card(page, image).get_by_role("combobox").fill("seen")
        press(page, "Enter", "Escape")
        expect(tags(card(page, image))).to_have_text(["seen"])
    press(page, "n")
    expect_page(page, "19–38 of 63 images", ids[20:40])
    with gcapdb.open(file_db) as photos:
        photos.tag(ids[40], "seen")
        photos.remove(ids[39])
    press(page, "n")
    expect_page(page, "38–57 of 61 images", ids[41:61])
    press(page, "n")
    expect_page(page, "58–61 of 61 images", ids[61:])
    expect(page.locator(".pager.end [aria-disabled]")).to_have_text("Next")
    press(page, "p")
    expect_page(page, "38–57 of 61 images", ids[41:61])
    page.get_by_role("link", name="Tagged", exact=True).click()
    expect_page(page, "1–3 of 3 images", [ids[0], ids[19], ids[40]])
    assert "/api/images" not in routes


def test_new_images_are_paged_wherever_their_ids_fall(file_db, page, visit):
    numbered(file_db, range(0, 50, 2))
    with page.expect_response("**/api/arrivals"):
        visit(file_db, "#review")
    new = numbered(file_db, range(1, 50, 2))
    expect(page.locator("#arrivals")).to_contain_text("25 new images")
    page.get_by_role("link", name="Show").click()
    expect_page(page, "1–20 of 25 images", new[:20])
    press(page, "n")
    expect_page(page, "21–25 of 25 images", new[20:])
    press(page, "p")
    expect_page(page, "1–20 of 25 images", new[:20])


def test_many_candidates_for_a_term_are_accepted_and_undone_at_once(tagged, page, visit):
    visit(tagged, "#term")
    page.get_by_role("combobox").fill("gre")
    press(page, "Enter")
    greens = [f"new-green-{n}.png" for n in range(3)]
    assert sorted(shown(page)[:3]) == greens
    page.locator(".item .stage").nth(0).click()
    page.locator(".item .stage").nth(2).click(modifiers=["Shift"])
    page.get_by_role("button", name="Accept").click()
    expect(card(page, greens[0])).to_have_count(0)
    assert [verdicts(tagged, image) for image in greens] == [{"green": "accepted"}] * 3
    press(page, "u")
    expect(card(page, greens[0])).to_be_visible()
    assert [verdicts(tagged, image) for image in greens] == [{}] * 3


def test_why_shows_the_images_and_regions_that_explain_finds(tagged, page, visit):
    visit(tagged)
    card(page, "new-blue-0.png").get_by_role("button", name="blue", exact=True).click()
    with gcapdb.open(tagged) as photos:
        evidence = photos.explain("new-blue-0.png", "blue").evidence[:8]
    expect(page.locator("#why figure .name")).to_have_text([each.image for each in evidence])
    left, top, right, bottom = next(
        pair.match_box for pair in evidence[0].pairs if {pair.box, pair.match_box} != {(0, 0, 1, 1)}
    )
    match = page.locator("#why figure").first.locator(".photo .loaded")
    whole, box = (match.locator(part).first.bounding_box() for part in ("img", ".mark"))
    assert (box["x"], box["y"], box["width"], box["height"]) == pytest.approx(
        (
            whole["x"] + left * whole["width"],
            whole["y"] + top * whole["height"],
            (right - left) * whole["width"],
            (bottom - top) * whole["height"],
        ),
        abs=1,
    )
    page.locator("#why").get_by_role("button", name="Reject").click()
    expect(page.locator("#toast")).to_contain_text("Rejected “blue”")
    assert verdicts(tagged, "new-blue-0.png") == {"blue": "rejected"}


def test_search_by_term_image_and_region_agrees_with_the_client(tagged, page, visit):
    visit(tagged, "#search")
    page.get_by_role("combobox").fill("blue")
    press(page, "Enter")
    with gcapdb.open(tagged) as photos:
        assert shown(page) == photos.similar(term="blue", top=40).ids
        expect(page.locator(".related a").first).to_have_text("cool")

        card(page, "blue-3.png").locator(".photo").click()
        expect(page.locator(".source")).to_be_visible()
        assert shown(page) == photos.similar(image="blue-3.png", top=40).ids

        page.get_by_label("Region 1", exact=True).click()
        expect(page.locator(".results .mark").first).to_be_attached()
        regions = photos.similar(region="blue-3.png#0", find="regions", top=99)
        images = [regions.places[id_].image for id_ in regions.ids]
        assert shown(page) == [image for image in images if image != "blue-3.png"][:40]

    page.get_by_role("combobox").fill("bleu")
    press(page, "Enter")
    expect(page.locator("main")).to_contain_text("Did you mean 'blue'?")


def test_a_dropped_file_is_searched_with_and_not_stored(tagged, page, visit, tmp_path):
    visit(tagged, "#search")
    (tmp_path / "notes.png").write_text("no picture")
    page.locator("input[type=file]").set_input_files(tmp_path / "notes.png")
    expect(page.locator("#toast")).to_contain_text("notes.png: not a readable")
    dropped = page.evaluate_handle(
        """text => {
            const transfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
            transfer.items.add(new File([bytes], "mine.png"));
            return transfer;
        }""",
        base64.b64encode(paint(tmp_path / "mine.png", "red", 7).read_bytes()).decode(),
    )
    page.dispatch_event("main", "drop", {"dataTransfer": dropped})
    with gcapdb.open(tagged) as photos:
        assert shown(page) == photos.similar(image=tmp_path / "mine.png", top=40).ids
        assert photos.info()["images"] == 39


def test_an_audit_puts_the_wrong_tag_first_and_remembers_what_was_kept(tagged, page, visit):
    visit(tagged, "#audit")
    wrong, other = page.locator(".item").nth(0), page.locator(".item").nth(1)
    expect(wrong).to_have_attribute("aria-label", "red on green-0.png")
    label = other.get_attribute("aria-label")
    press(page, "r", "a")
    expect(other).to_contain_text("Kept")
    term, image = label.split(" on ")
    assert verdicts(tagged, "green-0.png")["red"] == "rejected"
    assert verdicts(tagged, image)[term] == "accepted"
    page.reload()
    shown(page)
    assert page.get_by_label(label, exact=True).count() == 0


def test_a_collection_without_tags_is_helped_from_the_first_one(album, file_db, page, visit):
    with gcapdb.open(file_db) as photos:
        photos.add(sorted(album.glob("*-[012].png")), features="classic")
    visit(file_db)
    shown(page)
    groups = [
        [item.get_attribute("data-id") for item in group.locator(".item").all()]
        for group in page.locator(".group").all()
    ]
    colours = [{name.split("-")[-2] for name in group} for group in groups]
    assert set.union(*colours) == set(COLOURS)
    assert len(groups[0]) > 1
    assert len(colours[0]) == 1

    press(page, "a", "t", *"mine", "Enter")
    expect(page.locator(".tags.given")).to_have_count(len(groups[0]))
    assert all(verdicts(file_db, image) == {"mine": "user"} for image in groups[0])
    page.get_by_role("link", name="Review suggestions").click()
    expect(page.locator('[data-term="mine"] .share').first).to_have_text("guess")
    expect(page.locator(".note")).to_contain_text("20 tagged images")
    press(page, "4")
    expect(page.locator("main")).to_contain_text("An audit takes 20 tagged images")


def test_tags_and_names_that_look_like_html_stay_text(tagged, page, visit, tmp_path):
    with gcapdb.open(tagged) as photos:
        photos.add(paint(tmp_path / f"{MARKUP}#?%.png", "red", 8))
        for n in range(10):
            photos.tag(f"red-{n}.png", MARKUP)
    visit(tagged)
    item = page.locator(".item", has_text=f"{MARKUP}#?%.png")
    expect(item.locator(".loaded")).to_be_visible()
    item.get_by_role("button", name=MARKUP, exact=True).click()
    expect(page.locator("#why h2").first).to_have_text(f"Why “{MARKUP}”?")
    page.get_by_role("link", name="See every candidate").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    card(page, "new-red-0.png").locator(".stage").click()
    press(page, "a")
    expect(page.locator("#toast")).to_contain_text(MARKUP)
    assert page.locator("b, img[onerror]").count() == 0
    assert verdicts(tagged, "new-red-0.png") == {MARKUP: "accepted"}


def test_a_missing_file_and_an_empty_result_say_so(tagged, page, visit, tmp_path):
    with gcapdb.open(tagged) as photos:
        photos.add(gone := paint(tmp_path / "gone.png", "red", 9))
    gone.unlink()
    visit(tagged)
    expect(card(page, gone.as_posix())).to_contain_text("File missing")
    expect(card(page, "new-red-0.png").locator("img")).to_have_attribute("loading", "lazy")
    with gcapdb.open(tagged) as photos:
        for row in photos.export():
            if not row["tags"]:
                photos.reject(row["image"], "blue")
    page.goto(page.url.replace("#review", "#term?term=blue&only=untagged"))
    expect(page.locator("main")).to_contain_text("No candidates for “blue”")


def test_reading_goes_on_while_a_decision_waits_for_another_writer(
    tagged, page, visit, monkeypatch
):
    visit(tagged)
    with closing(open_store(tagged)) as other:
        with other.writing():
            card(page, "new-red-0.png").get_by_label("Accept red").click()
            expect(page.locator("#toast")).to_contain_text("another command is writing")
            card(page, "new-red-1.png").get_by_role("button", name="red", exact=True).click()
            expect(page.locator("#why figure").first).to_be_visible()
            press(page, "Escape")
            assert verdicts(tagged, "new-red-0.png") == {}
        expect(tags(card(page, "new-red-0.png"))).to_have_text(["red"])

        monkeypatch.setattr(protocol, "WRITER_WAIT", 0.1)
        with other.writing():
            card(page, "new-red-1.png").get_by_label("Accept red").click()
            expect(page.locator("#toast")).to_contain_text(re.compile("Not saved.*another writer"))
    assert verdicts(tagged, "new-red-1.png") == {}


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
            expect(page.locator("#arrivals")).to_contain_text("1 new image")
            page.get_by_role("link", name="Show").click()
            expect(page.locator(".item")).to_have_count(1)
            expect(card(page, late.as_posix()).locator(".loaded")).to_be_visible()
            server.send_signal(signal.SIGINT)
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()
    expect(page.locator("#lost")).to_contain_text("not answering")
    page.get_by_label("Accept green").click()
    expect(page.locator("#toast")).to_contain_text("Not saved")

    with gcapdb.open(tagged) as photos, running(photos, urlsplit(url).port):
        expect(page.locator("#lost")).to_be_hidden()
        page.get_by_label("Accept green").click()
        expect(tags(page)).to_have_text(["green"])
    assert verdicts(tagged, late.as_posix()) == {"green": "accepted"}
