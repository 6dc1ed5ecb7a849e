import asyncio
import contextlib
import json
import math
import os
import runpy
import sqlite3
import time

import psutil
import pytest
import ray
import torch
from faults import wait_for
from harness import EXAMPLES, SOFTMAX, SOFTMAX_TASK, edited, host_of, outcome, run, softmax_that

from actors.client.connection import Connection
from actors.scheduling.dispatcher import MAX_PLACES, PLACE_BYTES
from farm import Farm, FarmError, Submission
from farm.link import outbox

pytestmark = pytest.mark.usefixtures("in_home")
TASK = SOFTMAX_TASK.read_text()
TOO_SLOW = "invalid_task" if torch.cuda.is_available() else "incomplete"


def test_a_record_is_in_the_journal_before_its_caller_has_it(home):
    with Farm(profile="rl", until="L2") as farm:
        record = farm.verify(SOFTMAX.read_text(), task=TASK, state_vector={"batch": 8})
        assert record.model_dump_json() in (home / "telemetry.jsonl").read_text()
    assert (record.verdict, record.dsl, record.candidate_path) == ("passed", "triton", None)
    assert record.state_vector == {"batch": 8}
    assert [record.l0_pass, record.l1_pass, record.l2_pass, record.l3_pass] == [True] * 3 + [None]
    assert (record.code_features.tile_k, record.code_features.num_warps) == (4096, 4)
    with pytest.raises(FarmError, match="closed"):
        farm.verify(SOFTMAX, TASK)
    assert not ray.is_initialized()


@pytest.mark.parametrize("token", [None, "the caller's own"])
def test_joining_restores_the_environment_without_taking_it_apart(monkeypatch, token):
    """Ray's native threads read it all the while, and crash if an entry goes from under them."""
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    if token:
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    before, removed, unsetenv = dict(os.environ), [], os.unsetenv
    monkeypatch.setattr(os, "unsetenv", lambda name: removed.append(name) or unsetenv(name))
    with contextlib.closing(Connection(None)):
        assert before.items() <= os.environ.items()
        assert os.environ.get("RAY_AUTH_TOKEN") == token
    assert not before.keys() & map(os.fsdecode, removed)


def test_a_bad_candidate_is_a_record_and_never_an_exception():
    submissions = [Submission(candidate="def f(:\n", task=TASK), {"candidate": ""}, {"kernel": 1}]
    with Farm(profile="rl") as farm:
        outcomes = sorted(map(outcome, farm.verify_many(submissions)))
    assert outcomes == ["invalid_task", "rejected L0 syntax", "rejected L0 syntax"]


def test_a_submission_can_be_awaited_or_cancelled():
    async def drive(farm):
        slow = farm.submit(softmax_that("import time; time.sleep(1)"), task=TASK)
        assert slow.cancel()
        return await farm.submit(SOFTMAX, task=TASK)

    with Farm(until="L1") as farm:
        assert asyncio.run(drive(farm)).verdict == "passed"


def test_only_the_same_question_reuses_an_answer():
    source = SOFTMAX.read_text() + "# asked twice\n"
    with (
        Farm(until="L1") as farm,
        Farm(until="L1", fresh=True) as fresh,
        Farm(until="L1", arch="sm_80") as other,
    ):
        first, again = (farm.verify(source, TASK, candidate_id=name) for name in "ab")
        assert (again.reused_from, again.candidate_id, again.l1) == (first.record_id, "b", first.l1)
        assert fresh.verify(source, TASK).reused_from is None
        assert other.verify(source, TASK).reused_from is None


@pytest.mark.parametrize(
    ("statement", "verdict"),
    [
        ("import os; os._exit(1)", "invalid_task"),
        pytest.param("import time; time.sleep(60)", TOO_SLOW, marks=pytest.mark.slow),
    ],
)
def test_the_farm_goes_on_after_a_task_kills_or_hangs_its_judge(tmp_path, statement, verdict):
    (tmp_path / "quick.yaml").write_text("budgets_s: {L2: 5}")
    task = edited(
        SOFTMAX_TASK,
        "        return torch.softmax",
        f"        {statement}\n        return torch.softmax",
    )
    with Farm(tmp_path / "quick.yaml", until="L1") as farm:
        assert farm.verify(SOFTMAX, task).verdict == verdict
        assert farm.verify(SOFTMAX, TASK + f"# after {statement}\n").verdict == "passed"


def test_a_task_that_found_the_device_full_is_checked_again(tmp_path):
    full = tmp_path / "full"
    full.touch()
    failing = f"if __import__('os').path.exists({str(full)!r}): raise RuntimeError('out of memory')"
    task = edited(SOFTMAX_TASK, "return torch.softmax", f"{failing}\n        return torch.softmax")
    with Farm(profile="rl", until="L1") as farm:
        record = farm.verify(SOFTMAX, task)
        assert record.verdict == "incomplete"
        assert "another program" in record.feedback
        full.unlink()
        assert farm.verify(SOFTMAX, task).verdict == "passed"


def test_a_driver_that_outruns_its_window_gets_every_record(monkeypatch):
    monkeypatch.setattr(outbox, "GROUP", 4)
    monkeypatch.setattr(outbox, "WINDOW", 8)
    with Farm(profile="rl") as farm:
        futures = [farm.submit("def f(:\n", TASK, candidate_id=n) for n in range(50)]
        assert [int(future.result().candidate_id) for future in futures] == list(range(50))


@pytest.mark.parametrize("tags", [["\ud800"], {"deep": json.loads("[" * 150 + "]" * 150)}])
def test_labels_that_no_journal_could_hold_cost_only_their_own_submission(tags):
    with Farm(profile="rl") as farm:
        assert "bad submission: tags" in farm.verify(SOFTMAX, TASK, tags=tags).feedback


def test_a_candidate_that_keeps_killing_workers_is_rejected(home):
    """This test stands in for Linux, which kills whoever takes too much memory."""
    host = host_of(home)
    compared = softmax_that(
        "import ctypes, time; ctypes.CDLL(None).prctl(15, b'glutton'); time.sleep(20)"
    )
    with Farm(until="L1") as farm:
        verification = farm.submit(compared, TASK)
        while not verification.done():
            for process in host.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if process.name() == "glutton":
                        process.kill()
            time.sleep(0.2)
    assert outcome(verification.result()) == "rejected L1 crash"
    assert "in each of 3 attempts" in verification.result().feedback


def test_the_grpo_example_masks_what_is_not_the_policys_fault():
    rewards = runpy.run_path(str(EXAMPLES / "drivers/grpo_reward.py"))["rewards"]
    with Farm(profile="rl", until="L2") as farm:
        assert asyncio.run(rewards(farm, TASK, ["def f(:", SOFTMAX.read_text()])) == [-1, 0]
        assert asyncio.run(rewards(farm, "x = 1\n", [SOFTMAX.read_text()])) == [None]


def test_the_autotuning_example_ranks_what_is_right_by_its_speed():
    search = runpy.run_path(str(EXAMPLES / "drivers/autotune.py"))["search"]
    template = (
        "import time, torch\n"
        "class ModelNew(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        time.sleep($pause / 1000)\n"
        "        return x.softmax(1 if $pause else 0)\n"
    )
    with Farm(profile="rl", allow_library=True, device="cpu") as farm:
        ranked = search(farm, template, TASK, {"pause": [0, 20, 1]})
    assert [record.tags["pause"] for record in ranked] == [1, 20, 0]


@pytest.mark.slow
def test_every_configuration_of_the_experts_example_is_right(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "drivers")
    search = runpy.run_path(str(EXAMPLES / "drivers/autotune.py"))["search"]
    example = runpy.run_path(str(EXAMPLES / "drivers/autotune_moe.py"))
    # A CPU's shapes must span several of the router's chunks too.
    template = example["KERNEL"].replace("CHUNK = 4096", "CHUNK = 16")
    assert template != example["KERNEL"]
    with Farm(profile="rl", until="L2", device="cpu", arch="sm_90") as farm:
        ranked = search(farm, template, "fused_moe", example["SPACE"])
    assert [record.verdict for record in ranked] == ["passed"] * 4, ranked[-1].feedback


def test_a_dead_zygote_is_replaced(home):
    with Farm(until="L1", fresh=True) as farm:
        farm.verify(SOFTMAX, TASK)
        host = host_of(home)
        for process in host.children(recursive=True):
            if "farm.sandbox.zygote" in process.cmdline():
                process.kill()
        assert farm.verify(SOFTMAX, TASK).verdict == "passed"


def test_hardware_that_the_farm_lacks_is_incomplete(home):
    with Farm(hardware="Z9000") as farm:
        record = farm.verify(SOFTMAX, TASK)
    assert record.verdict == "incomplete"
    assert (
        json.loads(run("farm", "status", "--json", home=home).stdout)["devices"][0]["name"]
        in record.feedback
    )


@pytest.mark.slow
def test_a_full_queue_holds_a_driver_back_lets_another_in_and_loses_nothing(home):
    large = "(\n" + "#" * (2**20 - 2)
    room = math.ceil(MAX_PLACES / (1 + len(large) // PLACE_BYTES))
    with Farm(profile="rl") as greedy, Farm(profile="rl") as modest:
        with contextlib.closing(sqlite3.connect(home / "inbox.db")) as inbox:
            inbox.execute("BEGIN EXCLUSIVE")  # Nothing can finish.
            futures = [greedy.submit(large, TASK) for _ in range(room + 10)]
            wait_for("a full queue", lambda: len(greedy._stages(greedy.batch_id)) >= room)
            futures.append(modest.submit("(\n", TASK))
            wait_for("the other driver", lambda: modest._stages(modest.batch_id))
            assert len(greedy._stages(greedy.batch_id)) == room
        assert {future.result().error_class for future in futures} == {"syntax"}
