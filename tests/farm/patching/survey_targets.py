"""Prints which targets have moved, and which of the rest are patched on the way to a GPU."""

import importlib
import json
import pkgutil

from farm import patching
from farm.languages import LANGUAGES, hooks_for
from farm.languages.launches import Launches
from farm.languages.tilelang.hooks import prepare_import
from farm.patching import Target, TargetMoved
from farm.runner import graphs, inductor, threads, under_tool
from farm.runner.fake_cuda import stand_in

files = [file.name for file in pkgutil.iter_modules(patching.__path__)]
targets = [
    target
    for file in files
    for value in vars(importlib.import_module(f"farm.patching.{file}")).values()
    for target in (value if isinstance(value, tuple) else [value])
    if isinstance(target, Target)
]
survey = {"files": files, "moved": []}
before = {}


def newly_patched():
    now = {target: getattr(*target.locate(), None) for target in before}
    patched = [target.path for target, value in before.items() if now[target] != value]
    before.update(now)
    return patched


prepare_import()
for target in targets:
    try:
        before[target] = getattr(*target.locate(), None)
    except TargetMoved as error:
        survey["moved"].append(str(error))

for hooks in hooks_for(LANGUAGES["tilelang"]):
    hooks.install("cuda", "sm_90", Launches("delayed"))
threads.install(lambda: None)
graphs.install(lambda: False)
survey["patched_for_a_gpu"] = newly_patched()

under_tool.call_once(None, [])
survey["patched_under_a_tool"] = newly_patched()

with inductor.without_launches():
    survey["patched_to_prepare"] = newly_patched()

stand_in.answer_for_device("sm_90")  # It raises for any of its own targets that has moved.
print(json.dumps(survey))
