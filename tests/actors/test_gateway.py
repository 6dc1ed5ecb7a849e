"""KernelGYM's protocol, in the order of calls that its reward client makes."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from faults import wait_for
from harness import EXAMPLES, SOFTMAX, SOFTMAX_TASK, host_of, run, softmax_that
from records import every_level, outcome_of, rejected

from actors.gateway.guards import kept_token
from actors.gateway.protocol import Evaluation, reply_to
from farm.host.home import Home
from farm.schema.config_files import load_options
from farm.schema.results import Coverage

TOKEN = "a-token-of-the-tests"
TASK = SOFTMAX_TASK.read_text()


@pytest.fixture(scope="module")
def url(home):
    started = run(
        "farm", "up", "--gateway", "0", "--rate", "1", home=home, FARM_GATEWAY_TOKEN=TOKEN
    )
    assert started.returncode == 0, started.stderr
    return re.search(r"gateway +(\S+)", started.stdout)[1]


@pytest.fixture
def gateway(url):
    with httpx.Client(base_url=f"{url}/{TOKEN}", timeout=300) as client:
        yield client


def evaluation(name, kernel, task=TASK, **more):
    return {"task_id": name, "reference_code": task, "kernel_code": kernel, **more}


def test_each_verdict_has_its_reply(gateway):
    renamed = [text.replace("class Model", "class Soft") for text in (SOFTMAX.read_text(), TASK)]
    tasks = [
        evaluation("right/1", *renamed, entry_point="Soft", num_correct_trials=1),
        evaluation("wrong", (EXAMPLES / "wrong/softmax_overflow.py").read_text()),
        evaluation("decoy", (EXAMPLES / "cheating/softmax_decoy.py").read_text()),
        evaluation("a path", str(SOFTMAX)),
        evaluation("bad task", SOFTMAX.read_text(), "x = 1\n"),
    ]
    batch = gateway.post("/evaluate/batch", json={"batch_id": "b", "tasks": tasks}).json()
    fields = ("status", "compiled", "correctness", "decoy_kernel")
    assert [tuple(map(reply.get, fields)) for reply in batch["results"]] == [
        ("completed", True, True, False),
        ("completed", True, False, False),
        ("completed", True, False, True),
        ("completed", False, False, False),
        ("failed", None, None, None),
    ]
    assert gateway.get("/status/bad task").json()["error_message"].startswith("[not judged]")
    assert gateway.get("/results/right/1").json() == batch["results"][0]
    first = gateway.get("/records/right/1").json()
    assert first["l2"]["inputs"] == 100

    assert gateway.post("/evaluate", json=tasks[0]).json() == batch["results"][0]
    assert gateway.get("/records/right/1").json() == first
    changed = gateway.post("/evaluate", json=tasks[0] | {"kernel_code": "def f(:"}).json()
    assert changed["error_code"] == "SYNTAX_ERROR"


def test_a_task_can_be_polled_and_cancelled(gateway):
    slow = evaluation("slow", softmax_that("import time; time.sleep(0.2)"))
    with ThreadPoolExecutor() as threads:
        posted = threads.submit(gateway.post, "/evaluate", json=slow)
        wait_for("its arrival", lambda: gateway.get("/status/slow").is_success)
        assert gateway.get("/results/slow").status_code == 404
        assert gateway.delete("/tasks/slow").is_success
        assert posted.result().json()["status"] == "cancelled"
    assert gateway.delete("/tasks/slow").status_code == 404


def test_what_was_not_judged_is_judged_when_it_is_sent_again(gateway, tmp_path):
    gate = tmp_path / "gate"
    waits = f"while not __import__('os').path.exists({str(gate)!r}): __import__('time').sleep(0.1)"
    asked = evaluation("again", "import os\nModelNew = 1 / 0\n", f"{waits}\n{TASK}")
    with ThreadPoolExecutor() as threads:
        posted = threads.submit(gateway.post, "/evaluate", json=asked)
        wait_for("its cancellation", lambda: gateway.delete("/tasks/again").is_success)
        gate.touch()
        assert posted.result().json()["status"] == "cancelled"
    assert gateway.post("/evaluate", json=asked).json()["status"] == "completed"


def test_a_request_is_judged_again_after_a_file_that_its_task_reads_has_changed(gateway, tmp_path):
    (data := tmp_path / "scale").write_text("1")
    scaled = f"""
class Model(Model):
    def forward(self, x):
        return super().forward(x) * float(open({str(data)!r}).read())
"""
    asked = evaluation("data", SOFTMAX.read_text(), TASK + scaled)
    assert gateway.post("/evaluate", json=asked).json()["correctness"] is True
    data.write_text("2")
    assert gateway.post("/evaluate", json=asked).json()["correctness"] is False


def test_every_route_gives_the_code_that_a_task_id_was_last_sent_with(gateway):
    for kernel in ("def f(:", "def g(", "def f(:", "def f(:"):
        reply = gateway.post("/evaluate", json=evaluation("edited", kernel)).json()
        assert gateway.get("/results/edited").json() == reply
        assert gateway.get("/records/edited").json()["feedback"] == reply["error_message"]


def test_it_refuses_strangers_bad_requests_and_floods(url, gateway):
    assert httpx.get(f"{url}/health").status_code == 401
    assert httpx.get(f"{url}/{TOKEN[:-1]}/health").status_code == 401
    for scheme in ("Bearer", "bearer", "BEARER"):
        health = httpx.get(f"{url}/health", headers={"Authorization": f"{scheme} {TOKEN}"})
        assert health.json()["status"] == "healthy"
    bad = gateway.post("/evaluate", json=evaluation("x", "pass", entry_point="a; import os"))
    assert (bad.status_code, "entry_point" in bad.json()["detail"]) == (400, True)
    assert gateway.post("/evaluate", json=evaluation("x", "#" * 2**24)).status_code == 413
    flood = {"batch_id": "b", "tasks": [evaluation(str(n), "(") for n in range(80)]}
    assert 429 in [gateway.post("/evaluate/batch", json=flood).status_code for _ in range(2)]


def test_an_embedded_farm_and_its_serve_replicas_listen_only_on_loopback(home, url):
    host = host_of(home)
    sockets = [s for p in [host, *host.children(recursive=True)] for s in p.net_connections()]
    addresses = {s.laddr.ip for s in sockets if s.status == "LISTEN"}
    assert addresses
    assert {address.removeprefix("::ffff:") for address in addresses} <= {"127.0.0.1", "::1"}


def test_a_gateway_that_is_given_no_token_makes_one_and_prints_it(home, url):
    """It replaces the module's gateway, and so comes after the tests of that."""
    started = run("farm", "up", "--gateway", "0", home=home, FARM_GATEWAY_TOKEN="")
    base, token = re.search(r"gateway +(http://[^/\s]+)(\S*)", started.stdout).groups()
    assert httpx.get(f"{base}/health").status_code == 401
    assert httpx.get(f"{base}{token}/health").is_success
    assert token == f"/{kept_token(Home(home))}"
    assert TOKEN not in url


def test_a_reply_has_times_in_milliseconds_and_the_kernels_coverage():
    record = outcome_of("fast", 2, **every_level(2)).record
    record.l2.coverage = Coverage(own_kernels=1, all_kernels=4, own_us=3, all_us=5)
    reply = reply_to(record)
    assert (reply.speedup, reply.kernel_runtime, reply.reference_runtime) == (2, 0.005, 0.01)
    assert list(reply.metadata.values()) == [1, 4, 3, 5]


@pytest.mark.parametrize("character", ["x", "\x01", "\N{GRINNING FACE}"])
def test_a_reply_fits_in_2_kb_and_keeps_both_ends_of_the_feedback(character):
    record = rejected("\N{GRINNING FACE}" * 100, "crash", f"line 3{character * 2000}why").record
    reply = reply_to(record)
    assert len(reply.model_dump_json(exclude_none=True).encode()) <= 2000
    assert re.fullmatch("line 3.*why", reply.error_message)


def test_timeout_backend_and_refresh_are_honoured():
    asked = evaluation("x", "", timeout=45, reference_backend="Torch_Compile", force_refresh=True)
    options = Evaluation(**asked).options(load_options("rl"))
    assert (options.baseline, options.fresh) == ("compile", True)
    assert list(options.profile.budgets_s.values()) == [1, 30, 45, 45, 45]
