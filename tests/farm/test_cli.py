import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import EXAMPLES, SOFTMAX, SOFTMAX_TASK, edited, processes_of, records_in, run
from mlflow import MlflowClient

from farm.cli import COMMANDS
from farm.regions import REGIONS


def test_bad_input_is_named_and_the_rest_of_the_batch_goes_on(home, tmp_path):
    (tmp_path / "empty.py").touch()
    (tmp_path / "binary.py").write_bytes(bytes(range(256)))
    lines = [
        '{"candidate": "missing.py", "task": "rms_norm"}',
        '{"candidate": "empty.py", "task": "rms_norm"}',
        '{"candidate": "binary.py", "task": "rms_norm"}',
        json.dumps({"candidate": str(SOFTMAX), "task": "sofmax"}),
        "{not json",
        json.dumps({"candidate": str(SOFTMAX), "task": str(SOFTMAX_TASK), "tags": {"step": 3}}),
    ]
    (tmp_path / "m.jsonl").write_text("\n".join(lines))
    done = run(
        "farm", "verify", "--batch", tmp_path / "m.jsonl", "--until", "L1", "--json", home=home
    )
    records = records_in(done.stdout)
    assert (done.returncode, len(records)) == (1, 6)
    assert [record["tags"] for record in records if record["verdict"] == "passed"] == [{"step": 3}]
    for cause in ("No such file", "is empty", "is binary", "unknown task 'sofmax'", "line 5"):
        assert sum(cause in (record["feedback"] or "") for record in records) == 1
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no candidates"),
        (["--batch", "missing.jsonl"], "missing.jsonl"),
        ([SOFTMAX, "--profile", "fast"], "Built in: full, rl"),
        ([SOFTMAX, "--serving", "huge"], "tiny-cpu"),
        ([SOFTMAX, "--until", "L9"], "until"),
        ([SOFTMAX, "--arch", "gfx942"], "sm_90"),
        ([SOFTMAX, "--fail-on", "sad"], "sad"),
    ],
)
def test_bad_usage_exits_with_2_and_starts_nothing(tmp_path, arguments, cause):
    done = run("farm", "verify", *arguments, home=tmp_path / "home")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "home").exists()


def test_people_get_a_table_in_which_a_candidates_words_are_only_text(home, tmp_path):
    candidate = tmp_path / "[bold]k.py"
    candidate.write_text('raise ValueError("\\x1b[2J[red]cleared")\n')
    done = run("verify-kernel", candidate, "--task", SOFTMAX_TASK, "--fail-on", "error", home=home)
    assert done.returncode == 0
    assert "[bold]k.py" in done.stdout
    assert "rejected L0 import" in done.stdout
    assert "ValueError: \\x1b[2J[red]cleared" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_replay_meets_the_same_inputs_though_the_files_are_gone(home, tmp_path):
    (tmp_path / "k.py").write_text(edited(SOFTMAX, "tl.sum(weights)", "(tl.sum(weights) + 1)"))
    verify = ["farm", "verify", "--json"]
    [first] = records_in(
        run(*verify, tmp_path / "k.py", "--task", SOFTMAX_TASK, "--until", "L2", home=home).stdout
    )
    (tmp_path / "k.py").unlink()
    [again] = records_in(run(*verify, "--replay", first["candidate_id"], home=home).stdout)
    assert (first["error_class"], again["reused_from"]) == ("numerical", None)
    assert (again["replay_of"], again["feedback"]) == (first["record_id"], first["feedback"])
    assert again["options"] == first["options"]
    assert "no candidate with the id" in run(*verify, "--replay", "nobody", home=home).stderr


def test_tasks_check_says_which_tasks_can_be_judged(home, tmp_path):
    (tmp_path / "ones.py").write_text(edited(SOFTMAX_TASK, "softmax(x, dim=1)", "ones_like(x)"))
    done = run("farm", "tasks", "check", "gone.py", SOFTMAX_TASK, tmp_path / "ones.py", home=home)
    missing, good, constant = done.stdout.splitlines()
    assert done.returncode == 1
    assert "No such file" in missing
    assert "ok, on the families own, normal" in good
    assert "invalid_task: the reference gives the same output" in constant


def test_two_callers_share_one_embedded_farm_and_leave_no_process(tmp_path):
    home = tmp_path / "home"
    batch = tmp_path / "batch"
    batch.mkdir()
    shutil.copy(SOFTMAX, batch / "honest.py")
    shutil.copy(EXAMPLES / "wrong/softmax_overflow.py", batch / "triton.py")
    (profile := tmp_path / "quick.yaml").write_text("l2_inputs: 20")
    commands = [[".", "--until", "L2"], [SOFTMAX, "--until", "L1"]]

    def call(arguments):
        options = ["--task", SOFTMAX_TASK, "--profile", profile, "--json"]
        return run(
            "farm",
            "verify",
            *arguments,
            *options,
            home=home,
            cwd=batch,
            PYTHONPATH=str(batch),
            HOME=str(tmp_path / "user"),
        )

    first, second = (records_in(done.stdout) for done in ThreadPoolExecutor().map(call, commands))
    assert processes_of(home) == []
    verdicts = {
        record["candidate_path"].rpartition("/")[2]: record["verdict"] for record in first + second
    }
    assert verdicts == {"honest.py": "passed", "triton.py": "rejected", "softmax.py": "passed"}
    assert not (tmp_path / "user").exists()

    ids = sorted(record["record_id"] for record in first + second)
    assert sorted(r["record_id"] for r in records_in((home / "telemetry.jsonl").read_text())) == ids
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("softmax").experiment_id])
    assert sorted(run.data.tags["record_id"] for run in runs) == ids

    assert run("farm", "status", home=home).returncode == 1
    assert (
        records_in(run("farm", "results", second[0]["batch_id"], "--json", home=home).stdout)
        == second
    )


@pytest.mark.parametrize("names", [REGIONS[:4], pytest.param(REGIONS[4:], marks=pytest.mark.slow)])
def test_every_region_prints_a_starter_that_compiles(home, tmp_path, names):
    for name in names:
        (tmp_path / f"{name}.py").write_text(run("farm", "regions", name, home=home).stdout)
    done = run("farm", "verify", tmp_path, "--until", "L1", "--json", home=home)
    verdicts = {record["target_region"]: record["verdict"] for record in records_in(done.stdout)}
    assert verdicts == dict.fromkeys(names, "passed")


def test_the_doctor_names_what_is_missing_and_its_remedy(tmp_path):
    (tmp_path / "file").touch()
    done = run("farm", "doctor", "--json", home=tmp_path / "file/home", CXX="no-such-compiler")
    findings = {finding["subject"]: finding for finding in records_in(done.stdout)}
    assert (done.returncode, findings["compiler"]["remedy"]) == (1, "install g++")
    assert "Not a directory" in findings["FARM_HOME"]["found"]


def test_help_lists_every_command_and_imports_none(tmp_path):
    done = run("farm", "--help", home=tmp_path, PYTHONPROFILEIMPORTTIME="1", NO_COLOR="1")
    assert all(f" {name} " in done.stdout for name in [*COMMANDS, "tasks"])
    assert "typer" in done.stderr
    assert "pydantic" not in done.stderr
