// Four lanes shuffle under the full mask, while the rest of their warp waits at a barrier.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  __shared__ float of_warp[kWarps], total;
  const float mine = warp_sum(rows.squares(blockIdx.x));
  if (lane() == 0) of_warp[warp()] = mine;
  __syncthreads();
  if (threadIdx.x < kWarps) {
    float sum = of_warp[threadIdx.x];
    for (int step = kWarps / 2; step; step /= 2) sum += __shfl_xor_sync(FAULTY ? kAll : 0xfu, sum, step);
    if (threadIdx.x == 0) total = sum;
  }
  __syncthreads();
  rows.write(blockIdx.x, total);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
