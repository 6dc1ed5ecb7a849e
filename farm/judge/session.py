"""The state that L2 and L3 share: the output checker, and runners with the same weights."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch

from farm.judge.comparison.output_checker import Comparison, OutputChecker
from farm.judge.job import Job, Role, new_seed
from farm.judge.runner_client import RunnerClient
from farm.judge.standing_runner import StandingRunner
from farm.judge.weight_loader import WeightLoader
from farm.sandbox.confined import Budget
from farm.tasks.info import OWN, Case

LONG_CALL_S = 0.03
LONG_STEP_S = 0.1  # With the judge's work, as a reference may be far slower than the candidate.


class Session:
    candidate: RunnerClient

    def __init__(
        self, job: Job, standing: StandingRunner | None = None, seed: int | None = None
    ) -> None:
        self.job, self._standing = job, standing
        self.seed = next(one for one in (seed, job.seed, new_seed()) if one is not None)
        with self.shared_gpu():
            self.checker = OutputChecker(job, self.seed)
        self.kernels_seen: dict[str, set[str]] = {}  # The candidate's own, by shape.
        self.waits_s: list[float] = []  # For the candidate's calls in L2.
        self.inputs_passed, self.least_step_s = 0, 0.0
        self.uses_tf32, self.folds_weights = False, job.folds_weights
        self.may_hang = False  # Its first call did not end beside others.
        self._resources = ExitStack()

    @property
    def calls_are_long(self) -> bool:
        return min(self.waits_s, default=0) > LONG_CALL_S

    @property
    def steps_are_long(self) -> bool:
        return self.least_step_s > LONG_STEP_S

    @property
    def weight_names(self) -> dict[str, str]:
        """The candidate's, for each of the reference's that it has."""
        return self._loader.names

    def shared_gpu(self, *, long: bool = False) -> AbstractContextManager[None]:
        """A turn beside other verifications. Those who time wait out the `long` ones first."""
        return self.job.device_context.device(alone=False, long=long)

    def exclusive_gpu(self) -> AbstractContextManager[None]:
        return self.job.device_context.device(alone=True)

    def gpu_for_a_call(self, *, exclusive: bool, long: bool = True) -> AbstractContextManager[None]:
        """Sharing makes an autotuner choose by noise, and uses up a slow kernel's budget."""
        return self.exclusive_gpu() if exclusive else self.shared_gpu(long=long)

    @contextmanager
    def still_gpu(self) -> Iterator[None]:
        """Exclusive, and with no CUDA context being made or ended, which also uses the GPU."""
        with self.job.device_context.contexts(changing=False), self.exclusive_gpu():
            yield

    def start_runner(self, role: Role, budget: Budget) -> RunnerClient:
        side = RunnerClient(self.job, role, self._resources, self._standing)
        with self.shared_gpu():
            loader = WeightLoader(
                self.checker.reference, side.build(self.checker.model_seed, budget)
            )
            if role == "candidate":
                self.candidate, self._loader = side, loader
                self.checker.forget_draws()
            loader.load(side.runner, budget, early=role == "candidate" and self.folds_weights)
        return side

    def rebuild_with_its_weights(self, budget: Budget) -> bool:
        """For a candidate that folds or packs them as it is built. False if that is no use."""
        if self.folds_weights or not self._loader.changes_any:
            return False
        self.folds_weights = True
        self.checker.forget_draws()
        with self.shared_gpu():
            self._loader.load(self.candidate.runner, budget, early=True)
        return True

    def restart_runners(self, cases: list[Case]) -> None:
        """Ends every runner. The candidate's next one builds and tunes within L2's budget."""
        self.close()
        self._standing, budget = None, self.job.budget("L2")
        self.start_runner("candidate", budget)
        for case in cases:
            if case.shape.label in self.kernels_seen:
                with self.gpu_for_a_call(exclusive=self.job.autotuned):
                    self.candidate.call(case, self.checker.draw(case, OWN), budget)

    def compare(
        self,
        case: Case,
        family: str,
        arguments: list[object],
        outputs: list[torch.Tensor],
        scale: float = 1.0,
        seed: int | None = None,
    ) -> Comparison:
        tf32 = self.uses_tf32 and self.job.options.allow_tf32
        return self.checker.compare(
            case, family, arguments, outputs, tf32=tf32, scale=scale, seed=seed
        )

    def dismiss_candidate(self) -> None:
        with self.job.device_context.contexts(changing=True):
            self.candidate.runner.close()

    def close(self) -> None:
        with self.job.device_context.contexts(changing=True):
            self._resources.close()
