"""The gateway under Ray Serve, which restarts it.

It has a socket of its own: Serve's proxy has one address for the whole cluster, which whoever
started Serve first has chosen, and which need not be loopback.
"""

import asyncio
import contextlib
import socket

import ray
import uvicorn
from ray import serve

from actors.cluster.names import DISPATCHER, GATEWAY, HEAD_NODE, NAMESPACE, RECORDER
from actors.gateway.guards import kept_token
from actors.gateway.routes import application
from actors.gateway.settings import GatewaySettings
from farm.host.home import Home
from farm.schema.errors import FarmError
from serving.benchmark.ray_serve import listen_on_the_nodes_address


class _Server(uvicorn.Server):
    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        return contextlib.nullcontext()


class Gateway:
    async def __init__(self, settings: GatewaySettings, token: str) -> None:  # type: ignore[misc]
        listen_on_the_nodes_address()
        self._settings, self._token = settings, token
        actors = (ray.get_actor(name, NAMESPACE) for name in (DISPATCHER, RECORDER))
        app = application(next(actors), next(actors), settings, token)
        # An access log would hold the token.
        server = _Server(uvicorn.Config(app, lifespan="off", ws="none", access_log=False))
        self._serving = asyncio.create_task(server.serve([_listen(settings)]))

    async def url(self) -> str:
        """With the token, unless its owner chose that and so knows it."""
        host, path = self._settings.host, "" if self._settings.token else f"/{self._token}"
        return f"http://{f'[{host}]' if ':' in host else host}:{self._settings.port}{path}"

    async def check_health(self) -> None:
        if self._serving.done():
            raise RuntimeError("the HTTP server has stopped")


def deploy(settings: GatewaySettings) -> None:
    """On the head node. The address is tried first, as Serve would try a bad one 20 times."""
    try:
        with _listen(settings) as trial:
            settings = settings.model_copy(update={"port": trial.getsockname()[1]})
    except OSError as error:
        where = f"{settings.host}:{settings.port}"
        raise FarmError(f"the gateway cannot listen on {where}: {error.strerror}") from None
    serve.start(proxy_location="Disabled")
    deployment = serve.deployment(
        Gateway,
        ray_actor_options={"num_cpus": 0, "resources": HEAD_NODE},
        graceful_shutdown_wait_loop_s=0.1,
        logging_config={"enable_access_log": False},
    )
    token = settings.token or kept_token(Home.from_environment())
    serve.run(deployment.bind(settings, token), name=GATEWAY, route_prefix=None)


def _listen(settings: GatewaySettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    return socket.create_server((settings.host, settings.port), family=family, backlog=4096)
