from setuptools import Extension, setup

setup(name="demo", py_modules=[], ext_modules=[Extension("demo", ['module.cpp'])], )
