// Four lanes are left, and they add what 28 absent ones send.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void sum(Rows rows, float* totals) {
  __shared__ float of_warp[kWarps];
  const float mine = warp_sum(rows.squares(blockIdx.x));
  if (lane() == 0) of_warp[warp()] = mine;
  __syncthreads();
  if (threadIdx.x >= kWarps) return;
  float total = of_warp[threadIdx.x];
  for (int step = FAULTY ? 16 : kWarps / 2; step; step /= 2) total += __shfl_xor_sync(kAll, total, step);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

void run(const FarmCall* call) {
  const Rows rows(call);
  float* totals = scratch<float>(call, rows.tokens);
  sum<<<rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
  write_rows<<<rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
}
