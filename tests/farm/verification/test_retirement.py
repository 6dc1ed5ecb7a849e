import pytest
from records import outcome_of, rejected

from farm.verification.retirement import fault_in


@pytest.mark.parametrize(
    "trial",
    [
        outcome_of("passes alone", 2),
        rejected("slower", "regression", "it is slower", "L4"),
        outcome_of("the farm's fault", verdict="error"),
        outcome_of("the host's fault", verdict="incomplete"),
    ],
)
def test_only_a_champions_own_fault_retires_it(trial):
    assert fault_in(trial.record) is None
