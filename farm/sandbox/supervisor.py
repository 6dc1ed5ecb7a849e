"""A confined process's parent, outside its reach. It enforces the limits and ends the whole tree.

Each byte from the judge is a command, answered with a `Status`. When the judge's socket closes,
for whatever reason, everything dies.
"""

import contextlib
import os
import pickle
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil

from farm.host.linux import pidfd_open
from farm.sandbox import confinement
from farm.sandbox.core_meter import CoreMeter, Usage
from farm.sandbox.descendants import Descendants
from farm.sandbox.spec import SandboxSpec
from farm.schema.config import Limits
from farm.schema.errors import ErrorClass

FREEZE, THAW, REPORT = b"f", b"t", b"r"
PACKET_BYTES = 2**16
POLL_S = 0.2
TAIL_BYTES = 16_000
# By Linux when memory runs out, or by an operator. The supervisor's own kills have a cause.
KILLED: tuple[ErrorClass, str] = ("crash", "was killed from outside")


@dataclass(frozen=True)
class Status:
    usage: Usage
    ending: tuple[ErrorClass, str] | None
    over_limit: bool
    output: str  # The end of it, on REPORT.
    processes: list[int]


def keep(
    judge: socket.socket, hidden: list[Path], lacks: list[str], serve: Callable[[list[int]], None]
) -> None:
    request, descriptors, _, _ = socket.recv_fds(judge, PACKET_BYTES, 2)
    spec: SandboxSpec = pickle.loads(request)
    confinement.adopt_orphans()
    if "namespaces" not in lacks:
        confinement.enter_namespaces()
    output, sink = os.pipe()
    descendants = Descendants()
    if (child := os.fork()) == 0:
        judge.close()
        os.close(output)
        _become(spec, hidden, lacks, sink, descriptors, serve)
    for descriptor in descriptors:  # The sink stays open, so that `output` is never at its end.
        os.close(descriptor)
    tree = Tree(child, descendants, spec.limits, output)
    try:
        _attend(judge, tree)
    finally:
        tree.kill()


def _become(
    spec: SandboxSpec,
    hidden: list[Path],
    lacks: list[str],
    sink: int,
    descriptors: list[int],
    serve: Callable[[list[int]], None],
) -> NoReturn:
    try:
        # A program gets the channel as its standard input.
        os.dup2(descriptors[0] if spec.command else os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(sink, 1)
        os.dup2(sink, 2)
        spec.enter(hidden, lacks)
        if spec.command:
            os.execvp(spec.command[0], spec.command)
        serve(descriptors)
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
    os._exit(1)


def _attend(judge: socket.socket, tree: "Tree") -> None:
    while True:
        sources = [judge.fileno(), *([] if tree.ending else [tree.output, tree.exited])]
        ready, _, _ = select.select(sources, [], [], None if tree.frozen else POLL_S)
        tree.inspect()
        command = b""
        if judge.fileno() in ready:
            command = judge.recv(1)
            if not command:
                return
            if command != REPORT:
                tree.set_frozen(command == FREEZE)
            tail = tree.tail.decode(errors="replace") if command == REPORT else ""
            processes = [member.pid for member in tree.members[: tree.limits.processes]]
            status = Status(tree.meter.usage, tree.ending, tree.over_limit, tail, processes)
            judge.send(pickle.dumps(status))
        if command != THAW:  # No call should wait for the counting.
            tree.count()


class Tree:
    """The confined process and all that it has started."""

    def __init__(self, child: int, descendants: Descendants, limits: Limits, output: int) -> None:
        self.child, self.limits, self.output = child, limits, output
        self._descendants = descendants
        os.set_blocking(output, False)
        self.exited = pidfd_open(child)
        self.members = [psutil.Process(child)]
        self.ending: tuple[ErrorClass, str] | None = None
        self.over_limit = False
        self.frozen = False
        self.tail = b""
        self.meter = CoreMeter()
        self._printed = 0
        self._counted_at = time.monotonic()

    def inspect(self) -> None:
        if self.ending:
            return
        exited = os.waitid(os.P_PID, self.child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        self._read_output()
        if not self.frozen:
            self.meter.read(member.pid for member in self.members)
        if exited:
            self._end(_describe(exited))
        elif self._printed > (limit := self.limits.output_mib) * 2**20:
            self._end(("crash", f"printed more than the limit of {limit:g} MiB"), over_limit=True)

    def count(self) -> None:
        """Its processes and their memory, every so often."""
        if self.ending or time.monotonic() - self._counted_at < POLL_S:
            return
        self._counted_at = time.monotonic()
        self.members = self._descendants.find()
        if self.frozen:
            self._signal(signal.SIGSTOP)
        if ending := self._broken_limit():
            self._end(ending, over_limit=True)

    def set_frozen(self, frozen: bool) -> None:
        """Between calls it is stopped, so that it can neither work nor slow its rivals."""
        self.frozen = frozen
        self._signal(signal.SIGSTOP if frozen else signal.SIGCONT)

    def kill(self) -> None:
        while members := self._descendants.find():
            self.members = members
            self._signal(signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.wait()

    def _end(self, ending: tuple[ErrorClass, str], *, over_limit: bool = False) -> None:
        self.ending, self.over_limit = ending, over_limit
        self.kill()

    def _signal(self, number: int) -> None:
        for member in self.members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    def _read_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self.output, 2**20)
            self._printed += len(data)
            self.tail = (self.tail + data)[-TAIL_BYTES:]

    def _broken_limit(self) -> tuple[ErrorClass, str] | None:
        if len(self.members) > self.limits.processes:
            return "crash", f"started more than the limit of {self.limits.processes} processes"
        # The first measure is quick, but counts a page again for each fork that shares it.
        limit = self.limits.memory_gib
        if self._gib(lambda p: p.memory_info().rss) > limit < self._gib(_proportional_bytes):
            return "memory", f"used more than the limit of {limit:.3g} GiB of memory"
        return None

    def _gib(self, measure: Callable[[psutil.Process], int]) -> float:
        used = 0
        for member in self.members:
            with contextlib.suppress(psutil.NoSuchProcess):
                used += measure(member)
        return used / 2**30


def _proportional_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_full_info().pss
    except psutil.AccessDenied:  # It has made itself unreadable.
        return process.memory_info().rss


def _describe(exited: os.waitid_result) -> tuple[ErrorClass, str]:
    if exited.si_code == os.CLD_EXITED:
        return "crash", f"ended its process with exit status {exited.si_status}"
    if exited.si_status == signal.SIGKILL:
        return KILLED
    return (
        "crash",
        f"was killed by signal {exited.si_status} ({signal.strsignal(exited.si_status)})",
    )
