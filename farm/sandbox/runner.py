"""One candidate's process. It does as the judge asks, and nothing that it says is trusted."""

import contextlib
import gc
import importlib
import os
import tempfile
from contextlib import AbstractContextManager
from functools import partial
from time import perf_counter_ns
from typing import Any

import torch
from pydantic import BaseModel
from torch.utils import _pytree as pytree

from farm.dsl import EXTENSIONS, LANGUAGES, Launches, languages_for, triton
from farm.sandbox import inductor, overlay, stand_in
from farm.sandbox.analyst import Analyst
from farm.sandbox.arena import Arena, Slot
from farm.sandbox.blame import Blame
from farm.sandbox.channel import Done, answer_requests
from farm.sandbox.device_clock import DeviceClock
from farm.sandbox.messages import (
    MAX_KERNELS,
    MAX_TOGETHER,
    AllCalled,
    Analyse,
    Analysed,
    Build,
    Built,
    Call,
    Called,
    Calls,
    Compile,
    Compiled,
    Finish,
    Forget,
    Import,
    ImportLibraries,
    Prepare,
    Queue,
    Report,
    SetParameters,
    Start,
    Supported,
    Supports,
    Unload,
    Watch,
)
from farm.sandbox.program import Program, checked_outputs
from farm.sandbox.site import FEW_QUEUES
from farm.sandbox.watch import MemoryWatch, ProvenanceWatch, rehearse
from farm.tasks.execution import LARGE_GPU_BYTES, restore_torchs_defaults, trim_gpu_cache
from farm.tasks.parameters import initial_values
from farm.tasks.tensors import tensors_in

FIRST_BLOCK_BYTES = 2**28


def preload(*, gpu: bool) -> None:
    """In the zygote: whatever every runner would otherwise do for itself."""
    for module in ("torch._dynamo", "torch.nn.functional", *LANGUAGES):
        importlib.import_module(module)
    triton.preload(gpu=gpu)
    if gpu:  # Where every region's baseline is compiled.
        importlib.import_module(inductor.COMPILER)
    if torch.cuda.is_initialized():
        raise RuntimeError("the zygote has started CUDA, so no runner could use it")


def serve(descriptors: list[int]) -> None:
    tempfile.tempdir = None  # It remembers the zygote's.
    torch.set_grad_enabled(False)
    runner = Runner(descriptors[1:])
    answer_requests(descriptors[0], runner.handle)


class Runner:
    program: Program

    def __init__(self, arena_descriptor: list[int]) -> None:
        self._arena_descriptor = arena_descriptor
        self._analyst = Analyst()
        self._clock: DeviceClock | None = None
        self._untimed: list[Called] = []
        self._unsent: list[Called] = []

    def handle(self, request: object) -> BaseModel:
        match request:
            case Start():
                return self._start(request)
            case ImportLibraries():
                for name in request.names:
                    with contextlib.suppress(Exception):  # The candidate's own import reports it.
                        importlib.import_module(name)
                return Done()
            case Import():
                return self._import(request)
            case Unload():
                reply: BaseModel = self._unload()
            case Analyse():
                return self._analyse(request)
            case Compile():
                return self._compile(request)
            case Build():
                with self._blame.running():
                    with self._as_if_on_a_gpu():
                        self.program.build(request.init_arguments, request.seed, self._device)
                    reply = Built(parameters=initial_values(self.program.call))
            case SetParameters():
                with self._blame.running():
                    self.program.set_parameters(request.values)
                reply = Done()
            case Supports():
                arguments = stand_in.arguments(request.arguments, "meta")
                as_if = (
                    stand_in.PretendCuda("meta")
                    if self._device == "cuda"
                    else self._as_if_on_a_gpu()
                )
                with self._blame.running(), as_if:
                    reply = Supported(supported=self.program.supports(arguments))
            case Calls():
                with self._blame.running():
                    return self._calls(request)
            case Report():
                with self._blame.running():
                    return self._report()
            case Queue():
                with self._blame.running():
                    return self._queue(request)
            case Finish():
                with self._blame.running():
                    torch._C._cuda_synchronize()
                return Done()
            case Forget():
                reply = Done()
            case Prepare():
                with self._blame.running(), inductor.without_launches():
                    self.program.call(*stand_in.arguments(request.arguments, "cuda"))
                reply = Done()
        if self._clock:
            self._clock.drain()
        return reply

    def _start(self, start: Start) -> Done:
        self._terms, self._launches = start, Launches(start.rebuild)
        overlay.mount(start.source)
        without_values = start.mode in ("parse", "compile", "compile for analysis")
        self._device = "meta" if without_values else "cuda" if start.mode == "cuda" else "cpu"
        self._pretends = start.mode not in ("cuda", "cpu") and start.dsl != "cpp"
        os.environ.update(FEW_QUEUES)
        if start.arena_bytes:
            device = "cuda" if start.mode == "cuda" else "cpu"
            self._arena = Arena(device, start.arena_bytes, *self._arena_descriptor)  # type: ignore[arg-type]
        if start.mode == "cuda":
            # Allocating and loading kernels wait for the driver. In a call, so would every timing.
            torch.empty(FIRST_BLOCK_BYTES, dtype=torch.uint8, device="cuda")
            rehearse("cuda")
            self._clock = DeviceClock()
            total = torch.cuda.get_device_properties().total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, start.gpu_bytes / total))
        else:
            stand_in.hide_driver()
        languages = languages_for(start.dsl)
        self._blame = Blame(start.source, languages, without_gpu=self._pretends)
        for language in languages:
            language.install(start.mode, start.arch, self._launches)
        return Done()

    def _as_if_on_a_gpu(self) -> AbstractContextManager[Any]:
        return stand_in.PretendCuda(self._device) if self._pretends else contextlib.nullcontext()

    def _import(self, request: Import) -> Compiled:
        if self._pretends:
            stand_in.answer_for_device(self._terms.arch)
        with self._blame.importing() as attempt, self._as_if_on_a_gpu():
            self.program = Program(self._terms.source / request.folder, request.entry_point)
        return Compiled(deferred=attempt.deferred)

    def _unload(self) -> Done:
        self.program.unload()
        del self.program
        self._untimed, self._unsent = [], []
        torch.compiler.reset()
        restore_torchs_defaults()
        torch.set_grad_enabled(False)
        gc.collect()
        gc.freeze()  # Or each collection would walk all of vLLM's modules again.
        trim_gpu_cache()
        return Done()

    def _compile(self, request: Compile) -> Compiled:
        """Run the host code on stand-ins, and compile its launches without making them."""
        arguments = stand_in.arguments(request.arguments, self._device)
        with self._blame.compiling() as attempt, self._as_if_on_a_gpu():
            self.program.build(request.init_arguments, 0, self._device)
            if self.program.supports(arguments):
                self.program.call(*arguments)
        kernels = self._launches.take()[:MAX_KERNELS]
        autotuned = self._launches.autotuned
        return Compiled(kernels=kernels, autotuned=autotuned, deferred=attempt.deferred)

    def _analyse(self, request: Analyse) -> Analysed:
        deferred = self._compile(request).deferred
        reply = self._analyst.analyse(self._launches.caught, request.seconds)
        return reply.model_copy(update={"deferred": deferred})

    def _calls(self, request: Calls) -> AllCalled:
        self._untimed += [self._call(call, request) for call in request.calls]
        if request.watch == "provenance":  # Its copies are several times what a call needs.
            trim_gpu_cache(LARGE_GPU_BYTES)
        if self._clock:
            torch._C._cuda_synchronize()
        if request.deferred:
            return AllCalled(calls=[])
        return self._report(clocked=request.timed or self._terms.dsl == "cuda")

    def _report(self, *, clocked: bool = True) -> AllCalled:
        replies, self._untimed = self._untimed, []
        activities = self._clock.stop(len(replies)) if self._clock and replies and clocked else []
        for reply, activity in zip(replies, activities, strict=False):
            reply.activity = activity
            if self._terms.dsl == "cuda":  # Only CUPTI sees which of them ran.
                reply.kernels = [k for k in reply.kernels if k.name in activity.by_kernel_us]
        for reply in replies:
            del reply.kernels[:-MAX_KERNELS]
        replies = self._unsent + replies
        self._unsent = replies[MAX_TOGETHER:]
        return AllCalled(calls=replies[:MAX_TOGETHER])

    def _call(self, call: Call, request: Calls) -> Called:
        arguments = self._arguments(call)
        watch = self._watch_for(request.watch, call, arguments)
        self._launches.take()
        self._launches.around = watch.own_kernel if watch else contextlib.nullcontext
        if self._clock and request.timed:
            self._clock.start()
        function = self._clock.empty_cache if request.probe and self._clock else self.program.call
        if request.manner:
            function = partial(request.manner, function)
        with self._as_if_on_a_gpu(), watch or contextlib.nullcontext():
            start = perf_counter_ns()
            result = function(*arguments)
            if self._clock:
                torch._C._cuda_synchronize()
            reply = Called(wait_us=(perf_counter_ns() - start) / 1000)
        with self._clock.aside() if self._clock else contextlib.nullcontext():
            outputs = [] if request.probe else self._deliver(call, result)
            if watch:
                watch.check_guards()
            if isinstance(watch, ProvenanceWatch):
                reply.torch_made_the_answer = watch.torch_made(outputs)
        reply.kernels = self._launches.take()
        return reply

    def _queue(self, request: Queue) -> Done:
        assert self._clock
        self._launches.around = contextlib.nullcontext
        self._arena.await_flag(request.begin)
        for call in request.calls:
            self._clock.empty_cache()
            self._deliver(call, self.program.call(*self._arguments(call)))
        self._arena.raise_flag(request.done)
        return Done()

    def _arguments(self, call: Call) -> list[Any]:
        arguments = pytree.tree_map_only(Slot, self._arena.view, call.arguments)
        # The judge has refilled them, which torch cannot know.
        torch.autograd.graph.increment_version(tensors_in(arguments))
        return arguments

    def _deliver(self, call: Call, result: Any) -> list[torch.Tensor]:
        outputs = checked_outputs(result, [slot.spec for slot in call.outputs], self._device)
        for slot, output in zip(call.outputs, outputs, strict=True):
            self._arena.view(slot).copy_(output)
        return outputs

    def _watch_for(self, watch: Watch, call: Call, arguments: list[Any]) -> MemoryWatch | None:
        terms = self._device, self._launches.operators
        if watch == "provenance":
            sizes = {self._arena.view(slot).numel() for slot in call.outputs}
            opaque = self._terms.dsl in EXTENSIONS
            return ProvenanceWatch(*terms, tensors_in(arguments), sizes, opaque=opaque)
        return MemoryWatch(*terms) if watch == "memory" else None
