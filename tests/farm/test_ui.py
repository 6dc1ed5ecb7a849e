"""The leaderboard in real Chromium. With SCREENSHOTS set to a folder, it leaves pictures there."""

import os
import shutil
import subprocess

import pytest
from harness import processes_of
from local_cluster import BIN, free_port
from playwright.sync_api import expect, sync_playwright
from records import HOSTILE, every_level, outcome_of, rejected

from farm.tracking.ledger import Ledger
from farm.tracking.mlflow.mirror import MlflowMirror

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        yield browser.new_page(viewport={"width": 1600, "height": 800})
        browser.close()


@pytest.fixture
def link(store):
    hostile = {"candidate_id": HOSTILE, "text": f"<script>{HOSTILE}", "tags": [HOSTILE]}
    Ledger(store).record(
        [
            outcome_of("deposed", 1.1, won=True),
            outcome_of("reigning", 1.3, won=True, champion_id="deposed", **every_level(1.3)),
            outcome_of("tied", 1.31, champion_id="reigning"),
            rejected("bad", "crash", HOSTILE, **hostile),
        ]
    )
    MlflowMirror(store).catch_up()
    command = [BIN / "farm", "ui", "rms_norm", "--no-browser", f"--port={free_port()}"]
    environment = os.environ | {"FARM_HOME": str(store.root)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as ui:
        yield ui.stdout.readline().strip()
        ui.terminate()
    assert processes_of(store.root) == []


def keep(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_the_champion_is_first_its_plots_show_and_a_candidates_words_stay_text(page, link):
    page.goto(link)
    runs = page.locator(".ag-row a[href*='/runs/']")
    expect(runs).to_have_count(4)
    expect(page.get_by_role("gridcell", name="champion")).to_be_visible()
    keep(page, "leaderboard")
    names = sorted(runs.all(), key=lambda run: run.bounding_box()["y"])
    assert [run.inner_text()[:10] for run in names] == ["reigning", "tied", "deposed", "<img src=x"]

    names[0].click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("plots", exact=True).first.click()
    for name in ("l2_deviation", "l3_roofline", "l3_speedup", "l4_serving"):
        with page.expect_response(lambda response, name=name: f"{name}.png" in response.url):
            page.get_by_text(f"{name}.png", exact=True).click()
        page.wait_for_function("[...document.images].some(image => image.naturalWidth == 700)")
        keep(page, name)

    page.goto(link)
    runs.filter(has_text="<img").click()
    expect(page.get_by_text("<b>bold</b>").first).to_be_visible()
    keep(page, "hostile")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("feedback.txt", exact=True).first.click()
    expect(page.locator("pre", has_text="<b>bold</b>")).to_be_visible()
    assert page.locator("img[src=x], b:text('bold')").count() == 0
    assert page.title() != "1337"
