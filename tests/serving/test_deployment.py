import sys
import time

from farm.sandbox.channel import Done
from farm.sandbox.confined import Confined
from farm.sandbox.spec import SandboxSpec
from farm.schema.config_files import load_options
from serving.benchmark import deployment

SLEEPER = """
import time
from farm.sandbox.channel import Done, answer_requests
answer_requests(0, lambda seconds: time.sleep(seconds) or Done())
"""


def test_a_runs_time_leaves_out_waking_and_stopping_the_engine(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(deployment, "listen_on_the_nodes_address", lambda: None)
    spec = SandboxSpec(
        tmp_path, load_options("rl").profile.limits, command=[sys.executable, "-c", SLEEPER]
    )
    replica = deployment.EngineReplica(bench.device_context, spec)
    replica.ask(0, Done, 60)
    command = Confined._command
    monkeypatch.setattr(Confined, "_command", lambda *given: time.sleep(1) or command(*given))
    _, seconds = replica.ask(0.1, Done, 60)
    assert 0.1 <= seconds < 1
