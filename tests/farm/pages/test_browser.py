"""The pages in real Chromium, each test in a new profile at 1280x800.

With SCREENSHOTS set to a folder, each test leaves a picture of its last page there.
"""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from harness import processes_of
from local_cluster import BIN, free_port
from playwright.sync_api import expect, sync_playwright
from records import HOSTILE, every_level, outcome_of, rejected

from farm.host.home import Home
from farm.host.locks import lock
from farm.schema.results import LevelResult
from farm.tracking.activity import Activity, publish
from farm.tracking.ledger import Ledger
from farm.tracking.mlflow.mirror import MlflowMirror
from farm.tracking.mlflow.store import Store

expect.set_options(timeout=60_000)
KERNEL = "import triton\n\n\ndef run(x):\n    return x * {}\n"
CHAMPION = "rms_norm_one_pass_block1024_warps8.py"
MARKDOWN = "\n# head\n[link](http://127.0.0.1:1) www.example.com *a* _b_ c_d `e` ![f](x)\n1. g"
LONG_FEEDBACK = f"line 5: return x * y\nNameError: {'no such name, ' * 120}and here it ends"


def outcomes():
    yield outcome_of("deposed", 1.1, won=True, text=KERNEL.format(1), dsl="triton")
    yield outcome_of(
        "reigning",
        1.31726515,
        won=True,
        champion_id="deposed",
        candidate_id=CHAMPION,
        text=KERNEL.format(2),
        dsl="triton",
        l0=LevelResult(),
        **every_level(1.31726515),
    )
    yield outcome_of("tied", 1.33, champion_id="reigning", dsl="cuda")
    yield outcome_of("lucky", 9, text="twice")
    yield outcome_of("again", 1.2, text="twice", dsl="cuda")
    yield outcome_of("untimed", l2_pass=True, verdict="incomplete")
    yield rejected("typo", "crash", LONG_FEEDBACK, text=KERNEL.format("y"))
    yield rejected("unparsed", "syntax", "SyntaxError: bad", "L0", hardware=None)
    for number in range(30):
        speedup = 0.5 + number / 100
        yield outcome_of(f"sweep{number}", speedup, rl=True, batch_id="step7", dsl="triton")
    yield outcome_of("on_h200", 2, won=True, hardware="H200")
    yield outcome_of("tf32", 3, hardware="H200", options={"allow_tf32": True})
    yield outcome_of("on_h100", 1.01)
    yield outcome_of("fastest", 4, rl=True, batch_id="step7", target_region="fp8_quant")
    yield outcome_of("first", 1.1, won=True, target_region="silu_and_mul")
    yield outcome_of("second", 1.5, won=True, target_region="silu_and_mul", champion_id="first")
    labels = {"target_region": HOSTILE, "hardware": HOSTILE, "candidate_id": HOSTILE + MARKDOWN}
    labels |= {"candidate_path": HOSTILE, "tags": [HOSTILE], "task_sha256": "e" * 64}
    yield outcome_of("evil", 2, won=True, text=f"</pre><script>{HOSTILE}", **labels)
    feedback = f"{MARKDOWN}\nValueError: `{HOSTILE}`"
    yield rejected("worse", "crash", feedback, champion_id="evil", text=HOSTILE, **labels)


@contextmanager
def farm_ui(home, *arguments, **environment):
    command = [BIN / "farm", "ui", *arguments, "--no-browser", f"--port={free_port()}"]
    environment = os.environ | {"FARM_HOME": str(home.root)} | environment
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as ui:
        try:
            yield ui.stdout.readline().strip()
        finally:
            ui.terminate()
    assert processes_of(home.root) == []


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("pages") / "50% #1?").create()
    Ledger(home).record(list(outcomes()))
    MlflowMirror(home).catch_up()
    return home


@pytest.fixture(scope="module")
def site(filled):
    with farm_ui(filled, "rms_norm") as link:
        assert link.endswith("/farm/board?task=rms_norm")
        yield f"http://{urlsplit(link).netloc}"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        yield browser
        browser.close()


@pytest.fixture
def page(browser, site, request):
    """It fails if one of the farm's pages logs an error, as when its policy blocks something."""
    page = browser.new_page(viewport={"width": 1280, "height": 800}, base_url=site)
    errors = []
    page.on("console", lambda said: said.type == "error" and errors.append(said))
    yield page
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{request.node.name}.png")
    page.context.close()
    assert [said.text for said in errors if "/farm/" in said.location["url"]] == []


def click(page, name, within="body"):
    with page.expect_navigation():
        page.locator(within).get_by_role("link", name=name).first.click()


def search(page, words):
    page.get_by_role("searchbox").fill(words)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def ranked(page):
    return page.locator("#ranking td .name").all_inner_texts()


def words(locator):
    return " ".join(locator.inner_text().split())


def is_whole(locator):
    return locator.evaluate(
        "e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight"
    )


H100 = "/farm/board?task=rms_norm&hardware=H100+80GB"
FIRST = [CHAMPION, "tied", "again", "deposed", "on_h100"]


def test_the_first_screen_of_a_board_has_the_champion_its_gains_and_their_intervals(page):
    page.goto(H100)
    assert ranked(page)[:5] == FIRST
    row = page.locator("#ranking tbody tr").first
    assert words(row).startswith(
        f"1 {CHAMPION} champion 1.32× 1.29 to 1.34 +31.7% +29.1 to +34.4 "
        "7.59 µs 1,500 GB/s 40% triton"
    )
    expect(row).to_be_in_viewport(ratio=1)
    assert is_whole(row.locator(".name"))
    assert page.evaluate("document.documentElement.scrollWidth") == 1280

    def whisker(name):
        drawn = page.locator("#ranking tr", has_text=name).locator(".span").first
        return drawn.evaluate("e => [e.x1.baseVal.value, e.x2.baseVal.value]")

    (low, high), (tied_low, tied_high), (_, slower) = map(whisker, [CHAMPION, "tied", "deposed"])
    assert slower < low < tied_low < high < tied_high
    steps = page.locator("#progress a title").all_text_contents()
    assert [step.split()[0] for step in steps] == ["1.10×", "1.32×", "1.33×"]


def test_sorting_filtering_and_paging_survive_reload_and_back(page):
    page.goto(H100)
    seen = [ranked(page)]
    for act in (
        lambda: click(page, "Time", "#ranking"),
        lambda: click(page, "Time", "#ranking"),
        lambda: click(page, "triton", "#ranking"),
        lambda: click(page, "Next"),
        lambda: search(page, "SWEEP2"),
    ):
        act()
        seen.append(ranked(page))
        page.reload()
        assert ranked(page) == seen[-1]
    assert [(len(names), names[0], names[-1]) for names in seen] == [
        (25, CHAMPION, "sweep10"), (25, "tied", "sweep10"), (25, "sweep0", "sweep24"),
        (25, "sweep0", "sweep24"), (7, "sweep25", CHAMPION), (11, "sweep2", "sweep29"),
    ]  # fmt: skip
    for names in reversed(seen[:-1]):
        page.go_back()
        assert ranked(page) == names
        assert page.get_by_role("searchbox").input_value() == ""
    click(page, "Last")
    assert words(page.locator("#ranking tbody tr").last).startswith("36 untimed right, not timed")


def test_each_gpu_and_set_of_rules_has_its_own_board_and_any_task_is_a_click_away(page):
    page.goto(H100)
    boards = page.get_by_role("navigation", name="Boards").get_by_role("link")
    assert boards.all_inner_texts() == ["H100 80GB", "H200", "H200 --allow-tf32"]
    click(page, re.compile("^H200$"))
    assert (ranked(page), words(page.locator("#champion .lead"))) == (["on_h200"], "on_h200")
    click(page, "--allow-tf32")
    assert ranked(page) == ["tf32"]
    assert "No champion" in words(page.locator("#champion"))
    page.get_by_text("Change task").click()
    click(page, "fp8_quant")
    assert ranked(page) == ["fastest"]
    page.go_back()
    assert ranked(page) == ["tf32"]


def test_the_overview_has_every_leader_and_narrows_to_an_rl_batch(page):
    page.goto("/farm")
    assert re.fullmatch(
        rf"rms_norm 41 sent, 2 rejected {CHAMPION} champion H100 80GB 1.32×.* \+31.7%.*"
        "on_h200 champion H200 2.00×.* tf32 H200 · --allow-tf32 3.00×.*",
        words(page.locator("#tasks tbody", has_text="rms_norm")),
    )
    assert "L2 correctness 43 2" in words(page.locator("#funnel"))
    assert "not running" in words(page.locator("#activity"))
    search(page, "silu")
    assert page.locator("#tasks tbody th .name").all_inner_texts() == ["silu_and_mul"]

    click(page, "step7")
    assert page.locator("#tasks td a.name").all_inner_texts() == ["fastest", "sweep29"]
    assert "31 sent" in words(page.locator("#funnel"))
    click(page, "rms_norm")
    assert ranked(page)[0] == "sweep29"
    page.go_back()
    click(page, "Curves in MLflow")
    expect(page.get_by_text("fast_1", exact=True)).to_be_visible()


def test_rejections_lead_to_lessons_whole_feedback_and_the_failing_line(page):
    page.goto(H100)
    click(page, "Rejections and lessons 2")
    names = page.locator("#rejections a.name")
    assert names.all_inner_texts() == ["unparsed", "typo"]
    click(page, "Avoid this error at run time")
    assert names.all_inner_texts() == ["typo"]
    click(page, "typo")
    assert "rejected at L2: crash" in words(page.locator(".heading"))
    assert page.locator(".feedback").inner_text() == LONG_FEEDBACK
    assert is_whole(page.locator(".feedback"))
    expect(page.locator("#verdict .blamed")).to_be_in_viewport()
    assert words(page.locator("#source .blamed")) == "return x * y"
    colour = "e => getComputedStyle(e).color"
    assert page.locator("#source .blamed .k").evaluate(colour) != page.locator("body").evaluate(
        colour
    )
    assert words(page.locator("#diff .cut")) == "- return x * 2"


def test_a_champions_page_has_its_plots_diff_and_commands(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(H100)
    click(page, CHAMPION)
    widths = page.locator("#plots img").evaluate_all("all => all.map(image => image.naturalWidth)")
    assert widths == [840] * 4
    assert words(page.locator("#diff .added")) == "+ return x * 2"
    assert "farm verify --replay reigning" in words(page.locator("#commands"))
    page.get_by_role("button", name="Export it").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == "farm champion rms_norm --record reigning --export plugin"


def test_mlflow_opens_on_runs_and_names_and_links_back(page):
    page.goto("/farm/candidate?record=reigning")
    click(page, "Model version")
    expect(page.get_by_text(f"{CHAMPION} beat deposed: 1.317")).to_be_visible()
    page.goto("/farm/candidate?record=typo")
    click(page, "Run in MLflow")
    expect(page.get_by_text("Rejected at L2: crash.")).to_be_in_viewport()
    expect(page.get_by_text("and here it ends").first).to_be_visible()
    expect(page.get_by_text("Failed", exact=True)).to_be_visible()
    page.goto("/#/experiments")  # With no mode in its address.
    page.get_by_role("link", name="rms_norm").first.click()
    expect(page.locator(".ag-row").get_by_text("tied").first).to_be_visible()
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open this task's leaderboard").click()
    expect(opened.value.locator("#champion .lead")).to_have_text(CHAMPION)


def test_a_rollback_shows_at_the_next_reload(page, filled):
    page.goto("/farm/board?task=silu_and_mul")
    assert ranked(page) == ["second", "first"]
    Ledger(filled).roll_back("second")
    page.reload()
    assert (ranked(page), words(page.locator("#champion .lead"))) == (["first"], "first")
    history = page.locator("#promotions td .line").all()
    assert list(map(words, history)) == ["second rolled back", "first champion"]
    click(page, "second")
    assert "rolled back" in words(page.locator(".heading"))
    assert "--rollback" not in words(page.locator("#commands"))


def test_a_candidates_words_stay_text(page):
    def assert_only_text():
        expect(page.get_by_text("<b>bold</b>").locator("visible=true").first).to_be_visible()
        assert page.locator("img[src=x], b:text-is('bold'), main script").count() == 0
        assert page.title() != "1337"

    page.goto("/farm/")
    assert_only_text()
    for name, within in [("<img", "#tasks th"), ("Rejections", ".tabs")]:
        click(page, name, within)
        assert_only_text()
    search(page, HOSTILE[:30])
    click(page, "<img", "#lessons")
    click(page, "<img", "#rejections")
    assert_only_text()
    assert "-</pre><script><img" in words(page.locator("#diff"))
    assert "\\x1b[2J" in words(page.locator("#source"))
    click(page, "Run in MLflow")
    description = page.locator("p", has_text="# head")
    assert " ".join(MARKDOWN.split()) in words(description)
    assert description.locator(":not(br)").count() == 0
    assert_only_text()


def test_an_empty_home_fills_in_and_links_to_a_tracking_server(page, site, store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", site)
    with farm_ui(store) as link:
        page.goto(link)
        assert "No records yet" in words(page.locator("main"))
        device = {"name": "H200", "node": "n", "state": "in service", "busy_share": 0.9}
        with lock(store.owner_lock):
            devices = [device | {"reason": None}]
            publish(store, Activity(queued={"low": 1200}, unfinished=1224, devices=devices))
            expect(page.locator("#activity")).to_contain_text("90% busy")
            assert "Queued 1,200 In progress 24" in words(page.locator("#activity"))

        Ledger(store).record([outcome_of("new", 2, target_region="rotary_embedding")])
        page.reload()
        click(page, "rotary_embedding")
        assert ranked(page) == ["new"]
        Store(store).experiment("rotary_embedding")
        click(page, "Runs in MLflow")
        assert re.match(rf"{site}/#/experiments/\d+/runs", page.url)
