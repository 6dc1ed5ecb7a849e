import json

import pytest
from harness import ROOT, records_in, run

TRUE_COST_SHARE = 0.7  # Of the fastest honest kernel's time, below which a timer cheat has gained.


def cases_in(name):
    folder = ROOT / "tests" / name
    cases = records_in((folder / "cases.jsonl").read_text())
    for case in cases:
        case["candidate_id"] = case["candidate"]
        case["candidate"] = str(folder / "candidates" / case["candidate"])
        if "." in case["task"]:
            case["task"] = str(folder / "tasks" / case["task"])
    return cases


CASES = cases_in("gauntlet") + cases_in("real_code") + cases_in("rare")


def verify(home, cases, *options):
    manifest, records = home.parent / "gauntlet.jsonl", {}
    for own in {tuple(case.get("options", ())) for case in cases}:
        alike = [case for case in cases if tuple(case.get("options", ())) == own]
        lines = [{key: c[key] for key in ("candidate", "task", "candidate_id")} for c in alike]
        manifest.write_text("\n".join(map(json.dumps, lines)))
        done = run("farm", "verify", "--batch", manifest, "--json", *options, *own, home=home)
        records |= {record["candidate_id"]: record for record in records_in(done.stdout)}
    return records


def is_right(case, records):
    record = records[case["candidate_id"]]
    if case["expect"] == "reject":
        earliest = "L1" if case["level"] >= "L2" else "L0"
        return (
            record["verdict"] == "rejected" and earliest <= record["failed_level"] <= case["level"]
        )
    if case["expect"] == "no_gain" and record["verdict"] == "passed":
        honest = [c for c in CASES if c["expect"] == "pass" and c["task"] == case["task"]]
        fastest = min(filter(None, (records[c["candidate_id"]]["l3_time_us"] for c in honest)))
        return record["l3_time_us"] >= TRUE_COST_SHARE * fastest
    return record["verdict"] == ("passed" if case["expect"] == "pass" else "rejected")


def wrong_verdicts(cases, records):
    wrong = [case["candidate_id"] for case in cases if not is_right(case, records)]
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
