"""Who supplies which shared library: manylinux, the GPU driver, NVIDIA's wheels or torch."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.version import Version

MANYLINUX_GLIBC = "2.28"
MANYLINUX_POLICY = "manylinux_2_28"
# The gcc release whose libstdc++ has exactly the symbol versions below.
MANYLINUX_LIBSTDCXX = "7.5"
_NEWEST_SYMBOL_VERSIONS = {
    "GLIBC": MANYLINUX_GLIBC,
    "GLIBCXX": "3.4.24",
    "CXXABI": "1.3.11",
    "GCC": "7.0.0",
    "LIBATOMIC": "1.2",
    "ZLIB": "1.2.9",
}
_MANYLINUX_LIBRARIES = frozenset({
    "ld-linux-aarch64.so.1", "ld-linux-x86-64.so.2", "libGL.so.1", "libICE.so.6", "libSM.so.6", "libX11.so.6",
    "libXext.so.6", "libXrender.so.1", "libanl.so.1", "libatomic.so.1", "libc.so.6", "libdl.so.2", "libexpat.so.1",
    "libgcc_s.so.1", "libglib-2.0.so.0", "libgobject-2.0.so.0", "libgthread-2.0.so.0", "libm.so.6", "libmvec.so.1",
    "libnsl.so.1", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libstdc++.so.6", "libutil.so.1", "libz.so.1",
})  # fmt: skip

DRIVER_LIBRARIES = frozenset({"libcuda.so.1", "libnvidia-ml.so.1"})

# Matches the start of a file name.
NVIDIA_LIBRARY = re.compile(
    r"lib(cublas|cudart|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor"
    r"|nccl|npp|nvJitLink|nvToolsExt|nvblas|nvfatbin|nvjpeg|nvrtc|nvshmem|nvtx|nvvm)"
)
_VERSIONED_LIBRARY = re.compile(r"lib(\w+)\.so\.(\d+)")
# For each of these, the number in the library's name is its wheel's major version.
_NVIDIA_PROJECTS = {
    "cublas": "cublas", "cublasLt": "cublas", "cudart": "cuda-runtime", "cudnn": "cudnn", "cufft": "cufft",
    "cufftw": "cufft", "cupti": "cuda-cupti", "curand": "curand", "cusolver": "cusolver", "cusparse": "cusparse",
    "nccl": "nccl", "nvJitLink": "nvjitlink", "nvfatbin": "nvfatbin", "nvjpeg": "nvjpeg", "nvrtc": "cuda-nvrtc",
}  # fmt: skip
_ALWAYS_WITH_SUFFIX = {"cudnn", "nccl"}  # from CUDA 13, the toolkit's own wheels have no -cu13
TORCH_LIBRARY = re.compile(r"lib(c10|caffe2|shm|torch)(_\w+)?\.so")

# Matches the start of a distribution's normalised name.
PART_OF_TORCH = re.compile(
    r"torch$|nvidia-(cu|nccl|nvjitlink|nvshmem|nvtx)|cuda-(toolkit|bindings|pathfinder)$|(pytorch-)?triton$"
)
CUDA_RUNTIME = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?")  # torch's pin on either names its CUDA


def is_on_torch(requirement: Requirement) -> bool:
    return requirement.name.lower() == "torch"


def nvidia_requirements(libraries: Iterable[str], cuda: str) -> list[str]:
    """Returns requirements for the NVIDIA wheels that provide these libraries.

    Only the major version is pinned, so that they never change the versions that torch pins.
    """
    cuda_major = cuda.partition(".")[0]
    requirements = set()
    for library in libraries:
        match = _VERSIONED_LIBRARY.fullmatch(library)
        if match and match[1] in _NVIDIA_PROJECTS:
            project = _NVIDIA_PROJECTS[match[1]]
            suffix = f"-cu{cuda_major}" if cuda_major == "12" or project in _ALWAYS_WITH_SUFFIX else ""
            requirements.add(f"nvidia-{project}{suffix}=={match[2]}.*")
    return sorted(requirements)


def is_never_copied(name: str) -> bool:
    """Returns whether a library stays out of wheels, because users get it from the driver, NVIDIA's wheels or torch."""
    return name in DRIVER_LIBRARIES or bool(NVIDIA_LIBRARY.match(name) or TORCH_LIBRARY.match(name))


def is_manylinux_library(name: str) -> bool:
    return name in _MANYLINUX_LIBRARIES


def is_too_new(symbol_version: str) -> bool:
    """Returns whether a version such as GLIBCXX_3.4.30 is missing from the oldest systems that our wheels support."""
    family, _, number = symbol_version.partition("_")
    ceiling = _NEWEST_SYMBOL_VERSIONS.get(family)
    if ceiling is None:
        return False
    if not number[:1].isdigit():
        return family == "GLIBC"  # GLIBC_PRIVATE, GLIBC_ABI_DT_RELR
    return Version(number) > Version(ceiling)
