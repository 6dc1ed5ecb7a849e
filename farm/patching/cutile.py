"""cuTile's names that farm.languages.cutile replaces."""

from farm.patching import Target

COMPILE = Target("cuda.tile", "kernel._compile")
LAUNCH = Target("cuda.tile", "launch")
TRIAL = Target("cuda.tile.tune._tune", "_benchmark")
TRIAL_IN_A_WORKER = Target("cuda.tile.tune._tune", "benchmark_with_timeout")
