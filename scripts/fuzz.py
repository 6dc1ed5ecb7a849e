"""Seeded fuzzing of manifests, and of the replies of runners and engines.

    python scripts/fuzz.py [--cases N] [--seed N]

It fails on any exception but the parser's own, and on time that grows faster than the input.
"""

import argparse
import json
import math
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from farm.runner import protocol
from farm.sandbox.channel import Fault, parse_reply
from farm.schema.errors import MAX_FEEDBACK, Failure, Halt
from farm.submit.manifest import read_manifest
from farm.submit.request import SerializedRequest
from farm.submit.submission import Submission, prepare
from serving.engine import messages as engine_messages

SCHEMAS: list[type[BaseModel]] = [
    value
    for module in (protocol, engine_messages)
    for value in vars(module).values()
    if isinstance(value, type) and issubclass(value, BaseModel) and value.model_fields
]
ODD_VALUES: list[Any] = [
    None, True, -1, 0, 2**53, 10**400, 1e308, float("nan"), float("inf"), "", " ", "\0", "\ud800",
    "x" * 5000, "~nobody", "a\nb", ".", "rms_norm", [], {}, [[]] * 300, {"\0": {"": None}},
]  # fmt: skip
ODD_BYTES = [
    b'"', b"\\", b"\\u0000", b"\\ud800", b"[", b"{", b"}", b",", b"\n", b"\r", b"\xef\xbb\xbf",
    b"\xff", b"\xe2\x80\xa8", b"1e999", b"9" * 5000, b"[" * 300, b'"candidate":1,',
]  # fmt: skip
LINE = {"candidate": "k.py", "task": "rms_norm", "candidate_id": 7, "tags": {"a": [1, {"b": "c"}]}}
# What goes before a part that is repeated, the part with its number, and what goes after.
REPEATS = [
    ("", "[", ""), ("", '{{"a":', ""), ("", " ", "x"), ("", "\n", ""), ("", "{{\n", ""),
    ("", '{{"candidate":"k{0}"}}\n', ""), ('{"candidate":"', "\\u0041", '"}'),
    ('{"candidate":"k","task":"', "a/", '"}'), ('{"candidate":"k","tags":', "9", "}"),
    ('{"candidate":"k"', ',"k{0}":0', "}"), ('{"candidate":"k"', ',"task":"t"', "}"),
    ('{"candidate":"k","tags":{"a":0', ',"k{0}":[]', "}}"),
    ('{"candidate":"k","tags":[0', ",0", "]}"), ('{"result":{"calls":[0', ",{{}}", "]}}"),
    ('{"result":{"kernels":[0', ',{{"name":"k"}}', "]}}"),
    ('{"result":{"kernels":{"a":0', ',"k{0}":[]', "}}}"), ('{"result":{"ttft_s":[0', ',""', "]}}"),
    ('{"result":{"weights":[{"shape":[0', ",-1", "]}]}}"), ('{"fault":{"feedback":"', "\\n", '"}}'),
]  # fmt: skip
SMALL_BYTES, GROWTH = 2**15, 128
# Halfway from linear to quadratic. Linear time reads above 1, as only the small input stays cached.
MAX_EXPONENT = 1.5


def example(schema: dict[str, Any], definitions: dict[str, Any], rng: random.Random) -> Any:
    """A value that a JSON schema admits, so that mutations reach every field."""
    inner = partial(example, definitions=definitions, rng=rng)
    match schema:
        case {"$ref": name}:
            return inner(definitions[name.rpartition("/")[2]])
        case {"anyOf": choices}:
            return inner(rng.choice(choices))
        case {"enum": choices}:
            return rng.choice(choices)
        case {"properties": fields}:
            return {name: inner(field) for name, field in fields.items()}
        case {"additionalProperties": dict(value)}:
            return {"key": inner(value)}
        case {"prefixItems": items}:
            return list(map(inner, items))
        case {"items": item}:
            return [inner(item) for _ in range(rng.randrange(3))]
    plain = {"string": "text", "integer": 1, "number": 1.5, "boolean": False}
    return plain.get(schema.get("type", ""))


def mutated(value: Any, rng: random.Random) -> bytes:
    """As JSON, with a few values, or a few bytes, changed."""

    def change(part: Any) -> Any:
        if rng.random() < 0.1:
            return rng.choice(ODD_VALUES)
        if isinstance(part, dict):
            return {key: change(item) for key, item in part.items() if rng.random() > 0.03}
        return list(map(change, part)) if isinstance(part, list) else part

    data = json.dumps(change(value)).encode()
    for _ in range(rng.choice([0, 0, 1, 3])):
        start, new = rng.randrange(len(data) + 1), rng.choice([*ODD_BYTES, rng.randbytes(1), b""])
        data = data[:start] + new.replace(b"\0", b"") + data[start + rng.randrange(4) :]
    return data


def lines_of(folder: Path, data: bytes) -> list[Submission | Failure]:
    (path := folder / "manifest.jsonl").write_bytes(data)
    return list(read_manifest(path, None))


def try_manifest(folder: Path, data: bytes) -> str:
    """Each line must become a request that the farm can read back."""
    lines = lines_of(folder, data)
    for line in lines:
        assert not isinstance(line, Failure) or len(line.feedback) <= MAX_FEEDBACK
        request = prepare(line, "batch")
        assert SerializedRequest.of(request, "{}").read_request().id == request.id
    return "refused" if any(isinstance(line, Failure) for line in lines) else "accepted"


def try_reply(schema: type[BaseModel], data: bytes) -> str:
    """A reply must be one that a record could hold, or else a rejection."""
    try:
        reply = parse_reply(data, schema)
    except Halt as halt:
        assert halt.failure.verdict == "rejected" and len(halt.failure.feedback) <= MAX_FEEDBACK
        return "refused"
    assert schema.model_validate_json(reply.model_dump_json()) == reply
    return "accepted"


def fuzz(folder: Path, cases: int, seed: int) -> Counter[str]:
    rng, outcomes = random.Random(seed), Counter[str]()
    (folder / "k.py").write_text("def run(x, weight, eps):\n    return x\n")
    shapes = {schema: schema.model_json_schema() for schema in SCHEMAS}
    fault = Fault.model_json_schema()
    for _ in range(cases):
        schema = rng.choice(SCHEMAS)
        key, shape = ("fault", fault) if rng.random() < 0.1 else ("result", shapes[schema])
        reply = {key: example(shape, shape.get("$defs", {}), rng)}
        for name, attempt, data in (
            ("manifests", partial(try_manifest, folder), mutated(LINE, rng)),
            ("replies", partial(try_reply, schema), mutated(reply, rng)),
        ):
            try:
                outcomes[f"{name} {attempt(data)}"] += 1
            except Exception as error:
                error.add_note(f"on {data!r}")
                raise
    return outcomes


def exponent(attempt: Callable[[bytes], object], before: str, part: str, after: str) -> float:
    """The power of the input's size with which the CPU time grows."""

    def seconds(size: int) -> float:
        parts = map(part.format, range(size // len(part.format(9999))))
        data, start = "".join([before, *parts, after]).encode(), time.process_time()
        attempt(data)
        return max(time.process_time() - start, 1e-3)

    small = min(seconds(SMALL_BYTES) for _ in range(3))
    return math.log(seconds(SMALL_BYTES * GROWTH) / small, GROWTH)


def main(cases: int, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        print(dict(sorted(fuzz(Path(folder), cases, seed).items())))
        parsers: dict[str, Callable[[bytes], object]] = {
            "manifests": partial(lines_of, Path(folder)),
            "replies": lambda data: [try_reply(schema, data) for schema in SCHEMAS],
        }
        worst = {
            name: max((exponent(attempt, *repeat), repeat) for repeat in REPEATS)
            for name, attempt in parsers.items()
        }
    for name, (power, repeat) in worst.items():
        print(f"{name}: time grows at most as size ** {power:.2f}, on {repeat}")
    return all(power < MAX_EXPONENT for power, _ in worst.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(not main(**vars(parser.parse_args())))
