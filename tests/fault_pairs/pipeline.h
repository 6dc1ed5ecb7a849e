// A warp-specialised pipeline: warp 0 fills two stages in turn, and the other three read each.
#pragma once
#include "rows.h"

enum Fault { kNone, kFreedByOneWarp, kRefilledAtOnce, kFreedBeforeTheRead, kFullBeforeTheWrite };
constexpr int kConsumers = kThreads - 32, kEach = 8, kStage = kConsumers * kEach;

__device__ inline unsigned address(uint64_t& barrier) { return __cvta_generic_to_shared(&barrier); }
__device__ inline void init(uint64_t& barrier, int count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address(barrier)), "r"(count));
}
__device__ inline void arrive(uint64_t& barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address(barrier)) : "memory");
}
__device__ inline void wait(uint64_t& barrier, int parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
               "@!done bra again; }" ::"r"(address(barrier)), "r"(parity) : "memory");
}

template <Fault kFault>
__global__ void pipeline(Rows rows) {
  __shared__ uint64_t full[2], empty[2];
  __shared__ float staged[2][kStage];
  if (threadIdx.x < 2) {
    init(full[threadIdx.x], 32);
    init(empty[threadIdx.x], kFault == kFreedByOneWarp ? 32 : kConsumers);
  }
  __syncthreads();
  float total = 0;
  for (int k = 0; k * kStage < rows.width; ++k) {
    const int stage = k % 2, parity = k / 2 % 2;
    if (warp() == 0) {
      if (kFault != kRefilledAtOnce) wait(empty[stage], parity ^ 1);
      if (kFault == kFullBeforeTheWrite) arrive(full[stage]);
      for (int i = lane(); i < kStage; i += 32) staged[stage][i] = rows.at(blockIdx.x, k * kStage + i);
      if (kFault != kFullBeforeTheWrite) arrive(full[stage]);
    } else {
      wait(full[stage], parity);
      if (kFault == kFreedBeforeTheRead) arrive(empty[stage]);
      for (int i = threadIdx.x - 32; i < kStage; i += kConsumers) total += staged[stage][i] * staged[stage][i];
      if (kFault != kFreedBeforeTheRead) arrive(empty[stage]);
    }
  }
  rows.write(blockIdx.x, block_sum(total));
}
