"""Creates a farm's detached actors: python -m actors.launch ADDRESS

It is a driver of its own, in an empty folder, so that they inherit nothing of a caller's job.
"""

import sys

import ray

from actors.dispatcher import Dispatcher
from actors.names import DISPATCHER, NAMESPACE, RECORDER
from actors.recorder import Recorder
from farm.home import Home

ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}


def create_actors(home: Home) -> None:
    shared = {
        "namespace": NAMESPACE,
        "lifetime": "detached",
        "get_if_exists": True,
        "num_cpus": 0,
        "max_restarts": -1,
        "resources": {"node:__internal_head__": 0.001},
    }
    environment = ENVIRONMENT | {"MLFLOW_TRACKING_URI": home.tracking_uri}
    recorder = (
        ray.remote(Recorder)
        .options(name=RECORDER, runtime_env={"env_vars": environment}, **shared)
        .remote(home)
    )
    dispatcher = (
        ray.remote(Dispatcher)
        .options(name=DISPATCHER, max_concurrency=100_000, **shared)
        .remote(home, recorder)
    )
    try:
        ray.get([recorder.status.remote(), dispatcher.stages.remote()])
    except BaseException:
        ray.kill(dispatcher)
        ray.kill(recorder)
        raise


if __name__ == "__main__":
    ray.init(sys.argv[1], namespace=NAMESPACE, log_to_driver=False)
    create_actors(Home.from_environment())
