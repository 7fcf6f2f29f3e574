"""The checks that run none of a wheel's code. Each raises CellError."""

from collections.abc import Sequence
from email import message_from_bytes

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelyard.binaries.elf import merged_gpu_code
from wheelyard.binaries.torch_use import uses_only_stable_abi
from wheelyard.model.cells import Cell
from wheelyard.model.gpus import GpuCode, parse_gpu
from wheelyard.model.libraries import (
    MANYLINUX_POLICY,
    TORCH_LIBRARY,
    is_manylinux_library,
    is_never_copied,
    is_too_new,
)
from wheelyard.model.wheel_names import WheelIdentity, tags_serve
from wheelyard.wheels.archive import Binary, Wheel

CONTENT_CHECKS = ("name", "record", "torch-pin", "compiled-code", "rpath", "symbol-versions", "abi3")


def check_contents(wheel: Wheel, binaries: Sequence[Binary], cell: Cell, identity: WheelIdentity) -> None:
    require_identity(wheel, cell, identity)
    wheel.require_true_record()
    require_compiled_code(wheel, binaries, cell.arch)
    require_no_builder_paths(wheel, binaries)
    require_old_enough_symbols(wheel, binaries)
    require_true_abi3(wheel, binaries)
    require_stated_use_of_torch(wheel, binaries, cell)


def require_identity(wheel: Wheel, cell: Cell, identity: WheelIdentity) -> None:
    """Checks that the file name, .dist-info, METADATA and WHEEL all name the cell's wheel, pinned to its torch."""
    tags = wheel.name.tags
    if wheel.path.name != identity.filename(tags) or not tags_serve(tags, cell.python, cell.arch):
        raise wheel.refuse(f"its name is not that of {cell.id}")
    # pip discards a wheel whose name and METADATA disagree, and compiles the sdist in its place.
    name, version = canonicalize_name(wheel.metadata.get("name", "")), wheel.metadata.get("version")
    if (name, version) != (identity.distribution, identity.version):
        raise wheel.refuse(f"its METADATA says {name} {version}, and its name does not")
    if wheel.dist_info != f"{identity.stem}.dist-info":
        raise wheel.refuse(f"its folder {wheel.dist_info} does not match its name")
    stated = _tags_in_wheel_file(wheel)
    if stated != set(map(str, parse_tag(tags))):
        raise wheel.refuse(f"the tags in its WHEEL file do not match its name: they are {', '.join(sorted(stated))}")
    if lacking := set(identity.pins).difference(wheel.metadata.get("requires_dist", [])):
        raise wheel.refuse(f"it does not require {min(lacking)}")


def require_stated_use_of_torch(wheel: Wheel, binaries: Sequence[Binary], cell: Cell) -> None:
    if wheel.name.is_stable_abi and not uses_only_stable_abi(binary.elf for binary in binaries):
        raise wheel.refuse("its name says that it uses only torch's stable ABI, and its symbols do not")
    for binary in binaries:
        if any(TORCH_LIBRARY.match(name) and not cell.channel.runtime.supplies(name) for name in binary.elf.needed):
            raise wheel.refuse(f"{binary.member} is linked to torch; take `torch: none` out")


def require_project(wheel: Wheel, distribution: str, version: str | None) -> None:
    """Checks that the build made the expected project and version. Relabelling would hide it, so this comes first."""
    name, built_version, _, _ = parse_wheel_filename(wheel.path.name)
    if name != distribution:
        raise wheel.refuse(f"the source builds {name}, not {distribution}; set `distribution: {name}`")
    if version and Version(built_version.public) != Version(version):
        raise wheel.refuse(f"the sdist of version {version} builds version {built_version}")


def require_compiled_code(wheel: Wheel, binaries: Sequence[Binary], arch: str) -> None:
    if not binaries:
        raise wheel.refuse("it holds no compiled code. If a variable turns its extensions on, set that under `env:`")
    for binary in binaries:
        if binary.elf.arch != arch:
            raise wheel.refuse(f"{binary.member} is compiled for {binary.elf.arch}, not {arch}")


def require_no_builder_paths(wheel: Wheel, binaries: Sequence[Binary]) -> None:
    for binary in binaries:
        for folder in binary.elf.rpath:
            if folder not in binary.elf.relative_rpath:
                raise wheel.refuse(f"{binary.member} has the build machine's folder {folder!r} in its RPATH")


def require_old_enough_symbols(wheel: Wheel, binaries: Sequence[Binary]) -> None:
    for binary in binaries:
        for library, version in binary.elf.needed_versions:
            if is_manylinux_library(library) and is_too_new(version):
                raise wheel.refuse(
                    f"{binary.member} needs {version} of {library}, which is newer than {MANYLINUX_POLICY} allows"
                )


def require_true_abi3(wheel: Wheel, binaries: Sequence[Binary]) -> None:
    """Refuses an abi3 wheel that uses torch's pybind11.

    It would be offered to Pythons that it was never imported under, and torch's bindings differ for each.
    """
    if "-abi3-" not in wheel.name.tags:
        return
    for binary in binaries:
        if any(symbol.startswith("_ZN8pybind11") for symbol in binary.elf.unversioned_needs):
            raise wheel.refuse(f"it is tagged abi3, but {binary.member} uses torch's pybind11; patch that tag out")


def require_gpu_code(wheel: Wheel, binaries: Sequence[Binary], gpus: Sequence[str], expected: bool) -> None:
    """Checks that the wheel has code for each of `gpus`. One with no GPU code at all passes, unless `expected`."""
    whole_code = gpu_code_of(binaries)
    if expected and not whole_code:
        raise wheel.refuse(
            "its source has CUDA files, but it came out CPU-only. Set the package's own CUDA switch under `env:`, "
            "or `kernels: false` if it is meant to hold no GPU code"
        )
    to_check = {"it": whole_code}
    for member, code in _own_gpu_code(binaries).items():
        # A binary with only special targets, such as 9.0a, is meant for those cards alone.
        if any(not parse_gpu(gpu).suffix for gpu in code.cubins):
            to_check[member] = code
    for name, code in to_check.items():
        lacking = [gpu for gpu in gpus if not code.has(parse_gpu(gpu))]
        if code and lacking:
            raise wheel.refuse(
                f"{name} has no code for GPU target {', '.join(lacking)}, only for {', '.join(code.cubins) or 'PTX'}. "
                "If the package cannot do more, say so with `supported_gpus:`"
            )


def gpu_code_of(binaries: Sequence[Binary]) -> GpuCode:
    return merged_gpu_code(_own_gpu_code(binaries).values())


def _own_gpu_code(binaries: Sequence[Binary]) -> dict[str, GpuCode]:
    """Returns each binary's GPU code. A library that auditwheel copied in has its makers' targets, and is left out."""
    own = (binary for binary in binaries if not binary.member.partition("/")[0].endswith(".libs"))
    return {binary.member: binary.elf.gpu_code for binary in own}


def require_same_pythons(wheel: Wheel, binaries: Sequence[Binary]) -> None:
    """Refuses a renamed wheel if the tags of its name would offer an extension module to another Python."""
    stated = _tags_in_wheel_file(wheel)
    built_for = {tag.rpartition("-")[0] for tag in stated}
    offered_to = {f"{tag.interpreter}-{tag.abi}" for tag in parse_tag(wheel.name.tags)}
    has_module = any(binary.elf.module_inits for binary in binaries)
    has_abi_tag = any("-cp" in tag or "-abi3" in tag for tag in built_for)
    if has_module and has_abi_tag and not offered_to <= built_for:
        raise wheel.refuse(
            f"its name says {wheel.name.tags}, but it was built for {', '.join(sorted(stated))}. "
            "Give it back its own name"
        )


def _tags_in_wheel_file(wheel: Wheel) -> set[str]:
    return {str(tag).strip() for tag in message_from_bytes(wheel.dist_info_file("WHEEL")).get_all("Tag", [])}


def require_known_libraries(wheel: Wheel, binaries: Sequence[Binary]) -> None:
    """Refuses a wheel that needs a library that some user of the channel may lack.

    This is for a wheel that is not imported, where there is no environment to look for the library in.
    """
    own = {binary.member.rpartition("/")[2] for binary in binaries} | {"libgomp.so.1"}
    for binary in binaries:
        for name in binary.elf.needed:
            if not (name in own or is_manylinux_library(name) or is_never_copied(name)):
                raise wheel.refuse(f"{binary.member} needs {name}; only without --no-import can we see who supplies it")
