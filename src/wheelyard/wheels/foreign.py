"""The further checks for a wheel that was built elsewhere."""

from collections.abc import Sequence

from wheelyard.binaries.claims import code_contradictions, label_contradictions
from wheelyard.platforms.libraries import DRIVER_LIBRARIES, NVIDIA_LIBRARY, TORCH_LIBRARY, is_manylinux_library
from wheelyard.platforms.table import TorchBuild
from wheelyard.wheels.archive import Binary, Wheel


def require_fits(wheel: Wheel, binaries: Sequence[Binary], build: TorchBuild) -> None:
    version, *build_tag = wheel.path.name.split("-")[1:-3]
    labels = [text.partition("+")[2] for text in (version, wheel.metadata.get("version", ""))] + build_tag
    said = [
        *label_contradictions(" ".join(labels), build),
        *code_contradictions({b.member: b.elf for b in binaries}, build),
    ]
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
