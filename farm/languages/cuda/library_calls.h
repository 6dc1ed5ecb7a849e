// For the prover's build: each function of the maths library becomes one made-up instruction, in a
// comment that ptxas skips. nvcc would inline it as a polynomial on the bits of its argument.
#pragma once
#ifndef __CUDACC_RTC__
#include <cmath>
#include <type_traits>
#endif

template <class... T>
using farm_real =
    std::conditional_t<((sizeof(T) > 4 || std::is_integral_v<T>) || ...), double, float>;

#define FARM_CALL(name)                                               \
  template <class T>                                                  \
  __host__ __device__ farm_real<T> farm_##name(T x) {                 \
    double y;                                                         \
    asm("//farm " #name ".f64 %0, %1;" : "=d"(y) : "d"(double(x)));   \
    return y;                                                         \
  }                                                                   \
  namespace std { using ::farm_##name; }

FARM_CALL(exp) FARM_CALL(exp2) FARM_CALL(expm1) FARM_CALL(log) FARM_CALL(log2) FARM_CALL(log1p)
FARM_CALL(tanh) FARM_CALL(erf) FARM_CALL(sin) FARM_CALL(cos)

template <class T, class U>
__host__ __device__ farm_real<T, U> farm_pow(T x, U power) {
  double y;
  asm("//farm pow.f64 %0, %1, %2;" : "=d"(y) : "d"(double(x)), "d"(double(power)));
  return y;
}
namespace std { using ::farm_pow; }

#ifdef hexp  // TileLang's names for CUTLASS's functions of 16-bit floats.
#define FARM_NARROW(name) \
  template <class T> __device__ T farm_h##name(T x) { return T(farm_##name(float(x))); }
FARM_NARROW(exp) FARM_NARROW(log) FARM_NARROW(tanh) FARM_NARROW(sin) FARM_NARROW(cos)
#undef hexp
#undef hlog
#undef htanh
#undef hsin
#undef hcos
#define hexp farm_hexp
#define hlog farm_hlog
#define htanh farm_htanh
#define hsin farm_hsin
#define hcos farm_hcos
#endif

#define exp(...) farm_exp(__VA_ARGS__)
#define expf(...) farm_exp(__VA_ARGS__)
#define exp2(...) farm_exp2(__VA_ARGS__)
#define exp2f(...) farm_exp2(__VA_ARGS__)
#define expm1(...) farm_expm1(__VA_ARGS__)
#define expm1f(...) farm_expm1(__VA_ARGS__)
#define log(...) farm_log(__VA_ARGS__)
#define logf(...) farm_log(__VA_ARGS__)
#define log2(...) farm_log2(__VA_ARGS__)
#define log2f(...) farm_log2(__VA_ARGS__)
#define log1p(...) farm_log1p(__VA_ARGS__)
#define log1pf(...) farm_log1p(__VA_ARGS__)
#define tanh(...) farm_tanh(__VA_ARGS__)
#define tanhf(...) farm_tanh(__VA_ARGS__)
#define erf(...) farm_erf(__VA_ARGS__)
#define erff(...) farm_erf(__VA_ARGS__)
#define sin(...) farm_sin(__VA_ARGS__)
#define sinf(...) farm_sin(__VA_ARGS__)
#define cos(...) farm_cos(__VA_ARGS__)
#define cosf(...) farm_cos(__VA_ARGS__)
#define pow(...) farm_pow(__VA_ARGS__)
#define powf(...) farm_pow(__VA_ARGS__)
