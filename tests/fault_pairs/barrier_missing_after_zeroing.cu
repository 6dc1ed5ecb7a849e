// The other warps are still loading when thread 0 zeroes the total, as a rule.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  if (!FAULTY) __syncthreads();
  const float mine = warp_sum(rows.squares(blockIdx.x));
  if (lane() == 0) atomicAdd(&total, mine);
  __syncthreads();
  rows.write(blockIdx.x, total);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
