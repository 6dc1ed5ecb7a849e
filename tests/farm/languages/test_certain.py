"""L0's reading of the text rejects a name only where looking it up is certain to fail."""

import pytest

from farm.languages.python.syntax import check
from farm.sources.source import Source

VALID = {
    "a closure over a deleted variable": "def run():\n a = 1\n def f(): return a\n f()\n del a",
    "a deleted global": "a = 1\ndef f(): return a\nb = f()\ndel a\ndef run(): return b",
    "a handler's name": "def run():\n try: 1/0\n except Exception as e: (lambda: e)()",
    "bound by an earlier pass": "def run():\n for i in (0, 1):\n  if i: print(a)\n  a = i",
    "through globals": "globals()['a'] = 1\ndef run(): return a",
    "through exec": "exec('a = 1')\ndef run(): return a",
    "through builtins": "import builtins\nbuiltins.a = 1\ndef run(): return a",
    "a branch not taken": "def run(x=0):\n if x: return a",
    "after a return": "def run(x=1):\n if x: return 1\n return a",
    "an error's message": "def run(x=1):\n assert x, f'{a}'",
    "short-circuited": "def run(x=1): return x or a",
    "caught": "def run():\n try: a\n except Exception: pass",
    "suppressed": "import contextlib\ndef run():\n with contextlib.suppress(NameError): a",
    "a local annotation": "def run():\n x: Tensor = 1",
    "an unused method": "class A:\n def f(self): return a\ndef run(): return A()",
    "a function only named": "def f(): return a\ndef run(): return f",
    "a replaced function": "def f(): return a\ndef f(): return 1\ndef run(): return f()",
    "a shadowed function": "def f(): return a\ndef run(f=int): return f()",
    "a generator": "def f(): yield a\ndef run(): return f()",
}
FAILING = {
    "in the entry point": "def run(): return a",
    "in a helper": "def f(): return [a]\ndef g(): return f()\ndef run():\n x = g()",
    "in a condition": "def run():\n if a: return",
    "another function's local": "def f(): a = 1\ndef run(): return f(), a",
    "under another name": "def f(): return a\nrun = f",
    "in a method": "class run:\n def __init__(self): self.f()\n def f(self): a",
}


def execute(text):
    exec(text, scope := {"__builtins__": vars(__import__("builtins")).copy()})
    scope["run"]()


@pytest.mark.parametrize("name", VALID)
def test_what_python_runs_is_not_rejected(name):
    if name != "through builtins":
        execute(VALID[name])
    assert check(Source(text=VALID[name]), "run").fault is None


@pytest.mark.parametrize("text", FAILING.values(), ids=FAILING)
def test_what_is_certain_to_fail_is_rejected(text):
    with pytest.raises(NameError):
        execute(text)
    assert check(Source(text=text), "run").fault.feedback.endswith("`a` is not defined")


def test_a_helper_with_a_syntax_error_is_a_fault_only_if_it_is_surely_imported():
    broken = {"helper": "def ("}
    optional = "try:\n import helper\nexcept Exception:\n pass"
    assert check(Source(text=optional, helpers=broken), "run").fault is None
    fault = check(Source(text="import helper", helpers=broken), "run").fault
    assert fault.feedback.startswith("helper.py, line 1")
