"""Runs one batch calmly and again through faults, and compares the records.

It first ends whole farms under their callers, which must live on.

    unshare --map-root-user --mount python scripts/chaos.py [--candidates N] [--faults A,B]

The mount namespace is for the small tmpfs that it fills. It harms only a cluster of its own.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from faults import PATIENCE_S, WORKERS, Faults, wait_for
from local_cluster import LocalCluster
from mlflow import MlflowClient
from outliving import ENDINGS, callers_outlive

EXAMPLES = Path(__file__).parents[1] / "examples"
FAULTS = (
    "dead_runner", "dead_judge", "dead_zygote", "dead_compile_pool", "dead_bench_pool", "dead_node",
    "dead_dispatcher", "dead_recorder", "dead_mirror", "wedged_device", "failed_canary",
    "full_disk", "mlflow_outage", "farm_restart", "dead_engine", *ENDINGS,
)  # fmt: skip
PROFILE = "{competitive: false, ncu: false, l2_inputs: 20, stall_s: 10, budgets_s: {L0: 5, L2: 15}}"
TASK = (EXAMPLES / "tasks/softmax.py").read_text()
TORCH = "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        {}\n"
KINDS = {  # With their weights.
    TORCH.format("return x.softmax(1"): 30,
    TORCH.format("return F.softmax(x, 1)"): 30,
    TORCH.format("return x.softmax(1)"): 16,
    TORCH.format("return x.softmax(0)"): 13,
    TORCH.format("return x.copy_(x.softmax(1))"): 6,
    TORCH.format("__import__('ctypes').string_at(0)"): 2,
    (EXAMPLES / "good/softmax.py").read_text(): 1,
    (EXAMPLES / "wrong/softmax_overflow.py").read_text(): 2,
}
WRONG_IN_VLLM = """import sys, torch
def run(x):
    gate, up = x.chunk(2, -1)
    return gate * up if "vllm" in sys.modules else torch.nn.functional.silu(gate) * up
"""


def run_batch(cluster: LocalCluster, tag: str, pairs: list[tuple[str, str]]) -> None:
    """`farm verify`, run as a person would: again with --resume until it has ended well."""
    (folder := cluster.folder / tag).mkdir()
    (folder / "task.py").write_text(TASK)
    (folder / "profile.yaml").write_text(PROFILE)
    with (folder / "manifest.jsonl").open("w") as manifest:
        for number, (source, task) in enumerate(pairs):
            (folder / f"{number}.py").write_text(f"{source}# {number}\n")
            line = {"candidate": f"{number}.py", "task": task, "candidate_id": f"{tag}-{number}"}
            print(json.dumps(line), file=manifest)
    command = [
        "farm", "verify", "--address", cluster.address, "--fail-on=none", "--fresh",
        "--batch", folder / "manifest.jsonl", "--profile", folder / "profile.yaml",
        "--allow-library", "--device=cpu", "--until", "L2" if pairs[0][1] == "task.py" else "L4",
    ]  # fmt: skip
    resume: list[str] = []
    while (done := cluster.run(*command, *resume)).returncode:
        print(f"  the driver ended: {done.stderr.splitlines()[-1][:200]}", flush=True)
        if started := re.search(r"starting batch (\w+)", done.stderr):
            resume = ["--resume", started[1]]


def outcomes(home: Path, tag: str) -> list[tuple[int, str]]:
    lines = (home / "telemetry.jsonl").read_text().split("\n")[:-1]
    records = [json.loads(line) for line in lines if f'"candidate_id":"{tag}-' in line]
    fields = ("verdict", "failed_level", "error_class")
    return [
        (int(r["candidate_id"].rpartition("-")[2]), " ".join(filter(None, map(r.get, fields))))
        for r in records
    ]


def compare(
    cluster: LocalCluster, home: Path, pairs: list[tuple[str, str]], faults: list[str], seed: int
) -> bool:
    """The stormy batch is sent again until the faults are over, so that each meets some work."""
    run_batch(cluster, calm_tag := f"calm{len(pairs)}", pairs)
    tags, over = [f"stormy{len(pairs)}x0"], threading.Event()

    def storm() -> None:
        run_batch(cluster, tags[-1], pairs)
        while not over.is_set():
            tags.append(f"stormy{len(pairs)}x{len(tags)}")
            run_batch(cluster, tags[-1], pairs)

    (driver := threading.Thread(target=storm, daemon=True)).start()
    maker = Faults(cluster, home, seed)
    for number, name in enumerate(faults):
        while (done := len(outcomes(home, tags[0]))) < number * len(pairs) // (len(faults) + 2):
            time.sleep(0.5)
        print(f"{time.strftime('%T')} {name}, at {done} of {len(pairs)}", flush=True)
        getattr(maker, name)()
    over.set()
    driver.join()

    calm, rounds = dict(outcomes(home, calm_tag)), [outcomes(home, tag) for tag in tags]
    lost = sum(len(pairs) - len(dict(found)) for found in rounds)
    doubled = sum(len(found) - len(dict(found)) for found in rounds)
    differing = [(n, calm[n], got) for found in rounds for n, got in found if got != calm[n]]
    print(f"calm verdicts: {dict(Counter(calm.values()))}")
    total = len(pairs) * len(tags)
    print(f"{total} submitted, {lost} lost, {doubled} doubled, differing: {differing}")
    return not (lost or doubled or differing or "error" in calm.values())


def mirrored_once(cluster: LocalCluster, home: Path) -> bool:
    lines = (home / "telemetry.jsonl").read_text().splitlines()
    status = Faults(cluster, home, 0).status
    wait_for("MLflow", lambda: status()["mlflow_caught_up"], PATIENCE_S + len(lines))
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(experiments, max_results=50_000)
    print(f"{len(lines)} records, {len(runs)} MLflow runs")
    ids = sorted(json.loads(line)["record_id"] for line in lines)
    return sorted(run.data.tags["record_id"] for run in runs) == ids


def main(count: int, faults: list[str], seed: int) -> bool:
    with tempfile.TemporaryDirectory(prefix="chaos") as folder:
        outlived = [callers_outlive(fault, Path(folder)) for fault in faults if fault in ENDINGS]
    others = [fault for fault in faults if fault not in ENDINGS]
    return (not others or records_survive(count, others, seed)) and all(outlived)


def records_survive(count: int, faults: list[str], seed: int) -> bool:
    rng = random.Random(seed)
    pairs = [(kind, "task.py") for kind in rng.choices(list(KINDS), list(KINDS.values()), k=count)]
    with tempfile.TemporaryDirectory(prefix="chaos") as name:
        folder = Path(name)
        small = [folder / part for part in ("home", *WORKERS)]
        for path in small:
            path.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", path], check=True)
        try:
            with LocalCluster(folder, home := folder / "home") as cluster:
                for worker in WORKERS:
                    cluster.add_node(worker)
                cluster.run("farm", "up", "--address", cluster.address).check_returncode()
                early = [fault for fault in faults if fault != "dead_engine"]
                good = not early or compare(cluster, home, pairs, early, seed)
                if "dead_engine" in faults:
                    served = [(WRONG_IN_VLLM, "silu_and_mul")]
                    good &= compare(cluster, home, served, ["dead_engine"], seed)
                return mirrored_once(cluster, home) and good
        finally:
            subprocess.run(["umount", "--lazy", *small], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=2000)
    parser.add_argument("--faults", default=",".join(FAULTS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.faults.split(",")) - set(FAULTS):
        parser.error(f"unknown faults {sorted(unknown)}: choose from {', '.join(FAULTS)}")
    sys.exit(not main(arguments.candidates, arguments.faults.split(","), arguments.seed))
