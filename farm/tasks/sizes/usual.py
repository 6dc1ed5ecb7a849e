"""Sizes that are often served, for a region's `usual`."""

# vLLM's default CUDA graphs, and then its steps with a prefill.
TOKENS = (1, 2, 4, *range(8, 256, 8), *range(256, 513, 16), 1024, 2048, 4096, 8192, 16384)
# Hidden and intermediate sizes of open models, whole or split between GPUs.
WIDTHS = (
    512, 576, 640, 768, 896, 1024, 1152, 1280, 1408, 1536, 1792, 2048, 2304, 2560, 2880, 3072, 3584,
    4096, 4608, 4864, 5120, 5376, 5632, 6144, 6656, 6912, 7168, 8192, 8960, 9216, 9728, 11008,
    12288, 12800, 13824, 14336, 15360, 16384,
)  # fmt: skip
HEADS = (4, 5, 7, 8, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128)
KV_HEADS = (1, 2, 4, 8, 16, 32)
HEAD_SIZES = (64, 80, 96, 128, 192, 256)
CONTEXTS = (256, 1024, 2048, 4096, 8192, 16384, 32768, 40960, 131072)
EXPERTS = (8, 16, 32, 60, 64, 128, 160, 256, 384)
EXPERT_WIDTHS = (128, 256, 384, 512, 768, 896, 1024, 1408, 1536, 1792, 2048, 3584, 7168, 14336)
