"""What the tests share: paths, the command line, and the levels without Ray."""

import asyncio
import difflib
import json
import os
import subprocess
import textwrap
from importlib.metadata import distribution
from pathlib import Path

import psutil
from local_cluster import BIN

from actors.cluster.rendezvous import Rendezvous
from farm.cascade import run_cascade
from farm.checks.base import Where
from farm.checks.judge import Judge
from farm.host.home import Home
from farm.judge.job import Job
from farm.schema.config_files import load_options
from farm.schema.errors import Failure
from farm.submit.submission import Submission, prepare
from farm.verification.provenance import new_record

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SOFTMAX_TASK = EXAMPLES / "tasks/softmax.py"
SOFTMAX = EXAMPLES / "good/softmax.py"


def run(*command, home, cwd=None, **environment):
    environment = os.environ | {"FARM_HOME": str(home)} | environment
    environment["PATH"] = f"{BIN}:{environment['PATH']}"
    return subprocess.run(
        list(map(str, command)), env=environment, cwd=cwd, capture_output=True, text=True
    )


def records_in(text):
    return [json.loads(line) for line in text.splitlines()]


def host_of(home):
    return Rendezvous(Home(home)).host()


def processes_of(home):
    """Those of the farm carry FARM_HOME; its runners do not, but are told to hide it."""
    found = []
    for process in psutil.process_iter(["environ", "cmdline"]):
        in_environment = (process.info["environ"] or {}).get("FARM_HOME") == str(home)
        if process.pid != os.getpid() and (
            in_environment or str(home) in (process.info["cmdline"] or [])
        ):
            found.append(process.info["cmdline"])
    return found


def request_for(candidate, task=None, options=None):
    return prepare(Submission(candidate=candidate, task=task), "batch", options)


def edited(path, old, new):
    text = path.read_text()
    assert old in text
    return text.replace(old, new)


def diff(name, old, new):
    """A patch to one file of the installed vLLM."""
    before = distribution("vllm").locate_file(name).read_text() if old else ""
    assert old in before
    after = before.replace(old, new, 1)
    sides = (text.splitlines(keepends=True) for text in (before, after))
    hunks = difflib.unified_diff(*sides, f"a/{name}" if old else "/dev/null", f"b/{name}")
    return f"diff --git a/{name} b/{name}\n" + "new file mode 100644\n" * (not old) + "".join(hunks)


def softmax_that(statements):
    """The honest example, with these statements at the start of each call."""
    body = textwrap.indent(textwrap.dedent(statements).strip(), " " * 8)
    return edited(SOFTMAX, "    def forward(self, x):\n", f"    def forward(self, x):\n{body}\n")


class Bench:
    """L0 to L3 with a real judge, zygote and runners, in the test's own process."""

    def __init__(self, device_context):
        self.device_context, self.judge, self._task_info = device_context, Judge(device_context), {}

    def task_info(self, task, setup=None):
        if (key := task.sha256 or task.name) not in self._task_info:
            self._task_info[key] = self.judge.check_task(
                task, setup, 600, set(), self.device_context.root / "note"
            )
        return self._task_info[key]

    def verify(self, candidate, task=None, *, profile=None, **chosen):
        options = load_options("rl", **{"until": "L2"} | chosen)
        values = options.profile.model_dump()
        for name, value in {"l2_inputs": 20, "proof_s": 0, **(profile or {})}.items():
            values[name] = values[name] | value if isinstance(value, dict) else value
        options = options.model_copy(update={"profile": options.profile.model_validate(values)})
        request = request_for(candidate, task, options)
        record = new_record(request, options)
        task_info = request.failure or self.task_info(request.task)
        if isinstance(task_info, Failure):
            record.fail(task_info)
            return record
        job = Job(
            request.id,
            request.candidate,
            record.dsl,
            request.task,
            task_info,
            options,
            self.device_context,
            alone=True,
            text_fault=request.text_fault,
        )

        async def run_check(check, job):
            if check.where is Where.COMPILE_POOL:
                return check.run(job)
            if check.where is Where.JUDGE:
                self.judge.release()
            return self.judge.run(check.name, job)

        try:
            asyncio.run(run_cascade(job, record, run_check))
        finally:
            self.judge.release()
        return record


def outcome(record):
    return " ".join(filter(None, [record.verdict, record.failed_level, record.error_class]))
