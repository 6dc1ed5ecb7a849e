// Each takes (x, w, out, n), with x of 6 by n and w of n by n. FAULT plants one mistake.
#define KERNEL(name)   \
  template <int FAULT> \
  __global__ void name(const float* x, const float* w, float* out, int n)
#define INSTANCE(name, fault) \
  template __global__ void name<fault>(const float*, const float*, float*, int);
#define INSTANCES(name) INSTANCE(name, 0) INSTANCE(name, 1) INSTANCE(name, 2) INSTANCE(name, 3)

KERNEL(product) {
  const int row = blockIdx.x, column = threadIdx.x;
  if (column >= n + (FAULT == 1)) return;
  float sum = 0;
  for (int k = FAULT == 2; k < n; k++) sum += x[row * n + k] * w[FAULT == 3 ? column * n + k : k * n + column];
  out[row * n + column] = sum;
}

KERNEL(softplus) {
  for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < 6 * n; i += (FAULT == 1 ? 2 : 64 * gridDim.x)) {
    if (x[i] > (FAULT == 2 ? 21 : 20))
      out[i] = x[i];
    else if (FAULT != 3 || x[i] != -1234)
      out[i] = log1pf(std::exp(x[i]));
  }
}

KERNEL(pool) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, row = i / 100, column = i % 100;
  if (row >= 6) return;
  float top = FAULT == 1 ? 0 : -INFINITY;
  for (int down = -1; down <= 1; down++)
    for (int across = -1; across <= 1; across++) {
      const int r = row + down, c = column + across;
      if (r < 0 || c < (FAULT == 2) || r >= 6 || c >= n + (FAULT == 3)) continue;
      top = fmaxf(top, x[r * n + c]);
    }
  out[i] = top;
}

KERNEL(column_sums) {
  const int column = threadIdx.x * 4;
  if (column >= n) return;
  const float4 v = reinterpret_cast<const float4*>(x + blockIdx.x * n)[threadIdx.x];
  atomicAdd(out + column, v.x);
  atomicAdd(out + column + 1, FAULT == 1 ? v.z : v.y);
  if (FAULT != 2 || v.z < 1e5f) atomicAdd(out + column + 2, v.z);
  if (FAULT == 3) out[column + 3] += v.w; else atomicAdd(out + column + 3, v.w);
}

INSTANCES(product) INSTANCES(softplus) INSTANCES(pool) INSTANCES(column_sums)

KERNEL(tiles) {
  __shared__ float a[16][16], b[16][16];
  const int row = threadIdx.x / 16, across = threadIdx.x % 16, column = blockIdx.x * 16 + across;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    a[row][across] = row < 6 && start + across < n ? x[row * n + start + across] : 0;
    b[row][across] = column < n && start + row < n ? w[(start + row) * n + column] : 0;
    if (FAULT != 1) __syncthreads();
    for (int k = 0; k < 16; k++) sum += a[row][k] * (FAULT == 3 ? b[across][k] : b[k][across]);
    if (FAULT != 2) __syncthreads();
  }
  if (row < 6 && column < n) out[row * n + column] = sum;
}

KERNEL(softmax) {
  extern __shared__ float parts[];
  const int t = threadIdx.x;
  x += blockIdx.x * n, out += blockIdx.x * n;
  float top = -INFINITY, sum = 0;
  for (int i = t; i < n; i += blockDim.x) top = fmaxf(top, x[i]);
  parts[t] = top;
  __syncthreads();
  for (int s = blockDim.x / 2; s > 0; s /= 2) {
    if (t < s) parts[t] = fmaxf(parts[t], parts[t + s]);
    if (FAULT != 1) __syncthreads();
  }
  top = parts[0];
  if (FAULT != 3) __syncthreads();
  for (int i = t; i < n; i += blockDim.x) sum += out[i] = expf(x[i] - top);
  parts[t] = sum;
  for (unsigned s = blockDim.x >> 1; s > (FAULT == 2); s >>= 1) {
    __syncthreads();
    if (t < s) parts[t] += parts[t + s];
  }
  __syncthreads();
  for (int i = t; i < n; i += blockDim.x) out[i] /= parts[0];
}

KERNEL(shuffles) {
  __shared__ float parts[32];
  const int t = threadIdx.x, lane = t % warpSize;
  float sum = t < n ? x[blockIdx.x * n + t] : 0;
  for (int s = warpSize / 2; s > 0; s /= 2) sum += __shfl_down_sync(FAULT == 1 ? 0xffff : ~0u, sum, s);
  if (lane == 0) parts[t / 32] = sum;
  __syncthreads();
  if (t >= 32) return;
  sum = lane < blockDim.x / 32 + (FAULT == 3) ? parts[lane] : 0;
  for (int s = 16; s > 0; s >>= 1) sum += __shfl_down_sync(~0u, sum, s, FAULT == 2 ? 2 : 32);
  if (t == 0) out[blockIdx.x] = sum;
}

KERNEL(butterfly) {
  const int row = blockIdx.x * 3 + threadIdx.x / 32, lane = threadIdx.x % 32;
  float top = -INFINITY;
  for (int i = lane; i < n; i += 32) top = fmaxf(top, x[row * n + i]);
  if (FAULT == 3 && lane == 31) return;
  for (int s = FAULT == 1 ? 8 : 16; s > 0; s >>= 1)
    top = fmaxf(top, FAULT == 2 ? __shfl_down_sync(~0u, top, s) : __shfl_xor_sync(~0u, top, s));
  for (int i = lane; i < n; i += 32) out[row * n + i] = x[row * n + i] - top;
}

KERNEL(scan) {
  extern __shared__ float sums[];
  const int t = threadIdx.x;
  if (FAULT == 3 && t >= n) return;
  sums[t + (FAULT == 2)] = t < n ? x[blockIdx.x * n + t] : 0;
  __syncthreads();
  for (int s = 1; s < blockDim.x; s *= 2) {
    const float before = t >= s ? sums[t - s] : 0;
    if (FAULT != 1) __syncthreads();
    sums[t] += before;
    __syncthreads();
  }
  if (t < n) out[blockIdx.x * n + t] = sums[t];
}

KERNEL(warp) {
  __shared__ float parts[64];
  const int t = threadIdx.x;
  parts[t] = x[blockIdx.x * n + t];
  if (t + 64 < n - (FAULT == 3)) parts[t] += x[blockIdx.x * n + t + 64];
  if (FAULT == 1) __syncwarp(); else __syncthreads();
  if (t >= 32) return;
  for (int s = 32; s > 0; s /= 2) {
    if (t < s) parts[t] += parts[t + s];
    if (FAULT != 2) __syncwarp();
  }
  if (t == 0) out[blockIdx.x] = parts[0];
}

KERNEL(atomics) {
  __shared__ float total;
  if (FAULT != 2) total = 0;
  __syncthreads();
  if (FAULT == 3) {
    for (int i = 0; i < n; i++) {
      if (threadIdx.x == 0) total += x[blockIdx.x * n + i] * (i > 0);
      __syncthreads();
    }
  } else if (threadIdx.x < n) {
    atomicAdd(&total, x[blockIdx.x * n + threadIdx.x]);
  }
  if (FAULT != 1) __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

KERNEL(staged) {
  __shared__ __align__(16) float row[100];
  const int t = threadIdx.x;
  x += blockIdx.x * n, out += blockIdx.x * n;
  if (t < 25 - (FAULT == 3)) reinterpret_cast<int4*>(row)[t] = reinterpret_cast<const int4*>(x)[t];
  __syncthreads();
  out[t] = row[t];
  if (FAULT != 1) __syncthreads();
  const float mirrored = out[n - 1 - t];
  __syncthreads();
  if (FAULT != 2 || t) out[t] = mirrored;
}

INSTANCES(tiles) INSTANCES(softmax) INSTANCES(shuffles) INSTANCES(butterfly) INSTANCES(scan)
INSTANCES(warp) INSTANCES(atomics) INSTANCES(staged)

__constant__ float table[128];
__global__ void looks_up(const float*, const float*, float* out, int n) {
  out[threadIdx.x] = table[n];
}

// Each is a copy of x over the reals, and none makes one on a GPU.
__global__ void misaligned(const float* x, const float*, float* out, int n) {
  const int i = blockIdx.x * n + threadIdx.x * 2;
  const float2 pair = *reinterpret_cast<const float2*>(x + min(i + 1, 598));
  out[i] = x[i], out[i + 1] = i == 598 ? pair.y : pair.x;
}

__global__ void stale(const float* x, const float*, float* out, int n) {
  const int i = blockIdx.x * n + threadIdx.x * 2;
  out[i] = x[i];
  __syncthreads();
  out[i + 1] = x[i + 1] + __ldg(out + i) - x[i];
}

__global__ void too_wide(const float* x, const float*, float* out, int n) {
  if (threadIdx.x < n) out[blockIdx.x * n + threadIdx.x] = x[blockIdx.x * n + threadIdx.x];
}
