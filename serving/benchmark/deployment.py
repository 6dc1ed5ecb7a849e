"""One engine under Ray Serve. The replica keeps the clock, outside the engine's sandbox."""

from typing import Any

from ray import serve

from farm.sandbox.channel import R
from farm.sandbox.confined import Confined
from farm.sandbox.device_context import DeviceContext
from farm.sandbox.spec import SandboxSpec
from farm.schema.errors import Failure, Halt
from serving.benchmark import cells
from serving.benchmark.ray_serve import listen_on_the_nodes_address


class EngineReplica:
    """Its constructor starts nothing that can fail, as Serve would try it again 20 times."""

    def __init__(self, device_context: DeviceContext, spec: SandboxSpec) -> None:
        listen_on_the_nodes_address()
        self._engine = Confined(device_context, spec)

    def ask(self, request: object, schema: type[R], seconds: float) -> tuple[R, float] | Failure:
        """The reply, and how long it took once the engine had been woken."""
        try:
            reply = cells.ask(self._engine, request, schema, seconds)
        except Halt as halt:
            return halt.failure
        return reply, self._engine.round_trip_s

    def __del__(self) -> None:
        self._engine.close()


def engine_application(device_context: DeviceContext, spec: SandboxSpec, node_id: str) -> Any:
    """The bench pool holds the GPU, so the replica asks for none and goes to the pool's node."""
    return serve.deployment(
        EngineReplica,
        ray_actor_options={"num_cpus": 0, "label_selector": {"ray.io/node-id": node_id}},
        health_check_timeout_s=3600,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config={"enable_access_log": False},
    ).bind(device_context, spec)
