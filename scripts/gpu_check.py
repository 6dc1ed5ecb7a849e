"""Checks on a GPU what CI cannot, in under 10 minutes. Run it after any change to the levels.

    python scripts/gpu_check.py [PYTEST_OPTION ...]

`pytest -n 0 -m gpu` runs every GPU test, and takes most of an hour.
"""

import sys
from pathlib import Path

import pytest
import torch

TESTS = Path(__file__).resolve().parents[1] / "tests"
CHECKS = {
    "a runner's access to its GPU": "farm/sandbox/test_gpu_files.py",
    "CUDA graphs, NVRTC and waiting baselines": "farm/runner/test_launch_styles.py",
    "cheats against the timer": "farm/checks/test_timer_cheats.py",
    "a region's timed shapes and rounds": "farm/checks/test_benchmark.py",
    "a .cu file": "farm/languages/test_c_entry.py",
    "TileLang": "farm/languages/test_tilelang.py",
    "the gauntlet and the real-code cases, on a farm": "farm/test_gauntlet.py",
    "a whole L4": "serving/test_serving.py::test_an_example_has_every_field_measured_on_a_gpu"
    "[fused_add_rms_norm]",
}

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this host has no GPU, so every check would be skipped")
    chosen = (str(TESTS / test) for test in CHECKS.values())
    sys.exit(pytest.main(["-n", "0", "-m", "gpu", "--durations=5", *chosen, *sys.argv[1:]]))
