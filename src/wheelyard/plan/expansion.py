"""Expands a package's axes into channels, archs and Pythons. For what our table lacks, the indexes are asked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from wheelyard.config.matrix import Matrix, MatrixDraft, Package
from wheelyard.model.axes import LATEST, NO_TORCH, Selection, as_version, fits, is_exact, python_order
from wheelyard.model.channels import Channel, NoTorch, TorchRelease
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.platforms import Table, Toolkit, TorchBuild, known_platforms
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context


@dataclass(frozen=True)
class Platform:
    """Describes where a job runs, whatever its package and version."""

    channel: Channel
    arch: str
    pythons: dict[str, str | None]  # each with the reason why it cannot be built, or None

    @property
    def axes(self) -> dict[str, str]:
        return self.channel.axes | {"arch": self.arch}


def confirmed_matrix(path: Path) -> Matrix:
    """Reads a matrix, and checks that any torch, CUDA or Python that is newer than our table exists on an index."""
    draft = MatrixDraft(path)
    if not draft.names_newer_values:
        return draft.checked()
    table, unreachable = _discovered(Context(Cache.from_environment(), draft.mirrors))
    caveat = " (an index could not be reached, so it may be newer than we know)" if unreachable else ""
    return draft.checked(table, caveat)


def table_with(channel: Channel, arch: str, context: Context) -> Table:
    """Returns our table, extended from the indexes if it lacks this build."""
    table = known_platforms()
    if table.lacks(channel, arch):
        table, _ = _discovered(context)
    return table


def table_for(packages: Sequence[Package], context: Context) -> tuple[Table, tuple[str, ...]]:
    """Returns our table, extended from the indexes if an axis reaches past it, and a message for each that failed."""
    table = known_platforms()
    newest = as_version(table.torches[-1])
    later_torches = [f"{newest.major}.{newest.minor + 1}", f"{newest.major + 1}.0"]

    def reaches_past(package: Package) -> bool:
        axes = [
            (package.torch, [*table.torches, NO_TORCH]),
            (package.cuda or (), table.cudas),
            (package.python, table.pythons),
        ]
        for choices, known in axes:
            for choice in choices:
                if not any(fits(value, choice) for value in known):
                    return True
        return any(fits(torch, choice) for choice in package.torch for torch in later_torches)

    return _discovered(context) if any(map(reaches_past, packages)) else (table, ())


def _discovered(context: Context) -> tuple[Table, tuple[str, ...]]:
    from wheelyard.plan.discovery import discover  # slow to import

    found = discover(context)
    return found.table, found.unreachable


def platforms_of(package: Package, selection: Selection, table: Table) -> Iterator[Platform]:
    """Yields the selected platforms. An exact value gives one even if it cannot exist; a range, only those that do."""
    if not package.links_torch:
        yield from _platforms_without_torch(package, selection, table)
        return
    for torch in _torches(package.torch, table):
        for arch in package.arch:
            existing = table.cudas_of(torch, arch)
            for cuda in sorted(_expand(package.cuda or existing, existing), key=as_version):
                channel = Channel(cuda, TorchRelease(torch))
                if not selection.admits(channel.axes | {"arch": arch}):
                    continue
                build = table.builds.get((torch, cuda, arch))
                if build:
                    reason = table.toolkit(cuda).unavailable
                else:
                    reason = f"torch {torch} has no CUDA {cuda} build for {arch}, only {', '.join(existing) or 'none'}"
                pythons = sorted(_expand(package.python, build.pythons if build else table.pythons), key=python_order)
                yield Platform(channel, arch, {python: reason or _reason_against(python, build) for python in pythons})


def _platforms_without_torch(package: Package, selection: Selection, table: Table) -> Iterator[Platform]:
    pythons = sorted(_expand(package.python, table.pythons), key=python_order)
    torches = _torches(package.matrix_torch, table) or table.torches
    if not pythons:
        return
    for arch in package.arch:
        usual = [cuda for torch in torches for cuda in table.cudas_of(torch, arch)]
        for cuda in sorted(_expand(package.cuda or usual, table.cudas), key=as_version):
            channel = Channel(cuda, NoTorch())
            if selection.admits(channel.axes | {"arch": arch}):
                yield Platform(channel, arch, dict.fromkeys(pythons, table.toolkit(cuda).unavailable))


def _torches(choices: Sequence[str], table: Table) -> list[str]:
    choices = [table.torches[-1] if choice == LATEST else choice for choice in choices]
    return sorted(_expand(choices, table.torches), key=as_version)


@cache
def buildable_gpus(gpus: tuple[str, ...], toolkit: Toolkit, supported: str | None) -> tuple[tuple[str, ...], list[str]]:
    """Returns the GPU targets that can be built, and the reason for dropping each of the others."""
    kept, dropped = [], []
    for gpu in gpus:
        target = parse_gpu(gpu)
        if not toolkit.builds(target):
            dropped.append(f"CUDA {toolkit.version} cannot build GPU target {gpu}")
        elif supported and not fits(target.capability, supported):
            dropped.append(f"GPU target {gpu} is outside the package's {supported}")
        else:
            kept.append(gpu)
    return tuple(kept), dropped


def _expand(choices: Sequence[str], existing: Sequence[str]) -> set[str]:
    """Returns the exact choices and the existing values that fit a range. No range picks a free-threaded Python."""
    ranged = {value for choice in choices for value in existing if fits(value, choice) and not value.endswith("t")}
    return ranged | set(filter(is_exact, choices))


def _reason_against(python: str, build: TorchBuild | None) -> str | None:
    if build is None or python in build.pythons:
        return None
    return f"torch {build.torch} has no build for Python {python}, only {', '.join(build.pythons)}"
