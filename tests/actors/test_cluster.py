"""One farm on a real cluster of three nodes, which it did not start."""

import json
import re
import shutil
import subprocess
import sys

import httpx
import pytest
from faults import wait_for
from harness import EXAMPLES, ROOT, SOFTMAX, SOFTMAX_TASK, records_in
from local_cluster import LocalCluster

TRAINER = """
import ray, sys
from farm import Farm

@ray.remote(num_cpus=0)
class Trainer:
    def step(self, task):
        with Farm(profile="rl") as farm:
            return farm.verify("def f(:\\n", task).error_class, len(farm.constraints(task))

ray.init(sys.argv[1])
print(*ray.get(Trainer.remote().step.remote(open(sys.argv[2]).read())), ray.is_initialized())
"""


@pytest.fixture
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with LocalCluster(folder, folder / "home", jobs=True) as cluster:
        cluster.add_node("a", "--labels=use=farm")
        cluster.add_node("b", "--labels=use=training")
        yield cluster


def farm(cluster, *arguments):
    return cluster.run("farm", *arguments, "--address", cluster.address)


def test_a_job_starts_a_farm_that_trainers_and_laptops_then_share(cluster):
    batch = cluster.folder / "batch"
    batch.mkdir()
    shutil.copy(SOFTMAX, batch / "honest.py")
    shutil.copy(SOFTMAX_TASK, batch / "task.py")
    shutil.copy(EXAMPLES / "wrong/softmax_overflow.py", batch / "triton.py")
    lines = [json.dumps({"candidate": n, "task": "task.py"}) for n in ("honest.py", "triton.py")]
    (batch / "manifest.jsonl").write_text("\n".join(lines))
    (profile := batch / "quick.yaml").write_text("l2_inputs: 20")
    verify = ["verify", "--until", "L2", "--profile", profile, "--fail-on", "error", "--batch"]
    submit = ["ray", "job", "submit", "--address", cluster.jobs_url, "--working-dir", batch, "--"]
    job = cluster.run(*submit, "farm", *verify, "manifest.jsonl")
    assert job.returncode == 0, job.stdout + job.stderr
    assert "2 submitted > L0 2 > L1 2 > L2 1" in job.stdout
    [batch_id] = re.findall(r"^batch (\w+):", job.stdout, re.MULTILINE)

    laptop = cluster.run("farm", "results", batch_id, "--json", "--address", cluster.client_address)
    records = records_in(laptop.stdout)
    assert sorted(record["verdict"] for record in records) == ["passed", "rejected"], laptop.stderr

    (batch / "manifest.jsonl").write_text("\n".join([*lines, lines[0]]))
    resumed = farm(cluster, *verify, batch / "manifest.jsonl", "--resume", batch_id, "--json")
    [new] = (record for record in records_in(resumed.stdout) if record not in records)
    assert new["reused_from"] in [record["record_id"] for record in records]
    assert len((cluster.folder / "home/telemetry.jsonl").read_text().splitlines()) == 3

    trainer = cluster.run(sys.executable, "-c", TRAINER, cluster.address, SOFTMAX_TASK)
    assert trainer.stdout.split()[-3:] == ["syntax", "2", "True"], trainer.stderr

    def status():
        return json.loads(farm(cluster, "status", "--json").stdout)

    report = status()
    assert len({device["node"] for device in report["devices"]}) == 2
    assert report["stages"]["L2"]["outcomes"] == {"passed": 1, "rejected": 1}
    names = ("queue_depth", "busy_share", "stage_seconds_bucket", "records_total")

    def is_exported():
        token = {"Authorization": f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}"}
        page = httpx.get(f"http://127.0.0.1:{cluster.metrics_port}", headers=token).text
        return all(f"ray_farm_{name}{{" in page for name in names)

    wait_for("Ray's metrics", is_exported)
    assert farm(cluster, "up", "--label", "use=farm").returncode == 0
    assert len(status()["devices"]) == 1

    assert farm(cluster, "down").returncode == 0
    assert "no farm is running" in farm(cluster, "status").stdout
    assert cluster.run("ray", "job", "list", "--address", cluster.jobs_url).returncode == 0


def test_no_fault_loses_doubles_or_changes_a_verdict():
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this host has no user namespaces, so no tmpfs to fill")
    faults = "dead_runner,full_disk,dead_dispatcher"
    chaos = [sys.executable, ROOT / "scripts/chaos.py", "--candidates=18", f"--faults={faults}"]
    done = subprocess.run([*unshare, *chaos], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " submitted, 0 lost, 0 doubled, differing: []" in done.stdout
