"""No verdict outlives a change to a file that its task reads, or to the installed modules."""

import sysconfig
from pathlib import Path

import pytest
from harness import EXAMPLES, SOFTMAX, SOFTMAX_TASK, edited, outcome, run

from farm import Farm
from farm.submit.request import new_id

pytestmark = pytest.mark.usefixtures("in_home")
TASK = SOFTMAX_TASK.read_text()
READERS = {
    "python": "open(os.path.join({folder!r}, 'state')).read()",
    "native": "str(torch.from_file({path!r}, size=2, dtype=torch.uint8).numpy(), 'ascii')",
}


@pytest.mark.parametrize("reader", READERS)
def test_a_task_is_checked_again_and_nothing_reused_once_its_file_changes(tmp_path, reader):
    (path := tmp_path / "state").write_text("ok")
    read = READERS[reader].format(folder=str(tmp_path), path=str(path))
    task = f"import os, torch\nassert {read} != 'no'\n{TASK}"
    with Farm(profile="rl", until="L0") as farm:
        first = farm.verify(SOFTMAX, task)
        assert farm.verify(SOFTMAX, task).reused_from == first.record_id, first.feedback
        path.write_text("OK")
        assert (record := farm.verify(SOFTMAX, task)).verdict == "passed"
        assert record.reused_from is None
        path.write_text("no")
        assert farm.verify(SOFTMAX, task).verdict == "invalid_task"


def test_installing_a_missing_module_mends_candidates_and_tasks():
    module = Path(sysconfig.get_path("purelib"), f"installed_late_{new_id()}.py")
    needs = f"import {module.stem}\n"
    with Farm(profile="rl", until="L0") as farm:

        def outcomes():
            pairs = [(needs + SOFTMAX.read_text(), TASK), (SOFTMAX, needs + TASK)]
            return [outcome(farm.verify(*pair)) for pair in pairs]

        assert outcomes() == ["rejected L0 import", "invalid_task"]
        try:
            module.touch()
            assert outcomes() == ["passed", "passed"]
        finally:
            module.unlink()


def test_tasks_check_refuses_a_place_that_does_not_exist(home, tmp_path):
    task = EXAMPLES / "tasks/gelu_and_mul.py"
    slips = {
        ":GeluAndMul": ":GeluAndMull",
        "layers.activation": "layer.activation",
        ":Gelu": ".Gelu",
    }
    paths = [tmp_path / f"slip{number}.py" for number in range(len(slips))]
    for path, slip in zip(paths, slips.items(), strict=True):
        path.write_text(edited(task, *slip))
    lines = run("farm", "tasks", "check", task, *paths, home=home).stdout.splitlines()
    causes = [": ok", "has no GeluAndMull", "there is no module", 'form "module:Class"']
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 4, lines
