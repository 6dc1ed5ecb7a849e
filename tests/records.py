"""Made-up records, for tests of what is done with records."""

from farm import Record
from farm.schema.results import (
    BenchmarkResult,
    ConcurrencyResult,
    CorrectnessResult,
    Interval,
    NcuProfile,
    ServingResult,
    ShapeResult,
    Timing,
)
from farm.sources.source import Source
from farm.tracking.ledger import Outcome

HOSTILE = '<img src=x onerror="document.title=1337"><b>bold</b> \x1b[2J\x00 \'" %_'


def outcome_of(name, speedup=None, *, won=False, rl=False, text=None, **fields):
    source = Source(text=text or f"# {name}\n")
    usual = {
        "record_id": name,
        "candidate_id": name,
        "batch_id": "b",
        "target_region": "rms_norm",
        "task_is_named": True,
        "hardware": "H100 80GB",
        "source_sha256": source.sha256,
        "options": {"baseline": "default", "profile": {"track_all": not rl}},
    }
    if speedup:
        usual |= {"l3_speedup_vs_baseline": speedup, "l3_time_us": 10 / speedup}
        usual |= {"l3": BenchmarkResult(speedup_vs_baseline=interval(speedup))}
        usual |= dict.fromkeys(("l0_pass", "l1_pass", "l2_pass", "l3_pass"), True)
    return Outcome(Record(**usual | fields), [source], won)


def rejected(name, error_class, feedback, level="L2", **fields):
    passes = {f"l{n}_pass": n < int(level[1]) for n in range(int(level[1]) + 1)}
    failure = {"failed_level": level, "error_class": error_class, "feedback": feedback}
    return outcome_of(name, verdict="rejected", **failure | passes | fields)


def interval(value):
    return Interval(value=value, lower=value * 0.98, upper=value * 1.02)


def every_level(speedup):
    gain = interval(speedup)
    both = {"speedup_vs_baseline": gain, "speedup_vs_champion": gain}
    times = {"candidate": Timing(time_us=2, wait_us=9), "baseline": Timing(time_us=3, wait_us=9)}
    ncu = dict.fromkeys(NcuProfile.model_fields, 0.5) | {"shape": "512", "stalls": {"wait": 1.5}}
    return {
        "l3_bw_utilization": 0.4,
        "l4_pass": True,
        "l4_speedup_vs_baseline": speedup,
        "l2": CorrectnessResult(
            seed=1,
            interpreted=False,
            tolerance=1e-3,
            deviation_by_family={"own": 0, "ties": 2e-4, "outliers": 6e-4},
        ),
        "l3": BenchmarkResult(
            shapes=[
                ShapeResult(shape=f"{t}x4096", calls=64, supported=True, **times, **both)
                for t in (512, 16)
            ],
            tflops=1.5,
            bandwidth_gb_s=1500,
            bw_utilization=0.4,
            ncu=NcuProfile(**ncu),
            **both,
        ),
        "l4": ServingResult(
            concurrencies=[
                ConcurrencyResult(concurrency=c, tokens_per_s=300 * c, **both) for c in (1, 512)
            ]
        ),
    }
