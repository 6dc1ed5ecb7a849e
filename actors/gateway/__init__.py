"""The HTTP gateway, which speaks KernelGYM's protocol."""
