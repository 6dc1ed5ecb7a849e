"""What needs no browser: odd addresses, odd records, large sources, and a real farm's activity."""

import html
import re
import time

import pytest
from harness import records_in, run
from records import HOSTILE, outcome_of, rejected
from starlette.testclient import TestClient

from farm.host.home import Home
from farm.pages import listings
from farm.pages.app import alone, pages
from farm.schema.proofs import ProofResult
from farm.sources.source import Source
from farm.tracking.activity import current_activity
from farm.tracking.ledger import Ledger


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def candidates_in(response):
    table = response.text.partition('id="ranking"')[2].partition("</table>")[0]
    return re.findall(r"candidate\?record=(\w+)", table)


@pytest.fixture
def client(store):
    return TestClient(pages(store))


def test_a_board_is_in_the_order_of_farm_leaderboard(store, client):
    Ledger(store).record(
        [outcome_of("won", 1.5, won=True), outcome_of("untimed", l2_pass=True)]
        + [outcome_of(f"r{n}", 1 + n * 7 % 10 / 10, text=f"{n % 8}") for n in range(20)]
    )
    rows = records_in(run("farm", "leaderboard", "rms_norm", "--json", home=store.root).stdout)
    assert len(rows) == 10
    assert candidates_in(client.get("/board?task=rms_norm")) == [row["record_id"] for row in rows]


@pytest.mark.parametrize(
    ("order", "wanted"),
    [
        ("speedup", "cab"), ("speedup&reverse=1", "acb"), ("serving", "acb"), ("roof", "cab"),
        ("language", "bac"), ("verified", "cba"), ("rank&reverse=1", "bac"),
    ],
)  # fmt: skip
def test_each_column_sorts_with_what_was_not_measured_last(store, client, order, wanted):
    Ledger(store).record(
        [
            outcome_of("a", 1, dsl="tilelang", l4_speedup_vs_baseline=1.1, l3_bw_utilization=0.1),
            outcome_of("b", l2_pass=True, dsl="cuda"),
            outcome_of("c", 2, dsl="triton", l4_speedup_vs_baseline=1.0, l3_bw_utilization=0.2),
        ]
    )
    assert candidates_in(client.get(f"/board?task=rms_norm&sort={order}")) == list(wanted)


def test_pages_follow_a_journal_that_grows_or_is_replaced(store, client):
    for batches in (["a", "bc"], ["def"], ["g"]):
        store.journal.unlink(missing_ok=True)
        for count, names in enumerate(batches, 1):
            Ledger(store).record([outcome_of(name, 2) for name in names])
            assert candidates_in(client.get("/board?task=rms_norm")) == list(
                "".join(batches[:count])
            )


def test_a_damaged_line_costs_only_its_own_row(store, client):
    Ledger(store).record([outcome_of("a", 3, won=True), outcome_of("b", 2)])
    store.journal.write_text(store.journal.read_text().replace('"upper"', '"up???"', 1))
    assert candidates_in(client.get("/board?task=rms_norm")) == ["b"]
    assert "telemetry.jsonl is damaged" in text_of(client.get("/candidate?record=a"))


def test_a_time_that_is_only_an_upper_bound_says_so(store, client):
    bounded = outcome_of("a", 2)
    bounded.record.l3.time_established = False
    Ledger(store).record([bounded, outcome_of("b", 1)])
    times = re.findall(r"(≤ )?(\S+) µs", text_of(client.get("/board?task=rms_norm")))
    assert set(times) == {("≤ ", "5.00"), ("", "10.0")}


def test_a_set_up_shows_the_champion_that_it_inherits(store, client):
    Ledger(store).record(
        [
            outcome_of("elder", 2, won=True, serving="llama-1a"),
            outcome_of("younger", 1.9, serving="llama-1a-2b", champion_id="elder"),
        ]
    )
    page = text_of(client.get("/board?task=rms_norm&serving=llama-1a-2b"))
    assert re.search("Champion elder .* inherited from the set-up llama-1a\\.", page)


def test_every_link_opens_for_records_of_every_verdict(store, client):
    nothing = {"target_region": None, "hardware": None, "source_sha256": None}
    Ledger(store).record(
        [
            outcome_of("invalid", verdict="invalid_task", feedback="no such task", **nothing),
            outcome_of("failed", verdict="error", feedback="its worker died", target_region="a/b"),
            outcome_of("cancelled", verdict="incomplete", l0_pass=True, target_region=".."),
            outcome_of("replayed", 2, replay_of="won", target_region="only replayed"),
            outcome_of("won", 1, won=True, task_sha256="f" * 64, reused_from="failed"),
            outcome_of("edited", 1e-4, task_sha256="e" * 64, rl=True),
            rejected("unparsed", "syntax", HOSTILE, "L0", hardware=None, task_sha256="f" * 64),
        ]
    )
    seen, pending = set(), {"/"}
    while pending:
        seen.add(address := pending.pop())
        response = client.get(address)
        assert response.status_code == 200, address
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]
        assert not re.search(r'(href|src)="(?!/farm/|#)', response.text)
        links = map(
            html.unescape, re.findall(r'href="/farm(/(?!static|mlflow)[^"]*)', response.text)
        )
        pending |= {link for link in links if "sort=" not in link and "batch=" not in link} - seen
    assert len({link for link in seen if link.startswith("/candidate")}) == 6  # Less the replay.


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/board?task=<b>", 404, "no records of the task <b>"),
        ("/board?task=rms_norm&hardware=B300", 404, "rms_norm has no such board"),
        ("/board?task=rms_norm&sort=name", 400, "sort: Input should be 'rank'"),
        ("/board?task=rms_norm&page=0", 400, "page: Input should be greater"),
        (f"/board?task=rms_norm&page={10**30}", 200, "Ranking 1"),
        ("/board?task=rms_norm&search=(%00&language=none", 200, "No candidate matches"),
        ("/board?task=rms_norm&batch=none", 200, "No candidate matches"),
        ("/board", 400, "task: Field required"),
        ("/?batch=none", 404, "no records of batch none"),
        ("/candidate?record=none", 404, "no record none"),
        ("/plot?record=a&name=l3_roofline", 404, "no plot l3_roofline"),
    ],
)
def test_an_odd_address_gets_a_page_that_says_what_is_wrong(store, client, address, status, words):
    Ledger(store).record([outcome_of("a", 2)])
    response = client.get(address)
    assert response.status_code == status
    assert words in text_of(response)


def test_the_pages_refuse_another_sites_host_name(store, monkeypatch):
    monkeypatch.setenv("FARM_HOME", str(store.root))
    client = TestClient(alone())
    answers = [client.get("/farm/", headers={"Host": host}) for host in ("localhost", "evil.test")]
    assert [answer.status_code for answer in answers] == [200, 403]


def test_the_overview_shows_a_running_farms_queue_and_devices(home):
    deadline = time.monotonic() + 60
    while not current_activity(Home(home)) and time.monotonic() < deadline:
        time.sleep(0.2)
    [status] = records_in(run("farm", "status", "--json", home=home).stdout)
    page = text_of(TestClient(pages(Home(home))).get("/"))
    assert "Farm running Queued" in page
    assert f"Devices {len(status['devices'])} {status['devices'][0]['name']}" in page


CUDA = "void k() {\n  int a = b;\n  __syncthreads();\n  a++;\n  __syncthreads();\n}\n"


@pytest.mark.parametrize(
    ("feedback", "wanted"),
    [
        ("line 2: y = 1\nValueError", [("candidate.py", 2)]),
        ("line 3: y = 1\nValueError", [("candidate.py", 3)]),
        ("helper.py, line 1: z = 2", [("helper.py", 1)]),
        ("k.cu, line 5 (from line 1): __syncthreads();", [("k.cu", 5)]),
        ("at 2:4:\ndef f():\n    z = 2\n    ^\nbad", [("helper.py", 1)]),
        ('/build/k.cu(2): error: identifier "b" is undefined', [("k.cu", 2)]),
        ("main.cpp:14:3: error: bad\n   14 |   a++;\n      |   ^", [("k.cu", 4)]),
        ("cuda.cu(31): error: expected a type\n    int a = b;", [("k.cu", 2)]),
        ("main.cpp:35:28: error: ‘b’ was not declared in this scope", [("k.cu", 2)]),
        ("main.cpp:35:28: error: ‘a’ is on two lines", []),
        ("line 1: of some library\nline 99: y = 1", []),
    ],
)
def test_the_line_that_feedback_blames_is_marked(feedback, wanted):
    source = Source(text="\ny = 1\ny = 1\n", helpers={"helper": "z = 2"}, files={"k.cu": CUDA})
    found = listings.listings(source, feedback)
    assert [(f.name, line.number) for f in found for line in f.lines if line.blamed] == wanted


def test_a_huge_source_is_cut_and_is_neither_coloured_nor_compared():
    source = Source(text="if x: x = x * x\n" * 60_000)
    [listing] = listings.listings(source, "line 50000: if x: x = x * x")
    assert (len(listing.lines), listing.left_out) == (5000, 55_000)
    assert listing.lines[0].html == "if x: x = x * x"
    assert listings.diff_lines(Source(text=""), source) is None


def test_a_proof_is_shown_as_text_and_sorts_the_board(store, client):
    differs = ProofResult(status="differs", equal=False, in_bounds=True, reason=HOSTILE)
    proved = ProofResult(status="proved", covers=["tokens=1..99"])
    Ledger(store).record(
        [outcome_of("a", 3), outcome_of("b", 2, proof=differs), outcome_of("c", 1, proof=proved)]
    )
    assert candidates_in(client.get("/board?task=rms_norm&sort=proof")) == list("cba")
    page = client.get("/candidate?record=b")
    assert "Established in bounds Refuted equal over the reals" in text_of(page)
    assert "<img src=x" not in page.text + client.get("/board?task=rms_norm").text
    assert "covers       tokens=1..99" in run("farm", "show", "c", home=store.root).stdout
