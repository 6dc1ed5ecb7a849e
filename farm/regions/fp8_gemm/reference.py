import torch


def reference(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor
) -> torch.Tensor:
    if a.is_cuda and a.dtype != torch.float64:  # Rounds as vLLM's kernel does.
        return torch._scaled_mm(
            a, b.T, a_scale, b_scale.view(1, -1), out_dtype=torch.bfloat16, use_fast_accum=True
        )
    product = (a.to(a_scale.dtype) @ b.to(b_scale.dtype).T) * a_scale * b_scale.T
    return product if a.dtype == torch.float64 else product.bfloat16()
