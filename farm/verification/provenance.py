"""The part of a record that says what was verified, where, and with what."""

import platform
import re
from functools import cache
from importlib.metadata import distributions

from farm.sandbox.device_context import DeviceContext
from farm.schema.config import Options, ServingSetup
from farm.schema.record import CodeFeatures, Record
from farm.submit.request import Request

_NO_CODE = re.compile(r"\s*(#|//|$)")


@cache
def installed_versions() -> dict[str, str]:
    """Of those that are installed: the levels below L4 can do without vLLM."""
    packages = ("kernel-farm", "torch", "triton", "vllm")
    found = {name: next(iter(distributions(name=name)), None) for name in packages}
    versions = {name: package.version for name, package in found.items() if package}
    return {"python": platform.python_version(), **versions}


def new_record(request: Request, options: Options) -> Record:
    record = Record(
        record_id=request.id,
        candidate_id=request.candidate_id,
        batch_id=request.batch_id,
        tags=request.tags,
        state_vector=request.state_vector,
        candidate_path=request.candidate_path,
        replay_of=request.replay_of,
        options=options.model_dump(mode="json", exclude={"serving"}),
        versions=installed_versions(),
    )
    if task := request.task:
        record.target_region, record.task_sha256 = task.name, task.sha256
        record.task_is_named = task.from_file or task.source is None
    if source := request.candidate:
        lines = [line for text in source.authored.values() for line in text.splitlines()]
        record.code_features = CodeFeatures(loc=sum(not _NO_CODE.match(line) for line in lines))
        record.source_sha256, record.dsl = source.sha256, request.dsl
    return record


def stamp(record: Record, device_context: DeviceContext, setup: ServingSetup | None) -> None:
    record.hardware, record.sandbox_lacks = device_context.hardware.name, device_context.lacks
    record.serving = setup.label if setup else None
    if device_context.hardware.driver:
        record.versions = record.versions | {"driver": device_context.hardware.driver}
