"""The review page in headless Chromium."""

import shutil
from pathlib import Path

import pytest

import kcl
from kcl.web.review import views
from tests.helpers import start
from tests.web.conftest import TRICKY

pytestmark = pytest.mark.browser


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.set_default_timeout(120_000)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        yield page
        browser.close()
    assert faults == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def type_label(page, name):
    press(page, "l")
    page.keyboard.type(name)
    press(page, "Enter")


def card_of(page, path):
    return page.locator(f'.card[data-path="{path}"]')


def open_view(page, address):
    page.goto(address)
    page.locator("main h2").first.wait_for()


def save(page, address):
    open_view(page, address + "changes")
    page.get_by_role("button", name="Save as a new version").click()
    page.get_by_role("status").wait_for()


def test_from_an_empty_folder_to_a_saved_learner(page, unlabelled, tmp_path):
    unlabelled.network.save(tmp_path / "network.keras")
    flags = [f"--backbone={tmp_path / 'network.keras'}", "--input_range=0,1"]
    flags += [f"--model={unlabelled.model}", "--new", str(unlabelled.photos)]
    with start("kcl.review", *flags) as process:
        try:
            address = process.stdout.readline().split()[1]
            page.goto(address)
            left = 36
            while left:
                page.get_by_role("heading", name=f"Photos without a label ({left})").wait_for()
                group = page.locator(".group").first
                tiles = group.locator(".card")
                colour = tiles.first.get_attribute("title").split("/")[1].split("_")[0]
                if left == 36:
                    tiles.last.click()
                    assert group.locator(".kept").inner_text() == str(tiles.count() - 1)
                left -= int(group.locator(".kept").inner_text())
                group.locator("input").fill(colour)
                press(page, "Enter")
            page.get_by_role("link", name="Save the changes").wait_for()
            save(page, address)
        finally:
            process.terminate()
    examples = kcl.Learner.load(unlabelled.model).examples()
    assert len(examples) == 36
    assert all(Path(each.path).name.startswith(each.label) for each in examples)


def test_a_planted_label_is_found_corrected_and_saved_by_keyboard(page, reviewed):
    with reviewed.open() as address:
        page.goto(address)
        page.get_by_role("link", name="Suspected labels").press("Enter")
        first = page.locator(".card").first
        assert "planted.png" in first.inner_text()
        first.locator(".nearest img").nth(2).wait_for()
        press(page, "e")
        first.get_by_text("Bright parts speak for zero").wait_for()
        press(page, "ArrowRight", "Enter")
        page.locator("dialog").get_by_text(str(reviewed.planted)).wait_for()
        press(page, "Escape", "a")
        first.get_by_text("To be zero").wait_for()
        assert reviewed.labels()[str(reviewed.planted)] == "one"
        press(page, "s")
        page.get_by_role("button", name="Save as a new version").press("Enter")
        page.get_by_role("heading", name="model, version 2").wait_for()
    assert reviewed.labels()[str(reviewed.planted)] == "zero"


def test_several_photos_get_a_new_class_that_is_marked_and_every_view_fits(page, reviewed):
    name = TRICKY + " new"
    with reviewed.open() as address:
        open_view(page, address + "photos")
        press(page, "ArrowRight", "Shift+ArrowRight", "l")
        page.keyboard.type(name + " ")
        page.locator("#bar").get_by_text("New class").wait_for()
        press(page, "Enter", "r")
        page.get_by_text(f"To be {name} (a new class)").nth(2).wait_for()
        open_view(page, address + "examples?class=zero")
        page.locator(".card").first.click()
        page.locator(".card").last.click(modifiers=["Shift"])
        page.get_by_role("button", name="Remove").click()
        page.get_by_text("To be removed").nth(18).wait_for()
        for view in ("", *views.OF_NEW_PHOTOS, *views.OF_EXAMPLES, "changes"):
            open_view(page, address + view)
            assert page.locator("html").evaluate("root => root.scrollWidth") <= 360, view
        effect = page.locator("#effect tr")
        assert "New class" in effect.filter(has_text=name).inner_text()
        assert "The class goes" in effect.filter(has_text="zero").inner_text()
        save(page, address)
    assert kcl.Learner.load(reviewed.model).image_counts == {"one": 21, TRICKY: 20, name: 3}


def test_undo_takes_back_the_last_change_and_typed_labels_stay_apart(page, reviewed):
    with reviewed.open() as address:
        open_view(page, address + "examples?class=zero")
        outputs = page.locator(".card output")
        press(page, "ArrowRight", "x")
        outputs.first.get_by_text("To be removed").wait_for()
        press(page, "u")
        page.get_by_role("link", name="Save (0)").wait_for()
        page.route("**/evidence/**", lambda route: None)  # they never load
        press(page, "e")
        for name in ("a", "b", "One"):
            type_label(page, name)
        page.get_by_role("link", name="Save (3)").wait_for()
        expected = ["To be a (a new class)", "To be b (a new class)", "To be one", ""]
        assert outputs.all_inner_texts()[:4] == expected


def test_a_photo_under_two_classes_comes_first_among_the_conflicts(page, reviewed):
    shutil.copy(reviewed.photos / "zero/5.png", reviewed.photos / "one/both.png")
    reviewed.update(f"--data={reviewed.photos}")
    with reviewed.open() as address:
        open_view(page, address + "copies")
        assert "came as" in page.locator(".card").first.inner_text()
        press(page, "ArrowRight")
        type_label(page, "zero")
        page.get_by_text("To be zero").wait_for()
        save(page, address)
    assert kcl.Learner.load(reviewed.model).image_counts["zero"] == 19


def test_a_second_click_on_save_confirms_the_same_version(page, reviewed):
    with reviewed.open() as address:
        open_view(page, address + "suspects")
        press(page, "ArrowRight", "a", "s")
        action = page.locator("#saving").get_attribute("action")
        twice = "action => Promise.all([1, 2].map(() => fetch(action, { method: 'POST' })))"
        page.evaluate(twice, action)
        page.get_by_role("button", name="Save as a new version").click()
        assert page.get_by_role("status").inner_text() == "Saved as version 2."
    assert kcl.Learner.load(reviewed.model).version == 2


def test_the_overview_follows_a_roll_back_and_says_what_each_version_changed(page, reviewed):
    first = f"{reviewed.learner.evaluate().accuracy:.1f}"
    reviewed.update(f"--relabel={reviewed.planted}", "--to=zero")
    second = f"{kcl.Learner.load(reviewed.model).evaluate().accuracy:.1f}"
    with reviewed.open() as address:
        open_view(page, address)
        reviewed.update("--roll_back")
        open_view(page, address)
        page.locator("#versions progress").last.wait_for(state="detached")
        assert page.locator("[data-version]").all_inner_texts() == [first, second, first]
        assert first in page.locator("main > p").first.inner_text()
        changes = page.locator("#versions .wraps").all_inner_texts()
        assert changes[:2] == ["roll back: version 1 again", "relabel: 1 images to zero"]
        page.locator("#confusions a").first.click()
        page.locator(".card").first.wait_for()


def test_changes_say_what_has_become_of_their_classes_and_files(page, reviewed):
    with reviewed.open() as address:
        open_view(page, address + "photos")
        paths = [card.get_attribute("data-path") for card in page.locator(".card").all()]
        press(page, "ArrowRight")
        for name in ("one", "zero", "zero"):
            type_label(page, name)
        page.get_by_role("link", name="Save (3)").wait_for()
        reviewed.update("--forget=one")
        reviewed.update("--rename=zero", "--to=nought")
        Path(paths[2]).unlink()
        open_view(page, address + "changes")
        texts = [card_of(page, path).locator("output").inner_text() for path in paths]
        assert "The class one has gone" in texts[0]
        assert texts[1] == "To be nought, as zero is now called"
        assert "has gone or has changed" in texts[2]
        save(page, address)
        page.get_by_role("link", name="Save (2)").wait_for()
    assert kcl.Learner.load(reviewed.model).image_counts == {TRICKY: 20, "nought": 20}


def test_moved_photos_and_a_missing_token_are_explained(page, reviewed, tmp_path):
    moved = reviewed.photos.rename(tmp_path / "moved")
    with reviewed.open() as address:
        open_view(page, address + "examples")
        assert f"no longer at {reviewed.photos}" in page.locator(".card").first.inner_text()
        assert f"kcl update --model={reviewed.model} --data=" in page.locator("code").inner_text()
        reviewed.update(f"--data={moved}")
        open_view(page, address + "examples")
        assert page.get_by_text("no longer").count() == 0
        page.goto(address + "../")
        page.get_by_role("heading", name="kcl review").wait_for()
