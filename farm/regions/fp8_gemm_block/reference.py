import torch


def reference(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor
) -> torch.Tensor:
    left = a.to(a_scale.dtype) * a_scale.repeat_interleave(128, 1)
    scales = b_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)
    product = left @ (b.to(b_scale.dtype) * scales[: len(b)]).T
    return product if a.dtype == torch.float64 else product.bfloat16()
