// A small batch has a block for each row, and a large one a warp, which adds in another order.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void warp_rows(Rows rows) {
  const int row = blockIdx.x * kWarps + warp();
  if (row < rows.tokens) rows.write(row, warp_sum(rows.squares(row, lane(), 32)), lane(), 32);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  if (FAULTY && rows.tokens < 256) whole_rows<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
  else warp_rows<<<(rows.tokens + kWarps - 1) / kWarps, kThreads, 0, call->stream>>>(rows);
}
