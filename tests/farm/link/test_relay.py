"""A caller outlives its farm."""

from pathlib import Path

import pytest
import ray
from faults import wait_for
from harness import SOFTMAX_TASK, host_of, processes_of, run, softmax_that

from farm import Farm, FarmError


def test_callers_get_an_error_when_the_farm_ends_and_can_connect_again(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_HOME", str(tmp_path))
    with Farm(profile="rl") as busy, Farm(profile="rl") as idle:
        assert not ray.is_initialized()  # Or Ray would end this process a minute later.
        verification = busy.submit(softmax_that("import time; time.sleep(1)"), SOFTMAX_TASK)
        wait_for("the work's start", lambda: busy._stages(busy.batch_id) == ["task check"])
        host = host_of(tmp_path)
        scratch = Path(host.children()[0].environ()["TMPDIR"])
        host.kill()
        with pytest.raises(FarmError, match="has stopped"):
            verification.result(timeout=30)
        with pytest.raises(FarmError, match="has stopped"):
            idle.verify("(\n", SOFTMAX_TASK)

    with Farm(profile="rl") as again:
        assert not scratch.exists()
        assert again.leaderboard().is_empty()
        assert run("farm", "down", home=tmp_path).returncode == 0
        with pytest.raises(FarmError, match="has stopped"):
            again.leaderboard()
    wait_for("every process's end", lambda: not processes_of(tmp_path))
