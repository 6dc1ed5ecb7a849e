"""L2's trials beyond a region's fixed shapes, and the account of which were made."""

from collections.abc import Iterator

from farm.checks.correctness.pace import Pace
from farm.checks.correctness.rare_trials import farthest
from farm.checks.correctness.trials import Trial
from farm.judge.session import Session
from farm.sandbox.confined import Budget
from farm.schema.results import SizeGroup
from farm.tasks.constants import Constants
from farm.tasks.execution import attempt
from farm.tasks.info import OWN, Case, Shape
from farm.tasks.inputs import rare
from farm.tasks.region import Region
from farm.tasks.sizes.picks import Pick, Rank, pick_sizes
from farm.tasks.sizes.space import SizeSpace
from farm.tasks.tensors import case_of

_GPU_S = 5  # Or as long as the fixed shapes took. Only compiling and tuning come near it.
_OPTIONAL_SHARE = 0.25  # Of that time, and of the inputs.
_DECLINED, _NO_TIME = "`supports` declines it", "it would not fit the time"


class FurtherSizes:
    def __init__(self, session: Session, region: Region, constants: Constants) -> None:
        job = session.job
        self._session, self._region = session, region
        self._space = SizeSpace(region, job.task_info, job.device)
        self._picks = pick_sizes(self._space, job.survey, constants, job.sizes_seed)
        self._family = (*region.patterns, OWN)[0]
        self._cases = {case.shape.label: case for case in job.task_info.cases}
        self._untested: dict[Pick, str] = {}

    def trials(self, pace: Pace, budget: Budget, wanted: int) -> Iterator[Trial]:
        """The caller makes each one before it asks for the next."""
        fixed_s, on_gpu = pace.spent_s, self._space.device == "cuda"
        due_s = fixed_s + max(_GPU_S, fixed_s) if on_gpu else float("inf")
        optional_s, optional = None, int(_OPTIONAL_SHARE * wanted)
        for pick in self._picks:
            shape = self._region.shape(pick.sizes, self._space.device)
            if pick.rank is Rank.OPTIONAL:
                optional_s = optional_s or min(due_s, pace.spent_s + _OPTIONAL_SHARE * fixed_s)
            end_s = due_s if optional_s is None else optional_s if optional > 0 else 0

            def has_time(shape: Shape = shape, end_s: float = end_s) -> bool:
                seconds = pace.estimate_s(shape)
                return pace.affords(seconds) and pace.spent_s + seconds < end_s

            if shape.label not in self._session.kernels_seen:
                why = _NO_TIME if pick.only_built or not has_time() else self._admit(shape, budget)
                if why:
                    self._untested[pick] = why
                    continue
                optional -= pick.rank is Rank.OPTIONAL
                yield Trial(self._cases[shape.label], self._family, fixed=False)
            if pick.rank is Rank.INSIDE and pick.group is not None:
                yield from (one for one in self._rare(self._cases[shape.label]) if has_time())

    def groups(self) -> list[SizeGroup]:
        """Each with the sizes on its axis that were due, and whether they were reached."""
        groups = [
            group.model_copy(update={"tested": [], "untested": []})
            for group in self._session.job.survey.groups
        ]
        for pick in self._picks:
            if pick.group is not None:
                group = groups[pick.group]
                sizes = group.tested if self._is_tested(pick) else group.untested
                sizes[:] = sorted({*sizes, pick.sizes[self._space.names.index(group.axis)]})
        return groups

    def untested(self) -> dict[str, str]:
        return {
            self._label(pick): why
            for pick, why in self._untested.items()
            if pick.rank < Rank.OPTIONAL and why != _DECLINED and not self._is_tested(pick)
        }

    def _rare(self, case: Case) -> list[Trial]:
        """A branch may treat padding or large offsets in its own way."""
        families, lookups = self._session.job.task_info.domain.families, self._region.lookups
        trials = [Trial(case, rare.POISONED), *(farthest(case, lookup) for lookup in lookups)]
        return [trial.at_a_further_size() for trial in trials if trial.family in families]

    def _admit(self, shape: Shape, budget: Budget) -> str | None:
        """Makes its case, or says why it has none."""
        session, too_large = self._session, "its tensors are too large"
        if not self._space.fits(tuple(shape.sizes.values())):
            return too_large

        def measured() -> Case:
            arguments = session.checker.reference.draw(shape, self._family, seed=0)
            return case_of(shape, arguments, session.checker.reference.as_returned(arguments))

        with session.shared_gpu(long=session.steps_are_long):
            if not (case := self._cases.get(shape.label) or attempt(measured)):
                return "the reference fails there"
        self._cases[shape.label] = case
        if not session.candidate.has_room_for(case):
            return too_large
        return None if session.candidate.supports(case, budget) else _DECLINED

    def _is_tested(self, pick: Pick) -> bool:
        return self._label(pick) in self._session.kernels_seen

    def _label(self, pick: Pick) -> str:
        return self._region.shape(pick.sizes, self._space.device).label
