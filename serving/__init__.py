"""L4: the candidate inside vLLM."""

PACKAGE = "kernel_farm_plugin"  # What serving.plugin is called once it is copied.
APPLICATION_PREFIX = "kernel-farm-l4-"  # Of its Ray Serve applications. A job's id follows.
