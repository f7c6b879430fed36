// A user's extension, with few includes so that it compiles fast. It exports only its entry.
#include "toy_extension.h"

#include <Python.h>
#include <c10/core/GradMode.h>

namespace {
long calls;
thread_local long calls_in_thread;

PyObject* scale(PyObject*, PyObject* number) {
  const long scaled = PyLong_AsLong(number) * FACTOR + kOffset;
  return Py_BuildValue("llli", scaled, ++calls, ++calls_in_thread, c10::GradMode::is_enabled());
}

PyMethodDef methods[] = {{"scale", scale, METH_O, nullptr}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "toy_extension", nullptr, -1, methods};
}  // namespace

PyMODINIT_FUNC PyInit_toy_extension() { return PyModule_Create(&module); }
