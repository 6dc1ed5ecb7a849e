// c10's element types, devices, options and sizes.
#pragma once
#include <ostream>

#include "objects.h"

namespace farm_light {

// Each type's name in C++ and in Python.
#define FARM_DTYPES(_)                                                                          \
  _(Byte, uint8) _(Char, int8) _(Short, int16) _(Int, int32) _(Long, int64) _(Half, float16)    \
  _(Float, float32) _(Double, float64) _(Bool, bool) _(BFloat16, bfloat16)                      \
  _(Float8_e4m3fn, float8_e4m3fn) _(Float8_e5m2, float8_e5m2)
#define FARM_ENUMERATOR(name, _) name,
#define FARM_CONSTANT(name, _) constexpr ScalarType k##name = ScalarType::name;
#define FARM_NAMES(name, python) {#name, #python},

enum class ScalarType : int8_t { FARM_DTYPES(FARM_ENUMERATOR) };
FARM_DTYPES(FARM_CONSTANT)
constexpr struct { const char *cpp, *python; } dtype_names[] = {FARM_DTYPES(FARM_NAMES)};

inline std::ostream& operator<<(std::ostream& out, ScalarType type) {
  return out << dtype_names[static_cast<int>(type)].cpp;
}

template <class T>
struct DtypeOf;
template <ScalarType>
struct TypeOf;
#define FARM_DTYPE_OF(type, name)                                        \
  template <>                                                            \
  struct DtypeOf<type> { static constexpr ScalarType value = k##name; }; \
  template <>                                                            \
  struct TypeOf<k##name> { using value = type; };
FARM_DTYPE_OF(uint8_t, Byte)
FARM_DTYPE_OF(int8_t, Char)
FARM_DTYPE_OF(int16_t, Short)
FARM_DTYPE_OF(int32_t, Int)
FARM_DTYPE_OF(int64_t, Long)
FARM_DTYPE_OF(float, Float)
FARM_DTYPE_OF(double, Double)
FARM_DTYPE_OF(bool, Bool)
#ifdef FARM_NARROW_TYPES
FARM_DTYPE_OF(c10::Half, Half)
FARM_DTYPE_OF(c10::BFloat16, BFloat16)
FARM_DTYPE_OF(c10::Float8_e4m3fn, Float8_e4m3fn)
#endif

// What `dtype()` returns. As in ATen it compares with a ScalarType, and is not one.
struct TypeMeta {
  ScalarType type;
  friend bool operator==(TypeMeta a, TypeMeta b) { return a.type == b.type; }
  friend bool operator!=(TypeMeta a, TypeMeta b) { return a.type != b.type; }
  friend bool operator==(TypeMeta a, ScalarType b) { return a.type == b; }
  friend bool operator!=(TypeMeta a, ScalarType b) { return a.type != b; }
};

enum class DeviceType : int8_t { CPU, CUDA };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;

using DeviceIndex = int8_t;
using std::nullopt, std::optional;

class Device {
 public:
  Device(DeviceType type, int8_t index = -1) : type_(type), index_(index) {}
  DeviceType type() const { return type_; }
  int8_t index() const { return index_; }
  bool is_cuda() const { return type_ == kCUDA; }
  bool is_cpu() const { return type_ == kCPU; }
  bool operator==(const Device& other) const { return type_ == other.type_ && index_ == other.index_; }
  bool operator!=(const Device& other) const { return !(*this == other); }

 private:
  DeviceType type_;
  int8_t index_;
};

struct TensorOptions {
  TensorOptions() = default;
  TensorOptions(ScalarType type) : dtype_(type) {}
  TensorOptions(TypeMeta meta) : dtype_(meta.type) {}
  TensorOptions(Device device) : device_(device) {}
  TensorOptions(DeviceType type) : device_(type) {}
  TensorOptions dtype(ScalarType type) const {
    TensorOptions copy = *this;
    return copy.dtype_ = type, copy;
  }
  TensorOptions dtype(TypeMeta meta) const { return dtype(meta.type); }
  TensorOptions device(Device device) const {
    TensorOptions copy = *this;
    return copy.device_ = device, copy;
  }

  std::optional<ScalarType> dtype_;
  std::optional<Device> device_;
};
inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions dtype(TypeMeta meta) { return meta; }
inline TensorOptions device(Device device) { return device; }

// ATen's is a view and this is a copy, so it hands out no pointer or iterator, which would dangle.
class IntArrayRef {
 public:
  IntArrayRef(std::initializer_list<int64_t> values) : values_(values) {}
  IntArrayRef(const std::vector<int64_t>& values) : values_(values) {}
  IntArrayRef(int64_t value) : values_{value} {}
  size_t size() const { return values_.size(); }
  int64_t operator[](size_t index) const { return values_.at(index); }
  int64_t back() const { return values_.at(size() - 1); }
  std::vector<int64_t> vec() const { return values_; }
  friend bool operator==(const IntArrayRef& a, const IntArrayRef& b) { return a.values_ == b.values_; }
  friend bool operator!=(const IntArrayRef& a, const IntArrayRef& b) { return !(a == b); }

 private:
  std::vector<int64_t> values_;
};

}  // namespace farm_light

namespace farm_python {

template <>
struct Cast<farm_light::ScalarType> {
  static farm_light::ScalarType from(const Object& object) {
    int8_t number = 0;
    for (const auto& names : farm_light::dtype_names) {
      if (torch_module()[names.python].get() == object.get()) return farm_light::ScalarType{number};
      ++number;
    }
    throw WrongType("wanted a dtype that the farm's light headers know");
  }
  static Object to(farm_light::ScalarType type) {
    return torch_module()[farm_light::dtype_names[static_cast<int>(type)].python];
  }
};

template <>
struct Cast<farm_light::Device> {
  static farm_light::Device from(const Object& object) {
    const bool cuda = Cast<std::string>::from(object["type"]) == "cuda";
    const int index = Cast<std::optional<int>>::from(object["index"]).value_or(-1);
    return {cuda ? farm_light::kCUDA : farm_light::kCPU, static_cast<int8_t>(index)};
  }
  static Object to(farm_light::Device device) {
    const std::string index = device.index() < 0 ? "" : ":" + std::to_string(device.index());
    return Cast<std::string>::to((device.is_cuda() ? "cuda" : "cpu") + index);
  }
};

}  // namespace farm_python
