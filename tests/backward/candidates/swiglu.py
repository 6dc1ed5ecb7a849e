import torch
import triton
import triton.language as tl


@triton.jit
def backward(gate_ptr, up_ptr, dy_ptr, dgate_ptr, dup_ptr, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    gate = tl.load(gate_ptr + at, inside).to(tl.float32)
    up = tl.load(up_ptr + at, inside).to(tl.float32)
    dy = tl.load(dy_ptr + at, inside).to(tl.float32)
    opening = tl.sigmoid(gate)
    tl.store(dgate_ptr + at, dy * up * opening * (1.0 + gate * (1.0 - opening)), inside)
    tl.store(dup_ptr + at, dy * gate * opening, inside)


class Op(torch.autograd.Function):
    @staticmethod
    def forward(context, gate, up):
        context.save_for_backward(gate, up)
        return torch.nn.functional.silu(gate) * up

    @staticmethod
    def backward(context, dy):
        gradients, count = (torch.empty_like(dy), torch.empty_like(dy)), dy.numel()
        backward[(triton.cdiv(count, 1024),)](*context.saved_tensors, dy, *gradients, count, 1024)
        return gradients


class ModelNew(torch.nn.Module):
    def forward(self, gate, up):
        return Op.apply(gate, up)
