"""The report in Chromium. Where `APE_REQUIRE_BROWSER` is set, finding none is a failure."""

import importlib.util
import os
import shutil

import pytest

from ape.report.html.page import page
from tests.report import examples
from tests.report.examples import HOSTILE, made_up_profile, numbered

NAMES = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, NAMES)), None)
    if path is None or not importlib.util.find_spec("playwright"):
        give_up = pytest.fail if os.environ.get("APE_REQUIRE_BROWSER") else pytest.skip
        give_up("needs Playwright, and Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a profile's report, which must fetch nothing and raise no complaint."""
    tab, file, events = browser.new_page(offline=True), tmp_path / "report.html", []
    tab.on("request", lambda request: events.append(request.url))
    tab.on("console", lambda message: events.append(message.text))

    def show(profile):
        plan = examples.on_the_gpu(profile)
        file.write_text(page(profile, plan, examples.made_up_run(plan)), encoding="utf-8")
        tab.goto(file.as_uri())
        return tab, plan

    yield show
    tab.close()
    assert events == [file.as_uri()]


def style(locator, name):
    return locator.first.evaluate("(e, name) => getComputedStyle(e)[name]", name)


def test_it_answers_in_order_and_to_scale(opened):
    tab, plan = opened(made_up_profile(numbered(9)))
    order = [section.get_attribute("id") for section in tab.locator("section").all()]
    assert order == ["summary", "costs", "links", "timeline", "graph"]
    assert "-20.0%" in tab.inner_text("#summary")
    assert tab.locator("#links circle").count() == 48
    assert tab.locator(".edge.transfer").count() == len(plan.transfers)

    def width(track):
        return tab.locator(f".lane.m0 .{track} > div").bounding_box()["width"]

    [scheduled] = plan.order["local"]
    whole = tab.locator(".lanes").bounding_box()["width"]
    measured = whole * (scheduled.end - scheduled.start) / plan.makespan
    assert (width("predicted"), width("measured")) == pytest.approx(
        (measured / 1.25, measured), 0.03
    )
    tab.click("text=16×")
    assert width("measured") == pytest.approx(16 * measured, 0.03)

    boxes = {name: tab.locator(".box", has_text=name) for name in ("n0", "n1", "n6")}
    colours = {name: style(box, "borderColor") for name, box in boxes.items()}
    assert colours["n0"] == colours["n1"] != colours["n6"]
    light = style(tab.locator("body"), "backgroundColor")
    tab.emulate_media(color_scheme="dark")
    assert style(tab.locator("body"), "backgroundColor") != light


def test_names_stay_text_and_fit_a_narrow_window(opened):
    tab, _ = opened(examples.hostile_profile())
    tab.set_viewport_size({"width": 340, "height": 700})
    assert tab.title() == f"{HOSTILE[2]} · ape report"
    assert tab.locator("script, img").count() == 0
    assert tab.locator("a.box > bdi").all_text_contents()[:5] == HOSTILE[:5]
    assert "\u202e" not in tab.content()
    assert tab.evaluate("document.documentElement.scrollWidth") <= 340


def test_ten_thousand_nodes_are_grouped_and_each_can_be_found(opened):
    tab, _ = opened(made_up_profile(numbered(10_000), module=lambda at: f"layer.{at // 400}.part"))
    assert tab.locator("a.box").count() == 25
    assert tab.evaluate("document.documentElement.scrollHeight") < 6000
    tab.locator("label", has_text="by module").first.click()
    assert "×400" in tab.locator("#costs .bar:visible").first.inner_text()
    node = tab.locator(".group:last-child li:last-child")
    assert not node.is_visible()
    tab.locator("a.box").last.click()
    assert (node.is_visible(), node.inner_text().split()[0]) == (True, "n9999")
