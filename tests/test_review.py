"""The review page's views in a real browser. Every outcome is then looked up in the store."""

import base64
import re
import shutil
from itertools import combinations
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from review_page import (
    UNTAGGED,
    card,
    copied,
    enter,
    paint,
    press,
    rows,
    saved,
    shown,
    tags,
    verdicts,
)

import gcapdb
from gcapdb.files import cache_folder

MARKUP = "<img src=x onerror=alert(1)><b>&amp;"

pytest_plugins = ["review_page"]


def test_a_burst_or_a_pair_is_one_card_that_is_decided_at_once_and_can_be_opened(trip, page, visit):
    visit(trip, "#review?show=untagged&under=2024")
    burst = [f"2024/Rome/a{n}.jpg" for n in range(3)]
    assert shown(page) == [burst[0], "2024/Rome/b.jpg", "2024/Rome/d.jpg"]
    expect(page.locator(".badge")).to_have_text(["3 frames", "RAW+JPEG"])
    press(page, "t", *"forum", "Enter", "Escape", "Enter", ".", "f", "t", *"best", "Enter")
    press(page, "Escape", "ArrowRight", "ArrowRight", "t", *"arch", "Enter")
    expect(page.locator(".filmstrip bdi")).to_have_text(["d.jpg", "d.dng"])
    saved(page)
    assert [sorted(verdicts(trip, x)) for x in burst] == [["forum"], ["best", "forum"], ["forum"]]
    assert verdicts(trip, "2024/Rome/d.dng") == {"arch": "user"}
    assert verdicts(trip, "2024/Rome/b.jpg") == {}
    expect(page.locator(".pager")).to_contain_text("4 of 5 done")


def test_keeping_one_frames_tag_leaves_the_other_frames_as_they_are(trip, page, visit):
    burst = [f"2024/Rome/a{n}.jpg" for n in range(3)]
    with gcapdb.open(trip) as photos:
        photos.decide({(burst[0], "blur"): "user", (burst[1], "blur"): "rejected"})
    visit(trip, "#search?name=Rome/a")
    card(page, burst[0]).press("Enter")
    page.locator("#viewer").get_by_role("button", name="blur", exact=True).click()
    page.get_by_role("button", name="Keep").click()
    saved(page)
    assert [verdicts(trip, x) for x in burst] == [{"blur": "accepted"}, {"blur": "rejected"}, {}]


def test_the_large_view_zooms_edits_and_outlasts_a_reload(trip, page, visit):
    visit(trip, "#search")
    image, viewer = "2024/Rome/c.jpg", page.locator("#viewer")
    card(page, image).locator(".cover").click()
    expect(viewer.locator(".facts a")).to_contain_text(["2 May 2024, 18:30:00", "2024/Rome"])
    expect(viewer.locator(".frame img").last).to_have_js_property("naturalWidth", 2048)
    fitted = viewer.locator(".frame").bounding_box()["width"]
    assert fitted > 900
    press(page, "z")
    expect(viewer.locator(".frame img").last).to_have_js_property("naturalWidth", 2400)
    assert viewer.locator(".frame").bounding_box()["width"] == pytest.approx(3 * fitted, abs=1)

    viewer.get_by_label("Reject ruin").click()
    saved(page)
    assert verdicts(trip, image) == {"ruin": "rejected"}
    page.reload()
    viewer.get_by_label("Accept ruin").click()
    saved(page)
    assert verdicts(trip, image) == {"ruin": "accepted"}
    press(page, "ArrowLeft")
    expect(viewer.locator("h1")).to_have_text("b.jpg")
    page.go_back()
    expect(card(page, "2024/Rome/b.jpg")).to_be_focused()


def test_folders_dates_and_file_names_narrow_a_search(trip, page, visit, caplog):
    visit(trip, "#search")
    page.get_by_label("Folder", exact=True).click()
    page.get_by_label("Folders in 2024").click()
    page.get_by_role("link", name="Rome 7").click()
    expect(page.locator(".heading h2")).to_have_text("6 photos")
    page.get_by_label("Date", exact=True).click()
    enter(page, page.get_by_label("To", exact=True), "2024-05-01")
    expect(page.locator(".heading h2")).to_have_text("4 photos")
    expect(page.locator(".undated")).to_have_text("Leaves out 1 undated photo")
    assert "capture time" not in caplog.text
    enter(page, page.get_by_role("combobox").first, "B.jpg")
    expect(page.locator(".heading h2")).to_have_text("1 photo")
    assert shown(page) == ["2024/Rome/b.jpg"]


def test_the_search_box_finds_brackets_and_offers_only_what_can_work(file_db, page, visit):
    with gcapdb.open(file_db) as photos:
        photos.add({"image": id_, "regions": [[len(id_), 1]]} for id_ in ("a [raw]/1", "a r/2"))
    with page.expect_response("**/api/features"):
        visit(file_db, "#search")
    shown(page)
    press(page, *"/a [r?w]")
    expect(page.get_by_role("option")).to_contain_text(["in file names", "in captions"])
    expect(page.get_by_role("option")).to_have_count(2)
    press(page, "Enter")
    expect(page.locator(".heading h2")).to_have_text("1 photo")
    assert shown(page) == ["a [raw]/1"]


def test_the_preview_tells_what_writing_then_puts_in_the_sidecars(trip, page, visit, tmp_path):
    lib = tmp_path / "lib"
    files = {path: path.read_bytes() for path in lib.rglob("*.*")}
    with gcapdb.open(trip) as photos:
        photos.tag("2023/e.jpg", "outside")
        photos.decide(
            {("2024/Rome/c.jpg", "ruin"): "rejected", ("2024/Rome/c.jpg", "wall"): "user"}
        )
    visit(trip, "#write?under=2024")
    page.get_by_role("link", name="darktable").click()
    expect(page.locator(".changes .name bdi").first).to_have_text("c.jpg.xmp")
    expect(tags(page.locator(".changes"))).to_have_text(["wall"])
    expect(page.locator('.changes [data-state="rejected"]')).to_have_text(["ruin"])
    assert not list(lib.rglob("*.xmp"))
    page.get_by_role("button", name="Write 1 sidecar").click()
    expect(page.locator(".summary")).to_contain_text("Wrote 1 sidecar")
    (sidecar,) = lib.rglob("*.xmp")
    assert (sidecar.name, ">wall<" in sidecar.read_text()) == ("c.jpg.xmp", True)
    assert all(path.read_bytes() == data for path, data in files.items())


def test_the_tag_field_parts_at_commas_completes_and_stays_in_the_window(tagged, page, visit):
    term = "Places|Europe|Germany|Schleswig-Holstein|Föhr"
    with gcapdb.open(tagged) as photos:
        photos.tag("red-0.png", term)
    page.set_viewport_size({"width": 400, "height": 500})
    visit(tagged)
    item = card(page, "new-blue-0.png")
    expect(item).to_be_focused()
    item.get_by_role("combobox").evaluate("field => field.scrollIntoView(false)")
    press(page, "t", *"sky, schl")
    options = page.get_by_role("listbox").bounding_box()
    assert 0 < options["y"] < options["y"] + options["height"] < 500
    press(page, "Tab", "Enter")
    leaf = item.locator(".chip .leaf", has_text="Föhr")
    assert leaf.evaluate("leaf => leaf.scrollWidth <= leaf.clientWidth")
    press(page, *"a, 2", "ArrowDown", "Enter")
    saved(page)
    assert verdicts(tagged, "new-blue-0.png") == dict.fromkeys(["sky", term, "a, 2"], "user")


def numbered(db, numbers):
    """Untagged images with vectors and no files."""
    with gcapdb.open(db) as photos:
        photos.add({"image": f"{n:03}", "regions": [[n, n % 7]]} for n in numbers)
    return [f"{n:03}" for n in numbers]


def expect_page(page, ids, progress):
    expect(page.locator(".item .name")).to_have_text(ids)
    expect(page.locator(".pager")).to_contain_text(f"{progress} done")


def test_the_queue_neither_skips_nor_repeats_images_and_has_an_end(file_db, page, visit):
    ids, routes = numbered(file_db, range(45)), set()
    page.on("request", lambda request: routes.add(urlsplit(request.url).path))
    visit(file_db)
    expect_page(page, ids[:20], "0 of 45")
    expect(card(page, ids[0])).to_contain_text("No photo has a tag yet. Type a tag")
    for image in ids[0], ids[19]:  # the last one names the next page
        enter(page, card(page, image).get_by_role("combobox"), "seen")
    saved(page)
    page.reload()
    expect_page(page, ids[:20], "2 of 45")
    expect(card(page, ids[19])).to_be_focused()
    press(page, "ArrowRight")
    expect_page(page, ids[20:40], "20 of 45")
    with gcapdb.open(file_db) as photos:
        photos.tag(ids[40], "seen")
    press(page, "n")
    expect_page(page, ids[41:], "40 of 44")
    press(page, "p")
    expect(card(page, ids[39])).to_be_focused()
    press(page, "n")
    expect(card(page, ids[41])).to_be_focused()
    press(page, "n")
    expect(page.locator("main")).to_contain_text("You have been through 44 photos")
    assert "/api/images" not in routes


def test_back_and_reload_keep_the_results_the_scroll_position_and_the_selection(
    file_db, page, visit
):
    ids = numbered(file_db, range(110))
    visit(file_db, "#search")
    page.get_by_role("button", name="Show more").click()
    page.get_by_label(f"Select {ids[70]}").click()
    scrolled = page.evaluate("scrollY")
    press(page, "s")
    expect(page.locator(".source")).to_be_visible()
    for come_back in page.go_back, page.reload:
        come_back()
        expect(page.locator(".selected")).to_have_attribute("data-id", ids[70])
        assert (shown(page), page.evaluate("scrollY")) == (ids[:96], pytest.approx(scrolled, abs=1))
    assert scrolled > 500


def test_a_terms_results_are_parted_and_many_are_accepted_at_once(colours, db, page, visit):
    visit(copied(colours, db), "#search")
    enter(page, page.get_by_role("combobox").first, "gre")
    greens, likely = [f"new-green-{n}.png" for n in range(3)], page.locator("main section").nth(1)
    expect(page.locator(".heading h2")).to_contain_text(["10 photos have “green”", "3 probably do"])
    assert sorted(shown(likely)) == greens
    likely.locator(".check").first.click()
    likely.locator(".cover").last.click(modifiers=["Shift"])
    page.get_by_role("button", name="Accept").click()
    saved(page)
    assert [verdicts(db, image) for image in greens] == [{"green": "accepted"}] * 3
    press(page, "u")
    saved(page)
    assert [verdicts(db, image) for image in greens] == [{}] * 3

    press(page, "w")
    page.get_by_role("link", name="See every candidate").click()  # which is this same address
    expect(page.locator("#why")).to_be_hidden()
    likely.get_by_role("button", name="Select these").click()
    enter(page, page.get_by_label("Tag the selected photos"), "lawn")
    saved(page)
    assert [verdicts(db, image) for image in greens] == [{"lawn": "user"}] * 3


def test_why_shows_the_images_and_regions_that_explain_finds(tagged, page, visit):
    visit(tagged)
    card(page, "new-blue-0.png").get_by_role("button", name="blue", exact=True).click()
    with gcapdb.open(tagged) as photos:
        found = photos.explain("new-blue-0.png", "blue").evidence
    evidence = [each for each in found if each.kind == "image"][:8]
    expect(page.locator("#why figure .name")).to_have_text([each.image for each in evidence])
    left, top, right, bottom = next(
        pair.match_box for pair in evidence[0].pairs if pair.match_box != (0, 0, 1, 1)
    )
    match = page.locator("#why figure").first.locator(".cover .loaded")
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
    for frame in page.locator("#why .frame").all():
        boxes = frame.locator(".mark").evaluate_all("all => all.map(each => each.style.cssText)")
        assert all(a != b for a, b in combinations(boxes, 2))
    press(page, "r")
    saved(page)
    assert verdicts(tagged, "new-blue-0.png") == {"blue": "rejected"}


def outing(db):
    """Pictures that say nothing. The time tells the place, and the lens tells the animal."""
    chance = np.random.default_rng(0)
    with gcapdb.open(db) as photos:
        photos.add(
            {
                "image": f"{n:02}",
                "regions": [chance.normal(size=4)],
                "taken": f"2024-05-{1 + n // 10:02}T09:{3 * (n % 10):02}:00",
                "facets": {"lens": ["tele", "wide"][n % 2], "rating": str(n % 5 + 1)},
                "words": {"caption": f"By the {['river', 'road', 'lake'][n % 3]}"},
                "tags": [f"place {n // 10}", ["bear", "hill"][n % 2]] * (n != 38),
            }
            for n in range(60)
        )
    return db


def test_why_names_each_attribute_with_its_share_of_the_score(file_db, page, visit):
    visit(outing(file_db))
    for term, attribute, reason in (
        ("place 3", "time", r"Taken \d+ minutes (after|before) 3\d, which has it"),
        ("bear", "lens", "Same lens, tele: 29 of 29"),
    ):
        card(page, "38").get_by_role("button", name=term, exact=True).click()
        with gcapdb.open(file_db) as photos:
            found = photos.explain("38", term)
        share = sum(x.share for x in found.evidence if x.attribute == attribute) / found.score
        line = page.locator(".parts li", has_text=f"{share:.0%} {attribute}")
        expect(line).to_contain_text(re.compile(reason))
        shares = [int(x.partition("%")[0]) for x in page.locator(".parts strong").all_inner_texts()]
        assert sum(shares) == pytest.approx(100, abs=3)
        press(page, "Escape")


def test_stars_facets_and_words_narrow_a_search(file_db, page, visit):
    def expect_listed(numbers):
        items = page.locator('[data-source="listed"] .name')
        expect(items).to_have_text([f"{n:02}" for n in numbers if n != 38])

    visit(outing(file_db), "#search?term=bear")
    page.get_by_label("Rating", exact=True).click()
    page.get_by_role("link", name="4 stars or more").click()
    expect_listed(bears := [n for n in range(0, 60, 2) if n % 5 >= 3])
    page.get_by_label("Details", exact=True).click()
    enter(page, page.get_by_label("Find a detail"), "lake")
    expect_listed(n for n in bears if n % 3 == 2)
    assert shown(page.locator('[data-source="candidates"]'))[0] == "38"

    page.get_by_label("Search without bear").click()
    page.get_by_label("Details", exact=True).click()
    page.get_by_role("link", name="lens wide 30").click()
    expect_listed(wide := [n for n in range(1, 60, 2) if n % 5 >= 3 and n % 3 == 2])
    page.goto(page.url + "&image=00")
    expect(page.locator(".source")).to_be_visible()
    assert sorted(map(int, shown(page))) == wide


def test_search_by_image_and_region_agrees_with_the_client(tagged, page, visit):
    visit(tagged, "#search?term=blue")
    expect(page.locator(".related a").first).to_have_text("cool")
    card(page, "blue-3.png").press("s")
    expect(page.locator(".source")).to_be_visible()
    with gcapdb.open(tagged) as photos:
        assert shown(page) == photos.similar(image="blue-3.png", top=48).ids
        page.get_by_label("Region 1", exact=True).click()
        expect(page.locator(".results .mark").first).to_be_attached()
        regions = photos.similar(region="blue-3.png#0", find="regions", top=999)
    images = dict.fromkeys(regions.places[id_].image for id_ in regions.ids)
    assert shown(page) == [image for image in images if image != "blue-3.png"]


def test_search_by_words_agrees_with_the_client(colours, file_db, page, visit):
    with gcapdb.open(file_db) as photos:
        photos.add(sorted(colours.glob("new-*.png")), features="siglip2")
        visit(file_db, "#search")
        enter(page, page.get_by_role("combobox").first, "a red ball")
        expect(page.locator(".heading h2")).to_contain_text("best matches")
        assert shown(page) == photos.similar(text="a red ball", top=48).ids


def test_a_dropped_file_is_searched_with_and_not_stored(tagged, page, visit, tmp_path):
    visit(tagged, "#search?term=cool")
    (tmp_path / "notes.png").write_text("no picture")
    page.locator("input[type=file]").set_input_files(tmp_path / "notes.png")
    expect(page.locator("#problem")).to_contain_text("notes.png: not a readable")
    dropped = page.evaluate_handle(
        """text => {
            const transfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
            transfer.items.add(new File([bytes], "mine.png"));
            return transfer;
        }""",
        base64.b64encode(paint(tmp_path / "mine.png", "red", 7).read_bytes()).decode(),
    )
    dropped.evaluate("dataTransfer => dispatchEvent(new DragEvent('drop', {dataTransfer}))")
    expect(page.locator(".source")).to_contain_text("mine.png")
    with gcapdb.open(tagged) as photos:
        assert shown(page) == photos.similar(image=tmp_path / "mine.png", term="cool", top=48).ids
        assert photos.info()["images"] == 39


def test_an_audit_finds_wrong_tags_old_and_new_and_repeats_none(colours, db, page, visit):
    visit(copied(colours, db), "#audit")
    items = page.locator(".item")
    expect(items.first).to_have_attribute("aria-label", "red on green-0.png")
    kept = items.nth(1).get_attribute("aria-label")
    press(page, "w")
    expect(page.locator("#why")).to_contain_text("none has “red”")
    expect(page.locator("#why figure .name", has_text="green-0.png")).to_have_count(0)
    press(page, "Escape", "r", "a", "n")
    expect(page.get_by_role("button", name="There are no more doubts")).to_be_visible()
    labels = items.evaluate_all("items => items.map(item => item.ariaLabel)")
    assert len(labels) == len(set(labels)) > 40
    term, image = kept.split(" on ")
    assert (verdicts(db, "green-0.png")["red"], verdicts(db, image)[term]) == (
        "rejected",
        "accepted",
    )

    with gcapdb.open(db) as photos:
        photos.tag("blue-4.png", "warm")
    press(page, "4")
    expect(items.first).to_have_attribute("aria-label", "warm on blue-4.png")
    assert page.get_by_label(kept, exact=True).count() == 0


def test_terms_are_merged_renamed_muted_and_added_and_that_is_undone(tagged, page, visit):
    with gcapdb.open(tagged) as photos:
        photos.tag("new-red-0.png", "reds")
        before = photos.terms()
        visit(tagged, "#terms")
        page.get_by_label("Merge reds into red").click()
        expect(page.locator('[data-term="red"] .share')).to_have_text("12")
        assert verdicts(tagged, "new-red-0.png") == {"red": "user"}
        page.get_by_label("Rename cool").click()
        enter(page, page.get_by_label("New name for cool"), "cold")
        page.get_by_label("Mute cold").click()
        enter(page, page.get_by_label("New term"), "mauve")
        expect(page.locator('[data-term="mauve"] .share')).to_have_text("0")
        cold, mauve = photos.terms("cool", "mauve")
        assert (cold.term, cold.muted, mauve.images) == ("cold", True, 0)
        press(page, "Tab", "Tab", *"uuuu")
        saved(page)
        assert photos.terms() == before


def test_cards_proposals_and_the_tag_field_follow_a_merge(tagged, page, visit):
    with gcapdb.open(tagged) as photos:
        photos.decide({("green-1.png", "greens"): "user", ("green-2.png", "gréen"): "user"})
    visit(tagged)
    item = card(page, "new-green-0.png")
    item.get_by_label("Accept green", exact=True).click()
    press(page, "3")
    expect(page.get_by_label("Merge greens into green", exact=True)).to_be_visible()
    page.get_by_label("Merge green into greens", exact=True).click()
    expect(page.get_by_label("Merge gréen into greens", exact=True)).to_be_visible()
    expect(page.get_by_text("Merged", exact=True)).to_have_count(1)
    page.get_by_role("link", name="Review").click()
    expect(item.locator('.row[data-state="tagged"]')).to_have_attribute("data-term", "greens")
    assert "green" not in rows(item)
    item.get_by_role("combobox").fill("green")
    expect(page.get_by_role("option").first.locator(".leaf")).to_have_text("greens")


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
    expect(page.locator(".heading h2").first).to_contain_text(MARKUP)
    card(page, "new-red-0.png").press("a")
    press(page, "3")
    expect(page.locator("main .table")).to_contain_text(MARKUP)
    saved(page)
    assert page.locator("b, img[onerror]").count() == 0
    assert verdicts(tagged, "new-red-0.png") == {MARKUP: "accepted"}


def test_a_missing_file_and_an_empty_result_say_so(tagged, page, visit, tmp_path):
    with gcapdb.open(tagged) as photos:
        photos.add(gone := paint(tmp_path / "gone.png", "red", 9))
    gone.unlink()
    shutil.rmtree(cache_folder("pictures"))
    visit(tagged)
    expect(card(page, gone.as_posix())).to_contain_text("File missing")
    expect(card(page, "new-red-0.png").locator("img")).to_have_attribute("loading", "lazy")
    with gcapdb.open(tagged) as photos:
        for row in photos.export():
            if not row["tags"]:
                photos.reject(row["image"], "blue")
    page.goto(page.url.replace(UNTAGGED, "#term?term=blue&only=untagged"))
    expect(page.locator("main")).to_contain_text("No photo here has “blue”")
