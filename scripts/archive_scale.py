"""How fast queries and the leaderboard's pages are on a large archive of made-up `rl` records.

    FARM_HOME=$(mktemp -d) python scripts/archive_scale.py SEED_RECORDS.jsonl

Each record is one of the seed records, with its ids, its task, its time and its speedup drawn anew.
A FARM_HOME that this has filled can be measured again.
"""

import random
import shutil
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import psutil
from local_cluster import BIN, free_port
from playwright.sync_api import Browser, sync_playwright

from farm import Record
from farm.host.home import Home
from farm.schema.results import Interval
from farm.sources.source import Source

RECORDS, TASKS, BATCH, RUNS = 1_000_000, 10_000, 10_000, 5
COMMANDS = ("leaderboard rms_norm", "leaderboard", "constraints rms_norm", "funnel", "show c7")
PAGES = (
    "",
    "?search=task-00&page=200",
    "?batch=0000000000000007",
    "board?task=rms_norm",
    "board?task=rms_norm&sort=verified&search=c1&page=99",
    "rejections?task=rms_norm",
    "rejections?search=numerical&page=99",
)
# When its text and tables are there, and when its plots are too.
TIMES = """() => {
    const [visit] = performance.getEntriesByType("navigation");
    const [paint] = performance.getEntriesByName("first-contentful-paint");
    const shown = Math.max(visit.domContentLoadedEventEnd, paint?.startTime);
    return paint && visit.loadEventEnd && [shown, Math.max(shown, visit.loadEventEnd)];
}"""


def fill(home: Home, seeds: list[Record]) -> None:
    """Half of the records are of one task."""
    rng, start = random.Random(0), datetime.now(UTC) - timedelta(seconds=RECORDS)
    with home.journal.open("w") as journal:
        for number in range(RECORDS):
            seed, task = rng.choice(seeds), f"{rng.randrange(TASKS):012x}"
            fields = {
                "record_id": f"{rng.getrandbits(64):016x}",
                "candidate_id": f"c{number}",
                "batch_id": f"{number // BATCH:016x}",
                "timestamp": start + timedelta(seconds=number),
                "source_sha256": f"{rng.getrandbits(256):064x}",
                "options": {**seed.options, "profile": {"track_all": False}},
                "target_region": f"task-{task}",
                "task_sha256": task.ljust(64, "0"),
                "task_is_named": False,
                "serving": None,
                **(_timed(seed, rng.lognormvariate(0, 0.5)) if seed.l2_pass else {}),
            }
            if rng.random() < 0.5:
                fields |= {"target_region": "rms_norm", "task_sha256": None, "task_is_named": True}
            print(seed.model_copy(update=fields).model_dump_json(), file=journal)
        journal.write('{"schema_version":1,"record_id":"to')
    print(f"{RECORDS:,} records, {home.journal.stat().st_size / 2**30:.2f} GiB, and a torn line")


def _timed(seed: Record, speedup: float) -> dict[str, Any]:
    interval = Interval(value=speedup, lower=speedup * 0.98, upper=speedup * 1.02)
    l3 = seed.l3 and seed.l3.model_copy(update={"speedup_vs_baseline": interval})
    return {"l3_speedup_vs_baseline": speedup, "l3": l3}


def time_command(command: str) -> float:
    start = time.perf_counter()
    subprocess.run([BIN / "farm", *command.split()], check=True, capture_output=True)
    return round(time.perf_counter() - start, 2)


def candidate_page(home: Home) -> str:
    """That of an early record with the most plots. It is given this file as its source."""
    with home.journal.open("rb") as journal:
        records = map(Record.model_validate_json, journal.readlines(2**22))
    record = max(records, key=lambda r: (bool(r.l4), bool(r.l3_bw_utilization), bool(r.l3_time_us)))
    source = Source(text=Path(__file__).read_text())
    (home.sources / f"{record.source_sha256}.json").write_text(source.model_dump_json())
    return f"candidate?record={record.record_id}"


def time_pages(pages: list[str]) -> None:
    command = [str(BIN / "farm"), "ui", "--no-browser", f"--port={free_port()}"]
    start, only_loopback = time.perf_counter(), "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            assert ui.stdout
            link = ui.stdout.readline().strip()
            print(f"farm ui starts in {time.perf_counter() - start:.1f} s")
            server = psutil.Process(ui.pid).children(recursive=True)
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium"),
                    args=[f"--host-resolver-rules={only_loopback}"],
                )
                for page in pages:
                    shown, loaded, cpu = zip(
                        *(visit(browser, link + page, server) for _ in range(RUNS)), strict=True
                    )
                    print(
                        f"/farm/{page}: shown in {_spread(shown)}, loaded in {_spread(loaded)}, "
                        f"server CPU {_spread(cpu)}",
                        flush=True,
                    )
            print(f"the server holds {sum(p.memory_info().rss for p in server) / 2**30:.1f} GiB")
        finally:
            ui.terminate()


def visit(browser: Browser, link: str, server: list[psutil.Process]) -> list[float]:
    """In a new profile, so with nothing cached."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as profile:
        page = profile.new_page()
        time.sleep(1)  # For the browser to finish starting it.
        before = sum(sum(process.cpu_times()[:2]) for process in server)
        assert (response := page.goto(link)) and response.ok
        times = [milliseconds / 1000 for milliseconds in page.wait_for_function(TIMES).json_value()]
        return [*times, sum(sum(process.cpu_times()[:2]) for process in server) - before]


def _spread(seconds: tuple[float, ...]) -> str:
    return f"{statistics.median(seconds):.2f} s (at most {max(seconds):.2f})"


if __name__ == "__main__":
    farm_home = Home.from_environment().create()
    if not (farm_home.journal.exists() and farm_home.journal.stat().st_size):
        lines = Path(sys.argv[1]).read_bytes().splitlines()
        fill(farm_home, list(map(Record.model_validate_json, lines)))
    print(f"the first query, which builds the index: {time_command('funnel')} s", flush=True)
    for name in COMMANDS:
        print(f"farm {name}", sorted(time_command(name) for _ in range(RUNS)), flush=True)
    time_pages([*PAGES, candidate_page(farm_home)])
