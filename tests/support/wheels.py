"""Small wheels and records, made without a compiler."""

import hashlib
import io
import struct
import tarfile
import zipfile
from pathlib import Path

from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.records import Cost, FailureRecord, WheelRecord
from wheelyard.jobs.sources import SdistSource
from wheelyard.launcher import object_files
from wheelyard.model.axes import python_tag
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel, TorchRelease
from wheelyard.model.gpus import GpuCode
from wheelyard.model.platforms import known_platforms
from wheelyard.model.usage import Usage
from wheelyard.plan.resolution import Targets
from wheelyard.store.layout import objects_folder
from wheelyard.wheels.archive import open_wheel, record_hash
from wheelyard.wheels.built import BuiltFolder

CELL = Cell("demo", "1.0", Channel("13.0", TorchRelease("2.11")), "3.12", "x86_64")


def cell_with(cell=CELL, **axes):
    return Cell.from_axes(cell.axes | axes)


def empty_library(arch="x86_64"):
    """An ELF header with nothing behind it."""
    machine = {"x86_64": 62, "aarch64": 183}[arch]
    return (
        b"\x7fELF\x02\x01\x01"
        + bytes(9)
        + struct.pack("<HHIQQQIHHHHHH", 3, machine, 1, 0, 0, 0, 0, 64, 56, 0, 64, 0, 0)
    )


def write_wheel(folder, filename, files=None, *, requires=(), headers="", name=None, version=None, tag=None, edit=None):
    """`name`, `version` and `tag` replace what the file name says. `edit` changes the members after RECORD is made."""
    distribution, own_version, *rest = filename.split("-")
    build = f"Build: {rest[0]}\n" if len(rest) == 4 else ""
    dist_info = f"{distribution}-{own_version}.dist-info"
    tags = tag or "-".join(filename.removesuffix(".whl").split("-")[-3:])
    fields = f"Metadata-Version: 2.1\nName: {name or distribution}\nVersion: {version or own_version}\n"
    members = {
        path: content.encode() if isinstance(content, str) else content for path, content in (files or {}).items()
    } | {
        f"{dist_info}/METADATA": (fields + "".join(f"Requires-Dist: {text}\n" for text in requires) + headers).encode(),
        f"{dist_info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tags}\n{build}".encode(),
    }
    rows = [
        f"{path},{record_hash(hashlib.sha256(content).digest())},{len(content)}\n" for path, content in members.items()
    ]
    members[f"{dist_info}/RECORD"] = ("".join(rows) + f"{dist_info}/RECORD,,\n").encode()
    if edit:
        edit(members)
    Path(folder).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(Path(folder, filename), "w") as archive:
        for path, content in members.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return Path(folder, filename)


def sdist_bytes(top, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(f"{top}/{name}")
            content = text.encode() if isinstance(text, str) else text
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def target_for(cell=CELL, pythons=None, recipe=None):
    return Targets(known_platforms()).resolve(cell.channel, cell.arch, pythons or [cell.python], recipe)


def job_for(cell=CELL, *, recipe=None, **changes):
    axes = {name: value for name, value in vars(cell).items() if name != "python"}
    recipe = Recipe(cell.package, **{"usage": Usage(cell.package)} | (recipe or {}))
    fields = {"pythons": (cell.python,), "gpus": ("9.0",), "build_number": 1, "source": SdistSource()} | changes
    return BuildJob(**axes | fields, recipe=recipe, target=target_for(cell, fields["pythons"], recipe))


def add_built_wheel(folder, job, cell=None, *, marker="", tags=None, objects=(), cost=None, **wheel_options):
    """As `build` would leave it. `marker` tells one build's bytes from another's."""
    cell = cell or job.cells[0]
    abi = python_tag(cell.python)
    filename = job.identity.filename(tags or f"{abi.removesuffix('t')}-{abi}-manylinux_2_28_{cell.arch}")
    module = job.recipe.distribution.replace("-", "_")
    files = {f"{module}/__init__.py": f"MARKER = {marker!r}\n", f"{module}/libcode.so": empty_library(cell.arch)}
    path = write_wheel(folder, filename, files, **{"requires": cell.channel.runtime.pins} | wheel_options)
    with open_wheel(path) as wheel:
        record = WheelRecord(
            project=job.recipe.distribution,
            cell=cell,
            **wheel.facts(),
            inputs=job.inputs,
            source={},
            toolchain={},
            gpu_code=GpuCode(),
            checks=("import",),
            usage=job.recipe.usage,
            cost=cost or Cost(),
            objects=tuple(object_files.ObjectName.parse(path.name).id for path in objects),
        )
    BuiltFolder(Path(folder)).add(record)
    return record


def add_failure(folder, job, cell=None, **changes):
    fields = {"inputs": job.inputs, "attempt": job.attempt, "phase": "compiling", "error": "it broke", "cost": Cost()}
    record = FailureRecord(project=job.recipe.distribution, cell=cell or job.cells[0], **fields | changes)
    BuiltFolder(Path(folder)).add(record)
    return record


def add_object(folder, job, name="kernel", *, sees_torch=False, cpu_seconds=1):
    """As `build` would leave it. Objects of one `name` have one key."""
    key = hashlib.sha256(name.encode()).hexdigest()[:32]
    return object_files.save(Path(folder, objects_folder(job, sees_torch)), key, name.encode(), b"", cpu_seconds)
