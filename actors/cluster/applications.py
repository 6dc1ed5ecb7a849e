"""The farm's own Ray Serve applications, on a cluster where others may have theirs."""

from collections.abc import Callable

import ray

from actors.cluster.names import GATEWAY
from actors.gateway.settings import GatewaySettings
from serving import APPLICATION_PREFIX


def delete_engines(in_use: Callable[[str], bool] = lambda job_id: False) -> None:
    for name in _running():
        job_id = name.removeprefix(APPLICATION_PREFIX).partition("-")[0]
        if name.startswith(APPLICATION_PREFIX) and not in_use(job_id):
            _delete(name)


def replace_gateway(settings: GatewaySettings | None) -> None:
    if GATEWAY in _running():
        _delete(GATEWAY)
    if settings:
        from actors.gateway.deployment import deploy

        deploy(settings)


def gateway_url() -> str | None:
    if GATEWAY not in _running():
        return None
    from ray import serve

    return serve.get_app_handle(GATEWAY).url.remote().result(timeout_s=30)


def _running() -> list[str]:
    """Ray Serve takes seconds to import, and most farms never start it."""
    try:
        ray.get_actor("SERVE_CONTROLLER_ACTOR", "serve")
    except ValueError:
        return []
    from ray import serve

    return list(serve.status().applications)


def _delete(name: str) -> None:
    from ray import serve

    serve.delete(name)
