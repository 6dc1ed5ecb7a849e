"""L4's figures beside those of `vllm bench serve`, and an exported champion's gain there.

    python scripts/bench_serve.py [--serving SETUP] [--plugin FOLDER] [OPTIONS] > runs.jsonl

The farm's engines and plain `vllm serve` processes have the same arguments and weights, and take
turns. FOLDER is where a champion is installed: pip install --no-deps --target FOLDER ./plugin

L4 sends one burst. Through HTTP, a burst lasts as long as the front end that accepts most of it, so
to time a plugin give --passes: a new request then follows each that ends, until the last pass.
"""

import argparse
import io
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from importlib import metadata
from pathlib import Path

os.environ["VLLM_LOGGING_STREAM"] = "ext://sys.stderr"  # Read on import. The runs go to stdout.

import httpx
from cachetools import cached
from engines import LIMIT_S, Measure, Starter, farms_engine, in_turns, running
from local_cluster import BIN, free_port
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast
from vllm.benchmarks import serve as bench
from vllm.utils.argparse_utils import FlexibleArgumentParser

from farm.checks.benchmark.intervals import engine_speedup
from farm.sandbox.device_context import SETTINGS, DeviceContext
from farm.sandbox.spec import SandboxSpec
from farm.schema.config import ServingSetup
from farm.schema.config_files import load_options
from farm.schema.results import ServingRun
from serving.benchmark import cells, gate

PLAIN, PLUGIN = "vllm serve", "with the plugin"
FIGURES = ("tokens_per_s", "ttft_p50_ms", "ttft_p99_ms", "tpot_p50_ms", "tpot_p99_ms")
FIRST_LETTER = 0x10000  # Past Unicode's spaces and surrogates, with a million to follow.
# In one turn every server gets the same prompts, which take longer to draw than to serve.
bench.get_samples = cached({}, key=lambda arguments, _: arguments.seed)(bench.get_samples)


@contextmanager
def plain_server(
    front_ends: int,
    passes: int,
    plugin: Path | None,
    context: DeviceContext,
    setup: ServingSetup,
    cell: SandboxSpec,
    number: int,
) -> Iterator[Measure]:
    arguments = cells.start(setup, cell, context.hardware, control=False).arguments
    model, port = arguments.pop("model"), free_port()
    write_tokenizer(Path(model), setup.model.vocab_size)
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model]
    command += flags(arguments | {"skip_tokenizer_init": False, "host": "127.0.0.1", "port": port})
    command += flags({"api_server_count": front_ends})
    environment = os.environ | SETTINGS | {"CUDA_VISIBLE_DEVICES": cell.gpu} | cell.environment
    environment |= dict.fromkeys(["HOME", "TMPDIR"], str(cell.scratch))
    sockets = tempfile.TemporaryDirectory(dir=environment["VLLM_RPC_BASE_PATH"])
    environment["VLLM_RPC_BASE_PATH"] = sockets.name  # vLLM would leave them behind.
    environment["PATH"] = f"{BIN}:{environment['PATH']}"
    if plugin:
        environment["PYTHONPATH"] += f":{plugin}"
    with (log := cell.scratch / "log").open("w") as output:
        server = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        deadline = time.monotonic() + LIMIT_S
        while not is_healthy(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"vllm serve did not start:\n{log.read_text()}")
            time.sleep(1)
        side, turns = PLUGIN if plugin else PLAIN, itertools.count()

        def measure(concurrency: int) -> ServingRun:
            figures = bench_serve(setup, model, port, next(turns), concurrency, passes)
            return ServingRun(side=side, engine=number, concurrency=concurrency, **figures)

        yield measure
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        sockets.cleanup()


def write_tokenizer(folder: Path, size: int) -> None:
    """The benchmark sends text, and a set-up has no tokenizer. Here each id is one character.

    vLLM refuses a text with more characters than its tokens could hold, so none may separate them.
    """
    letters = Tokenizer(models.BPE({chr(FIRST_LETTER + n): n for n in range(size)}, merges=[]))
    letters.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)


def flags(arguments: dict[str, object]) -> list[str]:
    def flag(name: str, value: object) -> str:
        if isinstance(value, bool):
            return f"--{'' if value else 'no-'}{name}"
        return f"--{name}={value if isinstance(value, str) else json.dumps(value)}"

    return [flag(name.replace("_", "-"), value) for name, value in arguments.items()]


def is_healthy(port: int) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False


def bench_serve(
    setup: ServingSetup, model: str, port: int, seed: int, concurrency: int, passes: int
) -> dict[str, float]:
    """The command's own code, in this process, as it takes longer to import than to run."""
    bench.add_cli_args(parser := FlexibleArgumentParser())
    requests = passes * concurrency
    arguments = {
        "model": model, "host": "127.0.0.1", "port": port, "dataset_name": "random",
        "num_prompts": requests, "max_concurrency": concurrency, "temperature": 0,
        "input_len": setup.prompt_tokens, "output_len": setup.output_tokens,
        "seed": seed, "disable_tqdm": True,
        "header": "Connection=close",  # One that is kept stays with its front end, however busy.
    }  # fmt: skip
    with redirect_stdout(said := io.StringIO()):
        result = bench.main(parser.parse_args(flags(arguments)))
    tokens = result["total_input_tokens"], result["total_output_tokens"]
    if tokens != (requests * setup.prompt_tokens, requests * setup.output_tokens):
        raise RuntimeError(f"vllm bench serve served another load:\n{said.getvalue()}")
    names = "output_throughput", "median_ttft_ms", "p99_ttft_ms", "median_tpot_ms", "p99_tpot_ms"
    return {ours: result[theirs] for ours, theirs in zip(FIGURES, names, strict=True)}


def report(runs: list[ServingRun]) -> Iterator[str]:
    """Of one concurrency."""
    rates = {}
    for side in sorted({run.side for run in runs}):
        own = [run for run in runs if run.side == side]
        medians = (statistics.median(getattr(run, name) for run in own) for name in FIGURES)
        yield f"  {side}: " + ", ".join(map("{} {:.4g}".format, FIGURES, medians))
        rates[side] = gate.rates_by_engine(own)
    for side in sorted(rates.keys() - {PLAIN}):
        yield f"  {side}, over {PLAIN}: {engine_speedup(rates[side], rates[PLAIN])}"


def installed(name: str) -> Path:
    """vLLM would serve without a plugin that it cannot find, and say nothing."""
    found = metadata.distributions(path=[name])
    if not any(one.entry_points.select(group="vllm.general_plugins") for one in found):
        raise argparse.ArgumentTypeError(f"no vLLM plugin is installed in {name}")
    return Path(name).resolve()


def main(
    serving: str,
    engines: int,
    servers: int,
    plugin: Path | None,
    front_ends: int,
    passes: int,
    runs: int | None,
) -> None:
    setup = load_options("full", serving).serving[0]
    starters: list[Starter] = [farms_engine] * engines
    for folder in [None, plugin] if plugin else [None]:
        starters += [partial(plain_server, front_ends, passes, folder)] * servers
    with running(setup, starters) as started:
        counts = setup.runs | ({setup.primary_concurrency: runs} if runs else {})
        for concurrency, count in sorted(counts.items(), reverse=True):
            made = in_turns(started, concurrency, count)
            print(f"concurrency {concurrency}", *report(made), sep="\n", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serving", default="llama-8b-slice")
    parser.add_argument("--engines", type=int, default=3, choices=range(13), help="The farm's.")
    parser.add_argument("--servers", type=int, default=3, choices=range(2, 13), help="A side.")
    parser.add_argument("--plugin", type=installed, metavar="FOLDER")
    parser.add_argument("--front-ends", type=int, default=1, help="vLLM's --api-server-count.")
    parser.add_argument("--passes", type=int, default=1, help="Requests, over the concurrency.")
    parser.add_argument("--runs", type=int, help="At concurrency 512, in place of the set-up's.")
    main(**vars(parser.parse_args()))
