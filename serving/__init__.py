"""L4: the candidate inside vLLM."""
