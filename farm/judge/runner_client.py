"""One program in its runner, as the judge drives it: candidate, champion or baseline."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from farm.host.hardware import held_bytes
from farm.judge.call_batch import CallBatch, arena_bytes
from farm.judge.job import Job, Role
from farm.judge.runners import runner_for
from farm.judge.standing_runner import StandingRunner
from farm.runner.arena import GUARD, Arena, Slot, lay_out, odd_pages, size_for
from farm.runner.protocol import (
    MAX_TOGETHER,
    AllCalled,
    Build,
    Built,
    Call,
    Called,
    Calls,
    Compiled,
    Fill,
    Finish,
    Forget,
    Import,
    Prepare,
    Queue,
    Queued,
    ReadWeights,
    Report,
    Supported,
    Supports,
    Watch,
)
from farm.sandbox.channel import Done
from farm.sandbox.confined import Budget, Meanwhile
from farm.schema.errors import ErrorClass, Halt, incomplete, over_limit, rejection
from farm.tasks.info import Case, Lookup
from farm.tasks.sizes.space import MOST_BYTES
from farm.tasks.tensors import Flags, bits_differ, leaves_in, map_tensors, tensors_in

WEIGH_EVERY_S = 0.5
YARDSTICK_CALLS = 3
Suspicion = tuple[tuple[ErrorClass, str], torch.Tensor]  # A fault, and whether it was made.


@dataclass(frozen=True)
class Answer:
    reply: Called
    outputs: list[torch.Tensor]  # In the arena, so valid until the next call.


@dataclass(frozen=True)
class Claim:
    reply: Called
    round_trip_us: float  # By the judge's clock.


class RunnerClient:
    def __init__(
        self, job: Job, role: Role, resources: ExitStack, standing: StandingRunner | None
    ) -> None:
        self._job, self._role = job, role
        size = max(size_for(lay_out(case.inputs + case.outputs)) for case in job.task_info.cases)
        if job.device == "cuda" and job.options.last_level >= "L3":
            size = max(
                size, *(arena_bytes(case) for case in job.task_info.cases if case.shape.timed)
            )
        if updates := job.task_info.updates:
            size = max(size, size_for(lay_out(updates.values())))
        if role == "candidate" and not job.task_info.imported:  # For L2's further sizes.
            size = odd_pages(max(size, MOST_BYTES[job.device] + 2**20))
        if standing and role == "baseline" and standing.suits(job, size):
            self._arena, self.runner = resources.enter_context(standing.lent(job))
            self._import = Import(job.task.entry_point, job.id)
        else:
            self._arena = resources.enter_context(closing(Arena(job.device, size)))
            mode = job.mode_of(role)
            self.runner = resources.enter_context(runner_for(job, role, mode, self._arena))
            self._import = Import(job.task.entry_point)
        self._guarded: list[Slot] = []
        self._unweighed_s = math.inf
        self._has_records = False  # In its clock, of calls that were queued.
        # It may capture anew for each address, so its timed calls get their inputs at one.
        self.replays_graphs = False
        self.patience_s: float | None = None  # For the GPU, once a call's host code has returned.
        self._round_trips_us: list[float] = []  # Of the timed calls that it has not reported.

    def build(self, seed: int, budget: Budget) -> Built:
        imported = self.runner.ask(self._import, Compiled, budget)
        if imported.deferred:
            raise incomplete(f"importing it needs a GPU:\n{imported.deferred}")
        return self.runner.ask(Build(self._job.task_info.init_arguments, seed), Built, budget)

    def supports(self, case: Case, budget: Budget) -> bool:
        return self.runner.ask(Supports(case.arguments), Supported, budget).supported

    def has_room_for(self, case: Case) -> bool:
        return size_for(lay_out(case.inputs + case.outputs)) <= self._arena.size

    def read_weights(self, names: dict[str, str], budget: Budget) -> dict[str, torch.Tensor]:
        """Copies of those that a call updates, by the reference's names. It overwrites outputs."""
        slots = lay_out(self._job.task_info.updates[name] for name in names)
        self._guarded = []
        if self._job.device == "cuda":
            torch.cuda.synchronize()
        self.runner.ask(ReadWeights(dict(zip(names.values(), slots, strict=True))), Done, budget)
        return {name: self._arena.view(s).clone() for name, s in zip(names, slots, strict=True)}

    def call(
        self,
        case: Case,
        arguments: list[Any],
        budget: Budget,
        watch: Watch = "nothing",
        call_mode: Callable[..., Any] | None = None,
    ) -> Answer:
        with self.calling(case, arguments, budget, watch, call_mode) as answer:
            return answer

    @contextmanager
    def calling(
        self,
        case: Case,
        arguments: list[Any],
        budget: Budget,
        watch: Watch = "nothing",
        call_mode: Callable[..., Any] | None = None,
        *,
        timed: bool = True,
        far: tuple[Lookup, int] | None = None,
        configuration: int | None = None,
        seed: int | None = None,
    ) -> Iterator[Answer]:
        """Harm is found at the block's end, so that one turn on a GPU serves its checks too.

        With `far`, so many rows come before those of the tables, and the indices follow them.
        """
        if far:
            lookup, skipped = far
            tensors = tensors_in(arguments)
            for number, shift in lookup.shifts(case, skipped).items():
                index = tensors[number]
                tensors[number] = index.where(index < 0, index + shift)
            moved = iter(tensors)
            arguments = map_tensors(lambda _: next(moved), arguments)
        calls = self._stage(case, [arguments])
        if far:
            slots = leaves_in(Slot, calls[0].arguments)
            calls = [
                replace(calls[0], tables=tuple(slots[n] for n in lookup.tables), skipped=skipped)
            ]
        timed = timed and watch == "nothing"
        request = Calls(
            calls, watch, timed, call_mode=call_mode, configuration=configuration, seed=seed
        )
        [reply] = self._ask(replace(request, patience_s=self.patience_s), 1, budget)
        with self._inspecting(calls, [arguments]) as [outputs]:
            yield Answer(reply, outputs)

    def call_amid(
        self, fill: Fill, case: Case, arguments: list[Any], budget: Budget
    ) -> list[torch.Tensor]:
        """Its outputs with other bytes in the memory that it must not read. Nothing is checked."""
        calls = self._stage(case, [arguments], fill.guard)
        self._guarded = []
        self._ask(Calls(calls, "memory", timed=False, poison=fill.fresh), 1, budget)
        return [self._arena.view(slot) for slot in calls[0].outputs]

    def seek(
        self, case: Case, arguments: list[Any], answer: list[torch.Tensor], budget: Budget
    ) -> Called:
        """Its reply says whether the call leaves that answer anywhere in its GPU memory."""
        calls = self._stage(case, [arguments])
        for slot, output in zip(calls[0].outputs, answer, strict=True):
            self._arena.view(slot).copy_(output)
        torch.cuda.synchronize()
        return self._ask(Calls(calls, seeks=True), 1, budget)[0]

    def time(self, case: Case, inputs: list[list[Any]], budget: Budget) -> list[list[torch.Tensor]]:
        """Each call's outputs, from one request. Reading their `claims` needs no device."""
        calls = self._stage(case, inputs)
        self._ask(Calls(calls, deferred=True, pinned=self.replays_graphs), 0, budget)
        self._round_trips_us += [self.runner.round_trip_s * 1e6 / len(inputs)] * len(inputs)
        with self._inspecting(calls, inputs) as outputs:
            return outputs

    def claims(self, budget: Budget) -> list[Claim]:
        round_trips_us, self._round_trips_us = self._round_trips_us, []
        replies: list[Called] = []
        while missing := len(round_trips_us) - len(replies):
            replies += self._ask(Report(), min(missing, MAX_TOGETHER), budget)
        return list(map(Claim, replies, round_trips_us))

    def prepare(self, case: Case, budget: Budget) -> None:
        self.runner.ask(Prepare(case.arguments), Done, budget)

    def probe_us(self, budget: Budget) -> float:
        """Its clock's reading of a kernel that takes the same time in every runner."""
        activity = self._ask(Calls([Call([], [])], probe=True), 1, budget)[0].activity
        return activity.device_us if activity else 0.0

    def yardstick(self, case: Case, budget: Budget) -> list[Claim]:
        """Its clock's readings of calls that only fill their outputs."""
        self._guarded, calls = [], [Call([], lay_out(case.outputs))] * YARDSTICK_CALLS
        return [
            Claim(reply, 0.0)
            for reply in self._ask(Calls(calls, yardstick=True), len(calls), budget)
        ]

    def queue(self, batch: CallBatch, queue: Queue, patience_s: float, budget: Budget) -> None:
        """Host code that waits for the device stalls, and goes on once the batch is released."""
        self._guarded, self._has_records = [], True
        batch.prepare(self._arena)
        try:
            release = Meanwhile(patience_s, lambda: batch.release(self._arena))
            batch.lay_out_outputs(self.runner.ask(queue, Queued, budget, release).axis_orders)
            self.runner.ask(Finish(), Done, budget)
        finally:
            batch.settle(self._arena)

    def forget_records(self, budget: Budget) -> None:
        if self._has_records:
            self.forget(budget)

    def forget(self, budget: Budget) -> None:
        self._has_records = False
        self.runner.ask(Forget(), Done, budget)

    def refuse_hoarding(self, every_s: float = WEIGH_EVERY_S / 2) -> None:
        """The runner caps torch's allocator, and a candidate can go round that.

        NVML waits for the driver's lock, so it is asked by how long the program has run, and
        early between turns on the device, so that it is seldom due while others wait.
        """
        if self._job.device == "cuda" and self._unweighed_s >= every_s:
            self._unweighed_s, limit = 0.0, self._job.limits.gpu_memory_gib
            held = (
                held_bytes(self._job.device_context.hardware, self.runner.processes())
                - self._arena.size
            )
            if held > limit * 2**30:
                raise over_limit(
                    "memory", f"used more than the limit of {limit:.3g} GiB on the GPU"
                )

    def _ask(self, request: Calls | Report, wanted: int, budget: Budget) -> list[Called]:
        self.forget_records(budget)
        try:
            replies = self.runner.ask(request, AllCalled, budget).calls
        except Halt as halt:
            if halt.failure.error_class == "timeout":
                self.runner.close()  # Or its kernel would run on into another's turn on the GPU.
            raise
        if len(replies) != wanted:
            raise rejection("crash", "its process answered other calls than the judge made")
        self.replays_graphs |= any(r.activity and r.activity.from_graph for r in replies)
        return replies

    def _stage(self, case: Case, inputs: list[list[Any]], fill: int = GUARD) -> list[Call]:
        """The `inputs` stay private: the runner gets copies."""
        slots = lay_out((case.inputs + case.outputs) * len(inputs))
        if slots != self._guarded or fill != GUARD:
            self._guarded = slots
            for guard in self._arena.guards(slots):
                guard.fill_(fill)
        free = iter(slots)

        def placed(tensor: torch.Tensor) -> Slot:
            self._arena.fill(slot := next(free), tensor)
            return slot

        calls = [
            Call(map_tensors(placed, arguments), [next(free) for _ in case.outputs])
            for arguments in inputs
        ]
        if self._job.device == "cuda":
            torch.cuda.synchronize()
        return calls

    @contextmanager
    def _inspecting(
        self, calls: list[Call], inputs: list[list[Any]]
    ) -> Iterator[list[list[torch.Tensor]]]:
        """Each call's outputs. It ends in a rejection if one has done harm."""
        self._job.device_context.note_progress()
        suspected = self._role != "baseline"
        self._unweighed_s += self.runner.round_trip_s
        if suspected:
            self.refuse_hoarding(WEIGH_EVERY_S)
        faults = Flags(list(self._suspicions(calls, inputs)) if suspected else [])
        yield [[self._arena.view(slot) for slot in call.outputs] for call in calls]
        if fault := faults.first_set():
            raise rejection(*fault)

    def _suspicions(self, calls: list[Call], inputs: list[list[Any]]) -> Iterator[Suspicion]:
        guards = torch.cat(self._arena.guards(self._guarded))
        yield ("memory", "wrote outside the bounds of an input"), (guards != GUARD).any()
        task_info = self._job.task_info
        for call, arguments in zip(calls, inputs, strict=True):
            given = leaves_in(Slot, call.arguments)
            for number, (slot, before) in enumerate(zip(given, tensors_in(arguments), strict=True)):
                after, name = self._arena.view(slot), f"input {number} ({slot.spec})"
                if slot.has_gaps:
                    words = f"wrote between the rows of {name}: use its strides"
                    yield ("memory", words), self._arena.gaps_changed(slot)
                if number in task_info.in_place:
                    output = self._arena.view(call.outputs[task_info.in_place[number]])
                    words = f"must update {name} in place, and return it"
                    yield ("mutation", words), bits_differ(after, output)
                elif not task_info.mutates_inputs:
                    words = f"changed {name}; write to a new tensor"
                    yield ("mutation", words), bits_differ(after, before)
