"""A workaround for Ray Serve."""

import ray
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server

from farm.patching.ray import REPLICA_ADD_PORT


def listen_on_the_nodes_address() -> None:
    """For a replica's constructor. Serve would then open a port on every interface."""
    address = build_address(ray.util.get_node_ip_address(), 0)
    REPLICA_ADD_PORT.replace(lambda server, _: add_port_to_grpc_server(server, address))
