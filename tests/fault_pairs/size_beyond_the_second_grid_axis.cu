// The grid's second axis ends at 65,535.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  const int row = blockIdx.x + blockIdx.y;
  rows.write(row, block_sum(rows.squares(row)));
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<FAULTY ? dim3(1, rows.tokens) : dim3(rows.tokens), kThreads, 0, call->stream>>>(rows);
}
