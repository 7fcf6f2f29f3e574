"""Infers from a binary's symbols and libraries which torch and CUDA it was built for."""

import re
from collections.abc import Iterable, Iterator, Mapping

from wheelyard.binaries.elf import Elf
from wheelyard.model.platforms import TorchBuild

# The number in these names is CUDA's major version.
_CUDA_LIBRARY = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|cupti)\.so\.(\d+)")
_TORCH_SYMBOL = re.compile(r"_ZNK?(3c10|2at|5torch|6caffe2)")
_STABLE_SYMBOL = re.compile(r"aoti_torch_|torch_")
# This also matches symbols that have torch's types only as arguments, and those of libtorch_python.
_UNSTABLE_SYMBOL = re.compile(r"^_Z.*NK?(3c10|4c10d|2at|5torch|6caffe2|8pybind11)|^(_Z\d+)?THP")
# How std::string is spelt in a symbol under each ABI. The old spelling is short, so it counts only as an argument.
_NEW_ABI_STRING = re.compile(r"__cxx11|B5cxx11")
_OLD_ABI_STRING = re.compile(r"E\w*?(RKSs|OSs|Ss$)")


def torch_symbols(elf: Elf) -> list[str]:
    return list(filter(_TORCH_SYMBOL.match, elf.unversioned_needs))


def links_torch(elf: Elf) -> bool:
    """Returns whether a binary uses torch's symbols. Torch's build helpers link its libraries even if it does not."""
    return any(_STABLE_SYMBOL.match(symbol) or _UNSTABLE_SYMBOL.search(symbol) for symbol in elf.unversioned_needs)


def uses_only_stable_abi(binaries: Iterable[Elf]) -> bool:
    symbols = [symbol for elf in binaries for symbol in elf.unversioned_needs]
    return any(map(_STABLE_SYMBOL.match, symbols)) and not any(map(_UNSTABLE_SYMBOL.search, symbols))


def code_contradictions(binaries: Mapping[str, Elf], build: TorchBuild) -> Iterator[str]:
    """Yields each way in which the binaries show that they were not built for this build of torch."""
    for name, elf in binaries.items():
        for library in elf.needed:
            match = _CUDA_LIBRARY.match(library)
            if match and not build.cuda.startswith(f"{match[1]}."):
                yield f"{name} needs {library}"
        symbols = torch_symbols(elf)
        uses_new_abi = any(map(_NEW_ABI_STRING.search, symbols))
        shows_its_abi = uses_new_abi or any(map(_OLD_ABI_STRING.search, symbols))
        if shows_its_abi and uses_new_abi != build.cxx11_abi:
            yield f"{name} is compiled with _GLIBCXX_USE_CXX11_ABI={int(uses_new_abi)}"
