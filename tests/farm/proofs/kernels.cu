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

__global__ void shares(const float* x, const float*, float* out, int n) {
  __shared__ float row[128];
  row[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = row[n - threadIdx.x];
}
