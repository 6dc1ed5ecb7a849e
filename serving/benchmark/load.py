"""What an engine is asked to serve, and the figures of one run."""

import random

import numpy as np

from farm.schema.config import PRIMARY_CONCURRENCY, ServingSetup
from farm.schema.results import ServingRun
from serving.benchmark.engine_groups import Side
from serving.engine.messages import Generate, Generated, Score

PARITY_SEQUENCES, PARITY_TOKENS, PARITY_STEPS = 8, 48, 16


def parity_prompts_of(setup: ServingSetup, side: Side, seed: int) -> Score:
    """The control is too slow for a crowd."""
    rng = random.Random(seed)
    sequences = _prompts(setup, PARITY_SEQUENCES, PARITY_TOKENS, rng)
    requests = max(setup.primary_concurrency, min(max(setup.runs), PRIMARY_CONCURRENCY))
    crowd = load_of(setup, 0 if side == "control" else requests, rng)
    return Score(sequences, PARITY_STEPS, crowd)


def load_of(setup: ServingSetup, concurrency: int, rng: random.Random) -> Generate:
    prompts = _prompts(setup, concurrency, setup.prompt_tokens, rng)
    return Generate(
        prompts, setup.output_tokens, setup.sampling.model_dump() if setup.sampling else {}
    )


def run_of(side: str, engine: int, load: Generate, reply: Generated, seconds: float) -> ServingRun:
    if reply.tokens != len(load.prompts) * load.output_tokens:
        raise RuntimeError(f"the {side}'s engine cut its outputs short: is max_model_len enough?")
    ttft, tpot = (np.percentile(times, [50, 99]) * 1000 for times in (reply.ttft_s, reply.tpot_s))
    return ServingRun(
        side=side,
        engine=engine,
        concurrency=len(load.prompts),
        tokens_per_s=reply.tokens / seconds,
        ttft_p50_ms=ttft[0],
        ttft_p99_ms=ttft[1],
        tpot_p50_ms=tpot[0],
        tpot_p99_ms=tpot[1],
    )


def _prompts(setup: ServingSetup, count: int, length: int, rng: random.Random) -> list[list[int]]:
    return [rng.choices(range(setup.model.vocab_size), k=length) for _ in range(count)]
