// Linked into an extension in place of CUDA's runtime: a launch is reported, and is not made.
#include <cuda_runtime_api.h>

#include <map>
#include <vector>

namespace {

struct Configuration {
  dim3 grid, block;
  unsigned shared_bytes;
};
std::vector<Configuration> pushed;

// Kernels register before this file's globals are constructed.
std::map<const void*, const char*>& names() {
  static std::map<const void*, const char*> by_address;
  return by_address;
}

}  // namespace

extern "C" {

void (*farm_on_launch)(const char* name, Configuration* sizes, void** arguments);

int farm_succeed() { return cudaSuccess; }

int farm_register(void**, const void* kernel, char*, const char* name) {
  names()[kernel] = name;
  return cudaSuccess;
}

int farm_get_kernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

int farm_push(dim3 grid, dim3 block, size_t shared_bytes) {
  pushed.push_back({grid, block, unsigned(shared_bytes)});
  return cudaSuccess;
}

int farm_pop(dim3* grid, dim3* block, size_t* shared_bytes) {
  *grid = pushed.back().grid, *block = pushed.back().block;
  *shared_bytes = pushed.back().shared_bytes;
  pushed.pop_back();
  return cudaSuccess;
}

int farm_launch(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes) {
  Configuration sizes{grid, block, unsigned(shared_bytes)};
  farm_on_launch(names().at(kernel), &sizes, arguments);
  return cudaSuccess;
}

int farm_launch_configured(const cudaLaunchConfig_t* how, const void* kernel, void** arguments) {
  return farm_launch(kernel, how->gridDim, how->blockDim, arguments, how->dynamicSmemBytes);
}

}  // extern "C"
