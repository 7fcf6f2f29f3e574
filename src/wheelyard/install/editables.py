"""`install -e DIR --build`: splits a checked wheel into one that leads to the source, and files to copy into that.

The build backend's own editable mode would have to write to the user's folder, which the sandbox does not allow.
"""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from elftools.elf.elffile import ELFFile

from wheelyard.binaries.elf import ELF_MAGIC
from wheelyard.install import editable_finder_script
from wheelyard.model.errors import InputError
from wheelyard.sources.folders import source_files
from wheelyard.system.files import sha256_of, written_aside
from wheelyard.system.processes import Context
from wheelyard.wheels.archive import Binary, Wheel, installed_path, open_wheel, record_hash
from wheelyard.wheels.repair import set_rpath
from wheelyard.wheels.self_checks import is_self_check, without_import

_INIT = "__init__.py"
_TAGGED_MODULE = re.compile(r".*\.(cpython-[^.]+|abi3)\.so")
_CODE_SECTIONS = (".text", ".rodata", ".data", ".data.rel.ro", ".tdata", ".nv_fatbin")


@dataclass
class Editable:
    wheel: Path
    modules: list[str]  # whose import shows that it works
    copies: dict[Path, Path] = field(default_factory=dict)  # by its place in the source, each file to put there
    left_alone: list[Path] = field(default_factory=list)  # the user's files that the build would have changed

    @contextmanager
    def copied(self) -> Iterator[None]:
        """Copies the built files into the source, and puts back what was there if the block fails."""
        with ExitStack() as undo:
            for target, file in self.copies.items():
                if target.exists():
                    undo.callback(_copy, Path(shutil.copy2(target, file.with_suffix(".before"))), target)
                else:
                    undo.callback(target.unlink, missing_ok=True)
                _copy(file, target)
            yield
            undo.pop_all()


def _copy(file: Path, target: Path) -> None:
    with written_aside(target) as partial:  # a running program may have the old library mapped
        shutil.copy2(file, partial)


def make_editable(built: Path, project: Path, site: Path, folder: Path, context: Context) -> Editable:
    """`built` was made from `project`, and will be installed into `site`. Writes only to `folder`."""
    with open_wheel(built) as wheel:
        binaries = {binary.member: binary for binary in wheel.binaries(folder / "binaries")}
        editable = Editable(folder / built.name, wheel.default_imports(list(binaries.values())))
        places = _places_in_source(wheel, project)
        if editable.modules and not places:
            raise InputError(f"none of the wheel's Python code lies in {project}, so it cannot be edited; leave -e out")
        ledger = f"{_finder_name(wheel)}.json"  # the hash of each file that we have put in the source
        ours = _unchanged_files(site / ledger)
        kept: dict[str, zipfile.ZipInfo | bytes] = {}
        for number, info in enumerate(wheel.members):
            path = installed_path(info.filename)
            target = _place_of(path, places) if path else None
            if not (path and target) or any(part.startswith(".") for part in path.parts):
                kept[info.filename] = info
                continue
            if not Path(os.path.realpath(target.parent)).is_relative_to(project.resolve()):
                raise InputError(f"{target.parent} leads outside {project}, so nothing is copied there; leave -e out")
            is_free = not os.path.lexists(target) or target in ours
            if binary := binaries.get(info.filename):
                if is_free or _TAGGED_MODULE.fullmatch(target.name) or _differ(binary.path, target):
                    _lead_to_site(binary, site, places, context)
                    editable.copies[target] = binary.path
            elif is_free and not is_self_check(path):
                editable.copies[target] = file = folder / f"file-{number}"
                file.write_bytes(without_import(wheel.archive.read(info)))
            elif target.is_file() and target.read_bytes() != without_import(wheel.archive.read(info)):
                editable.left_alone.append(target)
        kept[ledger] = json.dumps({str(target): sha256_of(file) for target, file in editable.copies.items()}).encode()
        _write_wheel(editable.wheel, wheel, kept | _leading_members(wheel, places, project))
    return editable


def _unchanged_files(ledger: Path) -> set[Path]:
    hashes = json.loads(ledger.read_bytes()) if ledger.is_file() else {}
    return {path for path in map(Path, hashes) if path.is_file() and sha256_of(path) == hashes[str(path)]}


def _places_in_source(wheel: Wheel, root: Path) -> dict[PurePosixPath, Path]:
    """Returns where the wheel's packages and loose modules came from."""
    sources = {file for file in source_files(root) if file.suffix == ".py" and file.is_file()}
    modules: dict[PurePosixPath, dict[str, bytes]] = defaultdict(dict)  # by folder and name
    for info in wheel.members:
        path = installed_path(info.filename)
        if path and path.suffix == ".py" and not is_self_check(path):
            modules[path.parent][path.name] = without_import(wheel.archive.read(info))
    places: dict[PurePosixPath, Path] = {}
    for package, files in sorted(modules.items()):
        implied = _place_of(package, places)
        if implied and any(implied / name in sources for name in files):
            continue
        if _INIT in files and package.parts:
            if (origin := _origin_of(package, files, sources, root)) and origin / _INIT in sources:
                places[package] = origin
        elif not implied:
            origins = {name: _origin_of(package, {name: content}, sources, root) for name, content in files.items()}
            places |= {package / name: origin / name for name, origin in origins.items() if origin}
    return places


def _origin_of(package: PurePosixPath, files: Mapping[str, bytes], sources: Set[Path], root: Path) -> Path | None:
    """Returns the folder that has the most of these files, or else the most of the package's name."""

    def likeness(folder: Path) -> tuple[int, int]:
        own = {name: (folder / name).read_bytes() for name in files if folder / name in sources}
        same_files = sum(content == files[name] and bool(content.strip()) for name, content in own.items())
        same_names = sum(folder.parts[-count:] == package.parts[-count:] for count in range(1, len(package.parts) + 1))
        return same_files, same_names

    scores = {folder: likeness(folder) for folder in sorted({file.parent for file in sources if file.name in files})}
    best = [folder for folder, score in scores.items() if any(score) and score == max(scores.values())]
    best = [folder for folder in best if folder in {root / package, root / "src" / package}] or best
    if len(best) > 1:
        raise InputError(f"{best[0]} and {best[1]} could each be the package {package}; move one away, or leave -e out")
    return best[0] if best else None


def _place_of(path: PurePosixPath, places: Mapping[PurePosixPath, Path]) -> Path | None:
    nearest = next((known for known in (path, *path.parents) if known in places), None)
    return places[nearest] / path.relative_to(nearest) if nearest else None


def _differ(binary: Path, other: Path) -> bool:
    """Tells a library that was built from one that the source ships, and that repair has only given an RPATH."""

    def code_of(path: Path) -> list[bytes]:
        with path.open("rb") as file:
            if file.read(len(ELF_MAGIC)) != ELF_MAGIC:
                return []
            return [section.data() for section in map(ELFFile(file).get_section_by_name, _CODE_SECTIONS) if section]

    return code_of(binary) != code_of(other)


def _lead_to_site(binary: Binary, site: Path, places: Mapping[PurePosixPath, Path], context: Context) -> None:
    """Makes the RPATH absolute, as the binary will not lie in site-packages."""
    assert binary.installed
    relative = (re.sub(r"^\$\{?ORIGIN\}?", ".", folder) for folder in binary.elf.rpath)
    folders = (PurePosixPath(os.path.normpath(binary.installed.parent / folder)) for folder in relative)
    set_rpath(binary, [str(_place_of(folder, places) or site / folder) for folder in folders], context)
    binary.path.chmod(0o755)


def _finder_name(wheel: Wheel) -> str:
    return f"__editable___{wheel.name.project.replace('-', '_')}_finder"


def _leading_members(wheel: Wheel, places: Mapping[PurePosixPath, Path], project: Path) -> dict[str, bytes]:
    finder = _finder_name(wheel)
    files = {
        ".".join(path.with_suffix("").parts): str(place if path.suffix else place / _INIT)
        for path, place in places.items()
    }
    direct_url = {"url": project.as_uri(), "dir_info": {"editable": True}}
    namespaces = {path.parent for path in places if path.parent.parts and not _place_of(path.parent, places)}
    return {
        f"{finder}.py": Path(editable_finder_script.__file__).read_bytes() + f"\n\ninstall({files!r})\n".encode(),
        f"__editable__.{wheel.name.project}.pth": f"import {finder}\n".encode(),
        f"{wheel.dist_info}/direct_url.json": json.dumps(direct_url).encode(),
        **{f"{folder}/.{finder}": b"" for folder in namespaces},  # a namespace package needs its folder
    }


def _write_wheel(path: Path, wheel: Wheel, members: Mapping[str, zipfile.ZipInfo | bytes]) -> None:
    record_name, record = f"{wheel.dist_info}/RECORD", io.StringIO()
    with zipfile.ZipFile(path, "w") as archive:
        for name, member in members.items():
            if name != record_name:
                content = member if isinstance(member, bytes) else wheel.archive.read(member)
                info = zipfile.ZipInfo(name)
                info.external_attr = 0o100644 << 16 if isinstance(member, bytes) else member.external_attr
                archive.writestr(info, content)
                csv.writer(record).writerow([name, record_hash(hashlib.sha256(content).digest()), len(content)])
        csv.writer(record).writerow([record_name, "", ""])
        archive.writestr(record_name, record.getvalue())
