#include <Python.h>
#include <cudnn.h>

#include <condition_variable>
#include <iostream>
#include <thread>

#ifdef __AVX__
#error "-march=native reached the compiler"
#endif

// condition_variable::wait and <iostream> bind to a libstdc++ newer than manylinux allows, unless the toolchain sees to it.
static PyObject* waited(PyObject*, PyObject*) {
  std::mutex mutex;
  std::condition_variable changed;
  int value = 0;
  std::unique_lock<std::mutex> lock(mutex);
  std::thread setter([&] {
    std::lock_guard<std::mutex> guard(mutex);
    value = CUDNN_MAJOR;
    changed.notify_one();
  });
  changed.wait(lock, [&] { return value != 0; });
  setter.join();
  std::cout << std::flush;
  return PyLong_FromLong(value);
}

static PyMethodDef methods[] = {{"waited", waited, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
