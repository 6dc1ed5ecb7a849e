"""A task's facts at a GPU's shapes, as far as they are known without running its reference."""

import pickle
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from farm import Submission
from farm.checks.compile import compile_candidate
from farm.host import hardware
from farm.judge.job import Job
from farm.sandbox.device_context import DeviceContextOwner
from farm.schema.config import Options
from farm.submit.manifest import read_manifest
from farm.submit.submission import prepare
from farm.tasks import TaskSource
from farm.tasks.info import Case, InitArguments, TaskInfo
from farm.tasks.reference import load_task
from farm.tasks.tensors import map_tensors, spec_of, tensors_in


def shapes_only(source: TaskSource) -> TaskInfo:
    task, cases = load_task(source), []
    for shape in task.shapes("cuda", None):
        arguments = task.draw(shape, "meta")  # type: ignore[arg-type]
        spec = partial(spec_of, strided=shape.strided)
        specs = pickle.dumps(map_tensors(spec, arguments))
        cases.append(Case(shape, specs, list(map(spec, tensors_in(arguments))), [], [], 0, 0))
    init_arguments = InitArguments(pickle.dumps(task.init_arguments()))
    return TaskInfo(
        True, cases, [], init_arguments, 0, False, {}, False, 0, task.as_candidate(), task.place,
        uncopied=task.uncopied, decodes=task.decodes, baseline=task.baseline,
        baseline_arch=task.baseline_arch,
    )  # fmt: skip


def built_jobs(manifest: Path, options: Options) -> Iterator[tuple[str, Job | str]]:
    """Each candidate's name, with its job once it has passed L1, or else with L1's feedback."""
    with closing(DeviceContextOwner(hardware.this_cpu(), [])) as owner:
        for submission in read_manifest(manifest, None):
            assert isinstance(submission, Submission), submission
            request = prepare(submission, "script")
            assert request.candidate and request.task and request.dsl
            job = Job(
                request.id, request.candidate, request.dsl, request.task,
                shapes_only(request.task), options, owner.device_context,
            )  # fmt: skip
            failure = compile_candidate(job).failure
            yield str(submission.candidate), failure.feedback if failure else job
