// Warp 0 meets the block at a barrier that was meant for its own lanes.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  __shared__ float parts[kThreads], total;
  parts[threadIdx.x] = rows.squares(blockIdx.x);
  __syncthreads();
  if (warp() == 0) {
    for (int other = 32; other < kThreads; other += 32) parts[lane()] += parts[other + lane()];
    FAULTY ? __syncthreads() : __syncwarp();
    const float sum = warp_sum(parts[31 - lane()]);
    if (lane() == 0) total = sum;
  }
  __syncthreads();
  rows.write(blockIdx.x, total);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
