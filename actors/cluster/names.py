"""How a farm is found on its cluster."""

from farm.link.base import DISPATCHER as DISPATCHER
from farm.link.base import RECORDER as RECORDER

NAMESPACE = "kernel-farm"
MIRROR = "mirror"
HEAD_NODE = {"node:__internal_head__": 0.001}
GATEWAY = "kernel-farm-gateway"  # A Ray Serve application.
