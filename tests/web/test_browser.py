"""The review page in headless Chromium."""

import shutil

import pytest

import kcl
from tests.web.conftest import TRICKY

pytestmark = pytest.mark.browser


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 700})
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        yield page
        browser.close()
    assert faults == []


def test_a_planted_label_is_found_corrected_and_saved_by_keyboard(page, reviewed):
    with reviewed.open() as address:
        page.goto(address)
        page.get_by_role("link", name="Suspected labels").press("Enter")
        first = page.locator(".card").first
        assert "planted.png" in first.inner_text()
        first.locator(".nearest img").nth(2).wait_for()
        page.keyboard.press("e")
        first.locator(".evidence").wait_for()
        page.keyboard.press("ArrowRight")
        page.keyboard.press("a")
        first.get_by_text("To be zero").wait_for()
        assert reviewed.labels()[str(reviewed.planted)] == "one"
        page.keyboard.press("s")
        page.get_by_text("The effect on the accuracy").wait_for()
        page.get_by_role("button", name="Save as a new version").press("Enter")
        page.get_by_role("heading", name="model, version 2").wait_for()
    assert reviewed.labels()[str(reviewed.planted)] == "zero"


def test_a_new_photo_is_taught_under_a_typed_name_and_every_view_fits(page, reviewed):
    name = TRICKY + " new"
    with reviewed.open() as address:
        page.goto(address + "photos")
        page.locator(".card input").first.fill(name)
        page.keyboard.press("Enter")
        page.get_by_text(f"To be {name}").wait_for()
        page.goto(address + "examples")
        page.get_by_role("button", name="Remove").first.click()
        page.get_by_text("To be removed").wait_for()
        for view in ("", "suspects", "copies", "mistakes", "photos", "examples", "changes"):
            page.goto(address + view)
            assert page.locator("html").evaluate("root => root.scrollWidth") <= 360, view
        page.get_by_role("button", name="Save as a new version").click()
        page.get_by_role("link", name=name).wait_for()
    counts = kcl.Learner.load(reviewed.model).image_counts
    assert (counts[name], sum(counts.values())) == (1, 60)
