"""Jobs. A job is a group of cells that one runner builds, with everything that the runner needs to know."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from wheelyard import __version__
from wheelyard.jobs.prebuilt import PrebuiltWheel
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.records import Cost, FailureRecord, Inputs, StoredChannel, WheelRecord
from wheelyard.jobs.sources import BuildSource, CodeFiles, WheelsSource
from wheelyard.jobs.targets import Target
from wheelyard.model.axes import as_version
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.model.text import digest_of
from wheelyard.model.wheel_names import WheelIdentity, WheelName

Builder = Literal["native", "cibuildwheel"]
# The cost of a GPU target that is only assembled from another's PTX, as a fraction of a whole compile.
_ASSEMBLY_WEIGHT = 0.2
CHECKED_BY_THE_BUILD = "checked by the build"  # ends a claim in a record, in place of "on DIGEST"
_LEAST_TIMEOUT_HOURS = 12
_HOURS_WORTH_A_PROBE = 1
_INPUT_NAMES = {"source": "source", "recipe": "recipe", "gpus": "GPU list"}
# No check reads these.
_ONLY_FOR_USERS = {"torch_packages", "system_packages", "needs_cuda_toolkit", "needs_libpython", "cpu_level"}


@dataclass(frozen=True)
class Container:
    """The container settings of the cibuildwheel builder."""

    engine: str | None = None
    image: str | None = None
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class WheelLink:
    filename: str
    sha256: str | None
    url: str | None  # None: it is in a store that has no public address
    is_secret: bool = False  # its URL may hold a token, and so is left out of a saved plan

    @property
    def wheel_name(self) -> WheelName:
        return WheelName.parse(self.filename)


@dataclass(frozen=True, kw_only=True)
class Need:
    """Another package of the matrix, whose wheel a job builds against or requires."""

    package: str
    version: str
    project: str
    build_number: int
    pythons: tuple[str, ...]  # the job's Pythons that need it
    is_missing: bool  # the store lacked it when the plan was made
    wheels: tuple[WheelLink, ...] = ()  # the wheels that existed when the plan was made
    channel: StoredChannel  # the job's own channel, or the same CUDA with no torch

    def cell_for(self, cell: Cell) -> Cell:
        """Returns the cell whose wheel `cell` needs."""
        return replace(cell, package=self.package, version=self.version, channel=self.channel)

    def unmet(self, why: str) -> str:
        return unmet_need(self.package, self.version, why)


def claim_names(torch_free_kernels: bool, shared_ptx: Iterable[Sequence[str]]) -> list[str]:
    names = [f"shared_ptx {' '.join(group)}" for group in shared_ptx]
    return [*names, "torch_free_kernels"] if torch_free_kernels else names


def unmet_need(package: str, version: str, why: str) -> str:
    return f"it needs {package} {version}, which {why}"


@dataclass(frozen=True, kw_only=True)
class _Job:
    """A group of cells that differ only in their Python."""

    package: str
    version: str
    channel: StoredChannel
    arch: str
    pythons: tuple[str, ...]
    gpus: tuple[str, ...]
    build_number: int
    recipe: Recipe
    needs: tuple[Need, ...] = ()
    origin: str = ""  # the file and line that asked for this version
    is_selected: bool = True  # False: it is here only because a selected job needs it

    @property
    def id(self) -> str:
        return self.cell_for(self.pythons[0]).job_id

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(map(self.cell_for, self.pythons))

    @property
    def inputs(self) -> Inputs:
        raise NotImplementedError

    def differences_from(self, wheel: WheelRecord) -> list[str]:
        built, wanted = wheel.inputs, self.inputs
        return [words for name, words in _INPUT_NAMES.items() if getattr(built, name) != getattr(wanted, name)]

    def cell_for(self, python: str) -> Cell:
        return Cell(self.package, self.version, self.channel, python, self.arch)

    def needs_of(self, cell: Cell) -> list[Need]:
        return [need for need in self.needs if cell.python in need.pythons]


@dataclass(frozen=True, kw_only=True)
class BuildJob(_Job):
    """A job that compiles its cells. Their kernels are compiled once, by this job or by the one that it follows."""

    source: BuildSource
    target: Target
    require_gpu_test: bool = False
    builder: Builder = "native"
    container: Container = Container()
    runner: tuple[str, ...] = ()  # GitHub's labels
    gpu_runner: tuple[str, ...] = ()
    follows: str | None = None  # the id of the job that compiles the kernels that they share, or builds the wheel
    borrows_from: tuple[str, ...] = ()  # the store's folders of other versions' objects, some of which may fit
    reuses_wheel: bool = False  # it is expected only to import a stable-ABI wheel that was built for an older torch
    prebuilt: tuple[PrebuiltWheel, ...] = ()  # to try in this order, before compiling
    code_files: CodeFiles | None = None  # None if they were not counted
    cpu_hours: float = 0  # an estimate
    shared_hours: float = 0  # the part of the estimate for files that every torch shares
    unshared_hours: float = 0  # the part for files that each torch compiles again
    wheel_size: int = 0  # an estimate, in bytes
    shards: int = 1

    @cached_property
    def shared_ptx(self) -> list[list[str]]:
        """Returns the groups of the job's GPU targets that its recipe says can be assembled from one PTX.

        A claim is carried forward to later versions.
        """
        groups = dict.fromkeys(
            tuple(gpu for gpu in claim.targets if gpu in self.gpus)
            for claim in self.recipe.shared_ptx
            if claim.targets[0] in self.gpus
            and self.target.toolkit in claim.toolkits
            and any(as_version(self.version) >= as_version(version) for version in claim.versions)
        )
        return [list(group) for group in groups if len(group) > 1]

    def names_own_version(self, group: Sequence[str]) -> bool:
        """Returns whether the recipe claims a shared PTX for these targets with this very version."""
        return any(
            {*group} <= {*claim.targets}
            and group[0] == claim.targets[0]
            and self.target.toolkit in claim.toolkits
            and as_version(self.version) in map(as_version, claim.versions)
            for claim in self.recipe.shared_ptx
        )

    def prebuilt_for(self, cell: Cell) -> list[PrebuiltWheel]:
        return [wheel for wheel in self.prebuilt if wheel.python == cell.python]

    @property
    def is_all_prebuilt(self) -> bool:
        return bool(self.prebuilt) and all(map(self.prebuilt_for, self.cells))

    def differences_from(self, wheel: WheelRecord) -> list[str]:
        """Returns the names of the inputs in which a published wheel differs from what this job would build."""
        if differences := super().differences_from(wheel):
            return differences
        claims = claim_names(self.recipe.torch_free_kernels, self.shared_ptx)
        vouched_for = claim_names(self.recipe.torch_free_kernels, filter(self.names_own_version, self.shared_ptx))
        allowed = {f"{claim} {CHECKED_BY_THE_BUILD}" for claim in claims}
        allowed |= {f"{claim} on {digest}" for claim in vouched_for for digest in self.recipe.checked_on}
        return [] if allowed.issuperset(wheel.claims) else ["claim about its kernels"]

    @cached_property
    def target_weight(self) -> float:
        return self.weight_with(self.shared_ptx)

    def weight_with(self, shared_ptx: Iterable[Sequence[str]]) -> float:
        """Returns the cost of the job's GPU targets, as a multiple of one target's cost."""
        if self.recipe.kernels is False:
            return 1
        assembled_only = len({gpu for group in shared_ptx for gpu in group[1:]})
        return len(self.gpus) - assembled_only + assembled_only * _ASSEMBLY_WEIGHT

    @property
    def probes_first(self) -> bool:
        return self.cpu_hours >= _HOURS_WORTH_A_PROBE and self.recipe.probe and self.recipe.kernels is not False

    @property
    def timeout(self) -> float:
        """Returns the time limit in seconds. The default is enough for one slow core."""
        estimate = (self.recipe.cpu_hours or 0) * self.target_weight
        return self.recipe.timeout or max(_LEAST_TIMEOUT_HOURS, 3 * estimate) * 3600

    @cached_property
    def object_set(self) -> str:
        """Returns a name that is equal for those jobs of one source that may share object files.

        Whether an object is reused is still decided by its own cache key.
        """
        recipe, target = self.recipe, self.target
        parts = [target.toolchain_id, self.inputs.gpus, self.shared_ptx, recipe.nvcc_flags, recipe.debug]
        if not recipe.torch_free_kernels:
            parts.append(target.cxx11_abi)
        return f"cuda{target.toolkit}-{self.arch}-{digest_of(parts)[:8]}"

    @cached_property
    def inputs(self) -> Inputs:
        gpus = () if self.recipe.kernels is False else self.gpus
        return Inputs(self.source.identity, self.recipe.digest, gpus, self.build_number)

    @cached_property
    def attempt(self) -> str:
        """Returns a digest of everything whose change could fix a failure.

        It covers more than `inputs`: a new way to import, for example, makes no published wheel stale.
        """
        recipe = self.recipe
        usage = {name: value for name, value in vars(recipe.usage).items() if name not in _ONLY_FOR_USERS}
        parts = [self.inputs, usage, recipe.kernels, recipe.smoke, recipe.network, recipe.probe, __version__]
        parts += recipe.probe_exclude
        if self.builder != "native":
            parts += [self.builder, self.container]
        if recipe.stable_abi is False:
            parts.append("no reuse")
        return digest_of(parts)

    @property
    def identity(self) -> WheelIdentity:
        recipe = self.recipe
        return WheelIdentity.of(recipe.distribution, self.version, self.channel, self.build_number, recipe.label)

    def stable_identity(self, built_for: Channel) -> WheelIdentity:
        recipe = self.recipe
        return WheelIdentity.of(
            recipe.distribution, self.version, built_for, self.build_number, recipe.label, stable_abi=True
        )

    def identity_of(self, name: WheelName) -> WheelIdentity:
        """Returns the identity that a wheel with this name must have to fill one of the job's cells."""
        if name.is_stable_abi and name.built_for and name.built_for.stable_abi_serves(self.channel):
            return self.stable_identity(name.built_for)
        return self.identity

    @property
    def allows_stable_abi(self) -> bool:
        return self.channel.stable_abi_serves(self.channel) and self.recipe.stable_abi is not False

    def can_reuse(self, wheel: WheelRecord, cell: Cell) -> bool:
        """Returns whether the wheel is a stable-ABI build of this job's inputs for an older torch or CUDA."""
        identity = self.identity_of(wheel.wheel_name)
        is_original = not wheel.is_reused and wheel.channel != self.channel
        return (
            self.allows_stable_abi
            and identity.is_stable_abi
            and identity.names(wheel.filename)
            and is_original
            and self.would_build(wheel)
            and wheel.wheel_name.serves(cell)
        )

    def would_build(self, wheel: WheelRecord) -> bool:
        return wheel.inputs == self.inputs and not self.differences_from(wheel)

    def failure(self, cell: Cell, phase: str, error: str, cost: Cost, cause: str | None = None) -> FailureRecord:
        return FailureRecord(
            project=self.recipe.distribution,
            cell=cell,
            inputs=self.inputs,
            attempt=self.attempt,
            phase=phase,
            error=error,
            cause=cause,
            cost=cost,
        )


@dataclass(frozen=True, kw_only=True)
class VendorJob(_Job):
    """A job that builds nothing: the publisher lists a vendor's own wheels."""

    source: WheelsSource

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.source.identity, self.recipe.digest, (), self.build_number)


Job = BuildJob | VendorJob


def build_jobs_in(jobs: Iterable[Job]) -> list[BuildJob]:
    return [job for job in jobs if isinstance(job, BuildJob)]
