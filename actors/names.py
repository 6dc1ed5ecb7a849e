"""How a farm is found on its cluster."""

NAMESPACE = "kernel-farm"
DISPATCHER = "dispatcher"
RECORDER = "recorder"
