"""Picks a store's wheels that fit a machine, or says which fact is in the way and what comes nearest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement

from wheelyard.installer.catalog import Catalog
from wheelyard.installer.machine import Machine
from wheelyard.installer.supplier import Candidate, Request, Supplier
from wheelyard.model.axes import as_version, torch_order
from wheelyard.model.channels import Channel, Comparison
from wheelyard.model.cpus import cpu_runs, describe_cpu_level
from wheelyard.model.errors import NoFitError
from wheelyard.model.platforms import known_platforms
from wheelyard.model.wheel_names import tags_serve

# How hard each fact is for a user to change.
_HARDNESS = {
    "version": 1,
    "CUDA": 2,
    "torch": 3,
    "Python": 4,
    "torch build": 5,
    "driver": 6,
    "GPU": 12,
    "CPU level": 18,
    "CPU": 24,
}


class StoreSupplier(Supplier):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def offer(self, requests: Sequence[Request], machine: Machine, supplied: Set[str]) -> dict[str, Candidate | str]:
        fitting = {}
        refusals = {}
        for request in requests:
            try:
                fitting[request.project] = self._fitting(request, machine)
            except NoFitError as error:
                refusals[request.project] = str(error)
        return {**refusals, **_choose_together(fitting, machine)}

    def _fitting(self, request: Request, machine: Machine) -> list[Candidate]:
        """Returns the wheels that fit the request and the machine. Raises NoFitError if there is none."""
        candidates = self._built_as_asked(request)
        fitting = [candidate for candidate in candidates if not misfits(candidate, request.requirement, machine)]
        if not fitting:
            raise NoFitError(machine.unusable_torch or _why_not(candidates, request.requirement, machine))
        if request.hashes:
            listed = [wheel for wheel in fitting if not {wheel.sha256, wheel.source_sha256}.isdisjoint(request.hashes)]
            if not listed:
                filename = max(fitting, key=newness).filename
                raise NoFitError(f"neither {filename} nor its sdist has a hash that is listed, so nothing was changed")
            fitting = listed
        yanked = {
            (wheel.cell.channel, wheel.wheel_name.version)
            for wheel in self._catalog.candidates(request.project)
            if wheel.yanked is not None and wheel.wheel_name.build_tag
        }
        extras = frozenset(request.requirement.extras)
        return [
            replace(wheel, extras=extras, has_yanked_build=(wheel.cell.channel, wheel.wheel_name.version) in yanked)
            for wheel in fitting
        ]

    def _built_as_asked(self, request: Request) -> list[Candidate]:
        project = request.project
        if project not in self._catalog.projects:
            raise NoFitError(f"{project} needs compiling, and it is not on the index, so nothing was changed")
        if request.config_settings or request.variables:
            raise NoFitError(f"the index has {project}, but not built with these settings, so nothing was changed")
        candidates = self._catalog.candidates(project)
        if not candidates:
            raise NoFitError(f"the index has no wheel of {project} left")
        if not request.source_identity:
            return candidates
        from_source = [wheel for wheel in candidates if wheel.source_identity == request.source_identity]
        if not from_source:
            raise NoFitError(
                f"the index has {project}, but not built from this commit or these files, so nothing was changed"
            )
        return from_source


def _choose_together(fitting: Mapping[str, Sequence[Candidate]], machine: Machine) -> dict[str, Candidate]:
    """Picks each project's newest wheel.

    While the torch or CUDA is still open, all come from the newest channel that serves every project.
    """
    if not machine.channel and fitting:
        channels = {candidate.cell.channel for candidates in fitting.values() for candidate in candidates}
        for channel in sorted(channels, key=lambda channel: _channel_rank(channel, machine), reverse=True):
            runnable = {
                project: [candidate for candidate in candidates if channel.can_run(candidate.cell.channel)]
                for project, candidates in fitting.items()
            }
            if all(runnable.values()):
                fitting = runnable
                break
        else:
            raise NoFitError(
                "no one torch and CUDA has wheels of all those packages",
                "install them one at a time to see which each has",
            )
    return {project: max(candidates, key=newness) for project, candidates in fitting.items()}


def misfits(candidate: Candidate, requirement: Requirement, machine: Machine) -> dict[str, Comparison]:
    """Returns each fact that keeps the wheel from fitting, with what the machine has and what the wheel needs."""
    cell = candidate.cell
    name = candidate.wheel_name
    cuda = cell.channel.cuda
    toolkit = known_platforms().toolkit(cuda)
    specifier = requirement.specifier
    cpu_level = candidate.usage.cpu_level
    unserved = [gpu for gpu in machine.capabilities if not (toolkit.runs_on(gpu) and candidate.gpu_code.runs_on(gpu))]
    served = " or ".join(candidate.gpu_code.cubins) or f"those of CUDA {cuda}"
    driver_fits = not machine.driver or toolkit.runs_with(machine.driver)
    facts = {
        "version": Comparison(specifier.contains(name.version, prereleases=True), specifier, cell.version),
        **cell.channel.runtime.compared_with(machine, cuda),
        "Python": Comparison(tags_serve(name.tags, machine.python, cell.arch), machine.python, cell.python),
        "CPU": Comparison(machine.arch == cell.arch, machine.arch, cell.arch),
        "GPU": Comparison(not unserved, ", ".join(unserved), served),
        "driver": Comparison(driver_fits, machine.driver, f"{toolkit.driver} or later"),
        "CPU level": Comparison(
            cpu_runs(machine.cpu_level, cpu_level), machine.cpu_level, describe_cpu_level(str(cpu_level))
        ),
        "yank": Comparison(candidate.yanked is None, candidate.yanked, ""),
    }
    return {fact: comparison for fact, comparison in facts.items() if not comparison.fits}


def _why_not(candidates: Sequence[Candidate], requirement: Requirement, machine: Machine) -> str:
    """Says why none of the wheels fits, and which comes nearest."""

    def distance(candidate: Candidate) -> tuple[int, int]:
        gaps = misfits(candidate, requirement, machine)
        releases_apart = 0
        if torch := gaps.get("torch"):
            releases_apart = abs(as_version(str(torch.found)).minor - as_version(torch.needed).minor)
        return sum(_HARDNESS[fact] for fact in gaps), releases_apart

    newest_first = sorted(candidates, key=newness, reverse=True)
    available = [candidate for candidate in newest_first if candidate.yanked is None]
    for candidate in newest_first:
        if misfits(candidate, requirement, machine).keys() == {"yank"} or not available:
            return (
                f"{candidate.filename} is yanked ({candidate.yanked}), and no other wheel fits, so nothing was changed"
            )
    nearest = min(available, key=distance)
    cell = nearest.cell
    gaps = misfits(nearest, requirement, machine)
    if "torch build" in gaps and machine.foreign_torch:
        return (
            f"{machine.foreign_torch}, and the index has no wheel of {cell.package} for it, so nothing was "
            f"changed. `wheelyard install {cell.package} --build` builds one"
        )
    in_the_way = " and ".join(f"{fact} {gap.found}" for fact, gap in gaps.items())
    needed = " and ".join(f"{fact} {gap.needed}" for fact, gap in gaps.items())
    message = (
        f"no wheel of {cell.package} fits {in_the_way}, so nothing was changed. The nearest needs {needed}: "
        f"{cell.package} {cell.version} for {cell.channel.title}, Python {cell.python}, {cell.arch}"
    )
    if gaps.keys() <= {"torch", "CUDA"} and cell.channel.runtime.has_torch:
        flags = f"--dry-run --torch {cell.channel.torch} --cuda {cell.channel.cuda}"
        message += f". {flags} gives the commands for a new environment"
    return message


def newness(candidate: Candidate) -> tuple[Any, ...]:
    return as_version(candidate.cell.version), candidate.build_number, channel_order(candidate.cell.channel)


def channel_order(channel: Channel) -> tuple[Any, ...]:
    return torch_order(channel.torch), as_version(channel.cuda)


def _channel_rank(channel: Channel, machine: Machine) -> tuple[Any, ...]:
    on_pypi = known_platforms().build_for(channel, machine.arch).on_pypi
    return not channel.runtime.has_torch, torch_order(channel.torch), on_pypi, as_version(channel.cuda)
