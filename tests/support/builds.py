"""Real builds of small projects."""

import json
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from support.commands import REPOSITORY, wheelyard, write_files
from support.environments import torch_wheel
from support.servers import FakeIndex
from support.wheels import cell_with, target_for
from wheelyard.environments.conda import conda_environment

TINY_KERNELS = REPOSITORY / "tests/projects/tiny-kernels"
SMALL_TORCH_CELL = cell_with(torch="2.10")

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

BASE_PROJECT = {
    "setup.py": """
        from setuptools import Extension, setup
        setup(name="base", version="1.0", packages=["base"], package_data={"base": ["*.h"]},
              ext_modules=[Extension("base.demo", ["module.cpp"])])
    """,
    "base/__init__.py": "",
    "base/base.h": "#define FROM_BASE 1",
    "module.cpp": MODULE,
}
APP_PROJECT = {
    "pyproject.toml": '[build-system]\nrequires = ["setuptools", "base"]\nbuild-backend = "setuptools.build_meta"',
    "setup.py": """
        import base
        from setuptools import Extension, setup
        setup(name="app", version="1.0", packages=["app"], install_requires=["base"],
              ext_modules=[Extension("app.demo", ["module.cpp"], include_dirs=base.__path__)])
    """,
    "app/__init__.py": "import base.demo",
    "module.cpp": "#include <base.h>\nstatic_assert(FROM_BASE);" + MODULE,
}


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
    return f"""
        from setuptools import Extension, setup
        {before}
        setup(name="demo", py_modules=[], ext_modules=[Extension("demo", {sources!r})], {options})
    """


def nvcc_setup(sources, *, name="demo", options="", before=""):
    """Compiles CUDA files without torch's build helper."""
    return f"""
        import subprocess
        from setuptools import Extension, setup
        from setuptools.command.build_ext import build_ext
        {before}

        class WithNvcc(build_ext):
            def build_extension(self, extension):
                for source in {[name for name in sources if name.endswith(".cu")]!r}:
                    subprocess.run(["nvcc", "-Xcompiler", "-fPIC", "-c", source, "-o", source + ".o"], check=True)
                    extension.extra_objects.append(source + ".o")
                    extension.libraries = ["cudart"]
                super().build_extension(extension)

        extension = Extension({name!r}, {[path for path in sources if not path.endswith(".cu")]!r})
        setup(name={name!r}, py_modules=[], ext_modules=[extension], cmdclass={{"build_ext": WithNvcc}}, {options})
    """


@cache
def _torch_index():
    index = FakeIndex().__enter__()
    for version, cuda, runtime in [
        ("2.9.0+cu130", "13.0", "nvidia-cuda-runtime==13.0.*"),
        ("2.10.0+cu130", "13.0", "nvidia-cuda-runtime==13.0.*"),
        ("2.13.0+cu132", "13.2", "nvidia-cuda-runtime==13.2.*"),
        ("2.14.0+cu132", "13.2", "nvidia-cuda-runtime==13.2.*"),
        ("2.11.0+cu128", "12.8", "nvidia-cuda-runtime-cu12==12.8.*"),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            wheel = torch_wheel(version, cuda, requires=[runtime], folder=folder)
            index.add(wheel.name, wheel.read_bytes(), folder=f"whl/{version.partition('+')[2]}")
    return index


def small_torch():
    """Matrix keys for a stand-in torch from a stand-in for PyTorch's index, where the real one would only cost time."""
    return {"torch": "2.10", "mirrors": {"torch": f"{_torch_index().root}/whl"}}


def small_torches(*torches):
    """The same for several: 2.9 and 2.10 have CUDA 13.0, and 2.13 and 2.14 have CUDA 13.2 and C++20."""
    on_pypi = {"torch": ">=2.11", "cuda": "13.0"}
    return small_torch() | {"torch": list(torches), "cuda": ["13.0", "13.2"], "exclude": [on_pypi]}


def write_matrix(folder, packages, **keys):
    matrix = {"torch": "2.11", "cuda": "13.0", "python": "3.12", "gpus": "9.0", "packages": packages} | keys
    return write_files(folder, {"matrix.yaml": json.dumps(matrix)}) / "matrix.yaml"


def project_matrix(folder, files, real_torch=False, **keys):
    write_files(folder / "project", files)
    package = {"versions": "1.0", "source": {"path": "project"}, "before_import": {"torch": False}} | keys
    return write_matrix(folder, {"demo": package}, **({} if real_torch else small_torch()))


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


def obstacle(folder, files, **keys):
    """Why it was not even started."""
    ran = build(folder, files, **keys)
    assert (ran.status, ran.json["failed"]) == (1, []), ran.text
    return ran.json["blocked"][0]["reason"]


def extracted_library(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".so"))
        return Path(archive.extract(name, folder))


def python_prefix(version, context):
    return conda_environment(target_for(pythons=[version]).python(version), context).prefix
