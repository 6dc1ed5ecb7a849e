"""The HTTP gateway, which speaks KernelGYM's protocol and that of a `Farm`."""
