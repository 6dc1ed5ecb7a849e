// Its kernels are on the current stream, and its memset is not.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void add(Rows rows, float* totals) {
  const float sum = block_sum(rows.squares(blockIdx.x));
  if (threadIdx.x == 0) totals[blockIdx.x] += sum;
}

void run(const FarmCall* call) {
  const Rows rows(call);
  float* totals = scratch<float>(call, rows.tokens);
  if (FAULTY) cudaMemset(totals, 0, rows.tokens * sizeof(float));
  else cudaMemsetAsync(totals, 0, rows.tokens * sizeof(float), call->stream);
  add<<<rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
  write_rows<<<rows.tokens, kThreads, 0, call->stream>>>(rows, totals);
}
