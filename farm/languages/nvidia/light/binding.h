// PYBIND11_MODULE, for plain functions and lambdas that capture nothing.
#pragma once
#include "objects.h"

namespace farm_python {

// A parameter's name, and its default.
struct arg {
  explicit arg(const char* name) : name(name) {}
  template <class T>
  arg operator=(const T& value) const {
    arg named = *this;
    named.fallback = to(value);
    return named;
  }
  const char* name;
  Object fallback;
};

struct Binding {
  void add(const char*) {}  // Its docstring.
  void add(const arg& parameter) { parameters.push_back(parameter); }

  Object positional(PyObject* given, PyObject* keywords) const {
    const Object all = Object::own(PySequence_List(given));
    Py_ssize_t unused = keywords ? PyDict_Size(keywords) : 0;
    for (size_t i = PyTuple_Size(given); i < parameters.size(); ++i) {
      PyObject* value = keywords ? PyDict_GetItemString(keywords, parameters[i].name) : nullptr;
      unused -= value != nullptr;
      if (!(value = value ? value : parameters[i].fallback.get()))
        throw WrongType(std::string("wanted the argument ") + parameters[i].name);
      PyList_Append(all.get(), value);
    }
    if (unused) throw WrongType("got a keyword argument that it does not take");
    return Object::own(PyList_AsTuple(all.get()));
  }

  void* function;
  std::vector<arg> parameters;
};

template <class Result, class... Parameters, size_t... I>
Object invoke(Result (*function)(Parameters...), PyObject* arguments, std::index_sequence<I...>) {
  if (PyTuple_Size(arguments) != sizeof...(I))
    throw WrongType("wanted " + std::to_string(sizeof...(I)) + " arguments, got " +
                    std::to_string(PyTuple_Size(arguments)));
  std::tuple<std::decay_t<Parameters>...> values{
      from<std::decay_t<Parameters>>(Object::borrow(PyTuple_GetItem(arguments, I)))...};
  if constexpr (std::is_void_v<Result>)
    return function(std::get<I>(values)...), Object::borrow(Py_None);
  else
    return to(function(std::get<I>(values)...));
}

template <class Result, class... Parameters>
PyObject* enter(PyObject* address, PyObject* given, PyObject* keywords) {
  try {
    const auto* binding = static_cast<Binding*>(PyLong_AsVoidPtr(address));
    const auto function = reinterpret_cast<Result (*)(Parameters...)>(binding->function);
    const Object all = binding->positional(given, keywords);
    return Py_NewRef(invoke(function, all.get(), std::index_sequence_for<Parameters...>{}).get());
  } catch (const WrongType& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

struct Module {
  template <class Result, class... Parameters, class... Extras>
  Module& def(const char* name, Result (*function)(Parameters...), const Extras&... extras) {
    if (PyObject_HasAttrString(module, name)) overloaded = true;
    auto* binding = new Binding{reinterpret_cast<void*>(function)};
    (binding->add(extras), ...);
    const PyCFunctionWithKeywords entry = enter<Result, Parameters...>;
    auto* method = new PyMethodDef{name, PyCFunction(entry), METH_VARARGS | METH_KEYWORDS, nullptr};
    PyModule_AddObject(module, name, PyCFunction_New(method, PyLong_FromVoidPtr(binding)));
    return *this;
  }
  template <class Lambda, class = std::enable_if_t<std::is_class_v<Lambda>>, class... Extras>
  Module& def(const char* name, Lambda lambda, const Extras&... extras) {
    return def(name, +lambda, extras...);
  }
  PyObject* ptr() const { return module; }

  static PyObject* create(const char* name, void (*define)(Module&)) {
    Module made{PyModule_Create((new PyModuleDef{PyModuleDef_HEAD_INIT, name, nullptr, -1}))};
    define(made);
    return made.overloaded ? PyErr_Format(PyExc_ImportError, "overloads need pybind11") : made.module;
  }

  PyObject* module;
  bool overloaded = false;
};

}  // namespace farm_python

namespace pybind11 {
using farm_python::arg;
using module_ = farm_python::Module;
using module = module_;
}  // namespace pybind11
namespace py = pybind11;

#define FARM_MODULE(name, variable)                                                  \
  static void farm_define(::farm_python::Module&);                                   \
  PyMODINIT_FUNC PyInit_##name() { return ::farm_python::Module::create(#name, farm_define); } \
  void farm_define(::farm_python::Module& variable)
#define PYBIND11_MODULE(name, variable) FARM_MODULE(name, variable)
