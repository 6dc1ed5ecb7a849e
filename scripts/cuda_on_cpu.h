// Runs a CUDA kernel of one-dimensional blocks on a CPU, with a coroutine for each thread.
// It shares nothing with the prover, whose mutants it tells apart.
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#define __global__
#define __shared__ static __attribute__((section("shared")))
#define __align__(n) __attribute__((aligned(n)))
extern char __start_shared[], __stop_shared[];

struct alignas(16) int4 { int x, y, z, w; };
constexpr int warpSize = 32;
static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

enum State { RUNS, WAITS_FOR_WARP, WAITS_FOR_BLOCK, ENDED };
static struct Thread {
  ucontext_t context;
  State state;
  float offered;
  char stack[1 << 14];
} threads[1024];
static ucontext_t scheduler;

static void stop(State state) {
  threads[threadIdx.x].state = state;
  swapcontext(&threads[threadIdx.x].context, &scheduler);
}
static void __syncthreads() { stop(WAITS_FOR_BLOCK); }
static void __syncwarp() { stop(WAITS_FOR_WARP); }
static void atomicAdd(float* sum, float term) { *sum += term; }

static float shuffle(float value, int source, int width) {
  threads[threadIdx.x].offered = value;
  __syncwarp();
  const int first = threadIdx.x / width * width;
  if (source >= first && source < first + width) value = threads[source].offered;
  __syncwarp();
  return value;
}
#define SHUFFLE(name, operation)                                                   \
  static float __shfl_##name##_sync(unsigned, float v, int step, int width = 32) { \
    return shuffle(v, threadIdx.x operation(step & 31), width);                    \
  }
SHUFFLE(down, +) SHUFFLE(up, -) SHUFFLE(xor, ^)

// Lets them go on, if all that have not ended wait in that state.
static bool release(Thread* first, int count, State state) {
  auto are = [&](State s) { return std::count_if(first, first + count, [=](auto& t) { return t.state == s; }); };
  if (!are(state) || are(state) + are(ENDED) < count) return false;
  for (Thread* t = first; t < first + count; t++)
    if (t->state == state) t->state = RUNS;
  return true;
}

using Kernel = void (*)(const float*, const float*, float*, int);
static struct { Kernel kernel; const float *x, *w; float* out; int n; } call;

static void thread_main() {
  call.kernel(call.x, call.w, call.out, call.n);
  threads[threadIdx.x].offered = NAN;
  stop(ENDED);
}

// Each warp runs as far ahead as it can, so that a missing barrier shows.
static void run_block(bool backwards) {
  const int warps = (blockDim.x + 31) / 32;
  memset(__start_shared, 0xff, __stop_shared - __start_shared);
  for (unsigned n = 0; n < warps * 32u; n++) {
    Thread& t = threads[n];
    t.state = n < blockDim.x ? RUNS : ENDED, t.offered = NAN;
    getcontext(&t.context);
    t.context.uc_stack = {t.stack, 0, sizeof t.stack};
    makecontext(&t.context, thread_main, 0);
  }
  do {
    for (int n = 0; n < warps; n++) {
      const int first = 32 * (backwards ? warps - 1 - n : n);
      do {
        for (int lane = 0; lane < 32; lane++) {
          threadIdx.x = first + (backwards ? 31 - lane : lane);
          if (threads[threadIdx.x].state == RUNS) swapcontext(&scheduler, &threads[threadIdx.x].context);
        }
      } while (release(threads + first, 32, WAITS_FOR_WARP));
    }
  } while (release(threads, warps * 32, WAITS_FOR_BLOCK));
  if (std::any_of(threads, threads + warps * 32, [](auto& t) { return t.state != ENDED; })) _exit(1);
}

// In a child, as it may crash or never end. `out` must be shared memory. Gives whether it ended well.
extern "C" bool launch(Kernel kernel, int grid, int block, bool backwards, float* x, float* w, float* out, int n) {
  int status;
  if (const int child = fork()) return waitpid(child, &status, 0) == child && status == 0;
  const itimerval limit{{}, {0, 500000}};
  setitimer(ITIMER_VIRTUAL, &limit, nullptr);
  call = {kernel, x, w, out, n}, gridDim.x = grid, blockDim.x = block;
  for (int number = 0; number < grid; number++) {
    blockIdx.x = backwards ? grid - 1 - number : number;
    run_block(backwards);
  }
  _exit(0);
}
