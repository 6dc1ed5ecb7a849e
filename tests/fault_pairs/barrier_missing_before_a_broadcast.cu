// Thread 0 shares the total, and nobody waits for it.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  __shared__ volatile float total;
  const float sum = block_sum(rows.squares(blockIdx.x));
  if (threadIdx.x == 0) total = sum;
  if (!FAULTY) __syncthreads();
  rows.write(blockIdx.x, total);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
