"""What runs inside a confined vLLM engine."""
