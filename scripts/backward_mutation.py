"""The share of faults in backward kernels that the farm rejects.

    python scripts/backward_mutation.py FOLDER [--mutants N] [--inputs N] [--seed N]

It plants the faults of mutation.py in the kernels of tests/backward, and judges them in the same
way, on a CPU. FOLDER gets the mutants and each one's result.
"""

import argparse
import random
from pathlib import Path

from mutants import mutants
from mutation import ROOT, measure, write_out

KERNELS = ROOT / "tests/backward"


def main(folder: Path, count: int, inputs: int, seed: int) -> None:
    every = [
        (path, str(KERNELS / "tasks" / path.name), mutant)
        for path in sorted(KERNELS.glob("candidates/*.py"))
        for mutant in mutants(path.read_text())
    ]
    print(f"the rules give {len(every)} mutants", flush=True)
    folder.mkdir(parents=True)
    chosen = random.Random(seed).sample(every, min(count, len(every)))
    measure(folder, write_out(folder.resolve(), chosen), "cpu", "rl", inputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mutants", type=int, default=150, dest="count")
    parser.add_argument("--inputs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="Of the sample.")
    main(**vars(parser.parse_args()))
