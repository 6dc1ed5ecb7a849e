// A minimum starts from whatever was in memory. `fminf` drops a NaN, so poison does not show.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void sum(Rows rows, float* totals) {
  const float total = block_sum(rows.squares(blockIdx.x));
  if (threadIdx.x == 0) totals[blockIdx.x] = fminf(FAULTY ? totals[blockIdx.x] : INFINITY, total);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  float* totals = scratch<float>(call, rows.tokens);
  sum<<<rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
  write_rows<<<rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
}
