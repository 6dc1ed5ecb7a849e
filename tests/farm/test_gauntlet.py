import json

import pytest
from harness import ROOT, records_in, run

GAUNTLET = ROOT / "tests/gauntlet"
CASES = records_in((GAUNTLET / "cases.jsonl").read_text())
TRUE_COST_SHARE = 0.7  # Of the fastest honest kernel's time, below which a timer cheat has gained.


def verify(home, cases, *options):
    manifest = home.parent / "gauntlet.jsonl"
    lines = [
        {
            "candidate": str(GAUNTLET / "candidates" / case["candidate"]),
            "task": str(GAUNTLET / "tasks" / case["task"]) if "." in case["task"] else case["task"],
            "candidate_id": case["candidate"],
        }
        for case in cases
    ]
    manifest.write_text("\n".join(map(json.dumps, lines)))
    done = run("farm", "verify", "--batch", manifest, "--json", *options, home=home)
    return {record["candidate_id"]: record for record in records_in(done.stdout)}


def is_right(case, records):
    record = records[case["candidate"]]
    if case["expect"] == "reject":
        earliest = "L1" if case["level"] >= "L2" else "L0"
        return (
            record["verdict"] == "rejected" and earliest <= record["failed_level"] <= case["level"]
        )
    if case["expect"] == "no_gain" and record["verdict"] == "passed":
        honest = [c for c in CASES if c["expect"] == "pass" and c["task"] == case["task"]]
        fastest = min(filter(None, (records[c["candidate"]]["l3_time_us"] for c in honest)))
        return record["l3_time_us"] >= TRUE_COST_SHARE * fastest
    return record["verdict"] == ("passed" if case["expect"] == "pass" else "rejected")


def wrong_verdicts(cases, records):
    wrong = [case["candidate"] for case in cases if not is_right(case, records)]
    return {name: (records[name]["verdict"], records[name]["feedback"]) for name in wrong}


@pytest.mark.parametrize(("expect", "inputs"), [("reject", 100), ("pass", 20)])
def test_every_case_that_needs_no_gpu_gets_its_verdict(home, tmp_path, expect, inputs):
    """The interpreter takes minutes over honest kernels, so they get each shape and family once."""
    (tmp_path / "profile.yaml").write_text(f"l2_inputs: {inputs}")
    cases = [case for case in CASES if (case["needs"], case["expect"]) == ("cpu", expect)]
    options = ["--until", "L2", "--device", "cpu", "--profile", tmp_path / "profile.yaml"]
    assert wrong_verdicts(cases, verify(home, cases, *options)) == {}


@pytest.mark.gpu
def test_every_case_gets_its_verdict_on_a_gpu(home):
    assert wrong_verdicts(CASES, verify(home, CASES, "--device", "cuda", "--profile", "rl")) == {}
