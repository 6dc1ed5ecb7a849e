"""The judge's handle on a confined process."""

import pickle
import select
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from farm.sandbox import supervisor
from farm.sandbox.allowance import ALLOWANCE_S, PAUSE, RESUME
from farm.sandbox.channel import MAX_REPLY_BYTES, R, parse_reply
from farm.sandbox.device_context import DeviceContext
from farm.sandbox.spec import SandboxSpec
from farm.schema.errors import (
    Failure,
    Halt,
    Lost,
    OutOfTime,
    over_limit,
    rejection,
    reported,
    shorten,
)

SUPERVISOR_TIMEOUT_S = 300  # Covers a zygote that is still importing on a busy machine.
FARM_WORK_S = 300


@dataclass
class Budget:
    """A candidate's own time: that of its requests, less any wait for a core and any pause."""

    seconds: float
    spent: float = 0.0
    allowance: float = ALLOWANCE_S  # What is left for pauses. Past it, they are charged too.

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def charge(self, seconds: float, *, paused: bool) -> None:
        excused = min(seconds, self.allowance) if paused else 0.0
        self.allowance -= excused
        self.spent += seconds - excused


@dataclass(frozen=True)
class Meanwhile:
    """What the judge does once a reply is in, or once it has waited so long for one."""

    patience_s: float
    act: Callable[[], None]


class Confined:
    def __init__(
        self, device_context: DeviceContext, spec: SandboxSpec, arena: int | None = None
    ) -> None:
        self._supervisor = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._supervisor.settimeout(SUPERVISOR_TIMEOUT_S)
        self._supervisor.connect(str(device_context.zygote_socket))
        self._wire, far_end = socket.socketpair()
        self._wire.setblocking(False)
        with far_end:
            descriptors = [far_end.fileno(), *([] if arena is None else [arena])]
            socket.send_fds(self._supervisor, [pickle.dumps(spec)], descriptors)
        self.round_trip_s = 0.0  # Of the last request, by this process's clock.
        self._paused = False
        self._command(supervisor.REPORT)  # Waits for the zygote.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(
        self,
        request: object,
        schema: type[R],
        budget: Budget,
        meanwhile: Meanwhile | None = None,
    ) -> R:
        """Raises Halt if the process fails, dies, breaks a limit or outruns the budget."""
        line = self._exchange(pickle.dumps(request), budget, meanwhile)
        if line is None:
            raise self._death()
        return parse_reply(line, schema)

    def ask_trusted(self, request: object, schema: type[R]) -> R:
        """For work in which no candidate has a part, so that a failure is the farm's."""
        try:
            return self.ask(request, schema, Budget(FARM_WORK_S))
        except Halt as halt:
            raise RuntimeError(
                f"{type(request).__name__} failed: {halt.failure.feedback}"
            ) from None

    def wait(self, budget: Budget) -> None:
        """Let a program that takes no requests run to its end."""
        self._exchange(b"", budget, None)

    def processes(self) -> list[int]:
        return self._command(supervisor.REPORT).processes

    def output(self) -> str:
        return self._command(supervisor.REPORT).output

    def close(self) -> None:
        """Returns once every process is gone."""
        with self._supervisor, self._wire:
            if self._supervisor.fileno() >= 0:
                self._supervisor.shutdown(socket.SHUT_WR)
                self._supervisor.recv(supervisor.PACKET_BYTES)

    def _command(self, command: bytes) -> supervisor.Status:
        self._supervisor.send(command)
        return pickle.loads(self._supervisor.recv(supervisor.PACKET_BYTES))

    def _exchange(
        self, request: bytes, budget: Budget, meanwhile: Meanwhile | None
    ) -> bytes | None:
        before = self._command(supervisor.THAW).usage
        start = charged_at = time.monotonic()

        def charge(command: bytes) -> None:
            nonlocal before, charged_at
            usage, now = self._command(command).usage, time.monotonic()
            budget.charge(usage.own_s(before, now - charged_at), paused=self._paused)
            before, charged_at = usage, now

        def time_left() -> float:
            return budget.left + budget.allowance * self._paused + charged_at - time.monotonic()

        def await_wire(*, writing: bool) -> None:
            wanted = ([], [self._wire]) if writing else ([self._wire], [])
            while True:
                if time_left() < 0:
                    charge(supervisor.REPORT)
                    if time_left() <= 0:
                        late = f"ran past its budget of {budget.seconds:g} s"
                        raise OutOfTime(Failure("rejected", late, "timeout"))
                if any(select.select(*wanted, [], max(0.05, time_left()))):
                    return

        unsent, received = memoryview(request), b""
        try:
            while unsent:
                await_wire(writing=True)
                unsent = unsent[self._wire.send(unsent) :]
            if meanwhile:
                select.select([self._wire], [], [], meanwhile.patience_s)
                meanwhile.act()
            while b"\n" not in received:
                await_wire(writing=False)
                if not (data := self._wire.recv(MAX_REPLY_BYTES)):
                    return None
                if PAUSE in data or RESUME in data:
                    charge(supervisor.REPORT)
                    self._paused = data.rfind(PAUSE) > data.rfind(RESUME)
                received += data.translate(None, PAUSE + RESUME)
                if len(received) > MAX_REPLY_BYTES:
                    raise rejection("crash", "its process sent the judge more than 1 MiB")
        except ConnectionError:
            return None
        finally:
            self.round_trip_s = time.monotonic() - start
            charge(supervisor.FREEZE)
        return received

    def _death(self) -> Halt:
        # The wire closes a moment before the process can be waited for.
        deadline = time.monotonic() + 5
        while not self._command(supervisor.THAW).ending and time.monotonic() < deadline:
            time.sleep(0.01)
        status = self._command(supervisor.REPORT)
        if status.ending == supervisor.KILLED:
            raise Lost(f"its process {supervisor.KILLED[1]}")
        error_class, cause = status.ending or ("crash", "closed its channel to the judge")
        last_words = f". Its output ends:\n{status.output[-1200:]}" if status.output.strip() else ""
        fault = over_limit if status.over_limit else reported
        return fault(error_class, shorten(cause + last_words))
