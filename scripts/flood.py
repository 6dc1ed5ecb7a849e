"""The dispatcher's and the journal's rate, and their memory, with candidates that fail at L0.

FARM_HOME=$(mktemp -d) python scripts/flood.py [SUBMISSIONS] [DRIVERS]
"""

import multiprocessing
import sys
import time
from pathlib import Path

import psutil

from farm import Farm
from farm.host.home import Home

EXAMPLES = Path(__file__).parents[1] / "examples"
TASK = (EXAMPLES / "tasks/softmax.py").read_text()
BROKEN = (EXAMPLES / "good/softmax.py").read_text().replace("def forward(self, x):", "def forward(")
WATCHED = ("Dispatcher", "Recorder", "Mirror")


def drive(driver: int, count: int) -> None:
    submissions = ({"candidate": f"{BROKEN}# {driver} {n}\n", "task": TASK} for n in range(count))
    with Farm(profile="rl") as farm:
        for record in farm.verify_many(submissions):
            assert (record.error_class, record.reused_from) == ("syntax", None), record.feedback


def main(total: int = 100_000, drivers: int = 8) -> None:
    home, spawn = Home.from_environment(), multiprocessing.get_context("spawn")
    with Farm(profile="rl") as farm, home.journal.open("ab+") as journal:
        farm.verify(BROKEN, TASK)
        journal.seek(0, 2)
        host = psutil.Process(int((home.run / "host.lock").read_text()))
        actors = {
            name: process
            for process in host.children(recursive=True)
            for name in WATCHED
            if process.name().startswith(f"ray::{name}"[:15])
        }
        workers = [spawn.Process(target=drive, args=(n, total // drivers)) for n in range(drivers)]
        start = last = time.monotonic()
        for worker in workers:
            worker.start()
        done = reported = 0
        while any(worker.is_alive() for worker in workers):
            time.sleep(0.5)
            done += journal.read().count(b"\n")
            if done * 10 // total > reported * 10 // total:
                rate = (done - reported) / (time.monotonic() - last)
                sizes = [f"{n} {p.memory_info().rss / 2**20:.0f}" for n, p in actors.items()]
                print(
                    f"{done:7} records, {rate:4.0f} a second; MiB: {', '.join(sizes)}", flush=True
                )
                reported, last = done, time.monotonic()
        print(f"{done} records at {done / (time.monotonic() - start):.0f} a second")
        for name, process in actors.items():
            print(f"{name}: {1000 * sum(process.cpu_times()[:2]) / done:.2f} ms of CPU a record")
    sys.exit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
