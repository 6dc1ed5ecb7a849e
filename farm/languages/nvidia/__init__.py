"""NVIDIA's compilers, which several languages use."""
