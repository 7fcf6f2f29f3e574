"""Who supplies which shared library."""

import re

from packaging.version import Version

from wheelyard.platforms.table import known_platforms

DRIVER_LIBRARIES = frozenset({"libcuda.so.1", "libnvidia-ml.so.1"})

# Matches the start of a file name.
NVIDIA_LIBRARY = re.compile(
    r"lib(cublas|cudart|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor"
    r"|nccl|npp|nvJitLink|nvToolsExt|nvblas|nvfatbin|nvjpeg|nvrtc|nvshmem|nvtx|nvvm)"
)
TORCH_LIBRARY = re.compile(r"lib(c10|caffe2|shm|torch)(_\w+)?\.so")


def is_manylinux_library(name: str) -> bool:
    return name in known_platforms().manylinux.libraries


def is_too_new(symbol_version: str) -> bool:
    """Whether a version such as GLIBCXX_3.4.30 is missing from the oldest systems that our wheels claim."""
    family, _, number = symbol_version.partition("_")
    ceiling = known_platforms().manylinux.ceilings.get(family)
    if ceiling is None:
        return False
    if not number[:1].isdigit():
        return family == "GLIBC"  # GLIBC_PRIVATE, GLIBC_ABI_DT_RELR
    return Version(number) > Version(ceiling)
