"""The checks that need the wheel installed, with its declared requirements and nothing else."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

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
from wheelyard.model.channels import NoTorch, Runtime
from wheelyard.model.errors import ProgramError
from wheelyard.model.libraries import DRIVER_LIBRARIES, NVIDIA_LIBRARY, is_manylinux_library, is_too_new
from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WheelName
from wheelyard.system.files import open_beneath
from wheelyard.system.processes import Context
from wheelyard.wheels.archive import Binary, Wheel

IMPORT_CHECKS = ("install", "libraries", "import", "symbols", "own-cuda")
_IMPORT_SECONDS = 600
_DRIVER_FOLDER = "driver"
_PROBE = Path(__file__).with_name("probe_script.py")


def install_cleanly(
    wheel: Path, cell: Cell, target: Target, usage: Usage, local: LocalWheels, root: Path, context: Context
) -> Venv:
    """Install as the command that we print would, with the target's newest torch."""
    torch = torch_releases(target, cell, context)[-1]
    environment = TorchEnvironment(
        root, target, cell, WheelName.parse(wheel.name).project, torch, usage, local, context
    )
    environment.install(
        "installing the wheel with its requirements",
        [wheel.resolve().as_uri(), f"{usage.install}=={cell.version}"],
        list(map(str, pip_constraints(cell.python, cell.arch))) if torch.copied_from else (),
    )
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
    """Returns the version of the torch that it was imported with."""
    with context.cache.scratch() as scratch:
        venv = install_cleanly(wheel.path, cell, target, usage, local, scratch / "env", context)
        if isinstance(cell.channel.runtime, NoTorch) and venv.torch_version != NO_TORCH:
            raise wheel.refuse("one of its requirements brings torch; take `torch: none` out, or set `overrides:`")
        (venv.root / _DRIVER_FOLDER).mkdir()
        stubs = driver_stubs(target, context)
        for name, stub in stubs.items():
            (venv.root / _DRIVER_FOLDER / name).symlink_to(stub)
        (home := scratch / "home").mkdir()
        sandbox = Sandbox([home], [*venv.paths, *stubs.values(), _PROBE])
        _ImportCheck(wheel, binaries, usage, cell.channel.runtime, venv, home, sandbox, context).run()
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
        imports = [*self.usage.first_imports, *(self.usage.imports or self._default_imports())]
        libraries = [binary for binary in self.binaries if binary.installed and not binary.elf.is_program]
        try:
            loaded = self._probe(imports, libraries, load=[binary for binary in libraries if binary.module])
        except ProgramError:
            loaded = self._probe(imports, libraries, load=[])
        # Each in a process of its own: a package may hold variants, such as CPU and CUDA, that cannot share one.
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

    def _default_imports(self) -> list[str]:
        """The package named like the distribution, and those with compiled code; failing both, all of them."""
        paths = [PurePosixPath(info.filename) for info in self.wheel.members]
        tops = {path.parts[0].removesuffix(".py") for path in paths if path.suffix == ".py"}
        tops = set(filter(str.isidentifier, tops))
        compiled = {binary.installed.parts[0] for binary in self.binaries if binary.installed}
        name = self.wheel.name.project.replace("-", "_")
        return sorted({top for top in tops if top in compiled or top.lower() == name} or tops - {"test", "tests"})

    def _path_of(self, binary: Binary) -> str:
        return os.path.realpath(self.venv.site_packages / str(binary.installed))

    def _probe(self, imports: Sequence[str], binaries: Sequence[Binary], load: Sequence[Binary]) -> set[str]:
        """Returns the files that the process had loaded by its end."""
        try:
            return self._run_probe(imports, binaries, load, prelude="")
        except ProgramError as error:
            if triton.NO_DRIVER not in error.output:
                raise
        return self._run_probe(imports, binaries, load, triton.STAND_IN_DRIVER)

    def _run_probe(
        self, imports: Sequence[str], binaries: Sequence[Binary], load: Sequence[Binary], prelude: str
    ) -> set[str]:
        request, answer = self.venv.root / "request.json", self.home / "answer.json"
        described = [
            {"path": self._path_of(b), "module": b.module, "symbols": b.elf.unversioned_needs, "load": b in load}
            for b in binaries
        ]
        cuda = {"nvidia_library": NVIDIA_LIBRARY.pattern, "own_libraries": sorted(self._own_libraries)}
        request.write_text(json.dumps({"prelude": prelude, "imports": imports, "binaries": described, **cuda}))
        answer.unlink(missing_ok=True)
        command: list[str | Path] = [self.venv.python, "-I", "-X", "faulthandler", _PROBE, request, answer]
        env, task = self._variables(), "importing the wheel"
        self.sandbox.run(task, command, self.context, env=env, cwd=self.home, timeout=_IMPORT_SECONDS)
        if not answer.exists():
            raise self.wheel.refuse("importing it ends the process")
        with open_beneath(self.home, answer) as file:
            result = json.load(file)
        self._require_own_cuda(result["loaded"])
        for path, suppliers in result["suppliers"].items():
            for symbol, supplier in suppliers.items():
                if not self._is_fair_supplier(symbol, supplier):
                    where = f"only this machine's {Path(supplier).name} has" if supplier else "nothing supplies"
                    raise self.wheel.refuse(f"{Path(path).name} needs the symbol {symbol}, which {where}")
        return set(result["loaded"])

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
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
        }

    @cached_property
    def _own_libraries(self) -> set[str]:
        """Their real paths, which for a user's own torch are outside the environment."""
        site = self.venv.site_packages
        return set(map(os.path.realpath, [*site.rglob("lib*.so*"), *self.venv.outside_libraries]))

    def _require_own_cuda(self, loaded: Sequence[str]) -> None:
        for path in map(Path, loaded):
            if NVIDIA_LIBRARY.match(path.name) and str(path) not in self._own_libraries:
                raise self.wheel.refuse(
                    f"it imports only by loading this machine's own {path.name}. Add the package that has it under "
                    "`requires:`, or state what a user must do first under `before_import:`"
                )

    def _is_fair_supplier(self, symbol: str, supplier: str | None) -> bool:
        if supplier is None:
            return False
        path = Path(supplier)
        if is_manylinux_library(path.name):
            versions = versions_of(path, symbol)
            return not versions or not all(map(is_too_new, versions))
        in_environment = Path(os.path.normpath(path)).is_relative_to(self.venv.root)
        in_environment = in_environment or os.path.realpath(path) in self._own_libraries
        return in_environment or path.name in DRIVER_LIBRARIES or path.name.startswith("libpython")
