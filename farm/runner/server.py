"""One candidate's process. It does as the judge asks, and nothing that it says is trusted."""

import contextlib
import gc
import importlib
import os
import pickle
import tempfile
import time
from contextlib import AbstractContextManager
from typing import Any

import torch
from pydantic import BaseModel

from farm.languages import LANGUAGES, hooks_for
from farm.languages.base import Hooks
from farm.languages.launches import Launches
from farm.languages.triton import hooks as triton_hooks
from farm.runner import inductor, late_hooks, overlay, prover, surveyor
from farm.runner.analyst import Analyst
from farm.runner.arena import Arena
from farm.runner.blame import Blame
from farm.runner.caller import Caller
from farm.runner.device_clock import DeviceClock
from farm.runner.fake_cuda import stand_in
from farm.runner.planner import Planner
from farm.runner.program import Program
from farm.runner.proof_protocol import Prove, Recorded, RecordPlan
from farm.runner.protocol import (
    MAX_KERNELS,
    Analyse,
    Analysed,
    Build,
    Built,
    Calls,
    Compile,
    Compiled,
    CompileFurther,
    FindGroups,
    Finish,
    Forget,
    Import,
    ImportLibraries,
    LoadWeights,
    Prepare,
    Queue,
    ReadWeights,
    Report,
    Start,
    Supported,
    Supports,
    Unload,
)
from farm.runner.watch import rehearse
from farm.sandbox.channel import Done, answer_requests
from farm.sandbox.device_context import FEW_QUEUES
from farm.schema.errors import at_shape
from farm.tasks.execution import restore_torchs_defaults, trim_gpu_cache
from farm.tasks.info import InitArguments
from farm.tasks.sizes.picks import Rank, pick_sizes
from farm.tasks.weights import describe, weights_of

FIRST_BLOCK_BYTES = 2**28


def preload(*, gpu: bool) -> None:
    """In the zygote: whatever every runner would otherwise do for itself."""
    for module in ("torch._dynamo", "torch.nn.functional"):
        importlib.import_module(module)
    hooks_for([])
    triton_hooks.preload(gpu=gpu)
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
        self._hooks: list[Hooks] = []
        self._clock: DeviceClock | None = None

    def handle(self, request: object) -> BaseModel:
        match request:
            case Start():
                return self._start(request)
            case ImportLibraries():
                for name in request.names:
                    # The candidate's own import reports an error.
                    with contextlib.suppress(Exception), self._as_if_on_a_gpu():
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
            case FindGroups():
                with self._blame.running():
                    return surveyor.survey(
                        request, self.program, self._launches, self._as_if_on_a_gpu
                    )
            case CompileFurther():
                with self._blame.running():
                    return self._compile_further(request)
            case ReadWeights():
                with self._blame.running():
                    self._caller.hand_over(weights_of(self.program.call), request.slots)
                reply = Done()
            case RecordPlan():
                with self._blame.compiling() as attempt:
                    return self._planner.record(self.program, request)
                return Recorded(deferred=attempt.deferred)
            case Prove():
                return prover.answer(request)
            case Build():
                with self._blame.running():
                    with self._as_if_on_a_gpu():
                        self.program.build(request.init_arguments, request.seed, self._device)
                    weights = describe(weights_of(self.program.call))
                    reply = Built(weights=weights, loads_itself=self.program.loads_itself)
            case LoadWeights():
                with self._blame.running(), self._as_if_on_a_gpu():
                    self.program.load_weights(request)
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
                    return self._caller.calls(self.program.call, request)
            case Report():
                with self._blame.running():
                    return self._caller.report()
            case Queue():
                with self._blame.running():
                    return self._caller.queue(self.program.call, request)
            case Finish():
                with self._blame.running():
                    torch._C._cuda_synchronize()
                return Done()
            case Forget():
                self._caller.forget()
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
        self._planner = Planner(self._launches)
        overlay.mount(start.source)
        self._source = overlay.working_copy(start.source)
        without_values = start.mode in (
            "parse",
            "compile",
            "compile for analysis",
            "survey",
            "record",
        )
        self._device = "meta" if without_values else "cuda" if start.mode == "cuda" else "cpu"
        language = LANGUAGES[start.dsls[-1]]
        self._pretends = start.mode not in ("cuda", "cpu") and language.targets_gpu
        os.environ.update(FEW_QUEUES)
        if start.arena_bytes:
            device = "cuda" if start.mode == "cuda" else "cpu"
            arena = Arena(device, start.arena_bytes, *self._arena_descriptor)  # type: ignore[arg-type]
        if start.mode == "cuda":
            # Allocating and loading kernels wait for the driver. In a call, so would every timing.
            torch.empty(FIRST_BLOCK_BYTES, dtype=torch.uint8, device="cuda")
            rehearse("cuda")
            self._clock = DeviceClock()
            total = torch.cuda.get_device_properties().total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, start.gpu_bytes / total))
        else:
            stand_in.hide_driver()
        self._blame = Blame(self._source, self._hooks, without_gpu=self._pretends)
        self._install(hooks_for(start.dsls))
        if start.is_judged:
            late_hooks.install(start.dsls, self._install)
        if self._pretends:
            stand_in.answer_for_device(start.arch)
        if start.arena_bytes:
            self._caller = Caller(start, arena, self._clock, self._launches, self._as_if_on_a_gpu)
        return Done()

    def _install(self, all_hooks: list[Hooks]) -> None:
        self._hooks += all_hooks
        for hooks in all_hooks:
            hooks.install(self._terms.mode, self._terms.arch, self._launches)

    def _as_if_on_a_gpu(self) -> AbstractContextManager[Any]:
        return stand_in.PretendCuda(self._device) if self._pretends else contextlib.nullcontext()

    def _import(self, request: Import) -> Compiled:
        with self._blame.importing() as attempt, self._as_if_on_a_gpu():
            folder = self._terms.source / request.folder if request.folder else self._source
            self.program = Program(folder, request.entry_point)
        return Compiled(language=self._launches.language, deferred=attempt.deferred)

    def _unload(self) -> Done:
        self.program.unload()
        del self.program
        self._caller.reset()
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
        return Compiled(
            kernels=kernels,
            autotuned=self._launches.autotuned,
            language=self._launches.language,
            deferred=attempt.deferred,
        )

    def _compile_further(self, request: CompileFurther) -> Done:
        """With no GPU to wait, builds only look for errors, and one for each group does that."""
        contract, end = request.contract, time.monotonic() + request.seconds
        space, groups = surveyor.space_of(contract), set()
        for pick in pick_sizes(space, request.survey, contract.constants, request.seed):
            is_new = pick.group is not None and pick.group not in groups and pick.rank < Rank.LAST
            groups.add(pick.group)
            if time.monotonic() > end:
                break
            if (contract.device == "cuda" or is_new or pick.only_built) and space.fits(pick.sizes):
                specs = pickle.dumps(space.arguments(pick.sizes))
                with at_shape(space.region.shape(pick.sizes, contract.device).label):
                    self._compile(Compile(InitArguments(), specs))
        return Done()

    def _analyse(self, request: Analyse) -> Analysed:
        deferred = self._compile(request).deferred
        reply = self._analyst.analyse(self._launches.caught, request.seconds)
        return reply.model_copy(update={"deferred": deferred})
