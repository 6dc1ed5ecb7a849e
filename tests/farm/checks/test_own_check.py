"""A check is one function and one line of the registry."""

from harness import SOFTMAX, SOFTMAX_TASK, outcome

from farm.checks.base import Check, Where
from farm.checks.registry import CHECKS
from farm.schema.record import Record

TOY = """
from farm.checks.deep.findings import Finding, reporting_findings
from farm.schema.results import DeepResult

def check(job):
    with reporting_findings(result := DeepResult()):
        if "TODO" in job.candidate.text:
            raise Finding("race", "it is unfinished")
    return result
"""


def test_a_new_check_runs_in_its_place_and_is_recorded(bench, tmp_path, monkeypatch):
    (tmp_path / "toy_check.py").write_text(TOY)
    monkeypatch.syspath_prepend(tmp_path)
    toy = Check("toy", Where.JUDGE, "toy_check:check", lambda _, record: record.l2_pass)
    monkeypatch.setitem(CHECKS, toy.name, toy)
    clean = bench.verify(SOFTMAX, SOFTMAX_TASK, deep=True)
    assert (outcome(clean), list(clean.deep)) == ("passed", ["static", "toy"])
    unfinished = bench.verify(f"{SOFTMAX.read_text()}# TODO\n", SOFTMAX_TASK, deep=True)
    assert outcome(unfinished) == "rejected L2 race"
    stored = Record.model_validate_json(unfinished.model_dump_json())
    assert stored.deep["toy"].finding == "it is unfinished"
