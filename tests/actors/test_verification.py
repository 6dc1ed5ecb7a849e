"""Whatever breaks, a submission ends in a record."""

import asyncio
from importlib.metadata import distributions

from harness import SOFTMAX, SOFTMAX_TASK, request_for

from actors.scheduling.verification import Services, Verification
from farm.schema.config_files import load_options
from farm.verification import provenance


def test_a_fault_before_it_has_a_device_is_an_error():
    request = request_for(SOFTMAX, SOFTMAX_TASK)

    async def judge():
        return await Verification(request, load_options("rl")).judge(Services(None, None))

    record, won = asyncio.run(judge())
    assert (record.verdict, won) == ("error", False)
    assert "place" in record.feedback


def test_a_package_that_is_missing_has_no_version(monkeypatch):
    def without_vllm(name):
        return [] if name == "vllm" else distributions(name=name)

    monkeypatch.setattr(provenance, "distributions", without_vllm)
    assert set(provenance.installed_versions.__wrapped__()) == {
        "python",
        "kernel-farm",
        "torch",
        "triton",
    }
