"""What a wheel built elsewhere says, by its name and its code, of the torch and CUDA that it is for."""

import re
from collections.abc import Iterator, Sequence

from wheelyard.platforms.libraries import DRIVER_LIBRARIES, NVIDIA_LIBRARY, TORCH_LIBRARY, is_manylinux_library
from wheelyard.platforms.table import TorchBuild
from wheelyard.wheels.archive import Binary, Wheel

# The number in these names is CUDA's major version.
_CUDA_LIBRARY = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|cupti)\.so\.(\d+)")
_TORCH_SYMBOL = re.compile(r"_ZNK?(3c10|2at|5torch|6caffe2)")
# How std::string is spelt in a symbol under each ABI. The old spelling is short, so it counts only as an argument.
_NEW_STRING, _OLD_STRING = re.compile(r"__cxx11|B5cxx11"), re.compile(r"E\w*?(RKSs|OSs|Ss$)")


def require_fits(wheel: Wheel, binaries: Sequence[Binary], build: TorchBuild) -> None:
    said = [*_name_contradictions(wheel, build), *_code_contradictions(binaries, build)]
    if said:
        abi = "the C++11 ABI" if build.cxx11_abi else "the old C++ ABI"
        raise wheel.refuse(f"{said[0]}, but the channel has CUDA {build.cuda}, torch {build.torch} and {abi}")


def require_known_libraries(wheel: Wheel, binaries: Sequence[Binary]) -> None:
    """With no environment to look in, only those that every user of the channel has can be vouched for."""
    own = {binary.member.rpartition("/")[2] for binary in binaries} | DRIVER_LIBRARIES | {"libgomp.so.1"}
    for binary in binaries:
        for name in binary.elf.needed:
            if not (
                name in own or is_manylinux_library(name) or NVIDIA_LIBRARY.match(name) or TORCH_LIBRARY.match(name)
            ):
                raise wheel.refuse(f"{binary.member} needs {name}; only without --no-import can we see who supplies it")


def _name_contradictions(wheel: Wheel, build: TorchBuild) -> Iterator[str]:
    """Labels in the wild: +cu12torch2.8cxx11abiTRUE, +pt28cu128, +cu.12.8.torch.2.8, +cpu."""
    after_name = wheel.path.name.split("-")[1:-3]
    label = " ".join(
        [after_name[0].partition("+")[2], *after_name[1:], wheel.metadata.get("version", "").partition("+")[2]]
    )
    label = label.lower()
    for match in re.finditer(r"cu(?:da)?[._]?(\d\d)[._]?(\d)?", label):
        if not build.cuda.startswith(f"{match[1]}.{match[2] or ''}"):
            yield f"its label says {match[0]}"
    for match in re.finditer(r"(?:torch|pt)[._]?(\d)(?:([._])(\d+)|(\d+))", label):
        # With no dot, 280 may be 2.8.0.
        spellings = (
            {match[3]} if match[2] else {match[4], match[4][:-1] if len(match[4]) > 1 and match[4][0] != "1" else ""}
        )
        if build.torch not in {f"{match[1]}.{minor}" for minor in spellings}:
            yield f"its label says {match[0]}"
    for match in re.finditer(r"cxx11[._]?abi[._]?(true|false)|(?<![a-z])(cpu|rocm|hip)", label):
        if match[2] or (match[1] == "true") != build.cxx11_abi:
            yield f"its label says {match[0]}"


def _code_contradictions(binaries: Sequence[Binary], build: TorchBuild) -> Iterator[str]:
    for binary in binaries:
        for name in binary.elf.needed:
            if (match := _CUDA_LIBRARY.match(name)) and not build.cuda.startswith(f"{match[1]}."):
                yield f"{binary.member} needs {name}"
        symbols = list(filter(_TORCH_SYMBOL.match, binary.elf.unversioned_needs))
        is_new = any(map(_NEW_STRING.search, symbols))
        is_old = not is_new and any(map(_OLD_STRING.search, symbols))
        if is_old if build.cxx11_abi else is_new:
            yield f"{binary.member} is compiled with _GLIBCXX_USE_CXX11_ABI={int(is_new)}"
