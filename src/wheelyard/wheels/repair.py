"""Makes a freshly built wheel a manylinux wheel of its channel. The same input always gives the same bytes.

It gets the channel's label and torch pin, and finds torch's and NVIDIA's libraries where pip puts them.
"""

import csv
import hashlib
import io
import os
import re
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
    """Returns the finished wheel, in `scratch`. `install` adds requirements to `venv`, to find their libraries.

    The build environment's libraries are left out. Any other that the wheel needs is copied into it from the
    `graftable` folders.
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
    supplied = {*installed, *(Path(one.member).name for one in binaries), *(one.name for one in venv.outside_libraries)}
    left_out = sorted(name for name in needed if name in supplied or is_never_copied(name))
    audited = _auditwheel(raw, job.arch, left_out, graftable, scratch / "audited", context)
    with open_wheel(audited) as wheel:
        patched = with_rpaths(wheel.binaries(scratch / "patched"), installed, context)
        return relabel(wheel, scratch, identity, cell, recipe, patched), identity


def _identity_of(wheel: Wheel, binaries: Sequence[Binary], job: BuildJob) -> WheelIdentity:
    """A wheel that uses only torch's stable ABI, and sets torch no ceiling, serves later torches too."""
    torches = filter(is_on_torch, map(Requirement, _requirements_of(wheel, job.recipe)))
    has_ceiling = any(bound.operator not in {">=", ">"} for torch in torches for bound in torch.specifier)
    if job.allows_stable_abi and not has_ceiling and uses_only_stable_abi(binary.elf for binary in binaries):
        return job.stable_identity(job.channel)
    return job.identity


def with_rpaths(binaries: Sequence[Binary], installed: Mapping[str, Path], context: Context) -> dict[str, Path]:
    """Fixes the RPATH of each extracted binary, and returns those that changed."""
    paths = {**installed, **{one.installed.name: Path(one.installed) for one in binaries if one.installed}}
    return {binary.member: binary.path for binary in binaries if _set_rpath(binary, paths, context)}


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
    # It copies into the wheel whichever library a binary names, by any path.
    folder.mkdir()
    sandbox = Sandbox([folder], [raw, _patchelf(), *graftable, *own_package_paths()])
    sandbox.run("repairing the wheel", command, context, env=env, cwd=folder)
    (audited,) = folder.glob("*.whl")
    return require_own_file(folder, audited)


def _set_rpath(binary: Binary, paths: Mapping[str, Path], context: Context) -> bool:
    """Drop this machine's folders, and add a way to each library that it needs. Returns whether that changed it."""
    folders = list(binary.elf.relative_rpath)
    if binary.installed:
        for name in binary.elf.needed:
            if name in paths and not is_manylinux_library(name):
                way = os.path.relpath(f"/{paths[name].parent}", f"/{binary.installed.parent}")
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


def relabel(
    wheel: Wheel,
    folder: Path,
    identity: WheelIdentity,
    cell: Cell,
    recipe: Recipe,
    replaced: Mapping[str, Path] = {},
) -> Path:
    """`replaced` gives new content for some members."""
    old_stem = wheel.dist_info.removesuffix(".dist-info")
    requirements = _requirements_of(wheel, recipe)
    requirements = [*identity.pins, *_without_torch(requirements, wheel, cell)]
    tags = sorted(map(str, parse_tag(wheel.name.tags)))
    marks = {"Build": identity.build_tag, "CPU-Level": recipe.usage.cpu_level}
    texts = {
        f"{wheel.dist_info}/METADATA": _with_headers(
            wheel.dist_info_file("METADATA"),
            {"Version": [identity.version], "Requires-Dist": [*requirements, *recipe.requires]},
        ),
        f"{wheel.dist_info}/WHEEL": _with_headers(
            wheel.dist_info_file("WHEEL"), {"Tag": tags} | {name: [one] if one else [] for name, one in marks.items()}
        ),
    }
    outdated = {f"{wheel.dist_info}/RECORD{signature}" for signature in ("", ".jws", ".p7s")}
    members = [info for info in wheel.members if info.filename not in outdated]
    members.sort(key=lambda info: (info.filename.startswith(wheel.dist_info), info.filename))
    target = folder / identity.filename(wheel.name.tags)
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with written_aside(target) as partial, zipfile.ZipFile(partial, "w") as output:
        for info in members:
            name = re.sub(rf"^{re.escape(old_stem)}(?=\.(dist-info|data)/)", identity.stem, info.filename)
            with _content(wheel, info.filename, texts, replaced) as content:
                rows.writerow(_add(output, name, content, info.file_size, bool(info.external_attr >> 16 & 0o100)))
        rows.writerow([f"{identity.stem}.dist-info/RECORD", "", ""])
        _add(output, f"{identity.stem}.dist-info/RECORD", io.BytesIO(record.getvalue().encode()), 0, False)
    return target


def _requirements_of(wheel: Wheel, recipe: Recipe) -> list[str]:
    kept = []
    for text in wheel.metadata.get("requires_dist", []):
        try:
            kept += overridden([text], recipe.overrides)
            if canonicalize_name(Requirement(text).name) not in recipe.overrides:
                from_an_index([text])
        except InvalidRequirement:
            raise wheel.refuse(f"its requirement {text!r} cannot be read") from None
    return kept


def _without_torch(requirements: Sequence[str], wheel: Wheel, cell: Cell) -> list[str]:
    """The pin replaces the package's own torch requirement, which must allow the channel if it applies."""
    kept = []
    for text in requirements:
        requirement = Requirement(text)
        if not is_on_torch(requirement) or (requirement.marker and not applies(requirement, cell.python, cell.arch)):
            kept.append(text)
        elif objection := cell.channel.objection_to(requirement.specifier):
            raise wheel.refuse(f"it requires {text}, {objection}; change that, or set `overrides: {{torch: drop}}`")
    return kept


def _with_headers(document: bytes, headers: Mapping[str, Sequence[str]]) -> bytes:
    """Replace some headers, and leave every other byte as it is."""
    head, *body = re.split(rb"\r?\n\r?\n", document, maxsplit=1)
    fields = re.split(rb"\r?\n(?![ \t])", head.rstrip(b"\r\n"))
    for name, values in headers.items():
        old = [field.lower().startswith(f"{name.lower()}:".encode()) for field in fields]
        position = old.index(True) if any(old) else len(fields)
        fields = [field for field, is_old in zip(fields, old, strict=True) if not is_old]
        fields[position:position] = [
            f"{name}: {' '.join(value.splitlines())}".encode() for value in dict.fromkeys(values)
        ]
    return b"\n".join(fields) + b"\n" + b"".join(b"\n" + text for text in body)


def _content(wheel: Wheel, name: str, texts: Mapping[str, bytes], replaced: Mapping[str, Path]) -> IO[bytes]:
    if name in texts:
        return io.BytesIO(texts[name])
    return replaced[name].open("rb") if name in replaced else wheel.archive.open(name)


def _add(output: zipfile.ZipFile, name: str, content: IO[bytes], rough_size: int, executable: bool) -> list[str]:
    """Returns the member's row in RECORD."""
    info = zipfile.ZipInfo(name, time.gmtime(SOURCE_DATE_EPOCH)[:6])
    info.external_attr = (0o100755 if executable else 0o100644) << 16
    info.compress_type = zipfile.ZIP_DEFLATED
    info.file_size = rough_size  # tells zipfile whether it needs zip64
    digest = hashlib.sha256()
    with output.open(info, "w") as member:
        while chunk := content.read(1 << 20):
            digest.update(chunk)
            member.write(chunk)
    return [name, record_hash(digest.digest()), str(info.file_size)]
