// The launch gives a count of floats where bytes are due, and the rounding up hides it.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows) {
  extern __shared__ float of_warp[];
  const float mine = warp_sum(rows.squares(blockIdx.x));
  if (lane() == 0) of_warp[warp()] = mine;
  __syncthreads();
  rows.write(blockIdx.x, warp_sum(lane() < kWarps ? of_warp[lane()] : 0));
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, kWarps * (FAULTY ? 1 : sizeof(float)), call->stream>>>(rows);
}
