import subprocess
import sys
from contextlib import contextmanager

import psutil

from farm.sandbox import descendants
from farm.sandbox.descendants import Descendants

FORKS_WHEN_TOLD = """
import os
input()
if not os.fork():
    print(os.getpid(), flush=True)
    os.read(0, 1)
else:
    os.wait()
"""


@contextmanager
def child():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKS_WHEN_TOLD], **pipes) as process:
        yield process


def grandchild_by(process):
    print(file=process.stdin, flush=True)
    return int(process.stdout.readline())


def pids(tree):
    return {process.pid for process in tree.find()}


def test_it_follows_forks_and_exits():
    tree = Descendants()
    with child() as process:
        assert pids(tree) == {process.pid}
        family = {process.pid, grandchild_by(process)}
        assert pids(tree) == family
    assert pids(tree) == set()


def test_a_strangers_child_is_read_only_once(monkeypatch):
    with child() as stranger:
        tree = Descendants()
        other = grandchild_by(stranger)
        read, ppid = [], psutil.Process.ppid
        monkeypatch.setattr(psutil.Process, "ppid", lambda p: read.append(p.pid) or ppid(p))
        assert pids(tree) == pids(tree) == set()
    assert read.count(other) == 1
    assert stranger.pid not in read


def test_a_child_that_has_a_dead_strangers_id_is_found(monkeypatch):
    with child() as process:
        with monkeypatch.context() as patch:
            earlier = descendants._listing()
            earlier[process.pid] -= 1
            patch.setattr(descendants, "_listing", lambda: earlier)
            tree = Descendants()
        family = {process.pid, grandchild_by(process)}
        assert pids(tree) == family
