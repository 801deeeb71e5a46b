"""An album, a browser and a server for the tests of the review page. PYTEST_DONT_REWRITE"""

import csv
import os
import shutil
import time
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import numpy as np
import pytest
from made_up import photo, pixels
from PIL import Image, ImageDraw
from playwright.sync_api import expect, sync_playwright
from raw_files import dng

import gcapdb
from gcapdb.review.server import running
from gcapdb.store import open_store

COLOURS = {"red": (200, 40, 30), "green": (40, 160, 60), "blue": (40, 70, 200)}
PATIENCE = 60_000  # ms; the first suggestion waits for numba
UNTAGGED = "#review?show=untagged"  # which, unlike the queue, is in the order of the names
# An installed Firefox cannot be told to pretend any of these.
UNCHANGED = dict.fromkeys(["color_scheme", "contrast", "forced_colors", "reduced_motion"], "null")


def paint(path, colour, seed):
    chance = np.random.default_rng(seed)
    pixels = np.array(COLOURS[colour]) + chance.normal(0, 10, (48, 64, 3))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    x, y = chance.integers(4, 24, 2).tolist()
    ImageDraw.Draw(image).ellipse((x, y, x + 20, y + 20), tuple(c + 50 for c in COLOURS[colour]))
    image.save(path)
    return path


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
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


def copied(colours, db):
    with gcapdb.open(colours / "album.gcap") as photos:
        photos.copy(db)
    return db


@pytest.fixture
def tagged(colours, file_db):
    return copied(colours, file_db)


@pytest.fixture
def trip(file_db, tmp_path):
    """A burst of three, another picture a second later, a RAW+JPEG pair, and a year before."""
    lib = tmp_path / "lib"
    for n in range(3):
        frame = Image.fromarray(pixels(1)).crop((n, 0, 60 + n, 48))
        photo(lib / f"2024/Rome/a{n}.jpg", frame, taken=f"2024:05:01 09:00:0{n}")
    photo(lib / "2024/Rome/b.jpg", Image.new("RGB", (64, 48), "navy"), taken="2024:05:01 09:00:03")
    large = Image.fromarray(pixels(3)).resize((2400, 1800))
    photo(lib / "2024/Rome/c.jpg", large, keyword="ruin", taken="2024:05:02 18:30:00")
    photo(lib / "2024/Rome/d.jpg", 4).with_suffix(".dng").write_bytes(dng(pixels(4), pixels(4)))
    photo(lib / "2023/e.jpg", 1, taken="2023:01:01 12:00:00")
    with gcapdb.open(file_db) as photos:
        photos.add(lib, features="classic")
    return file_db


def verdicts(db, image):
    with closing(open_store(db)) as store:
        (record,) = store.images([image])
    return dict(record.verdicts)


@pytest.fixture(scope="module")
def browser():
    """Chromium, or the program that GCAPDB_TEST_BROWSER names, which may be a Firefox."""
    name = os.environ.get("GCAPDB_TEST_BROWSER", "chromium")
    if not (program := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no {name} on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        if "firefox" in name:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=program)
        else:
            yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the content policy or an outside request."""
    with browser.new_context(viewport={"width": 1280, "height": 900}, **UNCHANGED) as context:
        page, faults = context.new_page(), []
        hosts = "127.0.0.1", None  # a data: address has none
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: urlsplit(r.url).hostname in hosts or faults.append(r))
        yield page
    assert not faults


@pytest.fixture
def visit(page):
    with ExitStack() as servers:

        def go(db, view=UNTAGGED):
            photos = servers.enter_context(gcapdb.open(db))
            page.goto(servers.enter_context(running(photos, 0)).url + view)

        yield go


def card(page, image):
    return page.locator(f'.item[data-id="{image}"]')


def tags(item):
    """Its typed tags, and the suggestions that were accepted."""
    return item.locator('[data-state="tagged"] .leaf')


def rows(item):
    expect(item.locator(".row").first).to_be_visible()
    return item.locator(".row").evaluate_all("rows => rows.map(row => row.dataset.term)")


def shown(page):
    expect(page.locator(".item").first).to_be_visible()
    return page.locator(".item").evaluate_all("items => items.map(item => item.dataset.id)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def enter(page, field, text):
    field.fill(text)
    press(page, "Enter")


def saved(page):
    """Waits until no change is on its way to the store."""
    deadline = time.monotonic() + PATIENCE / 1000
    while page.evaluate("import('/static/outbox.js').then(outbox => outbox.isSaving())"):
        assert time.monotonic() < deadline, page.locator("#notices").inner_text()
        page.wait_for_timeout(30)
