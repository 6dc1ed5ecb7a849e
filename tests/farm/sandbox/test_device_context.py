"""Who waits for whom on a device."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier
from time import sleep

import pytest

from farm.host import hardware
from farm.host.locks import is_held, turnstile_of
from farm.sandbox.device_context import NEW_CONTEXTS, DeviceContext

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def device_context(tmp_path):
    device_context = DeviceContext(tmp_path, hardware.this_cpu(), [])
    device_context.private.mkdir()
    return device_context


def once_waiting(device_context, name):
    while not is_held(turnstile_of(device_context.private / name)):
        sleep(0.01)


def in_turn(turn, went, name):
    with turn():
        went.append(name)


@pytest.mark.parametrize(
    ("long", "waits_at", "order"),
    [(True, "long", ["quick", "timing"]), (False, "device", ["timing", "quick"])],
    ids=["goes on during a long step", "waits once the device is being cleared"],
)
def test_a_quick_step_that_comes_after_a_timing(device_context, long, waits_at, order):
    went = []

    def use(name, **terms):
        with device_context.device(**terms):
            went.append(name)

    with ThreadPoolExecutor() as pool, ExitStack() as step:
        step.enter_context(device_context.device(alone=False, long=long))
        pool.submit(use, "timing", alone=True)
        once_waiting(device_context, waits_at)
        quick = pool.submit(use, "quick", alone=False)
        quick.result() if long else sleep(0.1)
        assert "timing" not in went
    assert went == order


def test_timings_go_together_and_then_the_long_steps_that_came_between_them(device_context):
    went, side_by_side = [], Barrier(2, timeout=20)

    def use(alone):
        with device_context.device(alone=alone, long=True):
            went.append("timing" if alone else "long")
            if not alone:
                side_by_side.wait()

    with ThreadPoolExecutor(4) as pool, device_context.device(alone=False, long=True):
        users = []
        for alone in (True, False, True, False):
            users.append(pool.submit(use, alone))
            once_waiting(device_context, "long")
            sleep(0.2)
        assert not went
    assert [user.exception() for user in users] == [None] * 4
    assert went == ["timing", "timing", "long", "long"]


def test_stillness_waits_for_a_context_that_is_being_made(device_context):
    with ThreadPoolExecutor() as pool:
        with device_context.contexts(changing=True), device_context.contexts(changing=True):
            still = pool.submit(lambda: device_context.contexts(changing=False).close())
            once_waiting(device_context, "contexts")
            sleep(0.1)
            assert not still.done()
        still.result()


def test_only_a_few_contexts_are_made_at_once(device_context):
    with ThreadPoolExecutor() as pool, ExitStack() as making:
        for _ in range(NEW_CONTEXTS - 1):
            making.enter_context(device_context.new_context())
        with device_context.new_context():
            another = pool.submit(in_turn, device_context.new_context, [], "made")
            once_waiting(device_context, "new-context")
            sleep(0.1)
            assert not another.done()
        another.result()


def test_stillness_waits_for_the_contexts_being_made_and_not_for_their_queue(device_context):
    went = []
    with ThreadPoolExecutor() as pool, ExitStack() as making:
        for _ in range(NEW_CONTEXTS):
            making.enter_context(device_context.new_context())
        pool.submit(in_turn, device_context.new_context, went, "queued")
        once_waiting(device_context, "new-context")
        pool.submit(in_turn, lambda: device_context.contexts(changing=False), went, "still")
        once_waiting(device_context, "contexts")
        sleep(0.1)
        assert not went
    assert went == ["still", "queued"]
