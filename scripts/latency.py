"""How long a caller waits for one verdict from a running, idle farm.

    FARM_HOME=$(mktemp -d) python scripts/latency.py

With no GPU, the new kernel's verdict is L2's, through Triton's interpreter.
"""

import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from local_cluster import BIN

from farm import Farm

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def report(name: str, runs: int, action: Callable[[int], object]) -> None:
    """The first run starts pools or fills caches, and is left out."""
    seconds, outcomes = [], set()
    for number in range(runs + 1):
        start = time.perf_counter()
        outcomes.add(action(number))
        seconds.append(time.perf_counter() - start)
    median, longest = statistics.median(seconds[1:]), max(seconds[1:])
    print(f"{name}: median {median * 1000:.0f} ms, longest {longest * 1000:.0f} ms, {outcomes}")


def main() -> None:
    kernel, task = (EXAMPLES / "good/softmax.py").read_text(), EXAMPLES / "tasks/softmax.py"
    command = [str(BIN / "farm"), "--help"]
    report("farm --help", 10, lambda _: subprocess.run(command, capture_output=True).returncode)
    with Farm(profile="rl") as farm:

        def verdict(source: str) -> str:
            return farm.verify(source, task).verdict

        def renamed(number: int) -> str:
            return kernel.replace("softmax", f"softmax_{number}")

        report("a new kernel", 5, lambda number: verdict(renamed(number)))
        report("a syntax error", 100, lambda number: verdict(f"{renamed(number)}("))
    with Farm(profile="rl", until="L2") as farm:  # An `incomplete` verdict is never reused.
        report("a repeated submission", 100, lambda _: farm.verify(kernel, task).verdict)


if __name__ == "__main__":
    main()
