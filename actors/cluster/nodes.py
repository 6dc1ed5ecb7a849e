"""Asking every node of the cluster."""

from collections.abc import Callable
from typing import TypeVar

import ray

T = TypeVar("T")


def on_every_node(function: Callable[[], T]) -> dict[str, T]:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    task = ray.remote(function)
    replies = [
        task.options(num_cpus=0, label_selector={"ray.io/node-id": node["NodeID"]}).remote()
        for node in nodes
    ]
    names = [f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})" for node in nodes]
    return dict(zip(names, ray.get(replies), strict=True))
