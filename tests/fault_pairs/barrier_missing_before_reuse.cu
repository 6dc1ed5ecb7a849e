// The second sum overwrites partial sums that a late warp has yet to read.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  float total = block_sum(rows.squares(blockIdx.x, threadIdx.x, 2 * kThreads));
  if (!FAULTY) __syncthreads();
  total += block_sum(rows.squares(blockIdx.x, threadIdx.x + kThreads, 2 * kThreads));
  rows.write(blockIdx.x, total);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
