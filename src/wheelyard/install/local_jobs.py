"""Turns a request into the job that builds it for exactly one environment's torch, Python and GPUs."""

import json
import math
import shlex
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from packaging.metadata import RawMetadata
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.builder.cell_build import CellBuild
from wheelyard.builder.cell_work import CellWork, JobInputs, JobWork
from wheelyard.builder.workspace import WholeBuild
from wheelyard.config.matrix import NamedEnvironment
from wheelyard.config.recipe_book import RecipeBook, RecipeRules, namesake_warning
from wheelyard.diagnose.blame import blame
from wheelyard.install.index_objects import IndexObjects, ObjectSet
from wheelyard.install.pure_requirements import with_pure_sdists
from wheelyard.install.sorting import SourceRequest
from wheelyard.installer.gpu_detection import NO_GPU
from wheelyard.installer.inspection import Environment, obstacle_in_torch
from wheelyard.installer.machine import Machine, environment_for
from wheelyard.installer.requirement_files import pinned_version
from wheelyard.installer.supplier import Request
from wheelyard.installer.torch_identity import torch_id_of
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.sources import BuildSource, FolderSource, GitSource, RemoteFile, SdistSource
from wheelyard.model.axes import as_version
from wheelyard.model.cells import Cell, python_allowed
from wheelyard.model.channels import Channel, NoTorch, OwnTorch
from wheelyard.model.errors import InputError, MachineError, NoFitError, ProgramError, WheelyardError
from wheelyard.model.gpus import GpuCode, parse_gpu
from wheelyard.model.libraries import is_on_torch
from wheelyard.model.platforms import known_platforms
from wheelyard.model.reports import Event, Notice, Phase, Reporter
from wheelyard.model.text import digest_of
from wheelyard.plan.costs import HOURS_FOR_EACH_PYTHON, ProjectCosts
from wheelyard.plan.expansion import buildable_gpus
from wheelyard.plan.named_environments import NamedEnvironments
from wheelyard.plan.requirements import run_time_requirements
from wheelyard.plan.resolution import Targets
from wheelyard.requirements.classifier import Classifier
from wheelyard.sources.downloads import download
from wheelyard.sources.facts import NO_VERSION, SourceFacts, facts_of, reason_not_to_build
from wheelyard.sources.git import version_from_tags
from wheelyard.sources.indexes import IndexFile, files_in, indexes_in
from wheelyard.sources.pinning import pinned_source
from wheelyard.store.inventory import Inventory
from wheelyard.supply.job_runner import runnable_jobs
from wheelyard.system.files import sha256_of, write_whole
from wheelyard.system.processes import Context
from wheelyard.system.resources import Limits
from wheelyard.wheels.built import BuiltFolder

_ENVIRONMENT = "local"
_MOST_RELEASES_TRIED = 24  # each may cost a download


@dataclass(frozen=True)
class LocalJob:
    job: BuildJob
    facts: SourceFacts
    requires: Sequence[str]  # what its wheel will require, as far as can be known before it is built
    objects: ObjectSet | None = None  # its kernels, if the index has them
    without_objects: "LocalJob | None" = None  # for when they cannot be downloaded


class LocalJobs:
    def __init__(
        self, environment: Environment, book: RecipeBook, limits: Limits, context: Context, report: Reporter
    ) -> None:
        self._environment = environment
        self._book = book
        self._limits = limits
        self._context = context
        self._report = report
        named = {_ENVIRONMENT: NamedEnvironment(environment.interpreter, "--python")}
        self._environments = NamedEnvironments(named, context)
        self._targets = Targets(known_platforms(), self._environments)

    def job_for(self, request: Request, machine: Machine, supplied: Set[str]) -> LocalJob:
        """Returns the job for a request, or raises NoFitError or InputError if there can be none.

        `supplied` names the projects that come from no index.
        """
        here = self._environment
        has_torch = here.torch and here.torch.cuda
        is_other_platform = (machine.python, machine.arch) != (here.python, here.arch)
        if is_other_platform or (has_torch and environment_for(machine, here) is not here):
            raise InputError(
                "--build builds for this environment, so it takes no other --torch, --cuda, --python-version or --arch"
            )
        if not machine.capabilities:
            raise InputError(NO_GPU)
        if isinstance(request, SourceRequest) and request.source:
            return self._from_source(request, request.source, machine, supplied)
        rules = self._book.rules_for(request.project)
        if not rules.source:
            if (warning := namesake_warning(request.project)) and not pinned_version(request.requirement):
                raise NoFitError(f"{warning}; give that as git+URL")
            return self._from_index(request, machine, supplied)
        by_recipe = f"{request.origin}: by its recipe, {rules.package}"
        if rules.source.wheels:
            raise NoFitError(f"{by_recipe} has only its vendor's wheels; give --index")
        version = pinned_version(request.requirement)
        if not version:
            raise NoFitError(f"{by_recipe} needs a version; add ==VERSION")
        source = pinned_source(rules.source.for_version(version, Path()), request.origin, self._context)
        return self._checked(self._job(request, version, source, machine), supplied)

    def _from_index(self, request: Request, machine: Machine, supplied: Set[str]) -> LocalJob:
        """Returns the job for the newest sdist that can work here. If none can, raises the newest one's reason."""
        reasons: list[NoFitError] = []
        tried = 0
        for file in self._sdists(request, machine):
            try:
                job = self._job(request, file.version.public, SdistSource(file), machine)
                tried += 1
                sha256 = file.sha256 or sha256_of(download(file, self._context))
                if request.hashes and sha256 not in request.hashes:
                    raise NoFitError(f"{request.origin}: {file.filename} has none of the hashes that are listed")
                source = SdistSource(RemoteFile(filename=file.filename, url=file.url, sha256=sha256))
                local = self._checked(replace(job, source=source), supplied)
            except NoFitError as error:
                reasons.append(error)
                if tried < _MOST_RELEASES_TRIED:
                    continue
                break
            if reasons:
                self._report(Notice(f"{job.package} {job.version} is the newest that can work, as {reasons[0]}"))
            return local
        raise reasons[0]

    def _sdists(self, request: Request, machine: Machine) -> list[IndexFile]:
        """Returns the sdists that the request allows, the newest first. Raises InputError if there is none."""
        files = files_in(indexes_in(self._context), request.project, self._context.mirrors)
        pin = pinned_version(request.requirement)
        sdists = [file for file in files if not file.is_wheel and (pin or not file.yanked)]
        sdists = [file for file in sdists if python_allowed(file.requires_python, machine.python)]
        no_sdist = f"{request.origin}: {request.project} has no sdist"
        if not sdists:
            raise InputError(f"{no_sdist} on your indexes; give its repository or folder")
        specifier = request.requirement.specifier
        allowed = set(specifier.filter(file.version for file in sdists))
        if not allowed:
            newest = ", ".join(map(str, sorted({file.version for file in sdists})[-4:]))
            raise InputError(f"{no_sdist} of version {pin or specifier} on your indexes; the newest are {newest}")
        return sorted((file for file in sdists if file.version in allowed), key=lambda file: file.version, reverse=True)

    def _from_source(
        self, request: Request, source: FolderSource | GitSource, machine: Machine, supplied: Set[str]
    ) -> LocalJob:
        facts = facts_of(source, "", "", self._context)
        assert facts
        name, version, requires = facts.name, facts.version, None
        if not version and facts.takes_version_from_tags:
            version = version_from_tags(source, self._context)
        if not (name and facts.version) or facts.computes_requirements:
            metadata = self._metadata_of(self._job(request, version, source, machine))
            name, version = canonicalize_name(metadata["name"]), Version(metadata["version"]).public
            requires = metadata.get("requires_dist", [])
        assert version
        self._note_quicker_way(name, version, machine)
        return self._checked(self._job(replace(request, project=name), version, source, machine), supplied, requires)

    def _note_quicker_way(self, name: str, version: str, machine: Machine) -> None:
        """Says so if the source has the version of a release whose authors have compiled all or most of it."""
        if name not in self._book.names:
            return
        rules = self._book.rules_for(name)
        cell = Cell(rules.package, version, self._channel(rules, machine), machine.python, machine.arch)
        is_mostly_compiled = rules.distribution != name or rules.recipe_for(cell.axes).authors_wheels
        if rules.skip_reason(cell.axes) or not is_mostly_compiled:
            return
        with suppress(MachineError):
            files = files_in(indexes_in(self._context), rules.distribution, self._context.mirrors)
            if any(file.version == Version(version) for file in files):
                command = f"wheelyard install {shlex.quote(f'{rules.install}=={version}')} --build"
                self._report(
                    Notice(
                        f"this source is {name} {version}, and the release of that version needs no long compile. "
                        f"Unless you have changed it, stop this and run: {command}"
                    )
                )

    def _job(self, request: Request, version: str | None, source: BuildSource, machine: Machine) -> BuildJob:
        """A job with no `version` is only for asking the build backend, and no rule about versions applies to it."""
        rules = self._book.rules_for(request.project)
        if rules.distribution != request.project:  # the source of a meta package, of which the recipe builds one part
            rules = RecipeRules.of(request.project, [])
        channel = self._channel(rules, machine)
        cell = Cell(rules.package, version or NO_VERSION, channel, machine.python, machine.arch)
        axes = {axis: value for axis, value in cell.axes.items() if version or axis != "version"}
        recipe = rules.recipe_for(axes)
        recipe = replace(
            recipe,
            config_settings={**recipe.config_settings, **request.config_settings},
            env={**recipe.env, **request.variables},
        )
        toolkit = known_platforms().toolkit(channel.cuda)
        wanted = sorted({_target_for(capability, channel.cuda) for capability in machine.capabilities}, key=parse_gpu)
        gpus, dropped = buildable_gpus(tuple(wanted), toolkit, recipe.supported_gpus)
        reason = toolkit.unavailable or rules.skip_reason(axes)
        if not reason and not gpus:
            reason = "; ".join(dropped)
        if reason:
            raise NoFitError(f"{cell.package} {version or 'from that source'} cannot be built here: {reason}")
        return BuildJob(
            package=cell.package,
            version=cell.version,
            channel=channel,
            arch=cell.arch,
            pythons=(cell.python,),
            gpus=gpus,
            build_number=1,
            recipe=recipe,
            origin=request.origin,
            source=source,
            target=self._targets.resolve(channel, cell.arch, [cell.python], recipe, gpus),
        )

    def _channel(self, rules: RecipeRules, machine: Machine) -> Channel:
        here = self._environment
        if not rules.links_torch:
            return Channel(machine.cuda or _newest_cuda(machine), NoTorch())
        if not here.torch and machine.channel:  # the install will bring that release
            return machine.channel
        if obstacle := machine.unusable_torch or obstacle_in_torch(here):
            raise NoFitError(str(obstacle))
        assert here.torch
        return Channel(str(here.torch.cuda), OwnTorch(_ENVIRONMENT, here.torch.minor, str(torch_id_of(here))))

    def _checked(self, job: BuildJob, supplied: Set[str], requires: Sequence[str] | None = None) -> LocalJob:
        """Adds the job's estimated cost and its requirements. Raises NoFitError if those or its source rule it out."""
        cell = job.cells[0]
        recipe = job.recipe
        facts = facts_of(job.source, recipe.distribution, job.version, self._context)
        if not facts:
            raise NoFitError(f"the sdist of {job.package} {job.version} cannot be unpacked")
        if requires is not None:
            facts = replace(facts, requires=requires)
        installed = self._environments.projects_in(job.channel)
        reason = reason_not_to_build(facts, cell, recipe, index=None)
        if not reason:
            classifier = Classifier(cell.python, cell.arch, self._book, self._context)
            supplied = {*supplied, *self._book.names}
            recipe, reason = with_pure_sdists(cell, recipe, facts, supplied, installed, classifier)
        if reason:
            raise NoFitError(f"{job.package} {job.version} cannot be built here: {reason}")
        job = replace(job, recipe=recipe, code_files=facts.code_files)
        job = self._estimated(job)
        declared = [text for text in run_time_requirements(cell, recipe, facts) if not is_on_torch(Requirement(text))]
        return LocalJob(job, facts, [*declared, *job.identity.pins])

    def _estimated(self, job: BuildJob) -> BuildJob:
        costs = ProjectCosts(job.recipe.distribution, Inventory(()), None, False, kernels_of=lambda job, version: None)
        return costs.estimated(job, math.inf, 0)

    def with_index_objects(self, local: LocalJob, machine: Machine, index: IndexObjects) -> LocalJob:
        """Returns the job with the index's objects, and with their GPU targets, if it has a set that fits."""
        job = local.job

        def for_gpus(gpus: tuple[str, ...]) -> BuildJob | None:
            buildable, _ = buildable_gpus(gpus, known_platforms().toolkit(job.channel.cuda), job.recipe.supported_gpus)
            if not gpus or buildable != gpus or not all(map(GpuCode(gpus).runs_on, machine.capabilities)):
                return None
            target = self._targets.resolve(job.channel, job.arch, job.pythons, job.recipe, gpus)
            return replace(job, gpus=gpus, target=target)

        # Without that claim, the kernels may see torch, and would then be compiled for GPUs that the user lacks.
        best = index.best_for(job, for_gpus) if job.recipe.torch_free_kernels else None
        if not best:
            return local
        wider, objects = best
        return replace(
            local, job=replace(wider, cpu_hours=HOURS_FOR_EACH_PYTHON), objects=objects, without_objects=local
        )

    def _metadata_of(self, job: BuildJob) -> RawMetadata:
        """Asks the source's build backend for its metadata, in the sandbox, once for each state of the source."""
        key = digest_of([job.inputs, job.version, job.channel.label, job.pythons])
        out = BuiltFolder(self._context.cache.root / "requirements" / f"metadata-{key}")
        with suppress(OSError, ValueError):
            return cast(RawMetadata, json.loads((out.path / "metadata.json").read_bytes()))
        runnable_jobs([job], self._context, self._report)

        def report(event: Event) -> None:
            self._report(replace(event, subject="the source") if isinstance(event, Phase) else event)

        work = CellWork(JobWork(job, JobInputs(), out, self._limits, self._context, report), job.cells[0])
        try:
            metadata = CellBuild(work, WholeBuild()).read_metadata()
        except ProgramError as error:
            raise WheelyardError(f"{blame(error)}. Nothing was changed; the log is {out.log_of(work.cell)}") from None
        write_whole(out.path / "metadata.json", json.dumps(metadata).encode())
        return metadata


def _target_for(capability: str, cuda: str) -> str:
    """Returns the card's own GPU target or, if this CUDA is older than the card, the nearest one that runs on it."""
    usable = [target for target in known_platforms().toolkit(cuda).gpus if GpuCode((target,)).runs_on(capability)]
    if not usable:
        raise NoFitError(f"torch's CUDA {cuda} has no code for GPU {capability}. Install a torch for a CUDA that has")
    return max(usable, key=parse_gpu)


def _newest_cuda(machine: Machine) -> str:
    """Picks the CUDA to build for where no torch decides it. All releases of a major version need the same driver."""
    usable = [
        toolkit.version
        for toolkit in known_platforms().toolkits.values()
        if not toolkit.unavailable
        if machine.driver and toolkit.runs_with(machine.driver)
        if all(map(toolkit.runs_on, machine.capabilities))
    ]
    if not usable:
        raise InputError("with no torch and no driver in sight, name the CUDA to build for, such as --cuda 13.0")
    # The oldest of the newest major version: PTX from a later toolkit needs a later driver.
    newest_major = max(as_version(cuda).major for cuda in usable)
    return min((cuda for cuda in usable if as_version(cuda).major == newest_major), key=as_version)
