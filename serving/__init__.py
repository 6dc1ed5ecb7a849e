"""L4: the candidate inside vLLM."""

APPLICATION_PREFIX = "kernel-farm-l4-"  # Of its Ray Serve applications. A job's id follows.
