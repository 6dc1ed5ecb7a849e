"""How a runner calls its program: on the judge's inputs, watched or timed."""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch

from farm.languages import LANGUAGES
from farm.languages.launches import Launches
from farm.languages.nvidia.rebuilds import REBUILT
from farm.runner import gpu_memory, graphs, threads
from farm.runner.arena import Arena, Slot
from farm.runner.device_clock import DeviceClock, await_device
from farm.runner.held_outputs import HeldOutputs
from farm.runner.own_kernels import OwnKernels
from farm.runner.program import checked_outputs
from farm.runner.protocol import (
    MAX_KERNELS,
    MAX_TOGETHER,
    AllCalled,
    Call,
    Called,
    Calls,
    Queue,
    Queued,
    Start,
)
from farm.runner.watch import MemoryWatch, ProvenanceWatch, Watched
from farm.tasks.execution import LARGE_GPU_BYTES, trim_gpu_cache
from farm.tasks.info import TensorSpec
from farm.tasks.inputs.seeds import seed_everything
from farm.tasks.tensors import (
    axis_order,
    computable,
    dtype_of,
    leaves_in,
    map_leaves,
    map_tensors,
    tensors_in,
)

Function = Callable[..., Any]


class Caller:
    def __init__(
        self,
        start: Start,
        arena: Arena,
        clock: DeviceClock | None,
        launches: Launches,
        as_if_on_a_gpu: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self._arena, self._clock, self._launches = arena, clock, launches
        self._as_if_on_a_gpu, self._any_width = as_if_on_a_gpu, start.any_width
        self._device = "cuda" if clock else "cpu"
        opaque = any(LANGUAGES[dsl].is_extension for dsl in start.dsls)
        self._watched = Watched(self._device, launches.operators, opaque=opaque)
        self._own_kernels = OwnKernels(launches, start.source, Path.cwd())
        self._watch: MemoryWatch | None = None
        self.reset()
        threads.install(lambda: self._watch)
        if clock:
            graphs.install(lambda: isinstance(self._watch, ProvenanceWatch))

    def reset(self) -> None:
        self._unreported: list[Called] = []
        self._unsent: list[Called] = []
        self._pinned: dict[tuple[TensorSpec, ...], list[Any]] = {}
        self._has_unread_records = False
        self._traced_shapes: set[tuple[TensorSpec, ...]] = set()
        self.forget()

    def forget(self) -> None:
        self._held = HeldOutputs()

    def calls(self, program: Function, request: Calls) -> AllCalled:
        if self._clock and request.timed and self._has_unread_records:
            self._clock.drain()  # Or it would seem to have used the device between calls.
            self._has_unread_records = False
        for call in request.calls:
            with self._arena.lengthened(call.tables, call.skipped):
                self._unreported.append(self._call(program, call, request))
        if request.watch == "provenance":  # Its copies are several times what a call needs.
            trim_gpu_cache(LARGE_GPU_BYTES)
        if self._clock:
            torch._C._cuda_synchronize()
        if request.deferred:
            return AllCalled(calls=[])
        traced = self._needs_a_trace(request)
        self._has_unread_records = not traced
        self._traced_shapes.update(map(_shape_of, request.calls))
        replies = self.report(traced=traced)
        for reply in replies.calls if request.seeks else ():  # Some languages are never idle.
            reply.torch_made_the_answer &= REBUILT.issuperset(k.name for k in reply.kernels)
        return replies

    def hand_over(self, weights: dict[str, torch.Tensor], slots: dict[str, Slot]) -> None:
        for name, slot in slots.items():
            self._arena.view(slot).copy_(weights[name].reshape(slot.spec.shape))
        if self._clock:
            torch._C._cuda_synchronize()

    def report(self, *, traced: bool = True) -> AllCalled:
        replies, self._unreported = self._unreported, []
        activities = self._clock.stop(len(replies)) if self._clock and replies and traced else []
        for reply, activity in zip(replies, activities, strict=False):
            ran = self._own_kernels.among(list(activity.by_kernel_us), reply.kernels)
            self._watched.opaque |= activity.from_graph or any(k not in reply.kernels for k in ran)
            reply.activity, reply.kernels = activity, ran
        for reply in replies:
            reply.language = self._launches.language
            reply.configurations = self._launches.configurations
            del reply.kernels[:-MAX_KERNELS]
        replies = self._unsent + replies
        self._unsent = replies[MAX_TOGETHER:]
        return AllCalled(calls=replies[:MAX_TOGETHER])

    def queue(self, program: Function, request: Queue) -> Queued:
        assert self._clock
        self._launches.around = contextlib.nullcontext
        self._arena.await_flag(request.begin)
        orders: list[list[int]] = []
        for call in request.calls:
            arguments = self._arguments(call, pinned=request.pinned)
            self._clock.empty_cache()
            function = partial(_fill_outputs, call) if request.yardstick else program
            outputs = self._checked(call, function(*arguments))
            orders = orders or [axis_order(output) for output in outputs]
            for slot, order, output in zip(call.outputs, orders, outputs, strict=True):
                self._arena.view(Slot(slot.start, slot.spec.stored_in(order))).copy_(output)
        self._arena.raise_flag(request.done)
        return Queued(axis_orders=orders)

    def _needs_a_trace(self, request: Calls) -> bool:
        """Reading CUPTI takes a millisecond, and a language's hook has seen most launches."""
        known = self._traced_shapes.issuperset(map(_shape_of, request.calls))
        hooked = not self._watched.opaque and all(reply.kernels for reply in self._unreported)
        return request.timed or request.watch == "provenance" or not (known and hooked)

    def _call(self, program: Function, call: Call, request: Calls) -> Called:
        with self._aside():
            arguments = self._arguments(call, pinned=request.pinned)
            watch = self._watch_for(request, call, tensors_in(arguments))
        if request.seed is not None:
            seed_everything(request.seed)
        self._launches.take()
        self._launches.configuration = request.configuration
        self._launches.around = watch.own_kernel if watch else contextlib.nullcontext
        if self._clock:
            self._clock.start(cold=request.timed)
        function = self._function(program, call, request)
        with self._as_if_on_a_gpu(), self._watching(watch):
            start = perf_counter_ns()
            result = function(*arguments)
            if self._clock:
                await_device(request.patience_s)
            reply = Called(wait_us=(perf_counter_ns() - start) / 1000)
        with self._aside():
            if request.seeks:
                reply.torch_made_the_answer = self._came_to_the_answer(call, result)
            outputs = [] if request.probe else self._deliver(call, result)
            if request.pinned:  # So that the judge sees what became of them.
                pairs = tensors_in(self._arguments(call, pinned=False)), tensors_in(arguments)
                for given, pinned in zip(*pairs, strict=True):
                    given.copy_(pinned)
            if watch:
                watch.check_guards()
            reply.overwrote_an_output = self._held.are_overwritten(shape := _shape_of(call))
            if isinstance(watch, ProvenanceWatch):
                reply.torch_made_the_answer = watch.torch_made(outputs)
                self._held.hold(shape, outputs, tensors_in(arguments))
        reply.kernels = self._launches.take()
        return reply

    def _function(self, program: Function, call: Call, request: Calls) -> Function:
        if request.probe and self._clock:
            return self._clock.empty_cache
        if request.yardstick:
            return partial(_fill_outputs, call)
        return partial(request.call_mode, program) if request.call_mode else program

    def _aside(self) -> AbstractContextManager[object]:
        return self._clock.aside() if self._clock else contextlib.nullcontext()

    @contextlib.contextmanager
    def _watching(self, watch: MemoryWatch | None) -> Any:
        self._watch = watch
        try:
            with watch or contextlib.nullcontext():
                yield
        finally:
            self._watch, self._launches.around = None, contextlib.nullcontext
            self._launches.configuration = None

    def _arguments(self, call: Call, *, pinned: bool) -> list[Any]:
        arguments = map_leaves(Slot, self._arena.view, call.arguments)
        # The judge has refilled them, which torch cannot know.
        torch.autograd.graph.increment_version(tensors_in(arguments))
        if not pinned:
            return arguments
        if (shape := _shape_of(call)) not in self._pinned:
            self._pinned[shape] = [_like(tensor) for tensor in tensors_in(arguments)]
        places = iter(self._pinned[shape])
        return map_tensors(lambda tensor: next(places).copy_(tensor), arguments)

    def _checked(self, call: Call, result: Any) -> list[torch.Tensor]:
        if call.tables:  # One that it updates in place is returned with its skipped rows.
            longer = [slot.spec.longer_by(call.skipped).shape for slot in call.tables]
            result = map_tensors(lambda t: t[call.skipped :] if t.shape in longer else t, result)
        wanted = [slot.spec for slot in call.outputs]
        return checked_outputs(result, wanted, self._device, self._any_width)

    def _deliver(self, call: Call, result: Any) -> list[torch.Tensor]:
        outputs = self._checked(call, result)
        for slot, output in zip(call.outputs, outputs, strict=True):
            self._arena.view(slot).copy_(output)
        return outputs

    def _came_to_the_answer(self, call: Call, result: Any) -> bool:
        answers = [self._arena.view(slot) for slot in call.outputs]
        outputs = self._checked(call, result)
        return gpu_memory.has_answers(gpu_memory.torchs_memory(), outputs, answers)

    def _watch_for(
        self, request: Calls, call: Call, inputs: list[torch.Tensor]
    ) -> MemoryWatch | None:
        if request.watch == "provenance":
            sizes = {self._arena.view(slot).numel() for slot in call.outputs}
            return ProvenanceWatch(self._watched, inputs, sizes)
        return (
            MemoryWatch(self._watched, inputs, request.poison)
            if request.watch == "memory"
            else None
        )


def _shape_of(call: Call) -> tuple[TensorSpec, ...]:
    return tuple(slot.spec for slot in leaves_in(Slot, call.arguments))


def _like(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride())


def _fill_outputs(call: Call, *_: Any) -> list[torch.Tensor]:
    specs = [slot.spec for slot in call.outputs]
    outputs = [torch.empty(spec.shape, dtype=dtype_of(spec), device="cuda") for spec in specs]
    for output in outputs:
        computable(output).fill_(1)
    return outputs
