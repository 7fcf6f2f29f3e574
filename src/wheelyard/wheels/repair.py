"""Makes a freshly built wheel a manylinux wheel that finds torch's and NVIDIA's libraries where pip puts them."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from wheelyard.model.plans import Job
from wheelyard.platforms.libraries import DRIVER_LIBRARIES, NVIDIA_LIBRARY, TORCH_LIBRARY, is_manylinux_library
from wheelyard.platforms.table import known_platforms
from wheelyard.system.context import Context
from wheelyard.wheels.archive import Binary, open_wheel
from wheelyard.wheels.checks import require_compiled_code, require_old_enough_symbols
from wheelyard.wheels.relabel import SOURCE_DATE_EPOCH, relabel


def repair(
    raw: Path, job: Job, installed: Mapping[str, Path], graftable: Sequence[Path], scratch: Path, context: Context
) -> Path:
    """Returns the finished wheel, in `scratch`.

    `installed` are the build environment's libraries, by their place under site-packages; they are left out.
    Any other library that the wheel needs is copied into it from the `graftable` folders.
    """
    with open_wheel(raw) as wheel:
        binaries = wheel.binaries(scratch / "raw")
        require_compiled_code(wheel, binaries, job.arch)
        require_old_enough_symbols(wheel, binaries)
    own = {Path(binary.member).name for binary in binaries}
    needed = {name for binary in binaries for name in binary.elf.needed if not is_manylinux_library(name)}
    left_out = sorted(name for name in needed if name in own or name in installed or _is_never_copied(name))
    audited = _auditwheel(raw, job.arch, left_out, graftable, scratch / "audited", context)
    with open_wheel(audited) as wheel:
        patched = with_rpaths(wheel.binaries(scratch / "patched"), installed, context)
        return relabel(wheel, scratch, job.identity, job.channel, job.recipe.requires, patched)


def with_rpaths(binaries: Sequence[Binary], installed: Mapping[str, Path], context: Context) -> dict[str, Path]:
    """Mends the RPATH of each extracted binary, and returns those that changed."""
    places = {**installed, **{one.installed.name: Path(one.installed) for one in binaries if one.installed}}
    return {binary.member: binary.path for binary in binaries if _set_rpath(binary, places, context)}


def _is_never_copied(library: str) -> bool:
    return library in DRIVER_LIBRARIES or bool(NVIDIA_LIBRARY.match(library) or TORCH_LIBRARY.match(library))


def _auditwheel(
    raw: Path, arch: str, left_out: Sequence[str], graftable: Sequence[Path], folder: Path, context: Context
) -> Path:
    options = ["--plat", f"{known_platforms().manylinux.policy}_{arch}", "--only-plat", "--zip-compression-level=0"]
    options += [f"--exclude={name}" for name in left_out]
    env = {
        "PATH": f"{_patchelf().parent}{os.pathsep}{os.defpath}",
        "TMPDIR": str(folder.parent),
        "SOURCE_DATE_EPOCH": str(SOURCE_DATE_EPOCH),
        "AUDITWHEEL_LD_LIBRARY_PATH": os.pathsep.join(map(str, graftable)),
    }
    auditwheel = [sys.executable, "-P", "-m", "auditwheel"]
    context.run("repairing the wheel", [*auditwheel, "repair", *options, "--wheel-dir", folder, raw], env=env)
    (audited,) = folder.glob("*.whl")
    return audited


def _set_rpath(binary: Binary, places: Mapping[str, Path], context: Context) -> bool:
    """Drop this machine's folders, and add a way to each library that it needs. Returns whether that changed it."""
    folders = list(binary.elf.relative_rpath)
    if binary.installed:
        for name in binary.elf.needed:
            if name in places and not is_manylinux_library(name):
                way = os.path.relpath(f"/{places[name].parent}", f"/{binary.installed.parent}")
                folders.append("$ORIGIN" if way == "." else f"$ORIGIN/{way}")
    rpath = tuple(dict.fromkeys(folders))
    if rpath == binary.elf.rpath:
        return False
    # RPATH, unlike RUNPATH, outranks LD_LIBRARY_PATH, where users often have another CUDA.
    change = ["--force-rpath", "--set-rpath", ":".join(rpath)] if rpath else ["--remove-rpath"]
    context.run(f"setting the RPATH of {binary.member}", [_patchelf(), *change, binary.path], env={})
    return True


def _patchelf() -> Path:
    """PyPI's, wherever it was installed: a system's own is often too old."""
    (script,) = (file for file in metadata.files("patchelf") or [] if file.name == "patchelf")
    return Path(str(script.locate())).resolve()
