"""Makes a freshly built wheel a manylinux wheel of its channel. The same input always gives the same bytes.

The wheel gets the channel's label and torch pin, the check that it runs at import, and RPATHs to where pip puts torch's
and NVIDIA's libraries.
"""

import csv
import hashlib
import io
import os
import re
import stat
import sys
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import IO

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name

from wheelyard.binaries.torch_use import uses_only_stable_abi
from wheelyard.environments.backends import from_an_index, require_own_file
from wheelyard.environments.python_paths import own_package_paths
from wheelyard.environments.sandbox import Sandbox
from wheelyard.environments.venvs import Venv
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.recipes import Recipe, overridden
from wheelyard.model.cells import Cell, applies
from wheelyard.model.libraries import (
    MANYLINUX_POLICY,
    is_manylinux_library,
    is_never_copied,
    is_on_torch,
    nvidia_requirements,
)
from wheelyard.model.wheel_names import WheelIdentity
from wheelyard.system.files import written_aside
from wheelyard.system.processes import Context, own_python_variables
from wheelyard.wheels.archive import Binary, Wheel, open_wheel, record_hash
from wheelyard.wheels.checks import require_compiled_code, require_old_enough_symbols
from wheelyard.wheels.self_checks import self_check_members

SOURCE_DATE_EPOCH = 1_704_067_200  # 2024-01-01


def repair(
    raw: Path,
    job: BuildJob,
    cell: Cell,
    venv: Venv,
    install: Callable[[Sequence[str]], None],
    graftable: Sequence[Path],
    scratch: Path,
    context: Context,
) -> tuple[Path, WheelIdentity]:
    """Repairs and relabels the `raw` wheel. Returns the finished wheel, which is in `scratch`, and its identity.

    `install` adds requirements to `venv`, so that their libraries can be found. The libraries of `venv` are left out of
    the wheel. Any other that it needs is copied into it from the `graftable` folders.
    """
    with open_wheel(raw) as wheel:
        binaries = wheel.binaries(scratch / "raw")
        require_compiled_code(wheel, binaries, job.arch)
        require_old_enough_symbols(wheel, binaries)
        identity = _identity_of(wheel, binaries, job)
    needed = {name for binary in binaries for name in binary.elf.needed if not is_manylinux_library(name)}
    # With no one torch to bring NVIDIA's libraries, the wheel must ask for them itself.
    nvidia = nvidia_requirements(needed, job.channel.cuda) if identity.leaves_cuda_open else []
    recipe = replace(job.recipe, requires=(*job.recipe.requires, *nvidia))
    if recipe.requires:
        install(recipe.requires)
    installed = venv.libraries()
    supplied = {*installed, *(Path(binary.member).name for binary in binaries)}
    supplied |= {path.name for path in venv.outside_libraries}
    left_out = sorted(name for name in needed if name in supplied or is_never_copied(name))
    audited = _auditwheel(raw, job.arch, left_out, graftable, scratch / "audited", context)
    with open_wheel(audited) as wheel:
        binaries = wheel.binaries(scratch / "patched")
        check = self_check_members(wheel, binaries, cell, identity, recipe.usage, venv.site_packages / "torch")
        patched = with_rpaths(binaries, installed, context)
        return relabel(wheel, scratch, identity, cell, recipe, {**patched, **check}), identity


def _identity_of(wheel: Wheel, binaries: Sequence[Binary], job: BuildJob) -> WheelIdentity:
    """Returns the wheel's identity. It serves later torches too if it uses only the stable ABI and sets no ceiling."""
    requirements = map(Requirement, _requirements_of(wheel, job.recipe))
    bounds = [bound for requirement in requirements if is_on_torch(requirement) for bound in requirement.specifier]
    has_ceiling = any(bound.operator not in {">=", ">"} for bound in bounds)
    if job.allows_stable_abi and not has_ceiling and uses_only_stable_abi(binary.elf for binary in binaries):
        return job.stable_identity(job.channel)
    return job.identity


def with_rpaths(binaries: Sequence[Binary], installed: Mapping[str, Path], context: Context) -> dict[str, Path]:
    """Fixes the RPATH of each extracted binary, and returns the files of those that changed, by member name."""
    own = {binary.installed.name: Path(binary.installed) for binary in binaries if binary.installed}
    libraries = {**installed, **own}
    changed = {}
    for binary in binaries:
        rpath = _rpath_for(binary, libraries)
        if rpath != binary.elf.rpath:
            set_rpath(binary, rpath, context)
            changed[binary.member] = binary.path
    return changed


def set_rpath(binary: Binary, folders: Sequence[str], context: Context) -> None:
    # RPATH, unlike RUNPATH, outranks LD_LIBRARY_PATH, where users often have another CUDA.
    options = ["--force-rpath", "--set-rpath", ":".join(folders)] if folders else ["--remove-rpath"]
    context.run(f"setting the RPATH of {binary.member}", [_patchelf(), *options, binary.path], env={})


def _auditwheel(
    raw: Path, arch: str, left_out: Sequence[str], graftable: Sequence[Path], folder: Path, context: Context
) -> Path:
    options = ["--plat", f"{MANYLINUX_POLICY}_{arch}", "--only-plat", "--zip-compression-level=0"]
    options += [f"--exclude={name}" for name in left_out]
    env = {
        "PATH": f"{_patchelf().parent}{os.pathsep}{os.defpath}",
        "TMPDIR": str(folder),
        "SOURCE_DATE_EPOCH": str(SOURCE_DATE_EPOCH),
        "AUDITWHEEL_LD_LIBRARY_PATH": os.pathsep.join(map(str, graftable)),
        **own_python_variables(),
    }
    auditwheel = [sys.executable, "-P", "-m", "auditwheel"]
    command: list[str | Path] = [*auditwheel, "repair", *options, "--wheel-dir", folder, raw]
    folder.mkdir()
    # auditwheel needs the sandbox, as it copies into the wheel whichever library a binary names, by any path.
    sandbox = Sandbox([folder], [raw, _patchelf(), *graftable, *own_package_paths()])
    sandbox.run("repairing the wheel", command, context, env=env, cwd=folder)
    (audited,) = folder.glob("*.whl")
    return require_own_file(folder, audited)


def _rpath_for(binary: Binary, libraries: Mapping[str, Path]) -> tuple[str, ...]:
    """Returns the binary's RPATH without this machine's folders, and with the folder of each library that it needs."""
    folders = list(binary.elf.relative_rpath)
    if binary.installed:
        for name in binary.elf.needed:
            if name in libraries and not is_manylinux_library(name):
                relative = os.path.relpath(f"/{libraries[name].parent}", f"/{binary.installed.parent}")
                folders.append("$ORIGIN" if relative == "." else f"$ORIGIN/{relative}")
    return tuple(dict.fromkeys(folders))


def _patchelf() -> Path:
    """Returns the patchelf from PyPI, wherever it was installed. A system's own is often too old."""
    (script,) = (file for file in metadata.files("patchelf") or [] if file.name == "patchelf")
    return Path(str(script.locate())).resolve()


def relabel(
    wheel: Wheel,
    folder: Path,
    identity: WheelIdentity,
    cell: Cell,
    recipe: Recipe,
    changed: Mapping[str, Path | bytes] = {},
    compression: int = zipfile.ZIP_DEFLATED,
) -> Path:
    """Writes the wheel into `folder` under its new identity. `changed` gives the content of new or edited members."""
    changed = {**changed, **_relabelled_metadata(wheel, identity, cell, recipe)}
    old_stem = wheel.dist_info.removesuffix(".dist-info")
    outdated = {f"{wheel.dist_info}/RECORD{signature}" for signature in ("", ".jws", ".p7s")}
    members = [info for info in wheel.members if info.filename not in outdated]
    members += map(zipfile.ZipInfo, changed.keys() - {info.filename for info in members})
    members.sort(key=lambda info: (info.filename.startswith(wheel.dist_info), info.filename))  # .dist-info goes last
    target = folder / identity.filename(wheel.name.tags)
    record = io.StringIO()
    record_writer = csv.writer(record, lineterminator="\n")
    with written_aside(target) as partial, zipfile.ZipFile(partial, "w", compression) as output:
        for info in members:
            name = re.sub(rf"^{re.escape(old_stem)}(?=\.(dist-info|data)/)", identity.stem, info.filename)
            is_executable = bool((info.external_attr >> 16) & stat.S_IXUSR)
            with _open_member(wheel, info.filename, changed) as content:
                row = _add_member(output, name, content, info.file_size, is_executable)
            record_writer.writerow(row)
        record_name = f"{identity.stem}.dist-info/RECORD"
        record_writer.writerow([record_name, "", ""])
        _add_member(output, record_name, io.BytesIO(record.getvalue().encode()), rough_size=0, is_executable=False)
    return target


def _relabelled_metadata(wheel: Wheel, identity: WheelIdentity, cell: Cell, recipe: Recipe) -> dict[str, bytes]:
    """Returns the new METADATA and WHEEL files, by their old member names."""
    requirements = _without_torch(_requirements_of(wheel, recipe), wheel, cell)
    headers_by_file = {
        "METADATA": {"Version": [identity.version], "Requires-Dist": [*identity.pins, *requirements, *recipe.requires]},
        "WHEEL": {
            "Tag": sorted(map(str, parse_tag(wheel.name.tags))),
            "Build": [identity.build_tag] if identity.build_tag else [],
            "CPU-Level": [recipe.usage.cpu_level] if recipe.usage.cpu_level else [],
        },
    }
    return {
        f"{wheel.dist_info}/{name}": _with_headers(wheel.dist_info_file(name), headers)
        for name, headers in headers_by_file.items()
    }


def _requirements_of(wheel: Wheel, recipe: Recipe) -> list[str]:
    kept = []
    for text in wheel.metadata.get("requires_dist", []):
        try:
            if canonicalize_name(Requirement(text).name) in recipe.overrides:
                kept += overridden([text], recipe.overrides)
            elif not is_url_of_an_extra(Requirement(text)):
                kept += from_an_index([text])  # refuses a URL
        except InvalidRequirement:
            raise wheel.refuse(f"its requirement {text!r} cannot be read") from None
    return kept


def is_url_of_an_extra(requirement: Requirement) -> bool:
    """Such a requirement is left out. Any package could ask for that extra, and so make uv fetch the URL."""
    return bool(requirement.url) and "extra" in str(requirement.marker)


def _without_torch(requirements: Sequence[str], wheel: Wheel, cell: Cell) -> list[str]:
    """Drops the package's own requirement on torch, which our pin replaces. It must allow the channel's torch."""
    kept = []
    for text in requirements:
        requirement = Requirement(text)
        if not is_on_torch(requirement) or (requirement.marker and not applies(requirement, cell.python, cell.arch)):
            kept.append(text)
        elif objection := cell.channel.objection_to(requirement.specifier):
            raise wheel.refuse(f"it requires {text}, {objection}; change that, or set `overrides: {{torch: drop}}`")
    return kept


def _with_headers(document: bytes, headers: Mapping[str, Sequence[str]]) -> bytes:
    """Replaces some headers of a METADATA or WHEEL file, and leaves the others and the body as they are."""
    head, *body = re.split(rb"\r?\n\r?\n", document, maxsplit=1)
    fields = re.split(rb"\r?\n(?![ \t])", head.rstrip(b"\r\n"))
    for name, values in headers.items():
        prefix = f"{name.lower()}:".encode()
        position = next((index for index, field in enumerate(fields) if field.lower().startswith(prefix)), len(fields))
        new_fields = [f"{name}: {' '.join(value.splitlines())}".encode() for value in dict.fromkeys(values)]
        later_fields = [field for field in fields[position:] if not field.lower().startswith(prefix)]
        fields = [*fields[:position], *new_fields, *later_fields]
    return b"\n".join(fields) + b"\n" + b"".join(b"\n" + text for text in body)


def _open_member(wheel: Wheel, name: str, changed: Mapping[str, Path | bytes]) -> IO[bytes]:
    if name not in changed:
        return wheel.archive.open(name)
    content = changed[name]
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def _add_member(
    output: zipfile.ZipFile, name: str, content: IO[bytes], rough_size: int, is_executable: bool
) -> list[str]:
    """Writes a member with a fixed date and mode, and returns its row for RECORD."""
    info = zipfile.ZipInfo(name, time.gmtime(SOURCE_DATE_EPOCH)[:6])
    info.external_attr = (0o100755 if is_executable else 0o100644) << 16
    info.compress_type = output.compression
    info.file_size = rough_size  # tells zipfile whether it needs zip64
    digest = hashlib.sha256()
    with output.open(info, "w") as member:
        while chunk := content.read(1 << 20):
            digest.update(chunk)
            member.write(chunk)
    return [name, record_hash(digest.digest()), str(info.file_size)]
