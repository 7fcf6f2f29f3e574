"""Tries a prebuilt wheel against a user's own torch, system and GPUs, without touching their environment."""

import re
import shutil
import zipfile
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.binaries.elf import undefined_in
from wheelyard.binaries.torch_use import code_contradictions, torch_symbols
from wheelyard.environments.venvs import run_uv
from wheelyard.install.sandboxed_imports import import_in_sandbox
from wheelyard.installer.commands import torch_index
from wheelyard.installer.imports import run_import
from wheelyard.installer.inspection import Environment
from wheelyard.installer.machine import Machine
from wheelyard.installer.steps import changes_by_uv
from wheelyard.installer.supplier import Candidate, Provenance
from wheelyard.jobs.prebuilt import PrebuiltWheel
from wheelyard.model.cells import applies
from wheelyard.model.libraries import TORCH_LIBRARY
from wheelyard.model.reports import Notice, Phase, Reporter
from wheelyard.model.text import digest_of
from wheelyard.model.urls import Mirrors
from wheelyard.model.wheel_names import WheelIdentity
from wheelyard.sources.downloads import download
from wheelyard.sources.indexes import indexes_in
from wheelyard.sources.prebuilt import WantedWheel
from wheelyard.system.files import sha256_of
from wheelyard.system.processes import Context
from wheelyard.wheels.archive import Binary, open_wheel
from wheelyard.wheels.checks import gpu_code_of
from wheelyard.wheels.prebuilt_checks import hash_note, recipe_of, require_as_named
from wheelyard.wheels.repair import relabel
from wheelyard.wheels.self_checks import self_check_members, usage_of


@dataclass(frozen=True)
class PrebuiltTrial:
    environment: Environment
    runs_code: bool  # a dry run does not
    context: Context
    report: Reporter

    def run(self, prebuilt: PrebuiltWheel, wanted: WantedWheel, machine: Machine, compiled: Set[str]) -> Candidate:
        """Returns the wheel under our label, in the cache. `compiled` are the projects that no index can supply.

        Raises CellError, MachineError or ProgramError if it cannot be had, or does not fit.
        """
        self.report(Phase(wanted.cell.package, f"downloading the wheel from {prebuilt.owner}"))
        original = download(prebuilt, self.context)
        awaits_real_run = False
        try:
            candidate = self._checked(original, prebuilt, wanted, machine, compiled)
            awaits_real_run = not self.runs_code
        finally:
            # With no hash, nothing would show that the source has since replaced the file.
            if not (prebuilt.sha256 or awaits_real_run or prebuilt.url.startswith("file:")):
                original.unlink(missing_ok=True)
        return candidate

    def _checked(
        self, original: Path, prebuilt: PrebuiltWheel, wanted: WantedWheel, machine: Machine, compiled: Set[str]
    ) -> Candidate:
        cell = wanted.cell
        url = prebuilt.public_url(Mirrors())  # it is shown only to the user
        provenance = Provenance(prebuilt.source, prebuilt.owner, url, sha256_of(original))
        if note := hash_note(prebuilt, provenance.sha256):
            self.report(Notice(note))
        self.report(Phase(cell.package, "checking it"))
        with open_wheel(original) as wheel, self.context.cache.scratch() as scratch:
            binaries = wheel.binaries(scratch)
            require_as_named(wheel, binaries, cell, wanted.recipe)
            if misfit := next(self._misfits(binaries, wanted, machine), None):
                raise wheel.refuse(misfit)
            recipe = recipe_of(wheel, wanted.recipe, prebuilt.is_for_another_torch)
            identity = WheelIdentity.of(recipe.distribution, cell.version, cell.channel, 1, recipe.label)
            torch = Path(self.environment.torch.folder, "torch") if self.environment.torch else None
            check = self_check_members(wheel, binaries, cell, identity, recipe.usage, torch)
            packages = recipe.usage.imports or wheel.default_imports(binaries)
            folder = self._new_folder(cell.id, provenance.sha256)
            path = relabel(wheel, folder, identity, cell, recipe, check, zipfile.ZIP_STORED)
        with open_wheel(path) as wheel:
            requires = wheel.metadata.get("requires_dist", [])
            usage = usage_of(wheel, recipe.usage)
        candidate = Candidate(
            cell=cell,
            filename=path.name,
            sha256=sha256_of(path),
            url=path.as_uri(),
            page=folder.as_uri(),
            index=["--find-links", folder.as_uri()],
            usage=usage,
            gpu_code=gpu_code_of(binaries),
            read_requirements=lambda: requires,
            provenance=provenance,
        )
        if self.runs_code:
            self._import(candidate, packages, _top_modules(binaries), wanted, compiled)
        return candidate

    def _misfits(self, binaries: Sequence[Binary], wanted: WantedWheel, machine: Machine) -> Iterator[str]:
        code = gpu_code_of(binaries)
        if not code and wanted.recipe.kernels is not False:
            yield "it has no GPU code"
        for gpu in machine.capabilities:
            if not code.runs_on(gpu):
                yield f"it has no code for GPU {gpu}, only for {', '.join(code.cubins)}"
        torch = self.environment.torch
        build = replace(wanted.build, cxx11_abi=torch.cxx11_abi) if torch else wanted.build
        yield from code_contradictions({binary.member: binary.elf for binary in binaries}, build)
        yield from self._system_misfits(binaries, wanted.glibc)
        if torch:
            libraries = [
                path for path in Path(torch.folder, "torch/lib").glob("*.so") if TORCH_LIBRARY.match(path.name)
            ]
            symbols = {symbol for binary in binaries for symbol in torch_symbols(binary.elf)}
            if undefined := undefined_in([*libraries, *(binary.path for binary in binaries)], symbols):
                yield f"it needs {min(undefined)}, which torch {torch.version} lacks"

    def _system_misfits(self, binaries: Sequence[Binary], glibc: str) -> Iterator[str]:
        torch = self.environment.torch
        loaded = (Path(path) for path in (torch.loaded_libraries if torch else ()))
        libstdcxx = next((path.read_bytes() for path in loaded if path.name.startswith("libstdc++.so")), None)
        for library, version in sorted({needed for binary in binaries for needed in binary.elf.needed_versions}):
            if (match := re.fullmatch(r"GLIBC_([\d.]+)", version)) and Version(match[1]) > Version(glibc):
                yield f"it needs glibc {match[1]}, and this system has {glibc}"
            if library == "libstdc++.so.6" and libstdcxx and f"{version}\0".encode() not in libstdcxx:
                yield f"it needs {version}, which this system's libstdc++ lacks"

    def _new_folder(self, cell_id: str, sha256: str) -> Path:
        """Returns an empty folder in the cache. The wheels there are not compressed, so a cell keeps only its last."""
        prefix = f"prebuilt-{cell_id}-{digest_of(self.environment.interpreter)[:8]}"
        for older in (self.context.cache.root / "wheels").glob(f"{prefix}-*"):
            shutil.rmtree(older, ignore_errors=True)
        folder = self.context.cache.root / "wheels" / f"{prefix}-{sha256[:12]}"
        folder.mkdir(parents=True)
        return folder

    def _import(
        self,
        wheel: Candidate,
        packages: Sequence[str],
        extensions: Sequence[str],
        wanted: WantedWheel,
        compiled: Set[str],
    ) -> None:
        """Imports the wheel from a folder of its own, which also gets the requirements that the environment lacks."""
        cell, environment = wheel.cell, self.environment
        requirements = [Requirement(text) for text in wheel.read_requirements() or ()]
        unmet = [
            need for need in requirements if applies(need, cell.python, cell.arch) and not environment.satisfies(need)
        ]
        if wheel.usage.project != wheel.project or any(canonicalize_name(need.name) in compiled for need in unmet):
            # Its Python code needs a package that is yet to be supplied, so only the install itself can import that.
            packages = []
            unmet = [need for need in unmet if need.name == "torch"]
        self.report(Phase(cell.package, "importing it in the sandbox"))
        indexes = indexes_in(self.context)
        urls = [*indexes.urls, *wheel.usage.indexes]
        if not (environment.torch or wanted.build.on_pypi):
            urls.insert(0, torch_index(cell.channel))
        with self.context.cache.scratch() as scratch:

            def uv_install(*arguments: str | Path) -> str:
                options: list[str | Path] = ["--python", environment.interpreter, "--only-binary=:all:"]
                options += ["--index-strategy=unsafe-first-match", *arguments]
                return run_uv(
                    "installing its requirements", ["pip", "install", *options], self.context, urls, indexes.find_links
                )

            torch = environment.distributions.get("torch")
            pins = [f"torch=={torch.version}"] if torch else []
            changes = changes_by_uv(uv_install("--dry-run", *map(str, unmet), *pins)) if unmet else {}
            uv_install(
                "--target",
                scratch,
                "--no-deps",
                wheel.url,
                *(f"{name}=={version}" for name, version in changes.items()),
            )
            variables = {
                **wheel.usage.variables(environment.site_packages),
                "PYTHONPATH": str(scratch),
                "LD_BIND_NOW": "1",
            }
            run_import(
                f"importing {wheel.filename}",
                [*cell.channel.runtime.first_imports, *packages, *extensions],
                variables,
                environment,
                lambda *arguments: import_in_sandbox(self.context.sandbox, self.report, *arguments),
            )


def _top_modules(binaries: Sequence[Binary]) -> list[str]:
    return [binary.module for binary in binaries if binary.module and "." not in binary.module]
