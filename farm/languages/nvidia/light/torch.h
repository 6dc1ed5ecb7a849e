// Stands in for <torch/extension.h> and its kin, which take a compiler a minute or more to read.
#pragma once
#include <Python.h>

#include <algorithm>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdio>
#include <limits>

#ifdef FARM_NARROW_TYPES
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Float8_e4m3fn.h>
#include <torch/headeronly/util/Half.h>
#endif

#include "binding.h"
#include "checks.h"
#include "tensor.h"

struct CUstream_st;
struct cudaDeviceProp;

namespace farm_light::streams {

struct CUDAStream {
  operator CUstream_st*() const { return handle; }
  CUstream_st* stream() const { return handle; }
  CUstream_st* handle;
};

inline CUDAStream torchs_stream(const char* maker) {
  const auto stream = farm_python::torch_module()["cuda"][maker]();
  return {reinterpret_cast<CUstream_st*>(farm_python::from<int64_t>(stream["cuda_stream"]))};
}

// A runner sees one GPU, so there is no other device to name or to switch to.
inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return torchs_stream("current_stream"); }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return torchs_stream("default_stream"); }
inline CUDAStream getStreamFromPool() { return torchs_stream("Stream"); }
struct CUDAGuard {
  explicit CUDAGuard(Device device) { TORCH_CHECK(device.is_cuda()); }
  explicit CUDAGuard(DeviceIndex) {}
};
struct OptionalCUDAGuard {
  explicit OptionalCUDAGuard(optional<Device> device) { TORCH_CHECK(!device || device->is_cuda()); }
};

// A template, so that only a file that calls it needs the CUDA runtime's header.
template <class Properties = cudaDeviceProp>
Properties* getCurrentDeviceProperties() {
  static Properties properties;
  static const auto status = cudaGetDeviceProperties(&properties, 0);
  TORCH_CHECK(!status, "CUDA error: ", cudaGetErrorString(status));
  return &properties;
}

}  // namespace farm_light::streams

// Its own namespace keeps these symbols apart from libtorch's.
namespace c10 { using namespace farm_light; }
namespace c10::cuda { using namespace farm_light::streams; }
namespace at { using namespace c10; }
namespace at::cuda { using namespace c10::cuda; }
namespace at::detail {
inline Tensor empty_cuda(IntArrayRef shape, ScalarType type, optional<Device> device, std::nullopt_t) {
  return empty(shape, TensorOptions(type).device(device.value_or(kCUDA)));
}
}  // namespace at::detail
namespace torch {
using namespace at;
constexpr ScalarType kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong,
                     kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
template <class Function>
Function wrap_pybind_function(Function function) { return function; }
}  // namespace torch
