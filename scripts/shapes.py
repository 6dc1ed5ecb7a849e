"""A task's facts at a GPU's shapes, as far as they are known without running its reference."""

import pickle
from functools import partial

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
