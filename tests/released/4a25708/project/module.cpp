#include <Python.h>
extern "C" int answer();
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "demo", nullptr, -1};
PyMODINIT_FUNC PyInit_demo() { return PyModule_Create(&definition); }
