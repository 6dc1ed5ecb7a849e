"""How much a device and its host can hold. What they lack is no fault of a candidate or a task."""

from farm.host.hardware import Hardware
from farm.schema.errors import Failure

MAX_JUDGES = 24
LEASABLE_SHARE = 0.8  # The rest is for idle judges' contexts, and for task checks.
CONTEXTS_BYTES = 4 * 2**30  # And the batches of the outside clock.
# Of the host's memory, for a judge and its runners. With a GPU they take under 2 GiB on average.
HOST_BYTES = {"cuda": 3 * 2**30, "cpu": 2**30}
_ADVICE = "If another program holds some of its memory, end it and try again"
NO_ROOM = Failure("incomplete", f"the reference does not fit the device's free memory. {_ADVICE}")


def most_judges(device: Hardware, cores: int, host_bytes: float) -> int:
    """`cores` and `host_bytes` are this device's share of its node's."""
    limits = [MAX_JUDGES, host_bytes // HOST_BYTES[device.device]]
    if device.device == "cuda":
        # A judge and its runner take turns on one core, and half the time wait for a GPU.
        limits += [cores * 3 // 2, LEASABLE_SHARE * device.memory_bytes // CONTEXTS_BYTES]
    else:
        limits.append(cores)
    return max(1, int(min(limits)))


def short_of_memory(free_bytes: float, allowed_gib: float) -> Failure | None:
    """The verdict on a candidate that ran out of a GPU's memory, if that may not be its doing."""
    if free_bytes >= allowed_gib * 2**30 + CONTEXTS_BYTES:
        return None
    return Failure(
        "incomplete",
        f"it ran out of memory on a GPU with {free_bytes / 2**30:.3g} GiB free, which is too "
        f"little for the farm and the {allowed_gib:.3g} GiB that it may use. {_ADVICE}",
    )
