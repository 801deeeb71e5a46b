"""Ordinary sequences that must not decide on the wrong photo, or leave a view out of date."""

import re
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from made_up import photo, pixels
from PIL import Image
from playwright.sync_api import expect
from raw_files import dng
from review_page import UNTAGGED, card, enter, paint, press, rows, saved, shown, tags, verdicts
from test_systems import ORDINARY

import gcapdb
from gcapdb.review.server import running

pytest_plugins = ["review_page"]


def hold(page, route):
    """Keeps these requests waiting. Returns what lets them, and all later ones, through."""
    held = []
    page.route(
        f"**/api/{route}", lambda each: each.fallback() if None in held else held.append(each)
    )

    def release():
        held.append(None)
        for each in held[:-1]:
            each.fallback()

    return release


@pytest.fixture
def serve(page):
    """Starts a server on the port of the last one, which it stops, even if given no collection."""
    with ExitStack() as server:

        def start(db=None):
            server.close()
            if db:
                port = urlsplit(page.url).port or 0
                return server.enter_context(
                    running(server.enter_context(gcapdb.open(db)), port)
                ).url
            return None

        yield start


# The cursor


def test_undo_brings_the_cursor_back_over_a_page_and_in_the_large_view(tagged, page, visit):
    with gcapdb.open(tagged) as photos:  # so that the page's last cards have a suggestion
        photos.decide({(f"green-{n}.png", "moss"): "user" for n in range(8)})
    visit(tagged, "#review?show=all")
    *_, image, last = shown(page)
    for large, id_ in (False, last), (True, last), (True, image):
        before = verdicts(tagged, id_)
        card(page, id_).focus()
        press(page, *["Enter"] * large)
        term = page.locator(".row.current").get_attribute("data-term")
        press(page, "a", "ArrowRight")
        if large:
            expect(page.locator("#viewer h1")).not_to_have_text(id_)
        press(page, "u", "r", *["Enter"] * large)
        saved(page)
        assert verdicts(tagged, id_) == before | {term: "rejected"}
        press(page, "u", *["Enter"] * large)
        saved(page)
    with gcapdb.open(tagged) as photos:
        assert not any(row["rejected"] for row in photos.export())


def test_the_card_and_the_large_view_have_one_cursor(tagged, page, visit):
    visit(tagged)
    first, second, *_ = rows(card(page, "new-blue-0.png"))
    press(page, "Enter", "a", "Enter", "r")
    saved(page)
    assert verdicts(tagged, "new-blue-0.png") == {first: "accepted", second: "rejected"}

    page.goto(page.url.replace(UNTAGGED, "#search?term=red&only=untagged"))
    card(page, "new-red-0.png").focus()
    press(page, "Enter", "a", "Enter", "r")
    saved(page)
    assert verdicts(tagged, "new-red-0.png") == {"red": "accepted"}
    page.go_back()  # the large view, once closed, is no step of its own
    expect(card(page, "new-blue-0.png")).to_be_visible()


def test_letters_typed_while_a_page_turns_wait_for_its_first_photo(tagged, page, visit):
    visit(tagged, "#review?show=all")
    first = shown(page)[0]
    press(page, "t", *"kept", "Enter", "Escape")
    saved(page)
    release = hold(page, "listing")
    press(page, "n", "t", *"autu")
    release()
    expect(page.locator(".item input:focus")).to_have_value("autu")
    press(page, *"mn", "Enter")
    saved(page)
    assert verdicts(tagged, first)["kept"] == verdicts(tagged, shown(page)[0])["autumn"] == "user"


def test_in_search_typed_tags_go_to_the_photo_that_is_outlined(tagged, page, visit):
    visit(tagged, "#search?only=untagged")
    first, second, *_ = shown(page)
    press(page, "t", "Escape", "ArrowRight", "t", *"mine", "Enter")
    saved(page)
    assert (verdicts(tagged, first), verdicts(tagged, second)) == ({}, {"mine": "user"})


def test_a_restart_keeps_half_typed_text_and_the_choice_of_one_frame(trip, page, serve):
    page.goto(serve(trip) + "#review?show=untagged&under=2024")
    shown(page)
    press(page, "Enter", ".", "f", "t", *"au")
    serve()
    expect(page.locator("#lost")).to_be_visible()
    serve(trip)
    expect(page.locator("#lost")).to_be_hidden()
    press(page, *"tumn", "Enter")
    saved(page)
    burst = [verdicts(trip, f"2024/Rome/a{n}.jpg") for n in range(3)]
    assert burst == [{}, {"autumn": "user"}, {}]


# Stacks


def test_a_burst_is_whole_in_every_view_and_says_which_tags_only_some_have(trip, page, visit):
    burst = [f"2024/Rome/a{n}.jpg" for n in range(3)]
    with gcapdb.open(trip) as photos:
        photos.tag(burst[1], "best")
    visit(trip)
    home, item = page.url.partition("#")[0], card(page, burst[0])
    for view in "review", "review?show=untagged", "search?term=best", "search?name=a2":
        page.goto(f"{home}#{view}")
        expect(item.first.locator(".badge")).to_have_text("3 frames")
        expect(item.first).to_contain_text(re.compile(r"best.{0,2}1 of 3"))
    press(page, "t", *"forum", "Enter")
    saved(page)
    assert [verdicts(trip, id_).get("forum") for id_ in burst] == ["user"] * 3


def test_an_open_audit_tells_of_new_tags_and_lists_a_burst_once(tagged, page, visit, tmp_path):
    frame = Image.open(paint(tmp_path / "blue.png", "blue", 5))
    files = [
        photo(tmp_path / f"{n}.jpg", frame, "warm", f"2024:05:01 09:00:0{n}") for n in range(3)
    ]
    burst = [file.as_posix() for file in files]
    with gcapdb.open(tagged) as photos:
        visit(tagged, "#audit")
        shown(page)
        photos.add(files)
        page.get_by_role("button", name="new doubt").click()
        expect(card(page, burst[0]).locator(".badge")).to_have_text("3 frames")
        card(page, burst[0]).press("r")
        saved(page)
        assert [verdicts(tagged, id_) for id_ in burst] == [{"warm": "rejected"}] * 3
        photos.tag("red-4.png", "cool")
    page.reload()
    expect(page.get_by_label("cool on red-4.png")).to_be_visible()


# Views that follow the collection


def test_write_follows_undo_and_tells_what_leaves_the_collection(trip, page, visit, tmp_path):
    summary, image = page.locator(".summary"), "2023/e.jpg"
    visit(trip, "#review?show=untagged&under=2023")
    shown(page)
    press(page, "t", *"lake, hill", "Enter", *"boat", "Enter", "Escape", "6")
    page.get_by_role("button", name="Write 1 sidecar").click()
    page.get_by_role("button", name="Check again").click()
    expect(summary).to_contain_text("The files already have every tag")
    press(page, "u")
    expect(page.locator('.changes [data-state="rejected"]')).to_have_text(["boat"])

    (sidecar,) = (tmp_path / "lib").rglob("*.xmp")
    edited = sidecar.read_text().replace("<rdf:li>hill</rdf:li>", "")

    def edit_meanwhile(request):  # any earlier, and a fresh preview might show the edit
        sidecar.write_text(edited)
        request.fallback()

    page.route("**/api/write", edit_meanwhile, times=1)
    page.get_by_role("button", name="Write 1 sidecar").click()
    expect(page.locator("main")).to_contain_text("changed after the preview")
    assert sidecar.read_text() == edited
    page.get_by_role("button", name="Check again").click()
    expect(page.locator(".untagged .chip")).to_have_text(["hill"])
    page.get_by_role("button", name="Write 1 sidecar").click()
    expect(summary).to_contain_text("Wrote 1 sidecar")
    assert [term for term, x in verdicts(trip, image).items() if x != "rejected"] == ["lake"]


def test_a_rename_shows_under_a_filter_and_once_undone_its_name_stays_dead(tagged, page, visit):
    visit(tagged, "#terms")
    page.get_by_label("Find a term").fill("cool")
    page.get_by_label("Rename cool").click()
    enter(page, page.get_by_label("New name for cool"), "icy")
    page.locator('[data-term="icy"] a').click()
    card(page, "new-blue-0.png").focus()
    press(page, "u", "a")
    expect(page.locator("#problem")).to_contain_text("no longer a term")
    expect(page.locator("main")).to_contain_text("'icy' is not a term")
    assert verdicts(tagged, "new-blue-0.png") == {}


def test_terms_on_a_narrow_screen_refuse_slips_and_keep_the_focus(tagged, page, visit):
    with gcapdb.open(tagged) as photos:
        photos.tag("red-0.png", "reds", "Animals|Horse", "חיות|יונקים|סוס")
        page.set_viewport_size({"width": 380, "height": 700})
        visit(tagged, "#terms")
        expect(page.locator(".duplicates summary")).to_contain_text("1")
        expect(page.locator(".table li").first).to_be_in_viewport()
        levels = page.locator('[data-term^="חיות"] a bdi').all()
        lefts = [level.bounding_box()["x"] for level in levels]
        assert (len(lefts), lefts) == (3, sorted(lefts))
        page.get_by_label("Mute warm").press("Enter")
        expect(page.get_by_label("Unmute warm")).to_be_focused()

        before = photos.terms()
        said = {"RED": "a term already", "horse": "as “Animals|Horse”", "a||b": "needs a name"}
        for text, words in said.items():
            enter(page, page.get_by_label("New term"), text)
            expect(page.locator(".note")).to_contain_text(words)
        page.get_by_text("Possible duplicates").click()
        page.get_by_label("Keep reds apart from red").click()
        expect(page.locator(".duplicates")).to_contain_text("Not proposed any more")
        assert (photos.terms(), photos.duplicate_terms()) == (before, [])

    press(page, "1")
    enter(page, card(page, "new-red-0.png").get_by_role("combobox"), "sky, |")
    expect(card(page, "new-red-0.png").get_by_role("combobox")).to_have_value("sky, |")
    page.goto(page.url.partition("#")[0] + "#review?since=2023-02-31")
    expect(page.locator("main")).to_contain_text("“2023-02-31” is not a date")
    assert verdicts(tagged, "new-red-0.png") == {}


# Waiting decisions


def test_waiting_decisions_go_to_their_own_collection_or_say_why_not(tagged, page, serve):
    other, images = f"{tagged}.copy", ["new-blue-0.png", "new-blue-1.png"]
    with gcapdb.open(tagged) as photos:
        photos.copy(other)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(serve(tagged) + UNTAGGED)
        top = rows(card(page, images[0]))[0]
        serve()
        press(page, "a", "ArrowRight", "a")
        serve(other)
        page.get_by_role("button", name="Try now").click()
        expect(page.locator("#unsaved")).to_contain_text("now has another collection")
        page.reload()
        expect(page.locator("#elsewhere")).to_contain_text("2 unsaved changes for photos.gcap")
        photos.remove(images[1])
    serve(tagged)
    page.reload()
    expect(page.locator("#problem")).to_contain_text(
        "new-blue-1.png is no longer in the collection"
    )
    assert verdicts(tagged, images[0]) == {top: "accepted"}
    assert [verdicts(other, image) for image in images] == [{}, {}]


# All views


def test_every_view_on_neo4j_with_pairs_and_a_read_only_folder(neo4j_db, page, tmp_path):
    lib = tmp_path / "lib"
    for n in range(24):
        photo(lib / f"old/{n}.jpg", n, keyword=["sea", "hill"][n % 2])
    for n, folder in (30, "locked"), (31, "open"):
        photo(lib / folder / "a.jpg", n).with_suffix(".dng").write_bytes(dng(pixels(n), pixels(n)))
    (lib / "locked").chmod(0o555)
    with gcapdb.open(neo4j_db) as photos:
        photos.add(lib, features="classic")
    command = [*ORDINARY, sys.executable, "-m", "gcapdb", "review", "--db", neo4j_db]
    command += ["--port", "0", "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            page.goto(home := re.search(r"http://\S+", server.stderr.readline())[0])
            expect(page.locator(".badge")).to_have_text(["RAW+JPEG"] * 2)
            card(page, "open/a.jpg").press("t")
            press(page, *"pier", "Enter", "Escape", "5")
            expect(page.locator(".steps")).to_contain_text("No tags are unreviewed")
            page.goto(f"{home}#search?name=locked")
            card(page, "locked/a.jpg").press("t")
            press(page, *"pier", "Enter", "3")
            expect(page.locator('[data-term="pier"] .share')).not_to_have_text("0")
            press(page, "4")
            expect(page.locator(".doubt").first).to_be_visible()
            press(page, "6")
            expect(page.locator("main")).to_contain_text("2 files cannot be written")
            expect(tags(page.locator(".changes")).first).to_have_text("pier")
            page.get_by_role("button", name=re.compile(r"Write \d")).click()
            page.get_by_role("button", name="Check again").click()
            expect(page.locator(".summary")).to_contain_text("Nothing can be written")
            expect(page.locator(".note.bad")).to_contain_text("its folder is read-only")
        finally:
            server.kill()
    assert {path.parent.name for path in lib.rglob("*.xmp")} == {"open"}
    files = [f"{folder}/a.{kind}" for folder in ("locked", "open") for kind in ("jpg", "dng")]
    assert [verdicts(neo4j_db, file) for file in files] == [{"pier": "user"}] * 4
