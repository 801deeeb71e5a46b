"""The way through a library: the queue, whole cards, accepting the rest, and a spot check."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from review_page import card, press, rows, saved, shown, tags, verdicts
from scipy.stats import binomtest
from test_review_server import Client

import gcapdb
from gcapdb.review import api
from gcapdb.review.server import running

pytest_plugins = ["review_page"]


def ticks(item):
    return item.locator(".row:has([aria-checked=true])").evaluate_all(
        "rows => rows.map(row => row.dataset.term)"
    )


def reviewed(photos):
    return [id_ for id_, image in photos.images(*photos.find()).items() if image.reviewed]


def unreviewed(photos):
    return {(row["image"], term) for row in photos.export() for term in row["unreviewed"]}


def kinds(photos, count, tagged, words=2):
    """Three kinds that are easy to tell apart, each with its own terms."""
    chance = np.random.default_rng(0)
    centres = chance.normal(size=(3, 12))
    photos.add(
        {
            "image": f"{n:03}",
            "regions": [centres[n % 3] + chance.normal(size=12) / 4],
            "tags": [f"{'abcdefgh'[word]} {n % 3}" for word in range(words)] * (n < tagged),
        }
        for n in range(count)
    )
    return photos.location


def test_with_no_tags_the_page_opens_on_the_queue_and_learns_from_each_card(
    file_photos, page, visit
):
    visit(kinds(file_photos, 45, 0), "")
    first = file_photos.queue(top=20)
    assert shown(page) == first
    expect(page.locator(".sure")).to_contain_text("No tags are sure enough")
    for id_ in first[:12]:
        press(page, "t", *f"k{int(id_) % 3}, m{int(id_) % 3}", "Enter", "Escape")
        while page.evaluate("document.querySelector('.item.cursor').dataset.id") == id_:
            press(page, "c")  # which is refused while the card's rows fade in
    saved(page)
    assert reviewed(file_photos) == sorted(first[:12])
    expect(card(page, first[19]).get_by_label(f"Has k{int(first[19]) % 3}")).to_be_checked()
    sure = sum(map(len, file_photos.suggest(min_confidence=0.8, only="untagged")))
    expect(page.locator(".sure")).to_contain_text(f"That is {sure} more than 12 cards ago")

    press(page, "n")
    expect(card(page, first[0])).to_have_count(0)
    assert shown(page) == file_photos.queue(top=20, after=first)
    page.get_by_role("link", name="Queue").click()  # the skipped ones are still in it
    expect(page.locator(".pager")).to_contain_text("0 confirmed")
    assert shown(page) == file_photos.queue(top=20)
    assert set(file_photos.queue(top=99)) == set(file_photos.find()) - set(first[:12])


def test_one_key_confirms_a_card_as_it_is_ticked_and_one_undo_takes_that_back(photos, page, visit):
    visit(db := kinds(photos, 36, 30, words=7), "")
    item = card(page, image := shown(page)[0])
    (likely,) = photos.suggest(image)
    assert sorted(ticks(item)) == sorted(likely.ids)
    assert len(likely) == 7
    wrong, *right = ticks(item)
    press(page, " ")
    expect(item.get_by_label(f"Has {wrong}")).not_to_be_checked()
    press(page, "c")
    expect(page.locator(".item").nth(1)).to_be_focused()
    saved(page)
    assert verdicts(db, image) == dict.fromkeys(right, "accepted") | {wrong: "rejected"}
    assert reviewed(photos) == [image]
    page.reload()
    expect(item.get_by_role("button", name="Confirmed")).to_be_visible()

    press(page, "u")
    expect(item).to_be_focused()
    saved(page)
    assert (verdicts(db, image), reviewed(photos)) == ({wrong: "rejected"}, [])
    assert image in photos.queue(top=99)


def test_one_key_gives_a_card_the_previous_photos_tags_even_across_a_page(file_photos, page, visit):
    visit(db := kinds(file_photos, 54, 30))
    *_, last = shown(page)
    press(page, "d")
    expect(page.locator("#toast")).to_have_text("There is no previous photo.")
    card(page, last).focus()
    press(page, "d")
    expect(page.locator("#toast")).to_have_text("048 has no tags to repeat.")
    press(page, "t", *"mine", "Enter", "Escape", "c")
    expect(card(page, "050")).to_be_focused()
    press(page, "Enter", "d")
    expect(page.locator("#viewer h1")).to_have_text("051")
    saved(page)
    same = dict.fromkeys(["a 1", "b 1", "mine"], "accepted")
    assert verdicts(db, "050") == same | {"a 2": "rejected", "b 2": "rejected"}
    assert reviewed(file_photos) == ["049", "050"]


def test_a_card_has_every_likely_term_and_keeps_the_outlined_one_in_sight(file_photos, page, visit):
    kinds(file_photos, 31, 30)
    file_photos.decide({(f"{n:03}", f"t{t}"): "user" for n in range(0, 30, 3) for t in range(22)})
    visit(file_photos.location)
    expect(card(page, "030").locator("[aria-checked=true]")).to_have_count(24)
    press(page, *["ArrowDown"] * 23)
    expect(card(page, "030").locator(".row").last).to_be_in_viewport(ratio=1)


def test_the_ticks_of_the_outlined_card_hold_still_until_it_is_changed(file_photos, page, visit):
    visit(kinds(file_photos, 36, 30))
    item, twin = card(page, "030"), card(page, "033")
    before = rows(item)
    file_photos.decide({(f"{n:03}", "late"): "user" for n in range(0, 30, 3)})
    expect(twin.get_by_label("Has late")).to_be_checked()
    assert rows(item) == before
    press(page, "a")
    expect(item.get_by_label("Has late")).to_be_checked()


def test_sure_tags_are_accepted_checked_at_random_and_withdrawn(photos, page, visit):
    visit(kinds(photos, 75, 30), "")
    photos.decide({}, reviewed="074")
    found = photos.suggest(min_confidence=0.8)
    sure = {(each.image, term) for each in found for term in each.ids if each.image != "074"}
    expect(page.locator(".sure")).to_contain_text(f"{len(sure)} tags are sure")
    page.get_by_role("link", name="Accept and check").click()
    page.get_by_role("button", name="Accept them").click()
    page.get_by_role("button", name="Draw 50 at random").click()
    drawn = shown(page)
    assert (unreviewed(photos), len(drawn)) == (sure, 50)

    expect(page.locator(".item").first).to_be_focused()
    press(page, *"r" * 5, *"a" * 20)
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(page.locator(".steps")).to_contain_text("25 of 50 checked")
    expect(page.get_by_role("button", name="at random")).to_be_disabled()
    assert shown(page) == drawn
    page.locator(".item").nth(25).focus()
    press(page, *"a" * 25)
    low, high = binomtest(45, 50).proportion_ci()
    words = f"90% of 50 random tags were right.* between {low:.0%} and {high:.0%}"
    expect(page.locator(".foot")).to_contain_text(re.compile(words))

    left = unreviewed(photos)
    page.get_by_role("button", name="Withdraw all").click()
    expect(page.locator(".steps")).to_contain_text("No tags are unreviewed")
    assert (len(left), unreviewed(photos)) == (len(sure) - 50, set())
    press(page, "u")
    saved(page)
    assert unreviewed(photos) == left


def test_unreviewed_tags_look_different_come_first_and_can_be_confirmed(file_photos, page, visit):
    db = kinds(file_photos, 33, 30)
    file_photos.tag("000", "a 1")
    file_photos.accept(*file_photos.suggest("030", "031", "032"), reviewed=False)
    visit(db, "#audit")
    assert sorted(shown(page)[:7]) == ["000", *sorted(["030", "031", "032"] * 2)]
    expect(page.locator(".doubt .share:has(.unreviewed:visible)")).to_have_count(6)
    expect(page.locator(".item").nth(6)).to_have_attribute("aria-label", "a 1 on 000")
    page.get_by_label("a 0 on 030").press("a")

    press(page, "1")
    page.get_by_role("link", name="Unreviewed").click()
    expect(page.locator(".item")).to_have_count(3)
    styles = "chips => chips.map(chip => getComputedStyle(chip).borderTopStyle)"
    assert card(page, "030").locator(".chip").evaluate_all(styles) == ["none", "dashed"]
    card(page, "031").get_by_label("Keep a 1").click()
    card(page, "032").press("c")
    saved(page)
    assert unreviewed(file_photos) == {("030", "b 0"), ("031", "b 1")}
    assert verdicts(db, "032") == {"a 2": "accepted", "b 2": "accepted"}


def test_the_preview_tells_unreviewed_tags_from_a_persons(trip, page, visit):
    with gcapdb.open(trip) as photos:
        photos.tag("2023/e.jpg", "lake")
        photos.accept(gcapdb.Ranking((gcapdb.Scored("ruin", 0.9),), "2023/e.jpg"), reviewed=False)
    visit(trip, "#write?under=2023")
    expect(page.locator(".changes .chip")).to_have_text(["lake", "ruin"])
    expect(page.locator(".changes .unreviewed")).to_have_text(["ruin"])


def test_a_burst_is_confirmed_whole_and_leaves_the_queue(trip, page, visit):
    visit(trip, "#review?under=2024")
    item = card(page, "2024/Rome/a0.jpg")
    item.press("t")
    press(page, *"forum", "Escape")
    item.get_by_role("button", name="Confirm").click()
    expect(page.locator("#toast")).to_contain_text("“forum” is not added yet")
    press(page, "Enter")
    expect(tags(item)).to_have_text(["forum"])
    item.get_by_role("button", name="Confirm").click()
    saved(page)
    with gcapdb.open(trip) as photos:
        assert reviewed(photos) == [f"2024/Rome/a{n}.jpg" for n in range(3)]
        assert not [id_ for id_ in photos.queue() if "Rome/a" in id_]


def test_the_page_says_to_stop_once_cards_make_no_more_tags_sure(file_photos, page, visit):
    visit(kinds(file_photos, 150, 30), "")
    for done in 20, 40:
        expect(page.locator(".sure")).to_contain_text("sure enough")
        expect(page.locator(".sure")).not_to_contain_text("stopped growing")
        while len(reviewed(file_photos)) < done:
            expect(page.locator(".item.cursor")).to_be_visible()
            press(page, "c")
            saved(page)
        expect(page.locator(".bars span").last).to_have_attribute("title", re.compile(f"r {done} "))
    expect(page.locator(".sure")).to_contain_text("stopped growing")


def test_in_a_large_library_the_sure_tags_are_estimated_from_a_sample(file_photos, monkeypatch):
    kinds(file_photos, 400, 30)
    monkeypatch.setattr(api, "SAMPLE", 101)
    with running(file_photos, 0) as server:
        found = Client(server.url).ask("sure", {})[1]
        step = Client(server.url).ask("edit", {"action": "accept"})[1]["step"]
        again = Client(server.url).ask("edit", {"action": "accept", "key": "k"})[1]["step"]
    assert found["estimated"]
    assert found["sure"] == pytest.approx(len(unreviewed(file_photos)), rel=0.1)
    assert file_photos.undo(step).images
    assert (again, unreviewed(file_photos)) == (step, set())
