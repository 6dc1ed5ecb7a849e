"""C++ for the CPU, which goes through all five levels with no GPU."""

import torch
from torch.utils.cpp_extension import load_inline

TARGET_REGION = "fused_add_rms_norm"

SOURCE = r"""
#include <cmath>
#include <cstdint>
#include <cstring>
#include <pybind11/pybind11.h>

using bf16 = uint16_t;

static inline float widen(bf16 value) {
  uint32_t bits = uint32_t(value) << 16;
  float result;
  std::memcpy(&result, &bits, 4);
  return result;
}

static inline bf16 narrow(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, 4);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

void add_rms_norm(intptr_t x_, intptr_t residual_, intptr_t weight_, intptr_t out_, intptr_t sum_,
                  long tokens, long width, float eps) {
  const bf16 *weight = (bf16 *)weight_;
  for (long row = 0; row < tokens; ++row) {
    const bf16 *x = (bf16 *)x_ + row * width, *residual = (bf16 *)residual_ + row * width;
    bf16 *out = (bf16 *)out_ + row * width, *sum = (bf16 *)sum_ + row * width;
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (long i = 0; i < width; ++i) {
      float summed = widen(x[i]) + widen(residual[i]);
      sum[i] = narrow(summed);
      squares += summed * summed;
    }
    float scale = 1 / std::sqrt(squares / width + eps);
#pragma omp simd
    for (long i = 0; i < width; ++i)
      out[i] = narrow((widen(x[i]) + widen(residual[i])) * scale * widen(weight[i]));
  }
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("add_rms_norm", &add_rms_norm); }
"""

# Passing addresses avoids <torch/extension.h>, which takes a minute to compile.
extension = load_inline(
    "add_rms_norm_cpu",
    SOURCE,
    extra_cflags=["-O3", "-march=native", "-fopenmp-simd"],
    no_implicit_headers=True,
)


def run(x, residual, weight, eps):
    out, summed = torch.empty_like(x), torch.empty_like(x)
    addresses = [tensor.data_ptr() for tensor in (x, residual, weight, out, summed)]
    extension.add_rms_norm(*addresses, *x.shape, eps)
    return out, summed
