// PYBIND11_MODULE, for plain functions with positional arguments.
#pragma once
#include "objects.h"

namespace farm_python {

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
PyObject* enter(PyObject* address, PyObject* arguments) {
  try {
    const auto function = reinterpret_cast<Result (*)(Parameters...)>(PyLong_AsVoidPtr(address));
    return Py_NewRef(invoke(function, arguments, std::index_sequence_for<Parameters...>{}).get());
  } catch (const WrongType& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

struct Module {
  template <class Result, class... Parameters>
  Module& def(const char* name, Result (*function)(Parameters...), const char* = nullptr) {
    if (PyObject_HasAttrString(module, name)) overloaded = true;
    auto* method = new PyMethodDef{name, enter<Result, Parameters...>, METH_VARARGS, nullptr};
    PyObject* address = PyLong_FromVoidPtr(reinterpret_cast<void*>(function));
    PyModule_AddObject(module, name, PyCFunction_New(method, address));
    return *this;
  }

  static PyObject* create(const char* name, void (*define)(Module&)) {
    Module made{PyModule_Create((new PyModuleDef{PyModuleDef_HEAD_INIT, name, nullptr, -1}))};
    define(made);
    return made.overloaded ? PyErr_Format(PyExc_ImportError, "overloads need pybind11") : made.module;
  }

  PyObject* module;
  bool overloaded = false;
};

}  // namespace farm_python

#define FARM_MODULE(name, variable)                                                  \
  static void farm_define(::farm_python::Module&);                                   \
  PyMODINIT_FUNC PyInit_##name() { return ::farm_python::Module::create(#name, farm_define); } \
  void farm_define(::farm_python::Module& variable)
#define PYBIND11_MODULE(name, variable) FARM_MODULE(name, variable)
