"""Ray's names that the farm replaces."""

from farm.patching import Target

UPLOADS_UNDER_UV = Target("ray._private.ray_constants", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
IS_CLUSTER = Target("ray._private.ray_constants", "ENABLE_RAY_CLUSTER")
REPLICA_ADD_PORT = Target("ray.serve._private.replica", "add_port_to_grpc_server")
