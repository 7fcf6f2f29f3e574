"""What a build says, by its label and its code, of the torch and CUDA that it is for."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from wheelyard.binaries.elf import Elf
from wheelyard.model.cells import TorchBuild, cuda_labels_in

# The number in these names is CUDA's major version.
_CUDA_LIBRARY = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|cupti)\.so\.(\d+)")
RELEASE_IN_LABEL = re.compile(r"(?:torch|pt)[._]?2(?:[._]\d+|\d{1,3})(?![\d.]*(?:a0|dev))(?!\.?\d)")
_NO_RELEASE_IN_LABEL = {
    r"(?<![a-z])(nv\d\d[._]?\d\d|ngc)": "an NGC container, whose torch has no release's ABI",
    r"(torch|pt)[\d._]+(a0|dev|rc\d|git)|nightly": "a torch that is no release",
}
_TORCH_SYMBOL = re.compile(r"_ZNK?(3c10|2at|5torch|6caffe2)")
_STABLE_SYMBOL = re.compile(r"aoti_torch_|torch_")
# Also where torch's types are only arguments, and for what libtorch_python has.
_UNSTABLE_SYMBOL = re.compile(r"^_Z.*NK?(3c10|4c10d|2at|5torch|6caffe2|8pybind11)|^(_Z\d+)?THP")
# How std::string is spelt in a symbol under each ABI. The old spelling is short, so it counts only as an argument.
_NEW_STRING, _OLD_STRING = re.compile(r"__cxx11|B5cxx11"), re.compile(r"E\w*?(RKSs|OSs|Ss$)")


def torch_symbols(elf: Elf) -> list[str]:
    return list(filter(_TORCH_SYMBOL.match, elf.unversioned_needs))


def links_torch(elf: Elf) -> bool:
    """By its symbols: torch's build helpers name its libraries whether or not they are used."""
    return any(_STABLE_SYMBOL.match(symbol) or _UNSTABLE_SYMBOL.search(symbol) for symbol in elf.unversioned_needs)


def uses_only_stable_abi(binaries: Iterable[Elf]) -> bool:
    symbols = [symbol for elf in binaries for symbol in elf.unversioned_needs]
    return any(map(_STABLE_SYMBOL.match, symbols)) and not any(map(_UNSTABLE_SYMBOL.search, symbols))


def label_contradictions(label: str, build: TorchBuild, torchs_cudas: Sequence[str]) -> Iterator[str]:
    """Labels in the wild: cu12torch2.8cxx11abiTRUE, pt28cu128, cu.12.8.torch.2.8, cpu, nv25.06.

    A CUDA that this torch has no build for names only the toolkit, whose code runs throughout its major version.
    """
    label, major = label.lower(), build.cuda.partition(".")[0]
    for text, fits in cuda_labels_in(label, build.cuda).items():
        channels = [cuda for cuda in torchs_cudas if cuda_labels_in(text, cuda)[text]]
        if not fits and channels:
            yield f"its label says {text}, which stands for torch's CUDA {' or '.join(channels)}"
        elif not fits and not re.match(rf"\D+{major}", text):
            yield f"its label says {text}"
    for pattern, meaning in _NO_RELEASE_IN_LABEL.items():
        yield from (f"its label says {match[0]}, {meaning}" for match in re.finditer(pattern, label))
    for match in re.finditer(r"(?:torch|pt)[._]?(\d)(?:[._](\d+)|(\d+))", label):
        minors = {match[2] or match[3]}
        if match[3] and (len(match[3]) > 2 or match[3][0] != "1"):
            minors.add(match[3][:-1])  # with no dots, 280 is 2.8.0; but 210 is 2.10
        if build.torch not in {f"{match[1]}.{minor}" for minor in minors}:
            yield f"its label says {match[0]}"
    for match in re.finditer(r"cxx11[._]?abi[._]?(true|false)|(?<![a-z])(cpu|rocm|hip)", label):
        if match[2] or (match[1] == "true") != build.cxx11_abi:
            yield f"its label says {match[0]}"


def code_contradictions(binaries: Mapping[str, Elf], build: TorchBuild) -> Iterator[str]:
    for name, elf in binaries.items():
        for library in elf.needed:
            if (match := _CUDA_LIBRARY.match(library)) and not build.cuda.startswith(f"{match[1]}."):
                yield f"{name} needs {library}"
        symbols = torch_symbols(elf)
        is_new = any(map(_NEW_STRING.search, symbols))
        is_old = not is_new and any(map(_OLD_STRING.search, symbols))
        if is_old if build.cxx11_abi else is_new:
            yield f"{name} is compiled with _GLIBCXX_USE_CXX11_ABI={int(is_new)}"
