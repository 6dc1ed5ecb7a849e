"""The farm's load, latencies and outcomes, for `farm status` and as Ray metrics."""

import statistics
from collections import Counter, defaultdict, deque
from typing import Any

from ray.util import metrics

RECENT = 1000
_SECONDS = [0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180, 600]


class Meters:
    def __init__(self) -> None:
        self._seconds: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=RECENT))
        self._outcomes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._verdicts: Counter[str] = Counter()
        self._setbacks: Counter[str] = Counter()
        self._latency = metrics.Histogram(
            "farm_stage_seconds", "Time in the queue or a level.", _SECONDS, ("stage", "outcome")
        )
        self._recorded = metrics.Counter("farm_records", "Records written.", ("verdict",))
        self._retried = metrics.Counter("farm_setbacks", "Attempts that were lost.", ("kind",))
        self._depth = metrics.Gauge("farm_queue_depth", "Waiting for a device.", ("priority",))
        self._busy = metrics.Gauge("farm_busy_share", "In L2 to L4, over a minute.", ("device",))
        self._working = metrics.Gauge("farm_devices_in_service", "Devices that take work.")

    def observe(self, stage: str, outcome: str, seconds: float) -> None:
        self._seconds[stage].append(seconds)
        self._outcomes[stage][outcome] += 1
        self._latency.observe(seconds, {"stage": stage, "outcome": outcome})

    def count_verdict(self, verdict: str) -> None:
        self._verdicts[verdict] += 1
        self._recorded.inc(tags={"verdict": verdict})

    def count_setback(self, kind: str) -> None:
        self._setbacks[kind] += 1
        self._retried.inc(tags={"kind": kind})

    def gauge(self, queued: dict[str, int], devices: list[dict[str, Any]]) -> None:
        for priority, depth in queued.items():
            self._depth.set(depth, {"priority": priority})
        for device in devices:
            if device["busy_share"] is not None:
                self._busy.set(device["busy_share"], {"device": device["id"]})
        self._working.set(sum(device["state"] == "in service" for device in devices))

    def report(self) -> dict[str, Any]:
        stages = {
            stage: {
                "outcomes": dict(self._outcomes[stage]),
                "p50_s": statistics.median(seconds),
                "p95_s": sorted(seconds)[int(0.95 * len(seconds))],
            }
            for stage, seconds in sorted(self._seconds.items())
        }
        return {
            "verdicts": dict(self._verdicts),
            "setbacks": dict(self._setbacks),
            "stages": stages,
        }
