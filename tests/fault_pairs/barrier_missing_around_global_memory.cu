// Warps pass a value through global memory, where racecheck does not look.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows, float* totals) {
  if (threadIdx.x == 0) totals[blockIdx.x] = 0;
  if (!FAULTY) __syncthreads();
  const float mine = warp_sum(rows.squares(blockIdx.x));
  if (lane() == 0) atomicAdd(totals + blockIdx.x, mine);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  float* totals = scratch<float>(call, rows.tokens);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
  write_rows<<<rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
}
