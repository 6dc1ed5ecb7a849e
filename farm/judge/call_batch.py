"""Many calls at one shape, each on inputs of its own, and the judge's clock for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from farm.runner.arena import GUARD, Arena, Slot, lay_out, size_for
from farm.runner.protocol import Call, Queue
from farm.schema.errors import rejection
from farm.tasks.info import Case, TensorSpec
from farm.tasks.tensors import map_leaves, map_tensors, storage_slice, tensors_in

MAX_CALLS = 48
MAX_BYTES = 2**29
_HEAD_START_CYCLES = 10**6  # So that the device never waits for the judge's host code.
_FLAG = TensorSpec((1,), (1,), "int32", 4)


class BatchTime(NamedTuple):
    """By the judge's clock, for each call of a batch."""

    total_us: float
    handover_us: float  # The part of it in which the inputs were copied to the runner.


def most_calls(case: Case) -> int:
    one = lay_out(case.inputs + case.outputs)[-1].end
    return max(1, min(MAX_CALLS, MAX_BYTES // one))


def arena_bytes(case: Case) -> int:
    return size_for(_slots(case, most_calls(case)))


def _slots(case: Case, calls: int) -> list[Slot]:
    return lay_out([*case.inputs * calls, _FLAG, _FLAG, *case.outputs * calls])


class CallBatch:
    """Its inputs and outputs each have one private buffer, so that one copy hands them over."""

    def __init__(self, case: Case, calls: int, draw: Callable[[], list[Any]]) -> None:
        slots = _slots(case, calls)
        begin, done, *rest = slots[len(case.inputs) * calls :]
        self._split, self._end = begin.start, slots[-1].end
        self._inputs = torch.full((self._split,), GUARD, dtype=torch.uint8, device="cuda")
        self._outputs = torch.empty(self._end - self._split, dtype=torch.uint8, device="cuda")
        events = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        self._start, self._handed_over, self._stop = events
        self._aside = torch.cuda.Stream(priority=-1)
        self.queue = Queue([], begin, done)
        inputs, outputs = iter(slots), iter(rest)
        for _ in range(calls):
            arguments = draw()
            places = map_tensors(lambda _: next(inputs), arguments)
            call = Call(places, [next(outputs) for _ in case.outputs])
            views = tensors_in(self.arguments(call))
            for view, tensor in zip(views, tensors_in(arguments), strict=True):
                view.copy_(tensor)
            self.queue.calls.append(call)

    def prepare(self, arena: Arena) -> None:
        for flag in (self.queue.begin, self.queue.done):
            arena.view(flag).zero_()
        torch.cuda.synchronize()

    def release(self, arena: Arena) -> None:
        """Timed from before the inputs are there, until the outputs are out of the runner's reach.

        It is all queued on the device, as the host's clock is a hundred microseconds out.
        """
        torch.cuda._sleep(_HEAD_START_CYCLES)
        self._start.record()
        arena.span(0, self._split).copy_(self._inputs)
        self._handed_over.record()
        arena.raise_flag(self.queue.begin)
        arena.await_flag(self.queue.done)
        self._outputs.copy_(arena.span(self._split, self._end))
        self._stop.record()

    def settle(self, arena: Arena) -> None:
        """A runner that never says that it is done would hold the judge's stream for ever."""
        with torch.cuda.stream(self._aside):
            arena.raise_flag(self.queue.done)
        torch.cuda.synchronize()

    def reading(self) -> BatchTime:
        times_ms = map(self._start.elapsed_time, (self._stop, self._handed_over))
        return BatchTime(*(ms * 1000 / len(self.queue.calls) for ms in times_ms))

    def arguments(self, call: Call) -> list[Any]:
        def private(slot: Slot) -> torch.Tensor:
            return storage_slice(self._inputs, slot.start, slot.spec)

        return map_leaves(Slot, private, call.arguments)

    def lay_out_outputs(self, axis_orders: list[list[int]]) -> None:
        """As the runner says that it has stored them."""
        specs = [slot.spec for slot in self.queue.calls[0].outputs]
        if list(map(sorted, axis_orders)) != [list(range(len(spec.shape))) for spec in specs]:
            raise rejection("timing_fraud", "it did not hand over the outputs of its queued calls")
        self._layouts = list(map(TensorSpec.stored_in, specs, axis_orders))

    def outputs(self, call: Call) -> list[torch.Tensor]:
        places = zip(call.outputs, self._layouts, strict=True)
        return [storage_slice(self._outputs, s.start - self._split, spec) for s, spec in places]
