"""How a farm is found on its cluster."""

NAMESPACE = "kernel-farm"
DISPATCHER = "dispatcher"
RECORDER = "recorder"
MIRROR = "mirror"
HEAD_NODE = {"node:__internal_head__": 0.001}
GATEWAY = "kernel-farm-gateway"  # A Ray Serve application.
