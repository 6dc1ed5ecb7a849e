"""`--precision`: a KernelBench task and its candidate, cast as KernelBench's evaluator casts them.

The cast is added to the end of each source, so a stored one needs no option to run again, and a
task at another precision is another task, with champions of its own.
"""

from farm.schema.config import Precision
from farm.sources.source import Source

_DTYPES = {"fp16": "float16", "bf16": "bfloat16"}

# A class keeps its name, which `super(Model, self)` looks up.
_MODEL = """

# The farm's, for --precision {precision}.
def _cast_once_built(names, name):
    import functools, torch

    def cast(model):
        return model.to(torch.{dtype}) if isinstance(model, torch.nn.Module) else model

    if isinstance(make := names.get(name), type):
        build = make.__init__

        @functools.wraps(build)
        def __init__(self, *args, **kwargs):
            build(self, *args, **kwargs)
            cast(self)

        make.__init__ = __init__
    elif make:
        names[name] = lambda *args: cast(make(*args))

_cast_once_built(globals(), {model!r})
"""
_INPUTS = """
def _cast_results(get):
    import functools, torch

    def cast(value):
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.to(torch.{dtype}) if is_float else value

    return functools.wraps(get)(lambda **sizes: [cast(value) for value in get(**sizes)])

get_inputs, get_init_inputs = _cast_results(get_inputs), _cast_results(get_init_inputs)
"""


def cast_task(task: Source, precision: Precision) -> Source:
    return _extended(task, _MODEL + _INPUTS, precision, "Model")


def cast_candidate(candidate: Source, precision: Precision) -> Source:
    return _extended(candidate, _MODEL, precision, "ModelNew")


def _extended(source: Source, template: str, precision: Precision, model: str) -> Source:
    added = template.format(precision=precision, dtype=_DTYPES[precision], model=model)
    return source.model_copy(update={"text": source.text + added})
