"""The checks that need the wheel installed, with its declared requirements and nothing else."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelyard.binaries.elf import versions_of
from wheelyard.environments.conda import driver_stubs
from wheelyard.environments.sandbox import Sandbox
from wheelyard.environments.torches import TorchEnvironment, torch_releases
from wheelyard.environments.venvs import LocalWheels, Venv
from wheelyard.installer import triton
from wheelyard.installer.requirement_files import pip_constraints
from wheelyard.jobs.targets import Target
from wheelyard.model.axes import NO_TORCH
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Runtime
from wheelyard.model.errors import ProgramError
from wheelyard.model.libraries import DRIVER_LIBRARIES, NVIDIA_LIBRARY, is_manylinux_library, is_too_new
from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WheelName
from wheelyard.system.files import open_beneath
from wheelyard.system.processes import Context
from wheelyard.wheels.archive import Binary, Wheel
from wheelyard.wheels.self_checks import usage_of

IMPORT_CHECKS = ("install", "libraries", "import", "symbols", "own-cuda")
_IMPORT_SECONDS = 600
_DRIVER_FOLDER = "driver"
_PROBE = Path(__file__).with_name("probe_script.py")


def install_cleanly(
    wheel: Path, cell: Cell, target: Target, usage: Usage, local: LocalWheels, root: Path, context: Context
) -> Venv:
    """Installs the wheel into a new environment with the target's newest torch, as the command that we print would."""
    torch = torch_releases(target, cell, context)[-1]
    project = WheelName.parse(wheel.name).project
    environment = TorchEnvironment(root, target, cell, project, torch, usage, local, context)
    requirements = [wheel.resolve().as_uri(), f"{usage.install}=={cell.version}"]
    constraints = list(map(str, pip_constraints(cell.python, cell.arch))) if torch.copied_from else []
    environment.install("installing the wheel with its requirements", requirements, constraints)
    return environment.venv


def check_import(
    wheel: Wheel,
    binaries: Sequence[Binary],
    cell: Cell,
    target: Target,
    usage: Usage,
    local: LocalWheels,
    context: Context,
) -> str:
    """Installs and imports the wheel, and returns the version of the torch that it was imported with."""
    with context.cache.scratch() as scratch:
        venv = install_cleanly(wheel.path, cell, target, usage, local, scratch / "env", context)
        if not cell.channel.runtime.has_torch and venv.torch_version != NO_TORCH:
            raise wheel.refuse("one of its requirements brings torch; take `torch: none` out, or set `overrides:`")
        (venv.root / _DRIVER_FOLDER).mkdir()
        stubs = driver_stubs(target, context)
        for name, stub in stubs.items():
            (venv.root / _DRIVER_FOLDER / name).symlink_to(stub)
        home = scratch / "home"
        home.mkdir()
        sandbox = Sandbox([home], [*venv.paths, *stubs.values(), _PROBE])
        _ImportCheck(wheel, binaries, usage_of(wheel, usage), cell.channel.runtime, venv, home, sandbox, context).run()
        return venv.torch_version


@dataclass(frozen=True)
class _ImportCheck:
    wheel: Wheel
    binaries: Sequence[Binary]
    usage: Usage
    runtime: Runtime
    venv: Venv
    home: Path
    sandbox: Sandbox
    context: Context

    def run(self) -> None:
        self._require_libraries()
        imports = [*self.usage.first_imports, *(self.usage.imports or self.wheel.default_imports(self.binaries))]
        libraries = [binary for binary in self.binaries if binary.installed and not binary.elf.is_program]
        try:
            loaded = self._probe(imports, libraries, load=[binary for binary in libraries if binary.module])
        except ProgramError:
            loaded = self._probe(imports, libraries, load=[])
        # The rest get a process each: a package may hold variants, such as CPU and CUDA, that cannot share one.
        for binary in libraries:
            if self._path_of(binary) not in loaded:
                try:
                    self._probe(self.runtime.first_imports, [binary], load=[binary])
                except ProgramError:
                    self._probe(imports, [binary], load=[binary])

    def _require_libraries(self) -> None:
        supplied = {*self.venv.libraries(), *DRIVER_LIBRARIES, *(Path(binary.member).name for binary in self.binaries)}
        supplied |= {path.name for path in self.venv.outside_libraries}
        for binary in self.binaries:
            for name in binary.elf.needed:
                if name not in supplied and not is_manylinux_library(name):
                    raise self.wheel.refuse(
                        f"{binary.member} needs {name}, which neither manylinux, the GPU driver nor its requirements "
                        "supply. Add the package that has it under `requires:`"
                    )

    def _path_of(self, binary: Binary) -> str:
        return os.path.realpath(self.venv.site_packages / str(binary.installed))

    def _probe(self, imports: Sequence[str], binaries: Sequence[Binary], load: Sequence[Binary]) -> set[str]:
        """Imports `imports`, loads `load`, and checks the symbols of `binaries`, all in one process.

        Returns the files that the process had loaded by its end.
        """
        try:
            return self._run_probe(imports, binaries, load, prelude="")
        except ProgramError as error:
            if triton.NO_DRIVER not in error.output:
                raise
        return self._run_probe(imports, binaries, load, triton.STAND_IN_DRIVER)

    def _run_probe(
        self, imports: Sequence[str], binaries: Sequence[Binary], load: Sequence[Binary], prelude: str
    ) -> set[str]:
        request = {
            "prelude": prelude,
            "imports": imports,
            "binaries": [
                {
                    "path": self._path_of(binary),
                    "module": binary.module,
                    "symbols": binary.elf.unversioned_needs,
                    "load": binary in load,
                }
                for binary in binaries
            ],
            "nvidia_library": NVIDIA_LIBRARY.pattern,
            "own_libraries": sorted(self._own_libraries),
        }
        request_file, answer_file = self.venv.root / "request.json", self.home / "answer.json"
        request_file.write_text(json.dumps(request))
        answer_file.unlink(missing_ok=True)
        command: list[str | Path] = [self.venv.python, "-I", "-X", "faulthandler", _PROBE, request_file, answer_file]
        env = self._variables()
        self.sandbox.run("importing the wheel", command, self.context, env=env, cwd=self.home, timeout=_IMPORT_SECONDS)
        if not answer_file.exists():
            raise self.wheel.refuse("importing it ends the process")
        with open_beneath(self.home, answer_file) as file:
            answer = json.load(file)
        self._require_own_cuda(answer["loaded"])
        for path, suppliers in answer["suppliers"].items():
            for symbol, supplier in suppliers.items():
                if not (supplier and self._is_portable(symbol, Path(supplier))):
                    where = f"only this machine's {Path(supplier).name} has" if supplier else "nothing supplies"
                    raise self.wheel.refuse(f"{Path(path).name} needs the symbol {symbol}, which {where}")
        return set(answer["loaded"])

    def _variables(self) -> dict[str, str]:
        stated = self.usage.variables(self.venv.site_packages)
        folders = [stated.get("LD_LIBRARY_PATH"), str(self.venv.root / _DRIVER_FOLDER), *self.venv.library_path]
        return stated | {
            "PATH": f"{self.venv.python.parent}{os.pathsep}{os.defpath}",
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "LANG": "C.UTF-8",
            "CUDA_VISIBLE_DEVICES": "",
            "LD_BIND_NOW": "1",
            "LD_LIBRARY_PATH": os.pathsep.join(folder for folder in folders if folder),
        }

    @cached_property
    def _own_libraries(self) -> set[str]:
        """The real paths of the environment's libraries, which for a user's own torch lie outside it."""
        site = self.venv.site_packages
        return set(map(os.path.realpath, [*site.rglob("lib*.so*"), *self.venv.outside_libraries]))

    def _require_own_cuda(self, loaded: Sequence[str]) -> None:
        for path in map(Path, loaded):
            if NVIDIA_LIBRARY.match(path.name) and str(path) not in self._own_libraries:
                raise self.wheel.refuse(
                    f"it imports only by loading this machine's own {path.name}. Add the package that has it under "
                    "`requires:`, or state what a user must do first under `before_import:`"
                )

    def _is_portable(self, symbol: str, library: Path) -> bool:
        """Returns whether every user would find the symbol in this library, as the import here did."""
        if is_manylinux_library(library.name):
            versions = versions_of(library, symbol)
            return not versions or not all(map(is_too_new, versions))
        return (
            Path(os.path.normpath(library)).is_relative_to(self.venv.root)
            or os.path.realpath(library) in self._own_libraries
            or library.name in DRIVER_LIBRARIES
            or library.name.startswith("libpython")
        )
