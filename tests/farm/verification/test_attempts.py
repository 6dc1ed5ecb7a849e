from farm.schema.errors import Crowded, Lost
from farm.verification.attempts import Attempts, EngineFailed, setback_of


def test_only_a_second_failure_of_its_engine_rejects_a_candidate():
    attempts = Attempts()
    for error in (Lost(), Crowded(), EngineFailed()):
        assert attempts.give_up(setback_of(error), "why", "L4") is None
    failure = attempts.give_up(setback_of(EngineFailed()), "why", "L4")
    assert (failure.verdict, failure.error_class) == ("rejected", "integration")
