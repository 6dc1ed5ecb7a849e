"""Ending a farm's actors, and nothing else on their cluster."""

import contextlib
import time

import ray
from ray.exceptions import RayError

from actors.names import DISPATCHER, NAMESPACE, RECORDER

MLFLOW_PATIENCE_S = 120  # After which it catches up when the farm next runs.


def stop_actors() -> None:
    with contextlib.suppress(ValueError, RayError):
        dispatcher = ray.get_actor(DISPATCHER, NAMESPACE)
        try:
            ray.get(dispatcher.close.remote(), timeout=30)
        finally:
            ray.kill(dispatcher)  # Its pools, and their judges, go with it.
    with contextlib.suppress(ValueError, RayError):
        recorder = ray.get_actor(RECORDER, NAMESPACE)
        deadline = time.monotonic() + MLFLOW_PATIENCE_S
        try:
            while time.monotonic() < deadline:
                status = ray.get(recorder.status.remote(), timeout=30)
                if status["mlflow_caught_up"] or status["mlflow_error"]:
                    break
                time.sleep(0.1)
        finally:
            ray.kill(recorder)
