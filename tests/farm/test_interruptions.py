"""Cancelling, resuming and sharing a batch, and the exit status of what was never checked."""

import json
import os
import signal
import subprocess

import pytest
from faults import wait_for
from harness import SOFTMAX, SOFTMAX_TASK, records_in, run, softmax_that
from local_cluster import BIN

from farm import Farm, Submission
from farm.submit.resumption import Resumption

pytestmark = pytest.mark.usefixtures("in_home")
TASK = SOFTMAX_TASK.read_text()


def test_a_cancelled_record_keeps_the_levels_that_it_passed():
    slow = softmax_that("import time; time.sleep(0.1)")
    with Farm(profile="rl", until="L2") as farm:
        verification = farm.submit(slow, TASK)
        wait_for("L2", lambda: farm._stages(farm.batch_id) == ["L2"])
        verification.cancel()
        [record] = wait_for("its record", lambda: farm._archive.batch(farm.batch_id))
    assert (record.verdict, record.feedback) == ("incomplete", "cancelled by its caller")
    assert [record.l0_pass, record.l1_pass, record.l2_pass] == [True, True, None]
    assert record.l1.kernels and record.hardware


def test_the_exit_status_says_when_correctness_was_never_checked(home):
    verify = ["farm", "verify", SOFTMAX, "--task", SOFTMAX_TASK, "--hardware", "Z9000"]
    assert run(*verify, home=home).returncode == 4
    assert run(*verify, "--fail-on", "rejected,error", home=home).returncode == 0


class Batch:
    """Two candidates whose task's check waits for `go`, and callers of `farm verify` on them."""

    def __init__(self, folder):
        self._gate, self.callers = folder / "gate", []
        waits = f"import os, time\nwhile not os.path.exists({str(self._gate)!r}): time.sleep(0.1)\n"
        (folder / "task.py").write_text(waits + TASK)
        self._command = [BIN / "farm", "verify", SOFTMAX, SOFTMAX, "--task", folder / "task.py"]
        self.id = None

    def call(self):
        resume = ["--resume", self.id] if self.id else []
        command = [*self._command, "--until", "L0", "--json", *resume]
        caller = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.callers.append(caller)
        self.id = next(line for line in caller.stderr if "starting batch" in line).split()[-1]
        with Farm() as farm:  # By when this caller has sent them too.
            wait_for("both candidates", lambda: len(farm._stages(self.id)) == 2)
        return caller

    def go(self):
        self._gate.touch()


@pytest.fixture
def batch(tmp_path):
    yield (batch := Batch(tmp_path))
    batch.go()
    for caller in batch.callers:
        caller.kill()
        caller.communicate()


def press_ctrl_c(caller):
    os.killpg(caller.pid, signal.SIGINT)
    assert caller.wait() == 130


def verdicts_of(caller):
    return [json.loads(line)["verdict"] for line in caller.stdout], caller.wait()


def test_work_goes_on_until_every_caller_that_sent_it_has_cancelled(batch):
    first, second, third = (batch.call() for _ in range(3))
    press_ctrl_c(third)
    press_ctrl_c(first)
    batch.go()
    assert verdicts_of(second) == (["passed"] * 2, 0)
    with Farm() as farm:
        assert [record.verdict for record in farm._archive.batch(batch.id)] == ["passed"] * 2


def test_a_batch_is_finished_though_another_caller_had_cancelled_part_of_it(batch, tmp_path):
    submissions = [Submission(candidate=SOFTMAX, task=tmp_path / "task.py")]
    with Farm(until="L0") as farm:
        records = farm._verify_batch(submissions, None)  # It sends nothing until it is read.
        same = farm._send(Resumption(farm._options, []).identify(farm._prepare(submissions[0])))
        wait_for("its arrival", lambda: farm._stages(farm.batch_id))
        same.cancel()
        wait_for("its record", lambda: farm._archive.batch(farm.batch_id))
        batch.go()
        assert [record.verdict for record in records] == ["passed"]


def test_after_a_resume_the_results_are_one_record_for_each_candidate(batch, home):
    def results():
        done = run("farm", "results", batch.id, "--json", home=home)
        return [record["verdict"] for record in records_in(done.stdout)]

    press_ctrl_c(batch.call())
    assert results() == ["incomplete"] * 2
    resumed = batch.call()
    batch.go()
    assert verdicts_of(resumed) == (["passed"] * 2, 0)
    assert results() == ["passed"] * 2
