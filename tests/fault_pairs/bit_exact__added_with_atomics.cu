// Warps add in the order that they arrive.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  const float mine = warp_sum(rows.squares(blockIdx.x));
  for (int turn = 0; turn < (FAULTY ? 1 : kWarps); ++turn) {
    __syncthreads();
    if (lane() == 0 && (FAULTY || warp() == turn)) atomicAdd(&total, mine);
  }
  __syncthreads();
  rows.write(blockIdx.x, total);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
