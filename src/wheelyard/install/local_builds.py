"""`install --build`: the supplier that builds wheels on this machine, and keeps them in the cache."""

import csv
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard import __version__
from wheelyard.builder.cell_work import JobInputs, JobWork
from wheelyard.builder.compiler_cache import cache_folder
from wheelyard.config.recipe_book import RecipeBook
from wheelyard.environments.sandbox import is_sandboxed
from wheelyard.environments.toolchains import has_toolchain
from wheelyard.environments.torch_copies import is_own_build
from wheelyard.install.editables import Editable, make_editable
from wheelyard.install.index_objects import IndexObjects
from wheelyard.install.local_jobs import LocalJob, LocalJobs
from wheelyard.install.sorting import SourceRequest
from wheelyard.installer.inspection import Distribution, Environment
from wheelyard.installer.machine import Machine
from wheelyard.installer.supplier import Candidate, Request, Supplier
from wheelyard.jobs.jobs import BuildJob, build_jobs_in
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.records import WheelRecord
from wheelyard.jobs.sources import FolderSource, RemoteFile
from wheelyard.model.axes import python_and_abi_tags
from wheelyard.model.errors import InputError, WheelyardError
from wheelyard.model.gpus import GpuCode
from wheelyard.model.libraries import MANYLINUX_POLICY, PART_OF_TORCH
from wheelyard.model.reports import Notice, Phase, Reporter
from wheelyard.model.text import counted, digest_of, format_size
from wheelyard.model.urls import path_of
from wheelyard.plan.resolution import with_solved_targets
from wheelyard.sources.downloads import download
from wheelyard.supply.job_runner import runnable_jobs, supply_job
from wheelyard.system.files import sha256_of
from wheelyard.system.processes import Context
from wheelyard.system.resources import Limits
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.built import BuiltFolder

_MOST_FILES_NAMED = 3
_UNUSED_SECONDS = 24 * 3600  # after which a wheel makes room for a later build from the same place
# Every build gets its own value of these, so the user's would be no surprise to miss.
_SET_FOR_EVERY_BUILD = {
    *("PATH", "HOME", "TMPDIR", "LANG", "CI", "PYTHONUNBUFFERED"),
    *("CC", "CXX", "CUDA_HOME", "CUDA_PATH", "MAX_JOBS"),
}


class LocalBuilds(Supplier):
    def __init__(
        self,
        environment: Environment,
        book: RecipeBook,
        store_url: str | None,
        limits: Limits,
        context: Context,
        report: Reporter,
    ) -> None:
        self._index = IndexObjects(store_url, context, report) if store_url else None
        self._environment = environment
        self._limits = limits
        self._context = context
        self._report = report
        self._planner = LocalJobs(environment, book, limits, context, report)
        self._planned: dict[str, LocalJob] = {}  # by the whole request and the CUDA
        self._jobs: dict[str, LocalJob] = {}  # by project
        self._editable_projects: set[str] = set()
        self._editables: list[Editable] = []

    def offer(self, requests: Sequence[Request], machine: Machine, supplied: Set[str]) -> dict[str, Candidate | str]:
        offers: dict[str, Candidate | str] = {}
        self._jobs = {}
        for request in requests:
            key = repr([request, machine.cuda])
            if key not in self._planned:
                local = self._planner.job_for(request, machine, supplied)
                self._planned[key] = (
                    self._planner.with_index_objects(local, machine, self._index) if self._index else local
                )
            local = self._planned[key]
            self._jobs[local.job.recipe.distribution] = local
            if isinstance(request, SourceRequest) and request.is_editable:
                self._editable_projects.add(local.job.recipe.distribution)
            offers[request.project] = _candidate_for(local, request)
        return offers

    def costs(self, chosen: Sequence[Candidate]) -> list[str]:
        wheels = {wheel.project: wheel for wheel in chosen}
        jobs, lines = [], []
        for local in self._in_build_order(wheels):
            if cached := self._cached(local, wheels):
                wheels[cached.project] = cached
            else:
                jobs.append(local.job)
                lines.append(_describe_cost(local, self._limits))
        if not all(has_toolchain(job.target, self._context.cache) for job in jobs):
            lines.append(f"the compilers will be downloaded first, and take about 2 GB in {self._context.cache.root}")
        if any(job.target.build_requires for job in jobs):
            lines.append("NVIDIA's wheels are needed for their headers, and take up to 4 GB in the cache")
        for local in self._jobs.values():
            lines += _variables_left_out(local)
        return lines

    def obtain(self, chosen: Sequence[Candidate]) -> list[Candidate]:
        wheels = {wheel.project: wheel for wheel in chosen}
        for local in self._in_build_order(wheels):
            with self._context.cache.lock(f"wheel-{self._folder_of(local, wheels).path.name}"):
                wheels[local.job.recipe.distribution] = self._cached(local, wheels) or self._build(local, wheels)
        wheels |= {project: self._as_editable(wheels[project]) for project in self._editable_projects}
        return list(wheels.values())

    @contextmanager
    def installing(self) -> Iterator[None]:
        with ExitStack() as stack:
            for editable in self._editables:
                stack.enter_context(editable.copied())
            yield

    def _as_editable(self, wheel: Candidate) -> Candidate:
        job = self._jobs[wheel.project].job
        assert isinstance(job.source, FolderSource)
        built, site = path_of(wheel.url), Path(self._environment.site_packages)
        folder = built.with_name(f"editable-{digest_of(str(site))}")
        shutil.rmtree(folder, ignore_errors=True)
        editable = make_editable(built, Path(job.source.path, job.source.subdirectory), site, folder, self._context)
        self._editables.append(editable)
        for path in editable.left_alone[:_MOST_FILES_NAMED]:
            self._report(Notice(f"the build changed its copy of {path}, and yours is left as it is"))
        return replace(
            wheel,
            sha256=sha256_of(editable.wheel),
            url=editable.wheel.as_uri(),
            page=folder.as_uri(),
            index=["--find-links", folder.as_uri()],
            usage=replace(job.recipe.usage, imports=job.recipe.usage.imports or tuple(editable.modules)),
        )

    def _build(self, local: LocalJob, wheels: Mapping[str, Candidate]) -> Candidate:
        out = self._folder_of(local, wheels)
        runnable = runnable_jobs([local.job], self._context, self._report)
        (job,) = build_jobs_in(with_solved_targets(runnable, self._context)[0])
        needed = [self._file_of(wheels[project]) for project in self._needs_of(local, wheels)]
        pages = dict.fromkeys(wheel.page for wheel in wheels.values() if wheel.sha256 and not wheel.is_local)
        inputs = JobInputs(needed={job.cells[0]: needed}, find_links=list(pages), users_environment=self._environment)
        for older in sorted(out.path.parent.glob(f"{self._folder_prefix(local.job)}-*"), key=os.path.getmtime):
            for record in BuiltFolder(older).wheel_records():
                inputs = replace(inputs, earlier_notes=record.notes)
            if time.time() - older.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(older, ignore_errors=True)
        with self._context.cache.scratch() as scratch:
            if self._index and local.objects:
                self._report(Phase(job.cells[0].id, "downloading its kernels"))
                inputs = replace(inputs, objects=self._index.download(job, local.objects, scratch))
                if local.without_objects and not local.objects.is_mostly_in(inputs.objects):
                    return self._build(local.without_objects, wheels)  # which is for fewer GPU targets
            (outcome,) = supply_job(JobWork(job, inputs, out, self._limits, self._context, self._report))
        shutil.rmtree(out.objects, ignore_errors=True)
        if not outcome.wheel:
            raise WheelyardError(
                f"{job.package} {job.version} was not built, so nothing was changed: {outcome.error}. Recipe keys go "
                f"in DIR/{job.package}/recipe.yaml, with --recipes DIR. The log is {outcome.log}"
            )
        return _as_built(wheels[job.recipe.distribution], out, outcome.wheel)

    def _cached(self, local: LocalJob, wheels: Mapping[str, Candidate]) -> Candidate | None:
        """Returns the wheel that an earlier build left in the cache, if it can be used."""
        job = local.job
        if not all(wheels[project].sha256 for project in self._needs_of(local, wheels)):
            return None  # it needs a wheel that is still to be built
        if isinstance(job.source, FolderSource) and not is_sandboxed(self._context):
            return None  # its build could read any file, so its folder does not say what it was built from
        out = self._folder_of(local, wheels)
        for record in out.wheel_records():
            path = out.path / record.filename
            if job.would_build(record) and path.is_file() and sha256_of(path) == record.sha256:
                out.path.touch()
                return _as_built(wheels[record.project], out, record)
        return None

    def _folder_of(self, local: LocalJob, wheels: Mapping[str, Candidate]) -> BuiltFolder:
        """Returns the wheel's folder in the cache. It is named for all the inputs, so no other build can replace it."""
        job = local.job
        built_against = {
            project: _digest_of_wheel(self._file_of(wheels[project])) for project in self._needs_of(local, wheels)
        }
        for project in _projects_named_by(local) - wheels.keys():
            installed = self._environment.distributions.get(project)
            if installed and is_own_build(installed) and not PART_OF_TORCH.match(project):
                built_against[project] = _digest_of_installed(installed)
        inputs = digest_of([job.inputs, job.recipe.usage, built_against, local.objects, __version__])
        return BuiltFolder(self._context.cache.root / "wheels" / f"{self._folder_prefix(job)}-{inputs}")

    def _folder_prefix(self, job: BuildJob) -> str:
        """Returns the start of the name that all builds of this cell, for these GPUs and from this place, share."""
        place = digest_of([job.cells[0].id, job.gpus, cache_folder(job, self._context).name])
        return f"{job.package}-{place}"

    def _needs_of(self, local: LocalJob, wheels: Mapping[str, Candidate]) -> list[str]:
        """Returns the other projects of this install that the job builds against or requires, directly or not."""
        needed = []
        to_follow = [_projects_named_by(local)]
        while to_follow:
            names = to_follow.pop()
            for project, wheel in wheels.items():
                is_new = project not in needed and project != local.job.recipe.distribution
                if is_new and names & {project, wheel.cell.package}:
                    needed.append(project)
                    to_follow.append(_projects_in(wheel.read_requirements() or ()))
        return sorted(needed)

    def _in_build_order(self, wheels: Mapping[str, Candidate]) -> list[LocalJob]:
        needs = {project: self._needs_of(local, wheels) for project, local in self._jobs.items()}
        try:
            return [self._jobs[project] for project in TopologicalSorter(needs).static_order() if project in needs]
        except CycleError as error:
            raise InputError(
                f"these packages need each other, so none can be built first: {' -> '.join(error.args[1])}"
            ) from None

    def _file_of(self, wheel: Candidate) -> Path:
        return download(RemoteFile(filename=wheel.filename, url=wheel.url, sha256=wheel.sha256), self._context)


def _candidate_for(local: LocalJob, request: Request) -> Candidate:
    """Describes the wheel that a job will build. What its recipe needs for the build is installed too."""
    job = local.job
    cell = job.cells[0]
    return Candidate(
        cell=cell,
        filename=job.identity.filename(f"{python_and_abi_tags(cell.python)}-{MANYLINUX_POLICY}_{cell.arch}"),
        sha256="",
        url="",
        page="",
        index=(),
        usage=job.recipe.usage,
        gpu_code=GpuCode(job.gpus),
        read_requirements=lambda: local.requires,
        build_requires=[*job.recipe.build_requires, *(job.recipe.needs or ())],
        is_local=True,
        extras=frozenset(request.requirement.extras),
    )


def _as_built(planned: Candidate, out: BuiltFolder, record: WheelRecord) -> Candidate:
    with open_wheel(out.path / record.filename) as wheel:
        requires = wheel.metadata.get("requires_dist", [])
    return replace(
        planned,
        filename=record.filename,
        sha256=record.sha256,
        url=(out.path / record.filename).as_uri(),
        page=out.path.as_uri(),
        index=["--find-links", out.path.as_uri()],
        usage=record.usage,
        gpu_code=record.gpu_code,
        read_requirements=lambda: requires,
    )


def _projects_named_by(local: LocalJob) -> set[str]:
    recipe = local.job.recipe
    facts = local.facts
    named = _projects_in([*local.requires, *facts.mentions, *recipe.build_requires, *(recipe.needs or ())])
    return (named | set(map(canonicalize_name, facts.imports))) - {recipe.distribution}


def _projects_in(requirements: Iterable[str]) -> set[str]:
    """Returns the projects that these requirements name, leaving out those that only an extra needs."""
    parsed = (Requirement(text) for text in requirements if not re.search(r";.*\bextra\b", text))
    return {canonicalize_name(requirement.name) for requirement in parsed}


def _digest_of_wheel(path: Path) -> str:
    with open_wheel(path) as wheel:
        return _digest_of_record(wheel.dist_info_file("RECORD").decode())


def _digest_of_installed(installed: Distribution) -> str:
    distributions = metadata.distributions(name=installed.name, path=[installed.folder])
    return _digest_of_record(next(iter(distributions)).read_text("RECORD") or installed.version)


def _digest_of_record(record: str) -> str:
    """Digests a RECORD without what installers add or rewrite, so that a wheel and its installed copy agree."""
    rows = (row for row in csv.reader(record.splitlines()) if len(row) == 3 and row[1])
    return digest_of(sorted(row[1] for row in rows if not re.search(r"\.dist-info/|\.data/scripts/|\.\./bin/", row[0])))


def _variables_left_out(local: LocalJob) -> Iterator[str]:
    for name in local.facts.variables:
        if name in os.environ and name not in _SET_FOR_EVERY_BUILD and name not in local.job.recipe.env:
            yield (
                f"{local.job.package}'s setup.py reads {name}, but a build gets none of your variables. "
                f"To pass it, name the package on the command line with --env {name}"
            )


def describe_duration(cpu_hours: float, recipe: Recipe, limits: Limits) -> str:
    hours = cpu_hours / max(1, min(limits.cores, limits.memory // (recipe.memory or 1)))
    duration = f"{hours:.1f} hours" if hours >= 1.5 else counted(max(1, round(hours * 60)), "minute")
    return f"{duration} on {counted(limits.cores, 'core')}"


def _describe_cost(local: LocalJob, limits: Limits) -> str:
    job = local.job
    releases = job.target.torch.releases
    torch = f"torch {releases[0]}, " if releases else ""
    certainty = "It is estimated" if job.recipe.cpu_hours else "With no recipe, it is guessed"
    if local.objects:
        certainty = f"Its kernels come from the index, in {format_size(local.objects.size)}. The rest is estimated"
    return (
        f"{job.package} {job.version} will be built for {torch}CUDA {job.channel.cuda}, "
        f"Python {job.pythons[0]} and GPU {', '.join(job.gpus)}. "
        f"{certainty} to take {describe_duration(job.cpu_hours, job.recipe, limits)}, less what an earlier try compiled"
    )
