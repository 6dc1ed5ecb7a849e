"""A starter's kernels for a CPU."""

import torch
from torch.utils.cpp_extension import load_inline


def build(name, source):
    """The C++ function of that name. It takes addresses, as torch's headers compile slowly."""
    binding = f'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("{name}", &{name}); }}'
    source = f"#include <cmath>\n#include <pybind11/pybind11.h>\n{source}{binding}"
    flags = ["-O3", "-march=native", "-fopenmp-simd"]
    return getattr(load_inline(name, source, extra_cflags=flags, no_implicit_headers=True), name)


product_kernel = build("product", """
void product(intptr_t x_, intptr_t w_, intptr_t out_, long tokens, long n, long k) {
  for (long first = 0; first < n; first += 32)
    for (long row = 0; row < tokens; row += 4) {
      long rows[4];  // The last one stands in for those past the end.
      const float *x[4];
      for (int i = 0; i < 4; ++i)
        rows[i] = std::min(row + i, tokens - 1), x[i] = (float *)x_ + rows[i] * k;
      for (long column = first; column < std::min(first + 32, n); ++column) {
        const float *w = (float *)w_ + column * k;
        float a = 0, b = 0, c = 0, d = 0, *out = (float *)out_ + column;
#pragma omp simd reduction(+ : a, b, c, d)
        for (long i = 0; i < k; ++i)
          a += x[0][i] * w[i], b += x[1][i] * w[i], c += x[2][i] * w[i], d += x[3][i] * w[i];
        out[rows[0] * n] = a, out[rows[1] * n] = b, out[rows[2] * n] = c, out[rows[3] * n] = d;
      }
    }
}
""")  # fmt: skip


def product(x, weight):
    """x @ weight.T, in float32."""
    x, weight = x.float().contiguous(), weight.float().contiguous()
    out = torch.empty(len(x), len(weight), dtype=torch.float32)
    product_kernel(x.data_ptr(), weight.data_ptr(), out.data_ptr(), len(x), *weight.shape)
    return out


elementwise_kernel = build("elementwise", """
void elementwise(intptr_t a_, intptr_t b_, intptr_t out_, long count, bool multiply) {
  const float *a = (float *)a_, *b = (float *)b_;
  for (long i = 0; i < count; ++i) ((float *)out_)[i] = multiply ? a[i] * b[i] : a[i] + b[i];
}
""")  # fmt: skip


def elementwise(a, b, multiply):
    out = torch.empty_like(a)
    elementwise_kernel(a.data_ptr(), b.data_ptr(), out.data_ptr(), a.numel(), multiply)
    return out


attend_kernel = build("attend", """
static inline float widened(uint16_t bfloat16) {
  union { uint32_t bits; float value; } both = {uint32_t(bfloat16) << 16};
  return both.value;
}

void attend(intptr_t q_, intptr_t cache_, intptr_t table_, intptr_t seen_, intptr_t out_,
            float scale, long tokens, long kv_heads, long group, long size, long pages, long page,
            long page_stride, long head_stride, long slot_stride) {
  for (long row = 0; row < tokens * kv_heads * group; ++row) {
    long token = row / group / kv_heads;
    const int *table = (int *)table_ + token * pages;
    const uint16_t *head = (uint16_t *)cache_ + row / group % kv_heads * head_stride;
    float *q = (float *)q_ + row * size, *out = (float *)out_ + row * size;
    float top = -INFINITY, weight = 0;
    for (long past = 0; past < ((int *)seen_)[token]; ++past) {
      const uint16_t *key = head + table[past / page] * page_stride + past % page * slot_stride;
      float score = 0;
#pragma omp simd reduction(+ : score)
      for (long i = 0; i < size; ++i) score += q[i] * widened(key[i]);
      float higher = std::max(top, score *= scale);
      float kept = weight * std::exp(top - higher), added = std::exp(score - higher);
      top = higher, weight = kept + added;
      for (long i = 0; i < size; ++i)
        out[i] = (out[i] * kept + widened(key[size + i]) * added) / weight;
    }
  }
}
""")  # fmt: skip


def attend(q, cache, table, seen, scale):
    """One token and head at a time, with an online softmax."""
    out = torch.zeros_like(queries := q.float().contiguous())
    addresses = [tensor.data_ptr() for tensor in (queries, cache, table, seen, out)]
    attend_kernel(*addresses, scale, *q.shape, table.shape[1], cache.shape[2], *cache.stride()[:3])
    return out.to(q.dtype)
