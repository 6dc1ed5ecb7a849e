import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from farm.sandbox.core_meter import CoreMeter, Usage

pytestmark = pytest.mark.skipif(
    not Path("/proc/self/schedstat").exists(), reason="this kernel keeps no scheduler statistics"
)
# Hashing lets go of the GIL, so the threads compete for the core while the main one sleeps.
CROWD = """
import hashlib, os, threading, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
def spin(data=bytes(2**22)):
    while True:
        hashlib.sha256(data)
for _ in range(16):
    threading.Thread(target=spin, daemon=True).start()
print(flush=True)
time.sleep(20)
"""


def test_threads_that_wait_for_a_core_are_charged_only_for_their_work():
    meter = CoreMeter()
    with subprocess.Popen([sys.executable, "-c", CROWD], stdout=subprocess.PIPE) as crowd:
        crowd.stdout.readline()
        meter.read([crowd.pid])
        before, start = meter.usage, time.monotonic()
        time.sleep(1)
        meter.read([crowd.pid])
        elapsed_s = time.monotonic() - start
        crowd.kill()
    cores = len(os.sched_getaffinity(0))
    assert meter.usage.queued_s - before.queued_s > 0.5 * elapsed_s
    assert 0 < meter.usage.ran_s - before.ran_s < 1.2 * elapsed_s / cores


def test_a_queue_of_its_own_making_does_not_stretch_a_budget():
    assert Usage(queued_s=9.9, ran_s=10).own_s(Usage(), 10) == 10
    assert Usage(queued_s=8, ran_s=1).own_s(Usage(), 10) == 2
