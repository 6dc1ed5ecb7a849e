"""How fast queries and MLflow's page are on a large archive of made-up `rl` records.

    FARM_HOME=$(mktemp -d) python scripts/archive_scale.py queries|mlflow SEED_RECORDS.jsonl

Each record is one of the seed records, with its ids, its task and its speedup drawn anew.
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from local_cluster import BIN, free_port
from playwright.sync_api import sync_playwright

from farm import Record
from farm.home import Home
from farm.tracking.mlflow.mirror import MlflowMirror

TASKS = 10_000
SHOWN_AT = """document.querySelector(".ag-row a[href*='/runs/']") && performance.now()"""


def fill(home: Home, seeds: list[Record], count: int, *, in_one_task: float) -> None:
    rng = random.Random(0)
    with home.journal.open("x") as journal:
        for number in range(count):
            seed, task = rng.choice(seeds), f"{rng.randrange(TASKS):012x}"
            fields = {
                "record_id": f"{rng.getrandbits(64):016x}",
                "candidate_id": f"candidate-{number}",
                "batch_id": f"{number // 10_000:016x}",
                "source_sha256": f"{rng.getrandbits(256):064x}",
                "l3_speedup_vs_baseline": rng.lognormvariate(0, 0.5) if seed.l2_pass else None,
                "options": {**seed.options, "profile": {"track_all": False}},
                "target_region": f"task-{task}",
                "task_sha256": task.ljust(64, "0"),
                "task_is_named": False,
                "serving": None,
            }
            if rng.random() < in_one_task:
                fields |= {"target_region": "rms_norm", "task_sha256": None, "task_is_named": True}
            print(seed.model_copy(update=fields).model_dump_json(), file=journal)
        journal.write('{"schema_version":1,"record_id":"to')
    print(f"{count:,} records, {home.journal.stat().st_size / 2**30:.2f} GiB, and a torn line")


def time_queries(home: Home, seeds: list[Record]) -> None:
    fill(home, seeds, 1_000_000, in_one_task=0.5)
    commands = ["leaderboard rms_norm", "leaderboard", "constraints rms_norm", "funnel"]
    for number, command in enumerate(["funnel", *commands, "show candidate-7"]):
        seconds = []
        for _ in range(5 if number else 1):
            start = time.perf_counter()
            subprocess.run([BIN / "farm", *command.split()], check=True, capture_output=True)
            seconds.append(round(time.perf_counter() - start, 2))
        print(f"farm {command}" if number else "building the index", sorted(seconds), flush=True)


def time_page(home: Home, seeds: list[Record]) -> None:
    if not home.journal.exists():
        fill(home, seeds, 100_000, in_one_task=0)
    start = time.perf_counter()
    MlflowMirror(home).catch_up()
    print(f"MLflow caught up in {time.perf_counter() - start:.0f} s", flush=True)
    command = [str(BIN / "farm"), "ui", "--no-browser", f"--port={free_port()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            assert ui.stdout
            link = ui.stdout.readline().strip()
            for _ in range(7):
                first, again = visit_twice(link)
                print(f"a new browser shows the runs in {first:.2f} s, and again in {again:.2f} s")
        finally:
            ui.terminate()


def visit_twice(link: str) -> list[float]:
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    seconds = []
    with tempfile.TemporaryDirectory() as profile, sync_playwright() as playwright:
        browser = playwright.chromium.launch_persistent_context(
            profile, executable_path=shutil.which("chromium"), args=[only_loopback]
        )
        for _ in range(2):
            time.sleep(2)  # For the browser to finish starting, or filling its cache.
            (page := browser.new_page()).goto(link)
            seconds.append(page.wait_for_function(SHOWN_AT).json_value() / 1000)
            page.close()
        browser.close()
    return seconds


if __name__ == "__main__":
    records = list(map(Record.model_validate_json, Path(sys.argv[2]).read_bytes().splitlines()))
    {"queries": time_queries, "mlflow": time_page}[sys.argv[1]](
        Home.from_environment().create(), records
    )
