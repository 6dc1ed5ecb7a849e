"""Records a candidate's plans, in its own runner."""

from collections.abc import Callable
from typing import Any

from farm.languages.launches import Launches
from farm.plans.plan import Unplannable
from farm.plans.recorder import Recorder, Valueless
from farm.runner.fake_cuda.fake_device import Stream
from farm.runner.fake_cuda.stand_in import PretendCuda
from farm.runner.program import Program
from farm.runner.proof_protocol import Recorded, RecordPlan


class Planner:
    def __init__(self, launches: Launches) -> None:
        self._launches = launches
        self._model: Valueless | None = None

    def record(self, program: Program, request: RecordPlan) -> Recorded:
        """Two calls must give one plan, or host code keeps state."""
        subject = request.subject

        def build(device: str) -> Callable[..., Any]:
            with PretendCuda(device):
                program.build(subject.init_arguments, subject.seed, device)
            return program.call

        self._model = self._model or Valueless(build, subject.init_arguments)
        plans = []
        for _ in range(2):
            recorder = Recorder(subject.case.arguments, subject.tokens, request.choices)
            self._launches.plan = recorder
            with PretendCuda("meta", recorder.address):
                if not program.supports(recorder.arguments):
                    return Recorded()
                plans.append(recorder.record(self._model))
        if Stream.made > 1:
            raise Unplannable("it uses streams of its own")
        if plans[0] != plans[1]:
            raise Unplannable("its second call differs from its first")
        return Recorded(plan=plans[0] if recorder.can_run else None, options=recorder.options)
