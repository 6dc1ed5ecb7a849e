"""L3's times beside torch.profiler's, for the candidates of a batch that passed.

    python scripts/plain_profiler.py MANIFEST RECORDS.jsonl

The manifest's tasks are in KernelBench's format, and each line has a candidate_id. They
run unconfined, so give it only code that you trust. Each builds in one process, and is timed in
another that has the GPU alone: the median time in which the device is busy, with a cold cache.
"""

import argparse
import fcntl
import json
import multiprocessing
import os
import runpy
import shutil
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CALLS = 9
LIMIT_S = 300
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["torch"])


def busy_us(spans: list[tuple[float, float]]) -> float:
    total = until = 0.0
    for start, end in sorted(spans):
        total, until = total + max(0, end - max(start, until)), max(until, end)
    return total


def profiled_us(model: Any, inputs: list[Any]) -> float:
    import torch

    eviction = torch.zeros(2**25, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            eviction.sum()
            torch.cuda._sleep(1)  # Marks where a call starts,
            torch.cuda.synchronize()
            model(*inputs)
            torch.cuda.synchronize()
            torch.cuda._sleep(1)  # and ends.
        torch.cuda.synchronize()
    events = [event for event in profile.events() if event.device_type.name == "CUDA"]
    parts: list[list[tuple[float, float]]] = [[]]
    for event in sorted(events, key=lambda event: event.time_range.start):
        if "spin_kernel" in event.name:
            parts.append([])
        else:
            parts[-1].append((event.time_range.start, event.time_range.end))
    return statistics.median(map(busy_us, parts[1::2]))


def work(candidate: Path, task: Path, home: Path, timed: bool) -> None:
    import torch

    from farm.host import hardware
    from farm.languages.cuda import hooks as cuda_hooks
    from farm.languages.launches import Launches
    from farm.languages.triton import ahead as triton_ahead
    from farm.tasks.tensors import map_tensors

    os.environ.update(HOME=str(home), TMPDIR=str(home), TORCH_EXTENSIONS_DIR=str(home / "built"))
    torch.set_grad_enabled(False)
    cuda_hooks.install("cuda", hardware.gpu("0").arch or "", Launches())  # For its quicker builds.
    if not timed:
        triton_ahead.tune_without_timing(attempt=lambda call: call())
    names = runpy.run_path(str(task))
    model_class = runpy.run_path(shutil.copy(candidate, str(home)))["ModelNew"]
    init = names["get_init_inputs"]()
    with (home.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        with torch.device("cuda"):
            model, inputs = model_class(*init), names["get_inputs"]()
            # Its own may be placeholders, and a GPU multiplies zeros a tenth faster.
            model.load_state_dict(names["Model"](*init).state_dict(), strict=False)
        model, inputs = model.cuda(), map_tensors(torch.Tensor.cuda, inputs)
        if timed:
            profiled_us(
                torch.ones(1, device="cuda").clone, []
            )  # The profiler takes a second to start.
            fcntl.flock(lock, fcntl.LOCK_EX)
        for _ in range(3 if timed else 1):
            model(*inputs)
        if timed:
            (home / "time").write_text(str(profiled_us(model, inputs)))
            os._exit(0)  # With the lock still held, as ending a context uses the GPU.


def main(manifest: Path, records_file: Path, workers: int, builds: Path | None) -> None:
    records = {r["candidate_id"]: r for r in map(json.loads, records_file.read_text().splitlines())}
    lines = map(json.loads, manifest.read_text().splitlines())
    passed = [line for line in lines if records.get(line["candidate_id"], {}).get("l3_time_us")]

    def compare(line: dict[str, str]) -> None:
        (home := Path(builds or root, line["candidate_id"])).mkdir(parents=True, exist_ok=True)
        (home / "time").unlink(missing_ok=True)
        files = manifest.parent / line["candidate"], manifest.parent / line["task"]
        for timed in (False, True):
            (process := _processes.Process(target=work, args=(*files, home, timed))).start()
            process.join(LIMIT_S)
            process.kill()
        record = records[line["candidate_id"]]
        plain = float((home / "time").read_text()) if (home / "time").exists() else None
        row = {
            "candidate_id": line["candidate_id"],
            "l3_time_us": record["l3_time_us"],
            "established": record["l3"]["time_established"],
            "profiler_us": plain,
            "ratio": plain and record["l3_time_us"] / plain,
        }
        print(json.dumps(row), flush=True)

    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(workers) as threads:
        list(threads.map(compare, passed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("records_file", type=Path)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--builds", type=Path, help="A folder that keeps them for the next run.")
    main(**vars(parser.parse_args()))
