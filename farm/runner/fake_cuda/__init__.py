"""A stand-in for a GPU, for host code that runs without one."""
