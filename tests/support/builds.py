"""Real builds of small projects."""

import json
import zipfile
from pathlib import Path

from support.commands import REPOSITORY, wheelyard, write_files

TINY_KERNELS = REPOSITORY / "tests/projects/tiny-kernels"

MODULE = """
    #include <Python.h>
    extern "C" int answer();
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "demo", nullptr, -1};
    PyMODINIT_FUNC PyInit_demo() { return PyModule_Create(&definition); }
"""
KERNEL = """
    __global__ void fill(int* out) { *out = 1; }
    extern "C" void launch(int* out) { fill<<<1, 1>>>(out); }
"""


def torch_setup(sources, *, ninja=True, options="", before=""):
    return f"""
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension
        {before}
        setup(
            name="demo",
            ext_modules=[CUDAExtension("demo", {sources!r}, {options})],
            cmdclass={{"build_ext": BuildExtension.with_options(use_ninja={ninja})}},
        )
    """


def plain_setup(sources, *, options="", before=""):
    """Without torch, whose import is most of a small build's time."""
    return f"""
        from setuptools import Extension, setup
        {before}
        setup(name="demo", py_modules=[], ext_modules=[Extension("demo", {sources!r})], {options})
    """


def write_matrix(folder, packages, **keys):
    matrix = {"torch": "2.11", "cuda": "13.0", "python": "3.12", "gpus": "9.0", "packages": packages} | keys
    return write_files(folder, {"matrix.yaml": json.dumps(matrix)}) / "matrix.yaml"


def project_matrix(folder, files, **keys):
    write_files(folder / "project", files)
    quick = {"before_import": {"torch": False}}
    return write_matrix(folder, {"demo": {"versions": "1.0", "source": {"path": "project"}} | quick | keys})


def build(folder, files, *options, **keys):
    return wheelyard(
        "build", "--matrix", project_matrix(folder, files, **keys), "--out", folder / "built", "--json", *options
    )


def built(folder, files, *options, **keys):
    (record,) = build(folder, files, *options, **keys).ok().json["built"]
    return record


def failure(folder, files, **keys):
    ran = build(folder, files, **keys)
    assert ran.status == 1, ran.text
    assert not list((folder / "built").glob("*.whl"))
    return ran.json["failed"][0]["error"]


def extracted_library(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".so"))
        return Path(archive.extract(name, folder))
