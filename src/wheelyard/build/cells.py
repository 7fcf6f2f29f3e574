"""Builds one cell: environment, compile, repair, check."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard import __version__
from wheelyard.build.backend import build_wheel, declared_requirements, without_torch
from wheelyard.build.container import build_in_container
from wheelyard.build.disk import mark_torch_as_cached, require_room
from wheelyard.build.environment import BuildEnvironment, link_built_siblings
from wheelyard.build.setup_scripts import SetupScript
from wheelyard.build.sources import prepare_source
from wheelyard.build.tally import Tally
from wheelyard.build.variables import build_variables
from wheelyard.build.workspace import Launch, Workspace
from wheelyard.diagnose.blame import blame
from wheelyard.environments.conda import conda_python
from wheelyard.environments.toolchains import toolchain_for
from wheelyard.environments.venvs import Venv
from wheelyard.model.cells import Cell
from wheelyard.model.errors import MachineError, ProgramError
from wheelyard.model.events import Notice, Phase, Reporter
from wheelyard.model.plans import Job
from wheelyard.model.records import Cost, WheelRecord
from wheelyard.model.sources import SdistSource
from wheelyard.model.wheel_names import wheel_serves
from wheelyard.platforms.table import known_platforms
from wheelyard.system.context import Context
from wheelyard.system.resources import Limits, cpu_seconds
from wheelyard.upstream.torches import torch_releases
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.built import BuiltFolder
from wheelyard.wheels.checks import CONTENT_CHECKS, check_contents, require_gpu_code, require_project
from wheelyard.wheels.imports import IMPORT_CHECKS, check_import
from wheelyard.wheels.repair import repair

_LAUNCHER_PYTHON = "3.12"


@dataclass(frozen=True)
class BuildOptions:
    out: BuiltFolder
    limits: Limits
    siblings: Sequence[str] = ()  # --find-links places with wheels that this one may require


class _PlaceholdersStrayedError(Exception):
    pass


class CellBuild:
    def __init__(self, job: Job, cell: Cell, options: BuildOptions, context: Context, report: Reporter) -> None:
        self.phase = "starting"
        self.script = SetupScript()
        self._job, self._cell, self._options, self._context, self._report = job, cell, options, context, report
        self._started = time.monotonic(), cpu_seconds()
        self._compiling = Cost()
        self._notes: list[str] = []

    def run(self) -> WheelRecord:
        """Leaves the wheel and its record in the output folder."""
        try:
            return self._attempt(self._job.recipe.unity)
        except _PlaceholdersStrayedError:
            self._note("the build does not link its objects directly, so it was built file by file, not as one unit")
            return self._attempt(unity=0)

    def run_shard(self, shard: tuple[int, int]) -> Cost:
        """Leaves its slice of the objects in the compiler cache, and nothing else."""
        require_room(self._cell, self._job.recipe, self._context.cache)
        with self._context.cache.scratch() as root:
            workspace, environment = self._prepare(root, self._job.recipe.unity, shard)
            tally = Tally(workspace.state, self._report)
            try:
                self._call_backend(workspace, environment, tally)
            except ProgramError as error:
                # A build may stumble over our empty objects, once it is past the compiles.
                if tally.has_failed() or not tally.of_kind("started") or isinstance(blame(error), MachineError):
                    raise
        return self.cost()

    def cost(self) -> Cost:
        return replace(
            self._compiling,
            cpu_seconds=round(cpu_seconds() - self._started[1], 1),
            wall_seconds=round(time.monotonic() - self._started[0], 1),
        )

    def _attempt(self, unity: int) -> WheelRecord:
        require_room(self._cell, self._job.recipe, self._context.cache)
        with self._context.cache.scratch() as root:
            workspace, environment = self._prepare(root, unity)
            raw = self._compile(workspace, environment)
            self._enter("repairing")
            with open_wheel(raw) as wheel:
                from_sdist = isinstance(self._job.source, SdistSource)
                require_project(wheel, self._job.recipe.distribution, self._job.version if from_sdist else None)
            if requires := without_torch(self._job.recipe.requires):  # the repair must see where their libraries are
                environment.install(requires)
            graftable = [workspace.toolchain.prefix / "lib"]
            repaired = repair(raw, self._job, workspace.venv.libraries(), graftable, root / "repair", self._context)
            record = self._check(repaired, workspace, environment)
            self._options.out.add_wheel(repaired, record)
            return record

    def _prepare(
        self, root: Path, unity: int, shard: tuple[int, int] | None = None
    ) -> tuple[Workspace, BuildEnvironment]:
        job, context = self._job, self._context
        self._enter("fetching the source")
        source = prepare_source(job, root / "src", context)
        self.script = source.script
        for note in source.notes:
            self._note(note)
        # Built against the oldest patch release and imported against the newest, a wheel is safe for all between.
        torch = torch_releases(self._cell, context)[0]
        self._enter("installing the toolchain")
        toolchain = toolchain_for(known_platforms().toolkit(job.cuda), job.arch, job.recipe.conda_requires, context)
        python = conda_python(self._cell.python, context).prefix
        self._enter(f"installing torch {torch.version}")
        venv = Venv.create(root / "env", python / "bin/python", context)
        siblings = [link_built_siblings(job, self._options.out, root / "siblings"), *self._options.siblings]
        environment = BuildEnvironment(venv, torch, job.recipe.usage, siblings, context)
        environment.install(declared_requirements(source, job.recipe))
        venv.require_torch_cuda(job.cuda)
        venv.share_bytecode(context.cache)
        mark_torch_as_cached(self._cell, context.cache)
        workspace = Workspace(root, job, toolchain, python, venv, source)
        launch = Launch(self._options.limits, unity, shard)
        if job.builder == "cibuildwheel":  # our own Python is not in the container
            launch = replace(launch, interpreter=str(conda_python(_LAUNCHER_PYTHON, context).prefix / "bin/python"))
        workspace.lay_out(torch.version, launch, context.cache)
        return workspace, environment

    def _call_backend(self, workspace: Workspace, environment: BuildEnvironment, tally: Tally) -> Path:
        self._enter("compiling")
        env = build_variables(workspace, self._options.limits.cores)
        try:
            if self._job.builder == "cibuildwheel":
                return build_in_container(workspace, self._cell, env, environment.install, tally.update, self._context)
            return build_wheel(workspace, env, environment.install, tally.update, self._context)
        finally:
            tally.update()
            self._compiling = tally.cost()

    def _compile(self, workspace: Workspace, environment: BuildEnvironment) -> Path:
        tally = Tally(workspace.state, self._report)
        try:
            raw = self._call_backend(workspace, environment, tally)
        except ProgramError:
            if not tally.placeholders_strayed():
                raise
        if tally.placeholders_strayed():
            raise _PlaceholdersStrayedError
        self._notes += [entry.text for entry in tally.of_kind("note")]
        if note := tally.bypass_note():
            self._note(note)
        return raw

    def _check(self, path: Path, workspace: Workspace, environment: BuildEnvironment) -> WheelRecord:
        job, context = self._job, self._context
        self._enter("checking")
        with open_wheel(path) as wheel:
            binaries = wheel.binaries(workspace.root / "checked")
            check_contents(wheel, binaries, self._cell, job.identity)
            expected = workspace.source.has_cuda_files if job.recipe.kernels is None else job.recipe.kernels
            gpu_code = require_gpu_code(wheel, binaries, job.gpus, expected)
            # An abi3 wheel is built once, and imported under every Python that it serves.
            served = [cell for cell in job.cells if wheel_serves(path.name, cell)]
            for cell in served:
                self._enter(f"importing on Python {cell.python}")
                newest = check_import(wheel, binaries, cell, job.recipe.usage, environment.siblings, context)
            versions = {"torch": environment.torch.version, "checked_with_torch": newest, "wheelyard": __version__}
            return WheelRecord(
                project=job.recipe.distribution,
                cell=self._cell,
                **wheel.facts(),
                inputs=job.inputs,
                source=workspace.source.provenance,
                toolchain=workspace.toolchain.versions | versions,
                gpu_code=gpu_code,
                checks=(*CONTENT_CHECKS, "gpu-code", *IMPORT_CHECKS),
                usage=job.recipe.usage,
                cost=self.cost(),
                notes=tuple(dict.fromkeys(self._notes)),
            )

    def _enter(self, phase: str) -> None:
        self.phase = phase
        self._report(Phase(self._cell.id, phase))

    def _note(self, text: str) -> None:
        self._notes.append(text)
        self._report(Notice(text))
