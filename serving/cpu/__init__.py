"""A platform plugin that lets vLLM's CUDA wheel serve on a CPU."""
