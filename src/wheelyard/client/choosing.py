"""Picks the wheel that fits a machine, or says which fact is in the way and what comes nearest."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard.client.catalog import Candidate, Catalog
from wheelyard.client.machine import Machine, NoFitError
from wheelyard.model.axes import as_version, torch_order
from wheelyard.model.cells import Channel, cuda_serves, tags_of, tags_serve
from wheelyard.model.cpus import cpu_runs, describe_cpu_level
from wheelyard.model.errors import InputError
from wheelyard.model.locations import without_credentials
from wheelyard.model.text import nearest
from wheelyard.platforms.table import known_platforms
from wheelyard.upstream.requirement_files import Line, pinned_version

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


@dataclass(frozen=True)
class Request:
    requirement: Requirement
    candidates: Sequence[Candidate]


def parse_request(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        fix = (
            "to build a folder, add --build" if Path(text).is_dir() else "write it like flash-attn or flash-attn==2.8.3"
        )
        raise InputError(f"{text!r} is not a package; {fix}") from None


def constrained(requirement: Requirement, names: Container[str], constraints: Iterable[Line]) -> Requirement:
    """With the versions that the constraints allow a package of any of these names."""
    narrowed = Requirement(str(requirement))
    for line in constraints:
        if line.requirement and line.name in names:
            pin, is_own_build = pinned_version(narrowed), line.location or "+" in str(line.requirement.specifier)
            if is_own_build or (pin and not line.requirement.specifier.contains(pin, True)):
                raise NoFitError(
                    f"{line.origin} allows only {without_credentials(str(line))}, so {requirement} was not installed. "
                    "To replace it, take that line out; NGC's images name such a file in PIP_CONSTRAINT"
                )
            narrowed.specifier &= line.requirement.specifier
    return narrowed


def request_for(requirement: Requirement, catalog: Catalog, constraints: Iterable[Line] = ()) -> Request:
    name = canonicalize_name(requirement.name)
    if name not in catalog.projects:
        raise InputError(f"the index has no {name}{nearest(name, catalog.projects)}")
    if not (candidates := catalog.candidates(catalog.projects[name])):
        raise NoFitError(f"the index has no wheel of {name} left")
    yanked = {(one.cell.channel, one.version) for one in candidates if one.yanked is not None and one.build_tag}
    extras = frozenset(requirement.extras)
    names = [other for other, project in catalog.projects.items() if project == catalog.projects[name]]
    return Request(
        constrained(requirement, names, constraints),
        [replace(one, extras=extras, has_yanked_build=(one.cell.channel, one.version) in yanked) for one in candidates],
    )


def choose(requests: Sequence[Request], machine: Machine) -> list[Candidate]:
    """Where the torch is still open, all from the newest channel that serves every request."""
    if machine.unusable_torch:
        requests = [
            replace(one, candidates=[c for c in one.candidates if not c.cell.channel.has_torch]) for one in requests
        ]
        if not all(request.candidates for request in requests):
            raise NoFitError(machine.unusable_torch)
    fitting = [
        [candidate for candidate in request.candidates if not misfits(candidate, request, machine)]
        for request in requests
    ]
    for request, candidates in zip(requests, fitting):
        if not candidates:
            raise NoFitError(_why_not(request, machine))
    if machine.torch and machine.cuda:  # an environment's channel may fit beside a release's
        return [max(candidates, key=newness) for candidates in fitting]
    channels = {candidate.cell.channel for candidates in fitting for candidate in candidates}
    shared = [one for one in channels if all(any(_is_for(c, one) for c in candidates) for candidates in fitting)]
    if not shared:
        raise NoFitError(
            "no one torch has wheels of all those packages; install them one at a time to see which each has"
        )
    channel = max(shared, key=lambda one: _channel_rank(one, machine))
    return [max((one for one in candidates if _is_for(one, channel)), key=newness) for candidates in fitting]


def _is_for(candidate: Candidate, channel: Channel) -> bool:
    own = candidate.cell.channel
    return own == channel or (not own.has_torch and cuda_serves(own.cuda, channel.cuda))


def misfits(candidate: Candidate, request: Request, machine: Machine) -> dict[str, tuple[str, str]]:
    """For each fact that is in the way, what the environment has and what the wheel is for."""
    cell, tags = candidate.cell, tags_of(candidate.filename)
    toolkit = known_platforms().toolkit(cell.cuda)
    unserved = [one for one in machine.capabilities if not (toolkit.runs_on(one) and candidate.gpu_code.runs_on(one))]
    facts: dict[str, tuple[bool, object, str]] = {
        "version": (
            request.requirement.specifier.contains(candidate.version, True),
            request.requirement.specifier,
            cell.version,
        ),
        "torch": (machine.torch in {None, cell.torch}, machine.torch, cell.torch),
        "CUDA": (machine.cuda in {None, cell.cuda}, machine.cuda, cell.cuda),
        "Python": (tags_serve(tags, machine.python, cell.arch), machine.python, cell.python),
        "CPU": (machine.arch == cell.arch, machine.arch, cell.arch),
        "GPU": (
            not unserved,
            ", ".join(unserved),
            ", ".join(candidate.gpu_code.cubins) or f"those of CUDA {cell.cuda}",
        ),
        "driver": (
            not machine.driver or toolkit.runs_with(machine.driver),
            machine.driver,
            f"{toolkit.driver} or later",
        ),
    }
    level = candidate.usage.cpu_level
    facts["CPU level"] = (cpu_runs(machine.cpu_level, level), machine.cpu_level, describe_cpu_level(str(level)))
    if not cell.channel.has_torch:
        del facts["torch"]
        facts["CUDA"] = (cuda_serves(cell.cuda, machine.cuda or cell.cuda), machine.cuda, cell.cuda)
    elif cell.torch_id:
        torch_id = machine.find_torch_id()
        facts["torch build"] = (
            cell.torch_id == torch_id,
            torch_id or "unknown",
            f"{cell.torch_id} ({cell.environment})",
        )
    elif machine.foreign_torch:
        facts["torch build"] = (False, machine.find_torch_id() or "unknown", "one of PyTorch's own")
    facts["yank"] = (candidate.yanked is None, candidate.yanked, "")
    return {name: (str(has), wants) for name, (fits, has, wants) in facts.items() if not fits}


def _why_not(request: Request, machine: Machine) -> str:
    def distance(candidate: Candidate) -> tuple[Any, ...]:
        gap = (
            abs(as_version(candidate.cell.torch).minor - as_version(machine.torch).minor)
            if machine.torch and candidate.cell.channel.has_torch
            else 0
        )
        return sum(_HARDNESS[name] for name in misfits(candidate, request, machine)), gap

    newest_first = sorted(request.candidates, key=newness, reverse=True)
    live = [candidate for candidate in newest_first if candidate.yanked is None]
    for candidate in newest_first:
        if misfits(candidate, request, machine).keys() == {"yank"} or not live:
            return (
                f"{candidate.filename} is yanked ({candidate.yanked}), and no other wheel fits, so nothing was changed"
            )
    candidate = min(live, key=distance)
    cell, gaps = candidate.cell, misfits(candidate, request, machine)
    if "torch build" in gaps and machine.foreign_torch:
        return (
            f"{machine.foreign_torch}, and the index has no wheel of {cell.package} for it, so nothing was "
            f"changed. `wheelyard install {cell.package} --build` builds one"
        )
    in_the_way = " and ".join(f"{name} {has}" for name, (has, _) in gaps.items())
    wanted = " and ".join(f"{name} {wants}" for name, (_, wants) in gaps.items())
    how = f". --dry-run --torch {cell.torch} --cuda {cell.cuda} gives the commands for a new environment"
    return (
        f"no wheel of {cell.package} fits {in_the_way}, so nothing was changed. The nearest needs {wanted}: "
        f"{cell.package} {cell.version} for torch {cell.torch}, CUDA {cell.cuda}, Python {cell.python}, {cell.arch}"
    ) + (how if gaps.keys() <= {"torch", "CUDA"} and cell.channel.has_torch else "")


def newness(candidate: Candidate) -> tuple[Any, ...]:
    cell = candidate.cell
    return as_version(cell.version), candidate.build_number, torch_order(cell.torch), as_version(cell.cuda)


def _channel_rank(channel: Channel, machine: Machine) -> tuple[Any, ...]:
    on_pypi = known_platforms().build(channel.torch, channel.cuda, machine.arch).on_pypi
    return not channel.has_torch, torch_order(channel.torch), on_pypi, as_version(channel.cuda)
