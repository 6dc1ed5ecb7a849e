// The last block to be counted adds both halves, and the other may not have stored its own.
#include "rows.h"

constexpr bool FAULTY = true;

__global__ void norm(Rows rows, volatile float* halves, int* counts) {
  __shared__ bool last;
  const int row = blockIdx.x / 2, half = blockIdx.x % 2;
  const float sum = block_sum(rows.squares(row, half * kThreads + threadIdx.x, 2 * kThreads));
  if (threadIdx.x == (FAULTY ? 32 : 0)) halves[blockIdx.x] = sum;
  __threadfence();
  if (threadIdx.x == 0) last = atomicAdd(counts + row, 1);
  __threadfence();
  __syncthreads();
  if (last) rows.write(row, halves[2 * row] + halves[2 * row + 1]);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  int* counts = scratch<int>(call, rows.tokens);
  cudaMemsetAsync(counts, 0, rows.tokens * sizeof(int), call->stream);
  norm<<<2 * rows.tokens, kThreads, 0, call->stream>>>(rows, scratch<float>(call, 2 * rows.tokens), counts);
}
