"""The baseline's runner, which a judge keeps from one candidate to the next."""

import psutil
import pytest
from harness import SOFTMAX_TASK, edited, outcome

WRAPPER = "import torch\nModelNew = lambda: torch.nn.Softmax(1)\n"
FORWARD = "        return torch.softmax"


@pytest.fixture
def timed(bench, tmp_path):
    """The baseline's time, on a task whose helper module says what each call does first."""

    def baseline_us(statement):
        helper = f"import time, torch\ndef first():\n    {statement}\n"
        (tmp_path / "helper.py").write_text(helper)
        task = edited(SOFTMAX_TASK, FORWARD, f"        first()\n{FORWARD}")
        task = f"from helper import first\n{task}INPUT_FAMILIES = ['own']\n"
        (tmp_path / "task.py").write_text(task)
        record = bench.verify(WRAPPER, tmp_path / "task.py", until="L3", allow_library=True)
        assert outcome(record) == "passed", record.feedback
        return record.l3.shapes[0].baseline.time_us

    bench.judge.rest()
    return baseline_us


def stopped():
    children = psutil.Process().children(recursive=True)
    return [child for child in children if child.status() == psutil.STATUS_STOPPED]


def test_one_process_serves_two_tasks_and_forgets_the_first(bench, timed):
    assert timed("torch.backends.cudnn.benchmark = True; time.sleep(0.01)") > 10_000
    [runner] = stopped()
    assert timed("assert not torch.backends.cudnn.benchmark") < 10_000
    assert stopped() == [runner]
    bench.judge.rest()
    assert not runner.is_running()


def test_one_that_died_while_idle_is_replaced(timed):
    timed("pass")
    [runner] = stopped()
    runner.kill()
    timed("pass")
    assert [successor != runner for successor in stopped()] == [True]
