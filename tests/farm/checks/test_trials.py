"""The inputs that L2 tries even when it has no time for more."""

import random

import pytest
from shapes import shapes_only

from farm.checks.correctness.trials import required
from farm.regions import REGIONS
from farm.tasks import TaskSource
from farm.tasks.info import OWN
from farm.tasks.reference import load_task


@pytest.mark.parametrize("name", REGIONS)
def test_every_shape_is_tried_and_every_family_on_more_than_one_token(name):
    cases, families = shapes_only(TaskSource(name)).cases, load_task(TaskSource(name)).families
    for seed in range(20):
        trials = list(required(cases, families, random.Random(seed)))
        assert {trial.case.shape.label for trial in trials} == {case.shape.label for case in cases}
        in_batches = {trial.family for trial in trials if trial.case.shape.sizes["tokens"] > 1}
        assert in_batches | {OWN} == {*families, OWN}
