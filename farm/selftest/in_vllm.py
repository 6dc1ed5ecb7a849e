"""Checks that each region's starter runs inside vLLM, and leaves the model's outputs alone.

These are L4's engines, parity and proof, without its timing. Regions that one model runs share
their engines, as they would in one exported plugin.
"""

import random
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from farm.regions.nvfp4_gemm.spec import BLACKWELL
from farm.sandbox.confined import Confined
from farm.schema import pretrained
from farm.schema.config import PRIMARY_CONCURRENCY, Sampling, ServingSetup
from farm.schema.config_files import load_options
from farm.schema.results import BackEnds
from farm.selftest.base import Check, Rig, Skipped, require
from farm.sources.source import Source
from farm.tasks import TaskSource
from farm.tasks.info import Place
from farm.tasks.reference import load_task
from farm.tasks.region_folder import RegionFolder
from serving import PACKAGE, kernel_cache
from serving.benchmark import cells, gate
from serving.benchmark.engine_groups import Side
from serving.benchmark.load import load_of, parity_prompts_of
from serving.engine.messages import Scored, Started, Trace, Traced
from serving.package import write_plugin

Kernels = list[tuple[TaskSource, str]]  # Each task, and the text of its candidate.
REQUESTS = 50  # So that a CUDA graph's batch is padded.
LIMIT_S = 600
# By name: a set-up and its regions. A region would leave those inside it nothing to do.
GROUPS = {
    "llama": (
        "llama-8b-slice",
        (
            "rms_norm",
            "fused_add_rms_norm",
            "silu_and_mul",
            "rotary_embedding",
            "paged_decode_attention",
        ),
    ),
    "mlp": ("llama-8b-slice", ("gated_mlp",)),
    "layer": ("llama-8b-slice", ("decoder_layer",)),
    "llama-fp8": ("llama-8b-slice-fp8", ("fp8_quant", "fp8_gemm")),
    "experts": ("moe-384-slice", ("fused_moe", "mla_decode")),
    "experts-fp8": ("moe-384-slice-fp8", ("fused_moe_fp8_block", "fp8_gemm_block")),
    "dispatch": ("moe-384-slice", ("moe_dispatch_384expert",)),
    "llama-w4a16": (
        "llama-8b-slice-w4a16",
        ("w4a16_gemm", "paged_prefill_attention", "top_k_top_p_sampling"),
    ),
    "llama-nvfp4": ("llama-8b-slice-nvfp4", ("nvfp4_gemm",)),
}
_SMALL_MODEL = {
    "num_hidden_layers": 2,
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "vocab_size": 4096,
}
_SMALL_ENGINE = {
    "max_model_len": 128,
    "max_num_batched_tokens": 512,
    "kv_cache_memory_bytes": 2**28,
    "compilation_config": {"cudagraph_capture_sizes": [1, 8, 64, 512]},
}
_SMALL_LOAD = {
    "engine_gib": 3, "engines_per_side": 2, "prompt_tokens": 32, "output_tokens": 8,
    "runs": {PRIMARY_CONCURRENCY: 5},
}  # fmt: skip


class _Region(NamedTuple):
    reference: Source
    place: Place | str | None


class _Served(NamedTuple):
    back_ends: BackEnds
    scores: list[float | None]
    runs: dict[str, int]


def small_setup(name: str) -> ServingSetup:
    """A built-in one, cut down so that many engines start quickly and fit a GPU together."""
    values = load_options("full", name).serving[0].model_dump()
    model = values["model"] | _SMALL_MODEL
    if "kv_lora_rank" not in model:
        model |= {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 128}
    own = {"name": f"small-{name}", "model": model, "engine": values["engine"] | _SMALL_ENGINE}
    return ServingSetup.model_validate(values | _SMALL_LOAD | own)


def _serve(rig: Rig, setup: ServingSetup, side: Side, kernels: Kernels) -> _Served:
    folder = Path(tempfile.mkdtemp(dir=rig.device_context.root))
    weights = pretrained.weight_files(setup.weights) if setup.weights else []
    spec = cells.cell(folder, setup, weights, [rig.hardware], load_options("full").profile.limits)
    for source, text in kernels:
        task = load_task(source)
        region, kernel = _Region(task.as_candidate(), task.place), Source(text=text)
        if side == "control":
            kernel = cells.control_kernel(region.reference, task.uncopied)
        write_plugin(spec.readable[0], kernel, region, f"{PACKAGE}_{source.name}")
    with Confined(rig.device_context, kernel_cache.lent(spec, rig.hardware)) as engine:
        rig.resources.callback(engine.close)  # On Ctrl-C.
        start = cells.start(setup, spec, rig.hardware, control=side == "control")
        back_ends = cells.ask(engine, start, Started, LIMIT_S).back_ends
        scored = cells.ask(engine, parity_prompts_of(setup, side, 0), Scored, LIMIT_S)
        runs = {}
        if side == "candidate":
            load = load_of(setup, REQUESTS, random.Random(0))
            runs = cells.ask(engine, Trace(load), Traced, LIMIT_S).runs
    return _Served(back_ends, scored.log_probabilities, runs)


def runs_within_parity(setup: ServingSetup, regions: tuple[str, ...], rig: Rig) -> str:
    if "nvfp4_gemm" in regions and rig.hardware.arch not in BLACKWELL:
        raise Skipped("vLLM multiplies NVFP4 activations only on Blackwell")
    if "top_k_top_p_sampling" in regions:
        setup = setup.model_copy(update={"sampling": Sampling(top_k=50, top_p=0.9)})
    starters = [(TaskSource(name), RegionFolder(name).starter) for name in regions]
    return keep_parity(setup, starters, rig)


def keep_parity(setup: ServingSetup, kernels: Kernels, rig: Rig) -> str:
    if kernel_cache.lacks_downloads(rig.hardware):
        raise Skipped("its engines need the kernel cache: run `farm prefetch`")
    sides: dict[Side, Kernels] = {"baseline": [], "control": kernels, "candidate": kernels}
    begun = [
        rig.once(f"{setup.name} {side} {own}", partial(_serve, rig, setup, side, own))
        for side, own in sides.items()
    ]
    baseline, control, own = (engine.result() for engine in begun)
    distance = gate.distance(own.scores, baseline.scores)
    limit = gate.parity_limit(gate.distance(control.scores, baseline.scores))
    runs = {task.name: own.runs.get(f"{PACKAGE}_{task.name}", 0) for task, _ in kernels}
    seen = (
        f"parity {distance:.2g} with a limit of {limit:.2g}. Runs for {REQUESTS} requests: {runs}. "
        f"vLLM alone chose {baseline.back_ends}"
    )
    steps = gate.least_steps(setup, REQUESTS, decodes=True)
    require(distance <= limit < float("inf") and min(runs.values()) >= steps, seen)
    return seen


CHECKS = [
    Check(
        f"in-vllm/{name}",
        f"{', '.join(regions)}: each starter runs inside vLLM, within parity",
        partial(runs_within_parity, small_setup(setup), regions),
    )
    for name, (setup, regions) in GROUPS.items()
]
