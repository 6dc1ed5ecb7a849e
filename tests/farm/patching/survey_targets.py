"""Prints which targets have moved, and which of the rest are patched on the way to a GPU.

Its argument is a folder with a plugin for each region. It goes on past a target that has moved.
"""

import json
import pkgutil
import sys
from contextlib import contextmanager
from importlib import import_module
from unittest.mock import Mock

from farm import patching
from farm.languages import LANGUAGES, hooks_for
from farm.languages.launches import Launches
from farm.languages.tilelang.hooks import prepare_import
from farm.patching import Target
from farm.regions import REGIONS
from farm.runner import graphs, inductor, threads, under_tool
from farm.runner.fake_cuda import stand_in

files = [file.name for file in pkgutil.iter_modules(patching.__path__)]
survey = {"files": files, "moved": []}
before = {}


@contextmanager
def noting(user):
    try:
        yield
    except Exception as error:  # noqa: BLE001
        survey["moved"].append(f"{user}: {error}")


def going_on(user, locate, instead):
    def noted(*args):
        with noting(user):
            return locate(*args)
        return instead

    return noted


def newly_patched():
    now = {target: getattr(*target.locate(), None) for target in before}
    patched = [target.path for target, value in before.items() if now[target] != value]
    before.update(now)
    return patched


prepare_import()
for file in files:
    for value in vars(import_module(f"farm.patching.{file}")).values():
        for target in value if isinstance(value, tuple) else [value]:
            if isinstance(target, Target):
                with noting(f"farm/patching/{file}.py"):
                    before[target] = getattr(*target.locate(), None)

sys.path.insert(0, sys.argv[1])
for region in REGIONS:
    targets = import_module(f"{region}.targets")
    find = targets.find = going_on(f"{region}'s hook", targets.find, Mock())
    targets.replace = lambda target, _, parameters=None, find=find: find(target, parameters)
    with noting(f"{region}'s hook"):
        import_module(region).register()

Target.locate = going_on("runners", Target.locate, (Mock(), "gone"))
for hooks in hooks_for(LANGUAGES):
    hooks.install("cuda", "sm_90", Launches("delayed"))
threads.install(lambda: None)
graphs.install(lambda: False)
survey["patched_for_a_gpu"] = newly_patched()

under_tool.call_once(None, [])
survey["patched_under_a_tool"] = newly_patched()

with inductor.without_launches():
    survey["patched_to_prepare"] = newly_patched()

stand_in.answer_for_device("sm_90")  # It lists its own targets.
print(json.dumps(survey))
