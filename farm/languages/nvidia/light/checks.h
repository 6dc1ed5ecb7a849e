// torch's macros for checks and for dispatch on a type.
#pragma once
#include <sstream>
#include <stdexcept>

namespace farm_light {

template <class... Parts>
[[noreturn]] void fail_with(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

}  // namespace farm_light

#define TORCH_CHECK(condition, ...) \
  if (!(condition)) { ::farm_light::fail_with("`" #condition "` is false. ", ##__VA_ARGS__); }
#define AT_ASSERTM TORCH_CHECK
#define AT_ERROR(...) ::farm_light::fail_with(__VA_ARGS__)
#define C10_CUDA_CHECK(call)                                                               \
  do {                                                                                     \
    const cudaError_t farm_status = call;                                                  \
    if (farm_status) ::farm_light::fail_with("CUDA error: ", cudaGetErrorString(farm_status)); \
  } while (0)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

#define FARM_CASE(type, ...)                                              \
  case type: {                                                            \
    using scalar_t [[maybe_unused]] = ::farm_light::TypeOf<type>::value;  \
    return __VA_ARGS__();                                                 \
  }
#define FARM_FLOATING_CASES(...) \
  FARM_CASE(::farm_light::kDouble, __VA_ARGS__) FARM_CASE(::farm_light::kFloat, __VA_ARGS__)
#define FARM_SWITCH(type, name, ...)                                              \
  [&] {                                                                           \
    switch (const ::farm_light::ScalarType farm_type = type) {                    \
      __VA_ARGS__                                                                 \
      default: ::farm_light::fail_with(name, " has no case for ", farm_type);     \
    }                                                                             \
  }()
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) \
  FARM_SWITCH(type, name, FARM_FLOATING_CASES(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND(other, type, name, ...) \
  FARM_SWITCH(type, name, FARM_FLOATING_CASES(__VA_ARGS__) FARM_CASE(other, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND2(first, second, type, name, ...)                  \
  FARM_SWITCH(type, name, FARM_FLOATING_CASES(__VA_ARGS__) FARM_CASE(first, __VA_ARGS__) \
              FARM_CASE(second, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) \
  AT_DISPATCH_FLOATING_TYPES_AND(::farm_light::kHalf, __VA_ARGS__)
