// Python objects from C++: references, calls, and conversions by pybind11's rules.
#pragma once
#include <Python.h>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace farm_python {

struct WrongType : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Object {
 public:
  Object() = default;
  Object(const Object& other) : pointer_(Py_XNewRef(other.pointer_)) {}
  Object& operator=(Object other) { return std::swap(pointer_, other.pointer_), *this; }
  ~Object() {
    if (Py_IsInitialized()) Py_XDECREF(pointer_);  // A static tensor outlives Python.
  }

  // Of a new reference, or of the null by which Python reports an error.
  static Object own(PyObject* pointer) {
    if (!pointer) throw std::runtime_error(take_error());
    Object object;
    object.pointer_ = pointer;
    return object;
  }
  static Object borrow(PyObject* pointer) { return own(Py_NewRef(pointer)); }

  PyObject* get() const { return pointer_; }
  Object operator[](const char* name) const {
    if (!pointer_) throw std::runtime_error(std::string(name) + " of an undefined tensor");
    return own(PyObject_GetAttrString(pointer_, name));
  }
  template <class... Arguments>
  Object operator()(const Arguments&... arguments) const;

 private:
  static std::string take_error() {
    Object type, value, traceback;
    PyErr_Fetch(&type.pointer_, &value.pointer_, &traceback.pointer_);
    return PyUnicode_AsUTF8(own(PyObject_Str(value.pointer_)).pointer_);
  }
  PyObject* pointer_ = nullptr;
};

inline Object torch_module() { return Object::own(PyImport_ImportModule("torch")); }

// Has `from` and `to` for each type that can cross. Any other type fails to compile.
template <class T, class = void>
struct Cast;

template <class T>
T from(const Object& object) { return Cast<T>::from(object); }
template <class T>
Object to(const T& value) { return Cast<T>::to(value); }

inline void expect(bool right, const char* wanted, const Object& object) {
  if (right && !PyErr_Occurred()) return;
  PyErr_Clear();
  throw WrongType(std::string("wanted ") + wanted + ", got " + Py_TYPE(object.get())->tp_name);
}

template <>
struct Cast<Object> {
  static Object from(const Object& object) { return object; }
  static Object to(const Object& value) { return value; }
};

template <>
struct Cast<bool> {
  static bool from(const Object& object) {
    const auto* number = Py_TYPE(object.get())->tp_as_number;
    const int truth = number && number->nb_bool ? number->nb_bool(object.get()) : -1;
    return expect(truth >= 0, "a bool", object), truth;
  }
  static Object to(bool value) { return Object::own(PyBool_FromLong(value)); }
};

template <class T>
struct Cast<T, std::enable_if_t<std::is_integral_v<T> && (sizeof(T) > 1)>> {
  static T from(const Object& object) {
    expect(PyNumber_Check(object.get()) && !PyFloat_Check(object.get()), "an integer", object);
    const long long value = PyLong_AsLongLong(Object::own(PyNumber_Long(object.get())).get());
    const bool fits = static_cast<long long>(static_cast<T>(value)) == value;
    expect(fits && (std::is_signed_v<T> || value >= 0), "an integer that fits its type", object);
    return static_cast<T>(value);
  }
  static Object to(T value) {
    return Object::own(std::is_signed_v<T> ? PyLong_FromLongLong(value)
                                           : PyLong_FromUnsignedLongLong(value));
  }
};

template <class T>
struct Cast<T, std::enable_if_t<std::is_floating_point_v<T>>> {
  static T from(const Object& object) {
    const double value = PyFloat_AsDouble(object.get());
    return expect(true, "a number", object), static_cast<T>(value);
  }
  static Object to(T value) { return Object::own(PyFloat_FromDouble(value)); }
};

template <>
struct Cast<std::string> {
  static std::string from(const Object& object) {
    const char* text = PyUnicode_AsUTF8(object.get());
    return expect(text, "a string", object), text;
  }
  static Object to(const std::string& text) { return Object::own(PyUnicode_FromString(text.c_str())); }
};

template <class T>
struct Cast<std::optional<T>> {
  static std::optional<T> from(const Object& object) {
    if (object.get() == Py_None) return std::nullopt;
    return Cast<T>::from(object);
  }
  static Object to(const std::optional<T>& value) {
    return value ? Cast<T>::to(*value) : Object::borrow(Py_None);
  }
};

template <class T>
struct Cast<std::vector<T>> {
  static std::vector<T> from(const Object& object) {
    expect(PySequence_Check(object.get()) && !PyUnicode_Check(object.get()), "a sequence", object);
    const Object items = Object::own(PySequence_Tuple(object.get()));
    std::vector<T> values;
    for (Py_ssize_t i = 0; i < PyTuple_Size(items.get()); ++i)
      values.push_back(Cast<T>::from(Object::borrow(PyTuple_GetItem(items.get(), i))));
    return values;
  }
  static Object to(const std::vector<T>& values) {
    const Object list = Object::own(PyList_New(0));
    for (const T& value : values) PyList_Append(list.get(), Cast<T>::to(value).get());
    return list;
  }
};

template <class... T>
Object tuple_of(const T&... values) {
  return Object::own(PyTuple_Pack(sizeof...(T), to(values).get()...));
}

template <class... T>
struct Cast<std::tuple<T...>> {
  static std::tuple<T...> from(const Object& object) {
    const auto items = Cast<std::vector<Object>>::from(object);
    expect(items.size() == sizeof...(T), "a tuple of another length", object);
    auto item = items.begin();
    return {Cast<T>::from(*item++)...};
  }
  static Object to(const std::tuple<T...>& values) {
    return std::apply([](const T&... value) { return tuple_of(value...); }, values);
  }
};

template <class... Arguments>
Object Object::operator()(const Arguments&... arguments) const {
  return own(PyObject_Call(pointer_, tuple_of(arguments...).get(), nullptr));
}

}  // namespace farm_python
