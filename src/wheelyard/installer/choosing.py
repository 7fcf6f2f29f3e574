"""Picks a store's wheels that fit a machine, or says which fact is in the way and what comes nearest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement

from wheelyard.installer.catalog import Catalog
from wheelyard.installer.machine import Machine
from wheelyard.installer.supplier import Candidate, Request
from wheelyard.model.axes import as_version, torch_order
from wheelyard.model.channels import Channel
from wheelyard.model.cpus import cpu_runs, describe_cpu_level
from wheelyard.model.errors import NoFitError
from wheelyard.model.platforms import known_platforms
from wheelyard.model.wheel_names import tags_serve

# The easiest for a user to change comes first.
_HARDNESS = {
    "version": 1,
    "CUDA": 2,
    "torch build": 5,
    "torch": 3,
    "Python": 4,
    "driver": 6,
    "GPU": 12,
    "CPU level": 18,
    "CPU": 24,
}


class StoreSupplier:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def offer(self, requests: Sequence[Request], machine: Machine, supplied: Set[str]) -> dict[str, Candidate | str]:
        fitting, refusals = {}, {}
        for request in requests:
            try:
                fitting[request.project] = self._fitting(request, machine)
            except NoFitError as error:
                refusals[request.project] = str(error)
        return {**refusals, **_choose_together(fitting, machine)}

    def costs(self, chosen: Sequence[Candidate]) -> list[str]:
        return []

    def obtain(self, chosen: Sequence[Candidate]) -> list[Candidate]:
        return list(chosen)  # the installer downloads them

    def _fitting(self, request: Request, machine: Machine) -> list[Candidate]:
        """Raises NoFitError if there is none."""
        project, candidates = request.project, self._built_as_asked(request)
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
            for wheel in self._catalog.candidates(project)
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
        if not (candidates := self._catalog.candidates(project)):
            raise NoFitError(f"the index has no wheel of {project} left")
        if not request.source_identity:
            return candidates
        if not (same := [wheel for wheel in candidates if wheel.source_identity == request.source_identity]):
            raise NoFitError(f"the index has {project}, but not built from these very files, so nothing was changed")
        return same


def _choose_together(fitting: Mapping[str, Sequence[Candidate]], machine: Machine) -> dict[str, Candidate]:
    """Where the torch or CUDA is still open, all come from the newest channel that serves every project."""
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


def misfits(candidate: Candidate, requirement: Requirement, machine: Machine) -> dict[str, tuple[str, str]]:
    """For each fact that is in the way, what the environment has and what the wheel is for."""
    cell, tags = candidate.cell, candidate.wheel_name.tags
    toolkit = known_platforms().toolkit(cell.channel.cuda)
    unserved = [one for one in machine.capabilities if not (toolkit.runs_on(one) and candidate.gpu_code.runs_on(one))]
    facts: dict[str, tuple[bool, object, str]] = {
        "version": (
            requirement.specifier.contains(candidate.wheel_name.version, True),
            requirement.specifier,
            cell.version,
        ),
        **cell.channel.runtime.compared_with(machine, cell.channel.cuda),
        "Python": (tags_serve(tags, machine.python, cell.arch), machine.python, cell.python),
        "CPU": (machine.arch == cell.arch, machine.arch, cell.arch),
        "GPU": (
            not unserved,
            ", ".join(unserved),
            ", ".join(candidate.gpu_code.cubins) or f"those of CUDA {cell.channel.cuda}",
        ),
        "driver": (
            not machine.driver or toolkit.runs_with(machine.driver),
            machine.driver,
            f"{toolkit.driver} or later",
        ),
    }
    level = candidate.usage.cpu_level
    facts["CPU level"] = (cpu_runs(machine.cpu_level, level), machine.cpu_level, describe_cpu_level(str(level)))
    facts["yank"] = (candidate.yanked is None, candidate.yanked, "")
    return {name: (str(has), wants) for name, (fits, has, wants) in facts.items() if not fits}


def _why_not(candidates: Sequence[Candidate], requirement: Requirement, machine: Machine) -> str:
    def distance(candidate: Candidate) -> tuple[int, int]:
        gaps = misfits(candidate, requirement, machine)
        minors = [as_version(torch).minor for torch in gaps.get("torch", ("0", "0"))]
        return sum(_HARDNESS[name] for name in gaps), abs(minors[0] - minors[1])

    newest_first = sorted(candidates, key=newness, reverse=True)
    live = [candidate for candidate in newest_first if candidate.yanked is None]
    for candidate in newest_first:
        if misfits(candidate, requirement, machine).keys() == {"yank"} or not live:
            return (
                f"{candidate.filename} is yanked ({candidate.yanked}), and no other wheel fits, so nothing was changed"
            )
    candidate = min(live, key=distance)
    cell, gaps = candidate.cell, misfits(candidate, requirement, machine)
    if "torch build" in gaps and machine.foreign_torch:
        return (
            f"{machine.foreign_torch}, and the index has no wheel of {cell.package} for it, so nothing was "
            f"changed. `wheelyard install {cell.package} --build` builds one"
        )
    in_the_way = " and ".join(f"{name} {has}" for name, (has, _) in gaps.items())
    wanted = " and ".join(f"{name} {wants}" for name, (_, wants) in gaps.items())
    how = (
        f". --dry-run --torch {cell.channel.torch} --cuda {cell.channel.cuda} gives the commands for a new environment"
    )
    return (
        f"no wheel of {cell.package} fits {in_the_way}, so nothing was changed. The nearest needs {wanted}: "
        f"{cell.package} {cell.version} for {cell.channel.title}, Python {cell.python}, {cell.arch}"
    ) + (how if gaps.keys() <= {"torch", "CUDA"} and cell.channel.runtime.pins else "")


def newness(candidate: Candidate) -> tuple[Any, ...]:
    cell = candidate.cell
    return (
        as_version(cell.version),
        candidate.build_number,
        torch_order(cell.channel.torch),
        as_version(cell.channel.cuda),
    )


def _channel_rank(channel: Channel, machine: Machine) -> tuple[Any, ...]:
    on_pypi = known_platforms().build_for(channel, machine.arch).on_pypi
    return not channel.runtime.pins, torch_order(channel.torch), on_pypi, as_version(channel.cuda)
