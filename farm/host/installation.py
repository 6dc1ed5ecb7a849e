"""Which of the two distributions this process runs on."""

from functools import cache
from importlib.metadata import distributions


@cache
def is_client_only() -> bool:
    """Whether there is only kernel-farm-client. Any Ray or vLLM is then the caller's own."""
    client, whole = (any(distributions(name=n)) for n in ("kernel-farm-client", "kernel-farm"))
    return client and not whole
