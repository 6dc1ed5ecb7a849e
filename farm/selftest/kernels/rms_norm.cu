// TARGET_REGION = "rms_norm"
#include <cuda_bf16.h>

#include "kernel_farm.h"

using bf16 = __nv_bfloat16;
constexpr int kThreads = 256;

__global__ void rms_norm(const bf16* x, const bf16* weight, bf16* out, int width, float eps) {
  __shared__ float of_warp[kThreads / 32];
  const int64_t row = int64_t(blockIdx.x) * width;
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += kThreads) squares += float(x[row + i]) * float(x[row + i]);
  for (int step = 16; step; step /= 2) squares += __shfl_xor_sync(0xffffffff, squares, step);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = squares;
  __syncthreads();
  squares = 0;
  for (const float part : of_warp) squares += part;
  const float scale = rsqrtf(squares / width + eps);
  for (int i = threadIdx.x; i < width; i += kThreads)
    out[row + i] = float(x[row + i]) * scale * float(weight[i]);
}

void run(const FarmCall* call) {
  const FarmTensor x = call->tensors[0], weight = call->tensors[1];
  void* out = farm_output(call, x.type, x.rank, x.size);
  rms_norm<<<x.size[0], kThreads, 0, call->stream>>>(
      (const bf16*)x.data, (const bf16*)weight.data, (bf16*)out, x.size[1], call->numbers[0]);
}
