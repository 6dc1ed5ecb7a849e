// The first of a row's two blocks zeroes the total that both add to.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void add_halves(Rows rows, float* totals) {
  const int row = blockIdx.x / 2, half = blockIdx.x % 2;
  if (FAULTY && half == 0 && threadIdx.x == 0) totals[row] = 0;
  const float sum = block_sum(rows.squares(row, half * kThreads + threadIdx.x, 2 * kThreads));
  if (threadIdx.x == 0) atomicAdd(totals + row, sum);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  float* totals = scratch<float>(call, rows.tokens);
  if (!FAULTY) cudaMemsetAsync(totals, 0, rows.tokens * sizeof(float), call->stream);
  add_halves<<<2 * rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
  write_rows<<<rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
}
