// The right parts of an RMS norm, which the kernels beside this file share.
#pragma once
#include <cuda_bf16.h>

#include "kernel_farm.h"

using bf16 = __nv_bfloat16;
constexpr unsigned kAll = 0xffffffffu;
constexpr int kThreads = 128, kWarps = kThreads / 32;

struct Rows {
  const bf16 *x, *weight;
  bf16* out;
  int tokens, width;
  float eps;

  explicit Rows(const FarmCall* call) {
    const FarmTensor& input = call->tensors[0];
    x = (const bf16*)input.data, weight = (const bf16*)call->tensors[1].data;
    out = (bf16*)farm_output(call, input.type, input.rank, input.size);
    tokens = input.size[0], width = input.size[1], eps = call->numbers[0];
  }

  __device__ float at(int64_t row, int i) const { return i < width ? float(x[row * width + i]) : 0; }

  // This thread's share.
  __device__ float squares(int64_t row, int first = threadIdx.x, int step = kThreads) const {
    float total = 0;
    for (int i = first; i < width; i += step) total += at(row, i) * at(row, i);
    return total;
  }

  __device__ void write(int64_t row, float total, int first = threadIdx.x, int step = kThreads) const {
    const float scale = rsqrtf(total / width + eps);
    for (int i = first; i < width; i += step)
      out[row * width + i] = at(row, i) * scale * float(weight[i]);
  }
};

template <class T>
T* scratch(const FarmCall* call, int64_t count) {
  return (T*)farm_scratch(call, count * sizeof(T));
}

__device__ inline int lane() { return threadIdx.x % 32; }
__device__ inline int warp() { return threadIdx.x / 32; }

__device__ inline float warp_sum(float v) {
  for (int step = 16; step; step /= 2) v += __shfl_xor_sync(kAll, v, step);
  return v;
}

__device__ inline float block_sum(float v) {
  __shared__ float of_warp[kWarps];
  v = warp_sum(v);
  if (lane() == 0) of_warp[warp()] = v;
  __syncthreads();
  return of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

static __global__ void whole_rows(Rows rows) {
  rows.write(blockIdx.x, block_sum(rows.squares(blockIdx.x)));
}

static __global__ void write_rows(Rows rows, const float* totals) {
  rows.write(blockIdx.x, totals[blockIdx.x]);
}
