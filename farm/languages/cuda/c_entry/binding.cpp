// A torch extension around a C entry point.
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

#include "kernel_farm.h"

namespace {

using Tensors = std::vector<torch::Tensor>;

// In the order of FarmType.
const std::vector<at::ScalarType> kTypes = {
    at::kFloat, at::kHalf, at::kBFloat16, at::kDouble, at::kFloat8_e4m3fn, at::kFloat8_e5m2,
    at::kLong,  at::kInt,  at::kShort,    at::kChar,   at::kByte,          at::kBool};

struct Call : FarmCall {
  const Tensors& inputs;
  mutable Tensors outputs, scratch;
};

const Call& whole(const FarmCall* call) { return *static_cast<const Call*>(call); }

void* allocate(const FarmCall* call, Tensors& kept, FarmType type, std::vector<int64_t> size) {
  kept.push_back(torch::empty(size, whole(call).inputs.at(0).options().dtype(kTypes.at(type))));
  return kept.back().data_ptr();
}

FarmTensor described(const torch::Tensor& tensor) {
  const size_t type = std::find(kTypes.begin(), kTypes.end(), tensor.scalar_type()) - kTypes.begin();
  const auto size = tensor.sizes().vec(), stride = tensor.strides().vec();
  TORCH_CHECK(type < kTypes.size(), "kernel_farm.h has no type for ", tensor.scalar_type());
  TORCH_CHECK(size.size() <= FARM_MAX_RANK, "a tensor has ", size.size(), " axes");
  FarmTensor made{tensor.data_ptr(), FarmType(type), int(size.size())};
  std::copy(size.begin(), size.end(), made.size);
  std::copy(stride.begin(), stride.end(), made.stride);
  return made;
}

Tensors call(Tensors inputs, std::vector<double> numbers) {
  std::vector<FarmTensor> tensors;
  for (const auto& input : inputs) tensors.push_back(described(input));
  const Call made{{tensors.data(), numbers.data(), int(tensors.size()), int(numbers.size()),
                   c10::cuda::getCurrentCUDAStream()},
                  inputs};
  run(&made);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return made.outputs;
}

}  // namespace

void* farm_output(const FarmCall* call, FarmType type, int rank, const int64_t* size) {
  return allocate(call, whole(call).outputs, type, {size, size + rank});
}

void farm_output_in_place(const FarmCall* call, int tensor) {
  whole(call).outputs.push_back(whole(call).inputs.at(tensor));
}

void* farm_scratch(const FarmCall* call, int64_t bytes) {
  return allocate(call, whole(call).scratch, FARM_UINT8, {bytes});
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("call", &call); }
