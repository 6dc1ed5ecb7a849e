"""farm up"""

import os
from contextlib import closing
from typing import Annotated

from typer import Option

from actors.cluster.names import DISPATCHER
from actors.gateway.settings import GatewaySettings
from farm.cli.options import Address
from farm.cli.status import print_status
from farm.schema.config import Bounds, validated
from farm.schema.config_files import load_options
from farm.schema.errors import FarmError


def up(
    gpus: Annotated[str | None, Option(help="How many GPUs to take, or all.")] = None,
    label: Annotated[list[str] | None, Option(help="KEY=VALUE that a node must have.")] = None,
    gateway: Annotated[
        str | None, Option(help="Serve KernelGYM's protocol on PORT, or on HOST:PORT.")
    ] = None,
    profile: Annotated[str, Option(help="The gateway's: full, rl, or a YAML file.")] = "rl",
    rate: Annotated[float, Option(help="The gateway's submissions a second.")] = 200,
    address: Address = None,
) -> None:
    if malformed := [pair for pair in label or [] if "=" not in pair]:
        raise FarmError(f"--label: {malformed[0]!r} is not KEY=VALUE")
    labels = dict(pair.split("=", 1) for pair in label or [])
    if len(labels) < len(set(label or [])):
        raise FarmError("--label: a key is given two values, and no node can have both")
    bounds = validated(
        Bounds, {"gpus": None if gpus == "all" else gpus, "labels": labels}, "bounds"
    )
    settings = _gateway(gateway, profile, rate) if gateway else None
    from actors.client.connection import Connection

    with closing(Connection(address, stay=True)) as connection:
        # Left unsaid, bounds stay: widening them by accident would take a trainer's GPUs.
        connection.call(DISPATCHER, "rebound", bounds if gpus or labels else None)
        if settings:
            connection.call(DISPATCHER, "open_gateway", settings)
        print_status(connection.status())


def _gateway(where: str, profile: str, rate: float) -> GatewaySettings:
    host, _, port = where.rpartition(":")
    values = {
        "host": host.strip("[]") or "127.0.0.1",
        "port": port,
        "token": os.environ.get("FARM_GATEWAY_TOKEN") or None,
        "rate": rate,
        "options": load_options(profile),
    }
    return validated(GatewaySettings, values, "gateway")
