"""One block for each row, in one tile that is padded with zeros."""

import cuda.tile as ct
import torch

TARGET_REGION = "rms_norm"


@ct.kernel
def rms_norm(x, weight, out, eps, TILE_K: ct.Constant[int]):
    row, zeros = (ct.bid(0), 0), ct.PaddingMode.ZERO
    values = ct.load(x, row, (1, TILE_K), padding_mode=zeros).astype(ct.float32)
    weights = ct.load(weight, (0,), (TILE_K,), padding_mode=zeros).astype(ct.float32)
    scale = ct.rsqrt(ct.sum(values * values) / x.shape[1] + eps)
    ct.store(out, row, (values * scale * weights).astype(out.dtype))


def run(x, weight, eps):
    tokens, width = x.shape
    out, tile = torch.empty_like(x), 1 << (width - 1).bit_length()
    ct.launch(torch.cuda.current_stream(), (tokens,), rms_norm, (x, weight, out, eps, tile))
    return out
