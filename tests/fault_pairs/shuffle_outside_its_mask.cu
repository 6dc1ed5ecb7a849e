// All 32 lanes shuffle under a mask that names 16.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  float total = rows.squares(blockIdx.x, lane(), 32);
  for (int step = 16; step; step /= 2) total += __shfl_xor_sync(FAULTY ? 0xffffu : kAll, total, step);
  rows.write(blockIdx.x, total);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
