"""L4: does the model serve faster with the kernel in it, and still say the same?"""

import math
import random
import time
from contextlib import AbstractContextManager, ExitStack

from farm.checks import promotion
from farm.host.hardware import free_bytes
from farm.judge.job import Job
from farm.schema import pretrained
from farm.schema.config import ServingSetup
from farm.schema.errors import FarmError, Halt, incomplete, rejection
from farm.schema.results import BenchmarkResult, ServingResult, ServingRun, primary
from serving import PACKAGE, kernel_cache
from serving.benchmark import engine_groups, fleet, gate
from serving.benchmark.engine_groups import EngineGroup, Side
from serving.benchmark.fleet import Engine
from serving.benchmark.load import load_of, parity_prompts_of, run_of
from serving.engine.messages import Generate, Generated, Scored, Trace, Traced

OP_NAME = f"{PACKAGE}::region"  # As in plugin/calls.py, which would load torch.


def serve_alone(job: Job) -> ServingResult:
    assert job.benchmark
    with ExitStack() as held:
        for device_context in job.device_contexts:
            held.enter_context(device_context.device(alone=True))
        return serve_candidate(job, job.benchmark)


def serve_candidate(job: Job, benchmark: BenchmarkResult) -> ServingResult:
    result = ServingResult()
    try:
        if not job.setup:
            raise incomplete(
                f"no serving set-up runs {job.task.name} on {job.device}: see --serving"
            )
        if "vllm" in job.candidate.own_modules:
            raise incomplete("a plugin cannot bring its own vllm/: submit a patch or a wheel")
        if len(job.device_contexts) < job.setup.devices:
            raise incomplete(
                f"the set-up {job.setup.name} needs {job.setup.devices} GPUs of one model on one "
                f"node, and the farm has {len(job.device_contexts)} in service there"
            )
        kernel_cache.require(job.device_context.hardware)
        _Comparison(job, job.setup, benchmark, result).run()
    except Halt as halt:
        result.failure = halt.failure
    return result


class _Comparison:
    def __init__(
        self, job: Job, setup: ServingSetup, l3: BenchmarkResult, result: ServingResult
    ) -> None:
        self.job, self.setup, self.l3, self.result = job, setup, l3, result
        self.lead, self.random = setup.primary_concurrency, random.Random()
        # Any one request may take the whole budget, but the candidate's runs share theirs.
        self.allowance = job.budget("L4").seconds
        self.candidate_left = self.allowance
        self.parity_seed = self.random.getrandbits(63)
        self.scores: dict[Side, list[float | None]] = {}
        try:
            self.weights = pretrained.weight_files(setup.weights) if setup.weights else []
        except FarmError as error:
            raise incomplete(f"on the node that serves it, {error}") from None

    def run(self) -> None:
        result, began = self.result, time.monotonic()
        try:
            self._compare()
        finally:
            result.seconds = time.monotonic() - began
        if promotion.needs_confirmation(self.job, result):
            self._confirm()

    def _compare(self) -> None:
        result = self.result
        for group in self._engine_groups(range(self.setup.engines_per_side), control=True):
            start = time.monotonic()
            with self._running(group) as engines:
                result.start_s = (result.start_s or 0) + time.monotonic() - start
                result.back_ends |= {engine.side: engine.back_ends for engine in engines}
                self._check_parity([engine for engine in engines if engine.number == 0])
                measured = [engine for engine in engines if engine.side != "control"]
                self._measure(measured, self.setup.runs, result.runs)
                for engine in measured:  # Afterwards, as a profiler leaves a process slower.
                    if (engine.side, engine.number) == ("candidate", 0):
                        self._prove_it_ran(engine)
        result.concurrencies = gate.compare(result.runs, self.lead)
        if reason := gate.regression(result.concurrencies, self.job.options.profile.noise_floor):
            raise rejection("regression", reason)
        result.wins = promotion.wins_serving(result.concurrencies)
        kernel_speedup = max(shape.speedup_vs_baseline.upper for shape in self.l3.shapes)
        most = gate.explicable_speedup(result.region_share or 0, kernel_speedup)
        if primary(result.concurrencies).speedup_vs_baseline.lower > most:
            result.flags.append(
                f"the region's share of the time explains a speedup of only {most:.3f}"
            )

    def _confirm(self) -> None:
        """Of many candidates that only tie, some win one comparison by luck."""
        start = time.monotonic()
        first, runs = self.setup.engines_per_side, self.result.confirmation_runs
        self.candidate_left = self.allowance * self.setup.engines_to_confirm / first
        counts = {self.lead: self.setup.runs[self.lead]}
        for group in self._engine_groups(
            range(first, first + self.setup.engines_to_confirm), control=False
        ):
            with self._running(group) as engines:
                self._measure(engines, counts, runs)
        self.result.confirmation = gate.confirmation(runs, time.monotonic() - start)

    def _engine_groups(self, numbers: range, *, control: bool) -> list[EngineGroup]:
        sides: list[Side] = ["candidate", "baseline"]
        if self.job.champion:
            sides.append("champion")
        gib = fleet.engine_gib(self.setup, self.weights)
        free = min(
            free_bytes(device_context.hardware) for device_context in self.job.device_contexts
        )
        if (room := int(free / 2**30 / gib)) < len(sides):
            needed = len(sides) * gib
            raise incomplete(f"the set-up {self.setup.name} needs {needed:.3g} GiB of free memory")
        return engine_groups.plan(sides, numbers, room, control=control)

    def _running(self, group: EngineGroup) -> AbstractContextManager[list[Engine]]:
        return fleet.running(self.job, self.setup, self.weights, group, self.allowance)

    def _check_parity(self, engines: list[Engine]) -> None:
        """The control may have had the device to itself, before the others."""
        scores = self.scores
        for engine in engines:
            parity_prompts = parity_prompts_of(self.setup, engine.side, self.parity_seed)
            scores[engine.side] = engine.ask(parity_prompts, Scored, self.allowance)[
                0
            ].log_probabilities
            if engine.side == "control" and not fleet.met_the_region(engine.scratch):
                raise incomplete(f"the model of {self.setup.name} never runs {self.job.task.name}")
        if not any(engine.side == "candidate" for engine in engines):
            return
        honest = gate.distance(scores["control"], scores["baseline"])
        if math.isinf(honest):
            raise incomplete(f"the model of {self.setup.name} gives non-finite outputs by itself")
        found = gate.distance(scores["candidate"], scores["baseline"])
        self.result.parity_limit = gate.parity_limit(honest)
        self.result.parity_distance = found if math.isfinite(found) else None
        if found > self.result.parity_limit:
            raise rejection(
                "parity",
                f"the model's log-probabilities move by {found:.3g} (RMS), where two honest "
                f"kernels differ by {honest:.3g}. Is it launched on the current stream, and right "
                "at every token count?",
            )

    def _measure(
        self, engines: list[Engine], counts: dict[int, int], runs: list[ServingRun]
    ) -> None:
        for concurrency, count in counts.items():
            for number in range(count + 1):
                load = load_of(self.setup, concurrency, self.random)
                for engine in self.random.sample(engines, len(engines)):
                    run = self._run(engine, load)
                    if number:  # The first warms up.
                        runs.append(run)

    def _run(self, engine: Engine, load: Generate) -> ServingRun:
        own = engine.side == "candidate"
        reply, seconds = engine.ask(load, Generated, self.candidate_left if own else self.allowance)
        self.candidate_left -= seconds * own
        return run_of(engine.side, engine.number, load, reply, seconds)

    def _prove_it_ran(self, engine: Engine) -> None:
        load = load_of(self.setup, self.lead, self.random)
        traced, _ = engine.ask(Trace(load), Traced, self.allowance)
        names = self.l3.kernels if self.job.device == "cuda" else [OP_NAME]
        own = [traced.kernels[name] for name in names if name in traced.kernels]
        self.result.kernel_calls = proved = sum(calls for calls, _ in own)
        if not self.job.candidate.changes_vllm:  # vLLM may launch kernels of the same names.
            proved = min(proved, traced.runs.get(PACKAGE, 0))
        steps = gate.least_steps(self.setup, self.lead, decodes=self.job.task_info.decodes)
        gate.require_proof(proved, steps, self.l3.shapes[0])
        total_us = sum(time_us for _, time_us in traced.kernels.values())
        self.result.region_share = sum(time_us for _, time_us in own) / total_us
        if self.job.device == "cuda":
            self.result.gpu_busy = gate.busy_share(self.result.runs, self.setup, total_us)
            self.result.flags += gate.idleness(self.result.gpu_busy)
