"""One program in its runner, as the judge drives it: candidate, champion or baseline."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from farm.dsl import Mode
from farm.errors import incomplete, rejection
from farm.job import Job, Role
from farm.levels.runners import runner_for
from farm.sandbox.arena import GUARD, Arena, Slot, lay_out, size_for
from farm.sandbox.channel import Done
from farm.sandbox.confined import Budget
from farm.sandbox.messages import (
    Build,
    Built,
    Call,
    Called,
    Compiled,
    Import,
    SetParameters,
    Supported,
    Supports,
    Watch,
)
from farm.tasks.facts import Case, Initial
from farm.tasks.parameters import pair
from farm.tasks.tensors import map_tensors, same_bits, tensors_in


@dataclass(frozen=True)
class Answer:
    reply: Called
    outputs: list[torch.Tensor]  # In the arena, so valid until the next call.
    round_trip_us: float  # By the judge's clock.


class Side:
    def __init__(self, job: Job, role: Role, resources: ExitStack) -> None:
        self._job = job
        size = max(size_for(lay_out(case.inputs + case.outputs)) for case in job.facts.cases)
        self._arena = Arena(job.device, size)
        resources.callback(self._arena.close)
        interpreted = job.device == "cpu" and job.dsl_of(role) == "triton"
        mode: Mode = "interpret" if interpreted else job.device
        self.runner = resources.enter_context(
            runner_for(job, role, mode, self._arena.descriptor, size)
        )
        self._guarded: list[Slot] = []

    def build(self, seed: int, reference: list[Initial], budget: Budget) -> dict[str, str]:
        """Returns the program's name for each of the reference's parameters that it has."""
        imported = self.runner.ask(Import(self._job.task.entry_point), Compiled, budget)
        if imported.deferred:
            raise incomplete(f"importing it needs a GPU:\n{imported.deferred}")
        built = self.runner.ask(Build(self._job.facts.init_arguments, seed), Built, budget)
        return pair(reference, built.parameters)

    def set_parameters(self, names: dict[str, str], values: dict[str, Any], budget: Budget) -> None:
        renamed = {theirs: values[ours].detach().cpu() for ours, theirs in names.items()}
        self.runner.ask(SetParameters(renamed), Done, budget)

    def supports(self, case: Case, budget: Budget) -> bool:
        return self.runner.ask(Supports(case.arguments), Supported, budget).supported

    def call(
        self, case: Case, arguments: list[Any], budget: Budget, watch: Watch = "nothing"
    ) -> Answer:
        """`arguments` stay private: the runner gets copies."""
        slots = lay_out(case.inputs + case.outputs)
        inputs, outputs = slots[: len(case.inputs)], slots[len(case.inputs) :]
        guards = self._arena.guards(slots)
        if slots != self._guarded:
            self._guarded = slots
            for guard in guards:
                guard.fill_(GUARD)
        private = tensors_in(arguments)
        for slot, tensor in zip(inputs, private, strict=True):
            self._arena.view(slot).copy_(tensor)
        if self._job.device == "cuda":
            torch.cuda.synchronize()

        in_order = iter(inputs)
        request = Call(map_tensors(lambda _: next(in_order), arguments), outputs, watch)
        reply = self.runner.ask(request, Called, budget)
        self._job.site.note_progress()

        if (torch.cat(guards) != GUARD).any():
            raise rejection("memory", "wrote outside the bounds of an input")
        for number, (slot, tensor) in enumerate(zip(inputs, private, strict=True)):
            if not self._job.facts.mutates_inputs and not same_bits(self._arena.view(slot), tensor):
                raise rejection(
                    "mutation", f"changed input {number} ({slot.spec}); write to a new tensor"
                )
        views = [self._arena.view(slot) for slot in outputs]
        return Answer(reply, views, self.runner.round_trip_s * 1e6)
