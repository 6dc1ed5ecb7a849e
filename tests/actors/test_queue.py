from actors.scheduling.queue import FairQueue
from farm.verification.attempts import Attempts


def drain(queue, can_meet=lambda need: True):
    return "".join(iter(lambda: queue.take(can_meet), None))


def test_priority_comes_first_and_then_drivers_take_turns():
    queue = FairQueue()
    for driver, priority, items in [
        ("flood", "normal", "abcd"), ("idle", "low", "z"), ("late", "normal", "12"),
        ("urgent", "high", "!"),
    ]:  # fmt: skip
        for item in items:
            queue.put(item, priority, driver, "any")
    assert drain(queue) == "!a1b2cdz"


def test_work_for_a_busy_gpu_model_holds_up_no_other():
    queue = FairQueue()
    queue.put("h", "high", "driver", "H100")
    queue.put("b", "low", "driver", "B200")
    assert drain(queue, "B200".__eq__) == "b"
    assert queue.needs() == {"H100"}


def test_only_a_candidate_that_keeps_killing_workers_is_blamed():
    def verdict(*setbacks):
        attempts = Attempts()
        *before, last = (attempts.give_up(setback, "why", "L2") for setback in setbacks)
        assert not any(before)
        return last and (last.verdict, last.error_class)

    assert verdict("worker", "device", "farm", "worker", "device") is None
    assert verdict("worker", "worker", "worker") == ("rejected", "crash")
    assert verdict(*["farm"] * 3) == verdict(*["device"] * 8) == ("error", None)
