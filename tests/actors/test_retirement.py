"""Champions that no longer run, on a real farm."""

from contextlib import closing

import pytest
from harness import SOFTMAX_TASK, outcome, records_in, run

from actors.client.connection import Connection
from actors.cluster.names import RECORDER
from farm import Farm
from farm.sources.source import Source
from farm.submit.request import new_id
from farm.tracking.ledger import Outcome

TASK = SOFTMAX_TASK.read_text() + "# With champions of its own.\n"
KERNEL = """import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return {}.softmax(x, -1)
"""
WORKS, OUTDATED = KERNEL.format("torch"), KERNEL.format("torch.nn.functional_of_old")


@pytest.fixture
def farm(in_home, tmp_path):
    (profile := tmp_path / "quick.yaml").write_text(
        "{l2_inputs: 20, l3_rounds: 1, deep: false, noise_floor: 0.99}"
    )
    with Farm(profile, device="cpu", allow_library=True) as farm:
        yield farm


def promote(like, source, **fields):
    record = like.model_copy(
        update={"record_id": new_id(), "source_sha256": source.sha256} | fields
    )
    with closing(Connection(None)) as connection:
        [promoted] = connection.call(RECORDER, "record", [Outcome(record, [source], True)])
    return promoted.record_id


def test_champions_that_cannot_run_are_retired_and_their_challenger_is_judged(farm, home):
    first = farm.verify(WORKS, TASK)
    sound = promote(first, Source(text=WORKS))
    broken = promote(first, Source(text=OUTDATED), champion_id=sound)
    patch = Source(text=WORKS, overlay={"vllm/version.py": ""})
    stale = promote(first, patch, champion_id=broken, versions={"vllm": "0.26.0"})

    challenger = farm.verify(WORKS + "# Another.\n", TASK)
    assert (outcome(challenger), challenger.champion_id) == ("passed", sound), challenger.feedback
    rows = records_in(run("farm", "champion", first.task_key, "--json", home=home).stdout)
    assert [(row["record_id"], row["standing"]) for row in rows] == [
        (stale, "retired"), (broken, "retired"), (sound, "champion"),
    ]  # fmt: skip
    assert "a change to vLLM 0.26.0" in rows[0]["reason"]
    assert "functional_of_old" in rows[1]["reason"]
