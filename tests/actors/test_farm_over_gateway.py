"""`Farm(address="http://...")`, from this environment and from one with only the client."""

import asyncio
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from dataclasses import replace

import pytest
from faults import wait_for
from harness import EXAMPLES, ROOT, SOFTMAX, SOFTMAX_TASK, outcome, request_for, run, softmax_that
from local_cluster import free_port

from actors.gateway.screening import check_options, screened
from actors.gateway.settings import GatewaySettings
from farm import Farm, FarmError, Submission
from farm.client import connect
from farm.link import gateway, http
from farm.link.base import DISPATCHER
from farm.schema.config_files import load_options
from farm.schema.errors import Failure
from farm.sources.source import Source
from farm.sources.unchanged import Unchanged
from farm.sources.wheels import Wheel
from farm.tasks import TaskSource

TOKEN = "a-token-of-the-tests"
TASK = SOFTMAX_TASK.read_text()
OPTIONS = load_options("rl")


class Served:
    """The shared farm's gateway. It admits a burst of 100, and then 10 a second."""

    def __init__(self, link):
        self._link, self._port = link, free_port()
        self.url = f"http://127.0.0.1:{self._port}/{TOKEN}"

    def start(self):
        given = {"host": "127.0.0.1", "port": self._port, "token": TOKEN, "rate": 10}
        self._link.call(DISPATCHER, "open_gateway", GatewaySettings(**given, options=OPTIONS))

    def stop(self):
        self._link.call(DISPATCHER, "open_gateway", None)


@pytest.fixture(scope="module")
def served(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FARM_HOME", str(home))
        link = connect(None)
    with closing(link):
        (served := Served(link)).start()
        yield served


@pytest.fixture
def callers_packages(tmp_path):
    for name in ("actors", "serving"):
        (tmp_path / "own" / name).mkdir(parents=True)
        (tmp_path / "own" / name / "__init__.py").write_text("MINE = True")
    return tmp_path / "own"


def test_the_gateway_gives_the_record_that_ray_gives(served, in_home):
    chosen = {"until": "L0", "precision": "bf16", "arch": "sm_90", "fresh": True}
    labels = {"candidate_id": "a", "tags": {"step": 7}, "state_vector": [1]}
    with Farm(address=served.url, **chosen) as far, Farm(**chosen) as near:

        async def awaited(*given):
            return await far.submit(*given, **labels)

        for given in [
            (SOFTMAX, SOFTMAX_TASK),
            ("def f(:\n", TASK),
            ("no.py", TASK),
            (SOFTMAX, "x"),
        ]:
            records = [asyncio.run(awaited(*given)), near.verify(*given, **labels)]
            own = {"record_id", "batch_id", "timestamp", "l0", "constraints_active"}
            assert records[0].model_dump(exclude=own) == records[1].model_dump(exclude=own)
        assert far.constraints(TASK).equals(near.constraints(TASK))
        assert far.leaderboard().equals(near.leaderboard())


def test_the_client_wheel_alone_gets_the_grpo_examples_rewards(served, tmp_path, callers_packages):
    """With the oldest versions that it allows, beside a Ray that cannot even be imported."""
    uv, python = shutil.which("uv"), tmp_path / "venv/bin/python"
    subprocess.run([uv, "build", "--quiet", "--out-dir", tmp_path, ROOT / "client"], check=True)
    subprocess.run([uv, "venv", "--quiet", "-p", sys.executable, tmp_path / "venv"], check=True)
    needs, whole = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT / "client", ROOT)
    )
    assert needs["version"] == whole["version"]
    install = [uv, "pip", "install", "--quiet", "-p", python, "--resolution", "lowest-direct"]
    wheel = next(tmp_path.glob("*.whl"))
    subprocess.run([*install, wheel, *needs["dependencies"]], check=True, cwd=tmp_path)
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    assert sum(file.stat().st_size for file in site.rglob("*")) < 100e6
    assert not {"actors", "serving", "torch", "vllm", "ray"} & {
        path.name for path in site.iterdir()
    }
    (callers_packages / "ray.py").write_text("raise SystemExit('Ray was imported')")
    program = (
        "import actors, asyncio, runpy, serving, sys, farm\n"
        "example, url, task, *samples = sys.argv[1:]\n"
        "rewards = runpy.run_path(example)['rewards']\n"
        "with farm.Farm('rl', address=url, until='L1') as remote:\n"
        "    print(asyncio.run(rewards(remote, task, samples)), actors.MINE, serving.MINE)\n"
        "    print(remote.verify(samples[1], task).l1_pass, remote.constraints(task)['level'])\n"
        "farm.Farm()\n"
    )
    arguments = [EXAMPLES / "drivers/grpo_reward.py", served.url, f"{TASK}# its own\n"]
    done = run(
        python, "-c", program, *arguments, "def f(:", SOFTMAX.read_text(),
        home=tmp_path / "none", cwd=callers_packages,
    )  # fmt: skip
    assert done.stdout == "[-1.0, None] True True\nTrue ['L0']\n", done.stderr
    assert "FarmError: kernel-farm-client needs a running farm" in done.stderr


def test_a_callers_own_actors_and_serving_do_not_break_the_whole_farm(home, callers_packages):
    program = (
        "import actors, farm; print(farm.Farm().verify('(\\n', 'rms_norm').verdict, actors.MINE)"
    )
    own = {"home": home, "cwd": callers_packages, "PYTHONPATH": str(callers_packages)}
    assert run("python", "-c", program, **own).stdout == "rejected True\n"
    assert run("farm", "status", **own).returncode == 0


def test_a_wrong_address_fails_at_once_and_never_shows_its_token(served):
    base = served.url.removesuffix(f"/{TOKEN}")
    closed = f"http://127.0.0.1:{free_port()}/{TOKEN}"
    for address, why in [(base, "no token"), (f"{served.url}x", "401"), (closed, "cannot reach")]:
        with pytest.raises(FarmError, match=why) as raised:
            Farm(address=address)
        assert TOKEN not in str(raised.value)


def test_what_the_gateway_cannot_take_costs_no_other_submission(served, tmp_path, monkeypatch):
    monkeypatch.setattr(gateway, "MAX_REQUEST_BYTES", 10_000)
    with Farm(address=served.url, until="L0") as farm:
        large = farm.verify("#" * 10_000 + "\n", TASK, candidate_id="large")
        assert (large.candidate_id, large.verdict) == ("large", "incomplete")
        with pytest.raises(FarmError, match="400: a request's id"):
            farm._send(replace(request_for("(\n", TASK), id="../a")).result(timeout=60)
        assert outcome(farm.verify("(\n", TASK)) == "rejected L0 syntax"


def test_a_driver_past_the_rate_gets_every_record(served):
    submissions = (Submission(candidate="(\n", task=TASK, candidate_id=n) for n in range(115))
    with Farm(address=served.url) as farm:
        ids = [int(record.candidate_id) for record in farm.verify_many(submissions)]
    assert sorted(ids) == list(range(115))


def test_work_outlasts_a_restart_and_fails_once_the_farm_is_gone(
    served, home, tmp_path, monkeypatch
):
    """It ends the module's gateway, and so comes after the tests of that."""
    gate = tmp_path / "gate"
    waits = f"while not __import__('os').path.exists({str(gate)!r}): __import__('time').sleep(0.1)"
    with Farm(address=served.url, until="L0") as farm:
        held, unwanted = (farm.submit(softmax_that("1"), f"{waits}\n{TASK}") for _ in range(2))
        wait_for("their arrival", lambda: len(farm._stages(farm.batch_id)) == 2)
        unwanted.cancel()
        wait_for("the cancellation", lambda: len(farm._stages(farm.batch_id)) == 1)
        served.stop()
        meanwhile = farm.submit("(\n", TASK)
        gate.touch()
        served.start()
        assert [held.result(120).verdict, meanwhile.result(120).verdict] == ["passed", "rejected"]
        journal = (home / "telemetry.jsonl").read_text()
        assert len(re.findall(f'"batch_id":"{farm.batch_id}"', journal)) == 3

        monkeypatch.setattr(http, "PATIENCE_S", 1)
        served.stop()
        for _ in ("pending", "later"):
            with pytest.raises(FarmError, match="cannot reach the farm"):
                farm.submit("(\n", TASK).result(60)


def sent(**fields):
    return replace(request_for(SOFTMAX, TASK), **{"batch_id": "0" * 16} | fields)


@pytest.mark.parametrize(
    "parts",
    [
        {"wheel": Wheel(path="/a/vllm.whl", sha256="0")},
        {"unchanged": Unchanged(releases=[], paths=["a/b.py"])},
        {"files": {"/a": ""}},
        {"files": {"": ""}},
        {"files": {"a": "", "a/b": ""}},
        {"files": {"_vllm.json": "{}"}},
        {"files": {"_target": "/a"}},
        {"helpers": {"../a": ""}},
        {"packages": {"a/../../b": ""}},
        {"packages": {"a" * 256: ""}},
        {"overlay": {"vllm/../../a": ""}},
    ],
)
def test_no_text_of_a_callers_becomes_a_path_on_the_farm(parts):
    request = screened(sent(candidate=Source(text="x = 1\n", **parts)), OPTIONS)
    assert (request.candidate, request.failure.verdict) == (None, "incomplete")


def test_a_caller_chooses_no_module_folder_seed_or_verdict():
    assert screened(sent(task=TaskSource("os.path")), OPTIONS).failure.verdict == "invalid_task"
    request = screened(sent(seed=1, replay_of="a", dsl="cuda"), OPTIONS)
    assert (request.seed, request.replay_of, request.dsl) == (None, None, "triton")
    with pytest.raises(ValueError, match="promoted"):
        screened(sent(failure=Failure("promoted", "")), OPTIONS)

    def serving(**update):
        return OPTIONS.model_copy(
            update={"serving": [OPTIONS.serving[0].model_copy(update=update)]}
        )

    check_options(serving(weights="Qwen/Qwen3-0.6B"))
    for update in ({"weights": "/models/a"}, {"engine": {"tokenizer": "../a"}}):
        with pytest.raises(FarmError, match="names a path"):
            check_options(serving(**update))
