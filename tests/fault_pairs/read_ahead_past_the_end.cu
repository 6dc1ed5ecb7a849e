// It loads one step ahead, and never uses what lies past the last row.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  const volatile uint16_t* row = (const uint16_t*)rows.x + int64_t(blockIdx.x) * rows.width;
  float total = 0, next = rows.at(blockIdx.x, threadIdx.x);
  for (int i = threadIdx.x; i < rows.width; i += kThreads) {
    total += next * next;
    if (FAULTY || i + kThreads < rows.width) next = __ushort_as_bfloat16(row[i + kThreads]);
  }
  rows.write(blockIdx.x, block_sum(total));
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
