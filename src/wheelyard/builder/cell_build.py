"""Builds one cell: environment, compile, repair, check."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from packaging.metadata import RawMetadata
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard import __version__
from wheelyard.binaries.torch_use import links_torch
from wheelyard.builder.advice import Stage
from wheelyard.builder.backend import build_wheel, declared_requirements, prepare_metadata, without_torch
from wheelyard.builder.cell_work import CellWork
from wheelyard.builder.compiler_cache import ObjectExchange
from wheelyard.builder.container import build_in_container
from wheelyard.builder.disk import note_downloads, require_room
from wheelyard.builder.known_breaks import Break, breaks_in
from wheelyard.builder.sources import SourceTree, prepare_source
from wheelyard.builder.tally import Tally
from wheelyard.builder.undeclared import undeclared_requirement
from wheelyard.builder.workspace import Launch, Probe, Scope, Workspace, build_variables
from wheelyard.diagnose.blame import BUILD, is_machines_fault
from wheelyard.environments.bytecode import discard_bytecode
from wheelyard.environments.conda import conda_environment
from wheelyard.environments.toolchains import toolchain_for
from wheelyard.environments.torches import TorchEnvironment, torch_releases
from wheelyard.installer.inspection import read_cpu_level
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.records import WheelRecord
from wheelyard.jobs.sources import SdistSource
from wheelyard.jobs.targets import LAUNCHER_PYTHON
from wheelyard.launcher.state import Entry
from wheelyard.model.cpus import cpu_runs
from wheelyard.model.errors import CellError, MachineError, ProgramError
from wheelyard.model.reports import Notice
from wheelyard.model.wheel_names import WheelIdentity
from wheelyard.wheels.archive import Binary, Wheel, open_wheel
from wheelyard.wheels.built import BuiltFolder
from wheelyard.wheels.checks import require_project
from wheelyard.wheels.recording import Check, SuppliedWheel, contents_check, gpu_code_check
from wheelyard.wheels.repair import is_url_of_an_extra, repair

_Result = TypeVar("_Result")
_INSTALLING = "installing the build's requirements"
_DAMAGED_BYTECODE = re.compile(r"marshal data too short|bad marshal data|EOF read where \w+ expected")
_REFUSED_WRITE = re.compile(r"(Read-only file system|Permission denied|cross-device link)", re.IGNORECASE)
_INSTALLED_PATH = re.compile(r"/(site-packages|build/site)/")
_LINKS_NO_TORCH = (
    "its compiled code uses nothing of torch, yet the wheel is pinned to one. "
    "Unless its Python code needs that torch, set `torch: none` in its recipe or the matrix"
)
_ASSUMING_GPU = (
    "its setup.py asks torch for a GPU, and compiled no CUDA file without one, so it is told that there is one. "
    "`assume_gpu: true` in a recipe or the matrix spares the first try"
)


class _UnityNotPossibleError(Exception):
    pass


class _NothingToFixError(Exception):
    pass


class CellBuild:
    def __init__(self, work: CellWork, scope: Scope, out: BuiltFolder | None = None) -> None:
        """`out`, if given, receives the wheel and the new objects in place of the job's output folder."""
        self._work = work
        self._scope = scope
        self._out = out
        self._job = work.job
        self._cell = work.cell
        self._context = work.context
        self._report = work.report
        self._objects = ObjectExchange(work.job, out, work.context) if out else work.shared.objects
        self._object_ids: tuple[str, ...] = ()
        self._assumes_gpu = work.job.recipe.assume_gpu
        self._edits_installed_files = False
        self._new_breaks: list[Break] = []  # that the last attempt met
        self._left_out_cuda = False  # the last attempt ran setup.py, which chose to compile no CUDA file

    def run(self) -> WheelRecord:
        """Builds the wheel, and leaves it with its record in the output folder."""
        _require_cpu(self._job)
        if not self._assumes_gpu and _ASSUMING_GPU in self._work.shared.inputs.earlier_notes:
            self._assumes_gpu = True
            self._work.note(_ASSUMING_GPU)
        try:
            return self._build_assuming_gpu_if_needed()
        except ProgramError as error:
            if not _DAMAGED_BYTECODE.search(error.output):
                raise
        self._report(Notice("a compiled Python file in the cache is damaged, so those are made again"))
        discard_bytecode(self._cell, self._context.cache)
        return self._build_assuming_gpu_if_needed()

    def _build_assuming_gpu_if_needed(self) -> WheelRecord:
        try:
            return self._build()
        except (CellError, ProgramError) as error:
            may_help = self._work.script.asks_for_gpu and self._left_out_cuda
            if self._assumes_gpu or not may_help or is_machines_fault(error):
                raise
        # Only as a second try, because a setup.py that sees one GPU may leave out the kernels for every other.
        self._assumes_gpu = True
        self._work.note(_ASSUMING_GPU)
        return self._build()

    def _build(self) -> WheelRecord:
        try:
            return self._with_retries(lambda: self._attempt(self._job.recipe.unity))
        except _UnityNotPossibleError:
            self._work.note(
                "the build does not link its objects directly, so it was built file by file, not as one unit"
            )
            return self._with_retries(lambda: self._attempt(unity=0))

    def _with_retries(self, attempt: Callable[[], _Result]) -> _Result:
        """Runs `attempt`, and again each time that it fails in a new way that we can fix."""
        failure = None
        while True:
            try:
                return attempt()
            except _NothingToFixError:
                assert failure
                self._work.enter("compiling", Stage.COMPILING)
                raise failure from None
            except ProgramError as error:
                failure = error
                if not self._prepare_retry(error):
                    raise

    def _prepare_retry(self, error: ProgramError) -> bool:
        if error.task != BUILD:
            return False
        # Some builds patch torch's headers. Few do, and a copy of torch takes gigabytes.
        if not self._edits_installed_files and _tried_to_edit_installed_files(error):
            self._edits_installed_files = True
            self._report(Notice("the build edits installed files, so it starts again with a copy of its own"))
            return True
        fixed = self._work.shared.fixed_breaks
        self._new_breaks = [known for known in breaks_in(error.output) if known.has_fix and known not in fixed]
        return bool(self._new_breaks)

    def _fix(self, source: SourceTree) -> list[Break]:
        """Applies the fixes of the job's earlier tries, and those that the last failure calls for. Returns them."""
        fixed = self._work.shared.fixed_breaks
        fixed[:] = [known for known in fixed if known.fix(source.root, source.files)]
        if self._new_breaks:
            helpful = [known for known in self._new_breaks if known.fix(source.root, source.files)]
            self._new_breaks = []
            if not helpful:
                raise _NothingToFixError
            fixed += helpful
        for known in fixed:
            self._work.note(known.note)
        return fixed

    def run_shard(self) -> list[Entry]:
        """Compiles the shard's files into the compiler cache and the output folder, and returns their entries."""
        return self._with_retries(self._compile_shard)

    def _compile_shard(self) -> list[Entry]:
        with self._context.cache.scratch() as root:
            workspace, environment = self._prepare(root, self._job.recipe.unity)
            tally = Tally(workspace.root, workspace.source, self._report)
            try:
                self._call_backend(workspace, environment, tally)
            except ProgramError as error:
                # A build may stumble over our empty objects, once it is past the compiles.
                if tally.has_failed() or not tally.of_kind("started") or is_machines_fault(error):
                    raise
            return tally.of_kind("compiled", "cached")

    def read_metadata(self) -> RawMetadata:
        """Asks the build backend for the metadata of a source that computes its name, version or requirements."""
        self._assumes_gpu = True  # nothing is compiled, and setup.py may insist on one
        return self._with_retries(self._ask_backend)

    def _ask_backend(self) -> RawMetadata:
        with self._context.cache.scratch() as root:
            workspace, environment = self._prepare(root, unity=0)
            self._work.enter("asking for its metadata")
            env = build_variables(workspace, cores=1)
            return prepare_metadata(workspace, env, partial(environment.install, _INSTALLING), self._context)

    def _attempt(self, unity: int) -> WheelRecord:
        with self._context.cache.scratch() as root:
            workspace, environment = self._prepare(root, unity)
            raw = self._compile(workspace, environment)
            self._work.enter("repairing", Stage.REPAIRING)
            with open_wheel(raw) as wheel:
                from_sdist = isinstance(self._job.source, SdistSource)
                require_project(wheel, self._job.recipe.distribution, self._job.version if from_sdist else None)
                self._note_requirements(wheel)
            return self._repair_and_check(raw, workspace, environment)

    def _repair_and_check(self, raw: Path, workspace: Workspace, environment: TorchEnvironment) -> WheelRecord:
        """Repairs and checks the wheel, adding a requirement for anything that it needs and torch does not bring."""

        def install(requires: Sequence[str]) -> None:
            environment.install(_INSTALLING, without_torch(requires))

        graftable = [workspace.toolchain.prefix / "lib"]
        job = self._job
        while True:
            folder = workspace.scratch / f"repair-{len(job.recipe.requires)}"
            try:
                path, identity = repair(raw, job, self._cell, workspace.venv, install, graftable, folder, self._context)
                return self._work.accept(self._supplied(path, identity, workspace, environment), self._out)
            except ProgramError as error:
                lacking = undeclared_requirement(error.output, self._work.shared.inputs.users_environment)
                if not lacking or lacking in job.recipe.requires:
                    raise
            self._work.note(f"it needs {lacking}, which nothing brings with it, so the wheel requires that")
            job = replace(job, recipe=replace(job.recipe, requires=(*job.recipe.requires, lacking)))

    def _prepare(self, root: Path, unity: int) -> tuple[Workspace, TorchEnvironment]:
        job, cell, context = self._job, self._cell, self._context
        require_room(cell, job.target, context)
        local = self._work.local_wheels(root / "find-links")
        self._work.enter("fetching the source")
        Workspace.root_in(root).mkdir()
        source = prepare_source(job, Workspace.root_in(root) / "src", context)
        self._work.script = source.script
        for note in source.notes:
            self._work.note(note)
        fixed = self._fix(source)
        torch = torch_releases(job.target, cell, context)[0]
        self._work.enter("installing the toolchain", Stage.INSTALLING)
        toolchain = toolchain_for(job.target, context)
        self._work.enter(torch.task, Stage.OTHER if torch.requirement and torch.copied_from else Stage.INSTALLING)
        project, usage = job.recipe.distribution, job.recipe.usage
        environment = TorchEnvironment(root / "env", job.target, cell, project, torch, usage, local, context)
        for_fixes = [text for known in fixed for text in known.build_requires]
        requires = [*declared_requirements(source, job.recipe), *job.target.build_requires, *for_fixes]
        environment.install(_INSTALLING, requires)
        note_downloads(cell, context.cache)
        launch = Launch(
            self._work.shared.limits,
            self._scope,
            unity,
            assume_gpu=self._assumes_gpu,
            edits_installed_files=self._edits_installed_files,
            nvcc_flags=[flag for known in fixed for flag in known.nvcc_flags],
        )
        if job.builder == "cibuildwheel":
            python = conda_environment(job.target.python(LAUNCHER_PYTHON), context).prefix / "bin/python"
            launch = replace(launch, interpreter=str(python))
        workspace = Workspace(root, job, toolchain, environment.python, environment.venv, source, launch, self._objects)
        workspace.lay_out(torch.version)
        claims = workspace.verdicts.claims()
        self._work.target_weight = job.weight_with(claims.shared_ptx)
        for refusal in claims.refusals:
            self._work.note(refusal)
        return workspace, environment

    def _call_backend(self, workspace: Workspace, environment: TorchEnvironment, tally: Tally) -> Path:
        self._work.enter("compiling", Stage.COMPILING)
        env = build_variables(workspace, self._work.shared.limits.cores)
        install = partial(environment.install, _INSTALLING)

        def watch(memory: int = 0) -> None:
            self._objects.keep_objects(tally.update(memory), workspace.root)

        try:
            if self._job.builder == "cibuildwheel":
                return build_in_container(workspace, self._cell, env, install, watch, self._context)
            return build_wheel(workspace, env, install, watch, self._context)
        finally:
            watch()
            self._objects.keep_notes(workspace.root)
            self._work.compile_cost = tally.cost()
            self._object_ids = tuple(sorted(tally.object_ids() | self._objects.recalled_ids))
            has_cuda = any(entry.cuda for entry in tally.of_kind("compiled", "cached"))
            self._left_out_cuda = not (tally.has_failed() or has_cuda)

    def _compile(self, workspace: Workspace, environment: TorchEnvironment) -> Path:
        tally = Tally(workspace.root, workspace.source, self._report)
        try:
            raw = self._call_backend(workspace, environment, tally)
        except ProgramError:
            if not tally.has_unlinked_placeholders():
                raise
        if tally.has_unlinked_placeholders():
            raise _UnityNotPossibleError
        self._work.notes += [entry.text for entry in tally.of_kind("note")]
        if note := tally.bypass_note():
            self._work.note(note)
        elif not tally.ran_a_compiler():
            raise CellError(
                "the build ran no compiler: it made a pure-Python wheel, or downloaded one. "
                "Set the package's switch that forces a build under `env:`"
            )
        return raw

    def _supplied(
        self, path: Path, identity: WheelIdentity, workspace: Workspace, environment: TorchEnvironment
    ) -> SuppliedWheel:
        job = self._job
        source = dict(workspace.source.provenance)
        if claims := workspace.verdicts.for_the_record():
            source["claims"] = "; ".join(claims)
        toolchain = workspace.toolchain.versions | {"torch": environment.torch.version, "wheelyard": __version__}
        if environment.local.needed:
            toolchain["built_with"] = " ".join(wheel.name for wheel in environment.local.needed)
        checks = [contents_check(self._cell, identity)]
        if not isinstance(self._scope, Probe):
            expected = workspace.source.has_cuda_files if job.recipe.kernels is None else job.recipe.kernels
            checks.append(gpu_code_check(job.gpus, expected))
        checks += [self._work.import_check(environment.local), Check((), self._note_needless_pin)]
        return SuppliedWheel(
            file=path,
            cell=self._cell,
            inputs=job.inputs,
            usage=job.recipe.usage,
            source=source,
            checks=checks,
            toolchain=toolchain,
            objects=self._object_ids,
        )

    def _note_needless_pin(self, wheel: Wheel, binaries: Sequence[Binary]) -> None:
        if self._job.channel.runtime.has_torch and not any(links_torch(binary.elf) for binary in binaries):
            self._report(Notice(_LINKS_NO_TORCH))

    def _note_requirements(self, wheel: Wheel) -> None:
        names = set()
        for text in wheel.metadata.get("requires_dist", ()):
            with suppress(InvalidRequirement):  # repair refuses it
                requirement = Requirement(text)
                names.add(name := canonicalize_name(requirement.name))
                if is_url_of_an_extra(requirement) and name not in self._job.recipe.overrides:
                    self._work.note(f"an extra asks for {name} from a URL, so that is left out; install it yourself")
        for unused in sorted(self._job.recipe.overrides.keys() - names):
            self._work.note(
                f"`overrides` names {unused}, which the wheel does not require; `requires` adds a requirement"
            )


def _tried_to_edit_installed_files(error: ProgramError) -> bool:
    lines = error.output.splitlines()
    return any(_REFUSED_WRITE.search(line) and _INSTALLED_PATH.search(line) for line in lines)


def _require_cpu(job: BuildJob) -> None:
    here = read_cpu_level()
    needed = job.recipe.usage.cpu_level
    if not cpu_runs(here, needed):
        raise MachineError(f"this CPU is {here}, so it cannot import a wheel for {needed}; build on a newer one")
