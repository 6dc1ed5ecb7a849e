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
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

#define FARM_CASE(type, ...)                    \
  case ::farm_light::DtypeOf<type>::value: {    \
    using scalar_t [[maybe_unused]] = type;     \
    return __VA_ARGS__();                       \
  }
#define FARM_SWITCH(type, name, ...)                                              \
  [&] {                                                                           \
    switch (const ::farm_light::ScalarType farm_type = type) {                    \
      __VA_ARGS__                                                                 \
      default: ::farm_light::fail_with(name, " has no case for ", farm_type);     \
    }                                                                             \
  }()
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) \
  FARM_SWITCH(type, name, FARM_CASE(double, __VA_ARGS__) FARM_CASE(float, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(type, name, ...)                          \
  FARM_SWITCH(type, name, FARM_CASE(double, __VA_ARGS__) FARM_CASE(float, __VA_ARGS__) \
              FARM_CASE(c10::Half, __VA_ARGS__))
