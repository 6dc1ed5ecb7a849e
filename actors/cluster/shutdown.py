"""Ending a farm's actors, and nothing else on their cluster."""

import contextlib
import time

import ray
from ray.exceptions import RayError

from actors.cluster import applications
from actors.cluster.names import DISPATCHER, MIRROR, NAMESPACE, RECORDER

PATIENCE_S = 30
MLFLOW_PATIENCE_S = 120  # After which it catches up when the farm next runs.


def stop_actors() -> None:
    applications.replace_gateway(None)
    with contextlib.suppress(ValueError, RayError):
        ray.get(ray.get_actor(DISPATCHER, NAMESPACE).close.remote(), timeout=PATIENCE_S)
    _kill(DISPATCHER)
    applications.delete_engines()
    deadline = time.monotonic() + MLFLOW_PATIENCE_S
    with contextlib.suppress(ValueError, RayError):
        mirror = ray.get_actor(MIRROR, NAMESPACE)
        while time.monotonic() < deadline:
            status = ray.get(mirror.status.remote(), timeout=PATIENCE_S)
            if status["mlflow_caught_up"] or status["mlflow_error"]:
                break
            time.sleep(0.1)
    _kill(MIRROR)
    _kill(RECORDER)


def _kill(name: str) -> None:
    with contextlib.suppress(ValueError):
        ray.kill(ray.get_actor(name, NAMESPACE))
