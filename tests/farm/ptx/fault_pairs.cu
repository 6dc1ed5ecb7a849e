// Built twice: with FAULTY=1 each kernel has one fault, and with FAULTY=0 it is mended.
// Each is launched as <<<8, 128>>> with n = 1000, so the last block is partly idle.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <mma.h>

#include <cub/block/block_reduce.cuh>
#include <cuda/barrier>

#define KERNEL(name) extern "C" __global__ void name(float* x, int n)
constexpr unsigned kAll = 0xffffffffu;
constexpr int kThreads = 128;
__shared__ float staged[kThreads];

__device__ int index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ int lane() { return threadIdx.x % 32; }
__device__ int warp() { return __shfl_sync(kAll, threadIdx.x / 32, 0); }
__device__ float warp_sum(float v, unsigned mask = kAll, int width = 32) {
  for (int step = width / 2; step; step /= 2) v += __shfl_down_sync(mask, v, step);
  return v;
}

KERNEL(shuffle_in_the_bounds_check) {
  float v = index() < n ? x[index()] : 0;
  if (!FAULTY || index() < n) v = warp_sum(v);
  staged[threadIdx.x] = v;
  __syncthreads();
  x[threadIdx.x] = staged[threadIdx.x / 32 * 32];
}

KERNEL(shuffle_after_an_early_return) {
  if (FAULTY && index() >= n) return;
  const float v = warp_sum(index() < n ? x[index()] : 0);
  if (lane() == 0) atomicAdd(x, v);
}

KERNEL(shuffle_wider_than_its_threads) {
  if (threadIdx.x >= 4) return;
  const float v = warp_sum(x[threadIdx.x], kAll, FAULTY ? 32 : 4);
  if (threadIdx.x == 0) *x = v;
}

KERNEL(shuffle_wider_than_its_ballot) {
  const unsigned mask = __ballot_sync(kAll, index() < n);
  if (index() >= n) return;
  const float v = x[index()], next = __shfl_down_sync(mask, v, 1);
  x[index()] = FAULTY || index() + 1 < n ? v + next : v;
}

KERNEL(shuffle_outside_its_own_mask) {
  const unsigned half = 0xffffu << (FAULTY ? 0 : lane() & 16);
  x[threadIdx.x] = __shfl_xor_sync(half, x[threadIdx.x], 1);
}

KERNEL(shuffle_in_a_ragged_loop) {
  float total = 0;
  for (int i = threadIdx.x; FAULTY ? i < n : i - lane() < n; i += blockDim.x)
    total += warp_sum(i < n ? x[i] : 0);
  __syncthreads();
  x[threadIdx.x] = total;
}

KERNEL(shuffles_of_two_kinds) {
  const float v = x[threadIdx.x];
  if (lane() < 16) x[threadIdx.x] = __shfl_xor_sync(FAULTY ? kAll : 0xffffu, v, 1);
  else x[threadIdx.x + n] = __shfl_sync(FAULTY ? kAll : 0xffff0000u, v, 16);
}

KERNEL(vote_by_some) {
  int any = 0;
  if (lane() % 2) any = __any_sync(FAULTY ? kAll : 0xaaaaaaaau, x[threadIdx.x] > 0);
  __syncthreads();
  x[threadIdx.x] = any;
}

KERNEL(syncwarp_by_some) {
  for (int step = 16; step; step /= 2) {
    if (lane() < step) staged[threadIdx.x] += staged[threadIdx.x + step];
    if (!FAULTY || lane() < step) __syncwarp();
  }
  __syncthreads();
  *x = *staged;
}

KERNEL(tile_reduce_by_some) {
  namespace cg = cooperative_groups;
  const auto tile = cg::tiled_partition<FAULTY ? 32 : 8>(cg::this_thread_block());
  if (index() < n) staged[threadIdx.x] = cg::reduce(tile, x[index()], cg::plus<float>());
  __syncthreads();
  *x = *staged;
}

KERNEL(matrix_load_by_some) {
  using namespace nvcuda::wmma;
  if (FAULTY ? index() >= n : index() - lane() >= n) return;
  fragment<accumulator, 16, 16, 16, float> tile;
  load_matrix_sync(tile, x, 16, mem_row_major);
  store_matrix_sync(x + n, tile, 16, mem_row_major);
}

KERNEL(barrier_in_the_bounds_check) {
  if (index() < n) staged[threadIdx.x] = x[index()];
  if (!FAULTY || index() < n) __syncthreads();
  if (index() < n) x[index()] = *staged;
  __syncthreads();
}

KERNEL(barrier_in_a_tree_reduction) {
  for (int step = blockDim.x / 2; step; step /= 2) {
    if (threadIdx.x < step) staged[threadIdx.x] += staged[threadIdx.x + step];
    if (!FAULTY || threadIdx.x < step) __syncthreads();
  }
  __syncthreads();
  x[threadIdx.x] = *staged;
}

KERNEL(barrier_of_one_warp) {
  if (warp() == 0) {
    staged[lane()] = x[lane()];
    FAULTY ? __syncthreads() : __syncwarp();
    staged[32 + lane()] = staged[31 - lane()];
  }
  __syncthreads();
  x[threadIdx.x] = staged[32];
}

KERNEL(block_reduce_by_some) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ Reduce::TempStorage storage;
  float v = index() < n ? x[index()] : 0;
  if (!FAULTY || index() < n) v = Reduce(storage).Sum(v);
  __syncthreads();
  if (threadIdx.x == 0) *x = v;
}

KERNEL(named_barriers_that_cross) {
  if (warp() < 2) {
    asm volatile("bar.arrive 1, 128; bar.sync 2, 128;");
  } else if (FAULTY) {
    asm volatile("bar.sync 1, 160; bar.arrive 2, 128;");
  } else {
    asm volatile("bar.sync 1, 128; bar.arrive 2, 128;");
  }
}

__device__ unsigned at(uint64_t& barrier) { return __cvta_generic_to_shared(&barrier); }
__device__ void arrive(uint64_t& barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at(barrier)) : "memory");
}
__device__ void wait(uint64_t& barrier, int parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
               "@!done bra again; }" ::"r"(at(barrier)), "r"(parity) : "memory");
}

// Warp 0 fills two stages in turn, and the other three warps read each.
template <int kFullCount, int kEmptyCount, bool kProducerWaits, bool kParityFlips>
__device__ void pipeline(float* x, int n) {
  __shared__ uint64_t full[2], empty[2];
  if (threadIdx.x < 2) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at(full[threadIdx.x])), "r"(kFullCount));
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at(empty[threadIdx.x])), "r"(kEmptyCount));
  }
  __syncthreads();
  float total = 0;
  const bool produces = warp() == 0;
  for (int k = 0; k < n / 32; ++k) {
    const int stage = k % 2, parity = k / 2 % 2;
    if (produces) {
      if (kProducerWaits) wait(empty[stage], parity ^ 1);
      staged[stage * 32 + lane()] = x[k * 32 + lane()];
      arrive(full[stage]);
    } else {
      wait(full[stage], kParityFlips ? parity : 0);
      total += staged[stage * 32 + lane()];
      arrive(empty[stage]);
    }
  }
  x[threadIdx.x] = total;
}

KERNEL(stage_freed_by_its_first_consumer) { pipeline<32, FAULTY ? 32 : 96, true, true>(x, n); }
KERNEL(stage_refilled_without_a_wait) { pipeline<32, 96, !FAULTY, true>(x, n); }
KERNEL(stage_full_at_its_first_arrival) { pipeline<FAULTY ? 1 : 32, 96, true, true>(x, n); }
KERNEL(stage_awaits_too_many) { pipeline<32, FAULTY ? 128 : 96, true, true>(x, n); }
KERNEL(stage_parity_never_flips) { pipeline<32, 96, true, !FAULTY>(x, n); }

KERNEL(stage_read_by_an_uncounted_warp) {
  __shared__ uint64_t full;
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(at(full)));
  __syncthreads();
  for (int k = 0; k < 4; ++k) {
    if (threadIdx.x == 0) arrive(full);
    wait(full, k % 2);
    __syncwarp();
    if (FAULTY || threadIdx.x < 32) x[threadIdx.x] += staged[k];
  }
}

// Its mbarrier is armed for the next copy at once, which is right while that copy waits for all.
KERNEL(copy_into_a_stage_in_use) {
  __shared__ uint64_t full;
  const auto arm = [&] {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 512;" ::"r"(at(full)));
  };
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(at(full)));
    arm();
  }
  __syncthreads();
  for (int k = 0; k < 4; ++k) {
    if (threadIdx.x == 0)
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                   "[%0], [%1], 512, [%2];" ::"r"(at(*(uint64_t*)staged)), "l"(x), "r"(at(full)));
    wait(full, k % 2);
    if (threadIdx.x == 0) arm();
    x[n + threadIdx.x] += staged[threadIdx.x];
    FAULTY ? __syncwarp() : __syncthreads();
  }
}

KERNEL(library_barrier_counts_the_idle) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  if (index() >= n) return FAULTY ? void() : barrier.arrive_and_drop();
  for (int round = 0; round < 3; ++round) {
    staged[threadIdx.x] = x[index()];
    barrier.arrive_and_wait();
  }
}

// The rest are the same in both builds.

KERNEL(barrier_for_part_of_a_warp) {
  staged[threadIdx.x] = x[index()];
  if (!FAULTY || threadIdx.x < 100) __syncthreads();
  x[index()] = *staged;
}
KERNEL(barrier_for_whole_warps) {
  if (!FAULTY || warp() < 2) {
    staged[threadIdx.x] = x[index()];
    __syncthreads();
  }
  x[index()] = staged[lane()];
}
KERNEL(barrier_skipped_in_every_pass) {
#pragma unroll 1
  for (int pass = 0; pass < n / 250; ++pass) {
    if (!FAULTY || index() < n) {
      __syncthreads();
      staged[threadIdx.x] = x[index()] * pass;
      __syncthreads();
    }
    x[index()] += *staged;
  }
}
KERNEL(unsure_barrier_in_a_ragged_loop) {
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += kThreads) {
    staged[threadIdx.x] += x[i];
    __syncthreads();
  }
  x[threadIdx.x] = staged[127 - threadIdx.x];
}
KERNEL(safe_barrier_in_a_loop_that_threads_leave) {
  staged[threadIdx.x] = x[index()];
#pragma unroll 1
  for (int step = blockDim.x / 2; step; step /= 2) {
    __syncthreads();
    x[index()] = staged[threadIdx.x];
    if (threadIdx.x >= step) return;
    staged[threadIdx.x] += staged[threadIdx.x + step];
  }
}
KERNEL(safe_barrier_that_another_role_never_needs) {
  staged[threadIdx.x] = x[index()];
  if (warp() == 3) {
    __syncwarp();
    atomicAdd(x, staged[96 + (lane() ^ 1)]);
    return;
  }
  __syncthreads();
  x[index()] = *staged;
}
KERNEL(unsure_barrier_for_some_before_a_store) {
  if (threadIdx.x < 64) __syncthreads();
  x[index()] = n;
}
KERNEL(safe_barrier_after_an_early_return) {
  if (index() >= n) return;
  staged[threadIdx.x] = x[index()];
  __syncthreads();
  x[index()] = *staged;
}

KERNEL(safe_branch_on_memory_between_barriers) {
  if (x[threadIdx.x] > 0)
    for (int i = 0; i < x[0]; ++i) staged[threadIdx.x] += x[i];
  assert(*x != 1);
  __syncthreads();
  x[threadIdx.x] = warp_sum(staged[lane()]);
}

KERNEL(safe_loop_whose_length_is_in_memory) {
  for (int i = 0; i < x[n + blockIdx.x]; ++i) {
    staged[threadIdx.x] = warp_sum(x[i + threadIdx.x]);
    __syncthreads();
  }
}

KERNEL(unsure_fault_behind_a_flag) {
  if (x[n] > 0) {
    if (lane() < 16) __syncwarp();
    __syncthreads();
  }
}

KERNEL(unsure_branch_on_memory) {
  if (x[threadIdx.x] > 0) staged[threadIdx.x] = __shfl_sync(kAll, x[threadIdx.x], 0);
  __syncthreads();
  *x = *staged;
}

KERNEL(unsure_active_mask) {
  if (index() < n) x[index()] = __shfl_sync(__activemask(), x[index()], 0);
}

KERNEL(unsure_barrier_in_each_role) {
  if (warp() == 0) asm volatile("st.f32 [%0], 1.0; bar.sync 0;" ::"l"(x));
  else asm volatile("bar.sync 0; st.f32 [%0], 2.0;" ::"l"(x));
}

KERNEL(unsure_long_loop) {
  for (int i = 0; i < n * n; ++i) x[i] += warp();
}

__noinline__ __device__ float called(float v) { return __shfl_xor_sync(kAll, v, 1); }
KERNEL(unsure_call) { x[threadIdx.x] = called(x[threadIdx.x]); }
