"""Packages that setuptools does not build."""

from support.builds import KERNEL, MODULE, build, built

SCIKIT_BUILD_PROJECT = """
    build-system = {requires = ["scikit-build-core"], build-backend = "scikit_build_core.build"}
    project = {name = "demo", version = "0.1"}
"""


def test_scikit_build_core_with_cmake_and_torch(tmp_path):
    files = {
        "pyproject.toml": """
            [build-system]
            requires = ["scikit-build-core", "torch==2.4.0"]
            build-backend = "scikit_build_core.build"
            [project]
            name = "demo"
            version = "0.1"
        """,
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.26)
            if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
              set(CMAKE_CUDA_ARCHITECTURES native)
            endif()
            project(demo CXX CUDA)
            find_package(Python REQUIRED COMPONENTS Development.Module)
            find_package(Torch REQUIRED)
            if(NOT FROM_RECIPE)
              message(FATAL_ERROR "no config setting")
            endif()
            add_library(helpers STATIC helper.cpp)
            set_target_properties(helpers PROPERTIES POSITION_INDEPENDENT_CODE ON)
            python_add_library(demo MODULE module.cpp kernel.cu WITH_SOABI)
            set_target_properties(demo PROPERTIES CUDA_ARCHITECTURES 75)
            target_link_libraries(demo PRIVATE helpers ${TORCH_LIBRARIES})
            install(TARGETS demo DESTINATION .)
        """,
        "module.cpp": MODULE + "int use() { return answer(); }",
        "helper.cpp": 'extern "C" int answer() { return 42; }',
        "kernel.cu": KERNEL,
    }
    record = built(tmp_path, files, real_torch=True, config_settings={"cmake.define.FROM_RECIPE": "ON"}, unity=True)
    assert record["gpu_code"]["cubins"] == ["9.0"]
    assert record["notes"] == [
        "the build does not link its objects directly, so it was built file by file, not as one unit"
    ]


def test_scikit_build_core_compiles_a_kernel_with_a_generated_header_once_for_two_pythons(tmp_path):
    files = {
        "pyproject.toml": SCIKIT_BUILD_PROJECT,
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.26)
            project(demo CXX CUDA)
            find_package(Python REQUIRED COMPONENTS Development.Module)
            configure_file(generated.txt generated.h COPYONLY)
            python_add_library(demo MODULE module.cpp kernel.cu WITH_SOABI)
            target_include_directories(demo PRIVATE ${CMAKE_BINARY_DIR})
            install(TARGETS demo DESTINATION .)
        """,
        "generated.txt": KERNEL,
        "kernel.cu": "#include <generated.h>",
        "module.cpp": MODULE,
    }
    assert build(tmp_path, files, "--probe").ok().json["probed"]
    wheels = build(tmp_path, files, python=["3.11", "3.12"]).ok().json["built"]
    assert [wheel["cost"]["cuda_files_compiled"] for wheel in wheels] == [1, 0]


def test_a_probe_stands_in_for_the_kernels_of_a_library_that_cmake_links_as_cuda(tmp_path):
    files = {
        "pyproject.toml": SCIKIT_BUILD_PROJECT,
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.26)
            project(demo CXX CUDA)
            add_library(kernels SHARED kernel.cu)
            install(TARGETS kernels DESTINATION demo)
            install(FILES __init__.py DESTINATION demo)
        """,
        "kernel.cu": "static __global__ void hidden() {} void* address() { return (void*) hidden; }",
        "__init__.py": "import ctypes; ctypes.CDLL(__path__[0] + '/libkernels.so')",
    }
    assert build(tmp_path, files, "--probe", imports=["demo"]).ok().json["probed"]


def test_meson_compiles_a_kernel_once_for_two_pythons(tmp_path):
    files = {
        "pyproject.toml": """
            build-system = {requires = ["meson-python"], build-backend = "mesonpy"}
            project = {name = "demo", version = "0.1"}
        """,
        "meson.build": """
            project('demo', 'cpp', 'cuda')
            python = import('python').find_installation(pure: false)
            copy = generator(find_program('cp'), output: '@BASENAME@.h', arguments: ['@INPUT@', '@OUTPUT@'])
            sources = ['module.cpp', 'kernel.cu', copy.process('generated.txt')]
            python.extension_module('demo', sources, dependencies: dependency('cuda'), install: true)
        """,
        "generated.txt": KERNEL,
        "kernel.cu": "#include <generated.h>",
        "module.cpp": MODULE,
    }
    wheels = build(tmp_path, files, python=["3.11", "3.12"]).ok().json["built"]
    assert [(wheel["gpu_code"]["cubins"], wheel["cost"]["cuda_files_compiled"]) for wheel in wheels] == [
        (["9.0"], 1),
        (["9.0"], 0),
    ]
