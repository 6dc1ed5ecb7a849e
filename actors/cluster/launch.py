"""Creates a farm's detached actors: python -m actors.cluster.launch ADDRESS

It is a driver of its own, in an empty folder, so that they inherit nothing of a caller's job.
"""

import os
import sys
from typing import Any

import ray

from actors.cluster.names import DISPATCHER, HEAD_NODE, MIRROR, NAMESPACE, RECORDER
from actors.scheduling.dispatcher import Dispatcher
from actors.workers.mirror import Mirror
from actors.workers.recorder import Recorder
from farm.host.home import QUIET_MLFLOW

_SETTINGS = ("FARM_HOME", "MLFLOW_TRACKING_URI")  # Those that are not given are the head node's.


def create_actors() -> None:
    environment = QUIET_MLFLOW | {
        name: os.environ[name] for name in _SETTINGS if os.environ.get(name)
    }
    created = []

    def create(actor: type, name: str, concurrency: int, *arguments: Any) -> Any:
        options = ray.remote(actor).options(
            name=name,
            namespace=NAMESPACE,
            lifetime="detached",
            get_if_exists=True,
            num_cpus=0,
            resources=HEAD_NODE,
            max_restarts=-1,
            max_task_retries=-1,
            max_concurrency=concurrency,
            runtime_env={"env_vars": environment},
        )
        created.append(options.remote(*arguments))
        return created[-1]

    try:
        # Its threads let it answer queries while a write waits for the disk.
        recorder = create(Recorder, RECORDER, 64)
        dispatcher = create(Dispatcher, DISPATCHER, 100_000, recorder)
        create(Mirror, MIRROR, 2, recorder)
        ray.get([recorder.status.remote(), dispatcher.stages.remote("")])
    except BaseException:
        for actor in created:
            ray.kill(actor)
        raise


if __name__ == "__main__":
    ray.init(sys.argv[1], namespace=NAMESPACE, log_to_driver=False)
    create_actors()
