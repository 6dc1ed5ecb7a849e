// The part of at::Tensor that launchers use, done by Python's torch.
// Add only what means the same in both: what is missing fails to compile, and gets torch's headers.
#pragma once
#include "types.h"

namespace farm_light {

class Tensor {
  using Object = farm_python::Object;
  template <class T, class... Arguments>
  T call(const char* method, const Arguments&... arguments) const {
    return farm_python::from<T>(object_[method](arguments...));
  }
  template <class... Arguments>
  Tensor apply(const char* method, const Arguments&... arguments) const {
    return Tensor(object_[method](arguments...));
  }

 public:
  Tensor() = default;
  explicit Tensor(Object object) : object_(object) {}

  bool defined() const { return object_.get(); }
  int64_t dim() const { return call<int64_t>("dim"); }
  int64_t ndimension() const { return dim(); }
  int64_t numel() const { return defined() ? call<int64_t>("numel") : 0; }
  int64_t element_size() const { return call<int64_t>("element_size"); }
  int64_t size(int64_t axis) const { return call<int64_t>("size", axis); }
  int64_t stride(int64_t axis) const { return call<int64_t>("stride", axis); }
  IntArrayRef sizes() const { return call<std::vector<int64_t>>("size"); }
  IntArrayRef strides() const { return call<std::vector<int64_t>>("stride"); }
  int64_t _version() const { return farm_python::from<int64_t>(object_["_version"]); }
  bool is_contiguous() const { return call<bool>("is_contiguous"); }
  bool is_cuda() const { return device().is_cuda(); }
  int8_t get_device() const { return device().index(); }
  Device device() const { return farm_python::from<Device>(object_["device"]); }
  ScalarType scalar_type() const { return farm_python::from<ScalarType>(object_["dtype"]); }
  TypeMeta dtype() const { return {scalar_type()}; }
  TensorOptions options() const { return TensorOptions(device()).dtype(scalar_type()); }

  void* data_ptr() const { return reinterpret_cast<void*>(call<int64_t>("data_ptr")); }
  template <class T>
  T* data_ptr() const {
    const ScalarType wanted = DtypeOf<T>::value, found = scalar_type();
    TORCH_CHECK(found == wanted, "data_ptr wants a tensor of ", wanted, ", and this is of ", found);
    return static_cast<T*>(data_ptr());
  }
  void* mutable_data_ptr() const { return data_ptr(); }
  const void* const_data_ptr() const { return data_ptr(); }
  template <class T>
  T* mutable_data_ptr() const { return data_ptr<T>(); }
  template <class T>
  const T* const_data_ptr() const { return data_ptr<T>(); }

  template <class T>
  T item() const {
    return call<T>(std::is_integral_v<T> && !std::is_same_v<T, bool> ? "__int__" : "item");
  }

  Tensor contiguous() const { return apply("contiguous"); }
  Tensor clone() const { return apply("clone"); }
  Tensor view(IntArrayRef shape) const { return apply("view", shape.vec()); }
  Tensor reshape(IntArrayRef shape) const { return apply("reshape", shape.vec()); }
  Tensor permute(IntArrayRef axes) const { return apply("permute", axes.vec()); }
  Tensor transpose(int64_t a, int64_t b) const { return apply("transpose", a, b); }
  Tensor t() const { return apply("t"); }
  Tensor squeeze(int64_t axis) const { return apply("squeeze", axis); }
  Tensor unsqueeze(int64_t axis) const { return apply("unsqueeze", axis); }
  Tensor to(ScalarType type) const { return apply("to", type); }
  Tensor to(Device device) const { return apply("to", device); }
  Tensor to(DeviceType type) const { return to(Device(type)); }
  Tensor cpu() const { return to(kCPU); }
  Tensor narrow(int64_t axis, int64_t start, int64_t length) const {
    return apply("narrow", axis, start, length);
  }
  Tensor select(int64_t axis, int64_t index) const { return apply("select", axis, index); }
  Tensor copy_(const Tensor& other) const { return apply("copy_", other); }
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Tensor fill_(Number value) const { return apply("fill_", value); }
  Tensor zero_() const { return apply("zero_"); }
  Tensor sum() const { return apply("sum"); }
  Tensor mean() const { return apply("mean"); }

  Object object_;
};

template <class... Arguments>
Tensor make_tensor(const char* factory, const TensorOptions& options, const Arguments&... arguments) {
  using namespace farm_python;
  const Object keywords = Object::own(PyDict_New());
  PyDict_SetItemString(keywords.get(), "dtype", to(options.dtype_).get());
  PyDict_SetItemString(keywords.get(), "device", to(options.device_).get());
  const Object function = torch_module()[factory];
  return Tensor(Object::own(PyObject_Call(function.get(), tuple_of(arguments...).get(), keywords.get())));
}

#define FARM_FACTORY(name)                                                     \
  inline Tensor name(IntArrayRef shape, TensorOptions options = {}) {          \
    return make_tensor(#name, options, shape.vec());                           \
  }                                                                            \
  inline Tensor name##_like(const Tensor& other, TensorOptions options = {}) { \
    return make_tensor(#name "_like", options, other);                         \
  }
FARM_FACTORY(empty)
FARM_FACTORY(zeros)
FARM_FACTORY(ones)

inline optional<Device> device_of(const Tensor& tensor) {
  return tensor.defined() ? optional(tensor.device()) : nullopt;
}

}  // namespace farm_light

namespace farm_python {

template <>
struct Cast<farm_light::Tensor> {
  static farm_light::Tensor from(const Object& object) {
    expect(PyObject_IsInstance(object.get(), torch_module()["Tensor"].get()), "a tensor", object);
    return farm_light::Tensor(object);
  }
  static Object to(const farm_light::Tensor& tensor) {
    return tensor.defined() ? tensor.object_ : Object::borrow(Py_None);
  }
};

}  // namespace farm_python

inline farm_light::Tensor THPVariable_Unpack(PyObject* tensor) {
  return farm_light::Tensor(farm_python::Object::borrow(tensor));
}
inline PyObject* THPVariable_Wrap(const farm_light::Tensor& tensor) {
  return Py_NewRef(farm_python::to(tensor).get());
}
