"""Recipes. A recipe holds the build settings that are particular to one upstream package."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.jobs.prebuilt import PrebuiltSource
from wheelyard.model.text import digest_of
from wheelyard.model.usage import Usage

GPUS, CORES, VERSION = "{gpus}", "{cores}", "{version}"  # placeholders in a recipe's values
DROP = "drop"  # an override that takes a requirement out
_NO_SAY_IN_THE_WHEEL = {
    "stable_abi",
    "timeout",
    "usage",
    "needs",
    "supported_gpus",
    "kernels",
    "memory",
    "cpu_hours",
    "wheel_size",
    "authors_wheels",
    "prebuilt_torch",
    "prebuilt_any_cuda_minor",
    "smoke",
    "shared_ptx",
    "checked_on",
    "network",
    "probe",
    "probe_exclude",
    "computed_requires",
}


@dataclass(frozen=True)
class Patch:
    name: str
    text: str


@dataclass(frozen=True)
class SharedPtx:
    """A claim that the first target's PTX gives each other target the same machine code as its own PTX would."""

    targets: tuple[str, ...]
    versions: tuple[str, ...]  # of the package
    toolkits: tuple[str, ...]


@dataclass(frozen=True)
class Recipe:
    """A recipe with its rules applied, for one version on one channel. See docs/reference/recipes.md."""

    distribution: str
    usage: Usage
    label: bool = True
    env: Mapping[str, str] = field(default_factory=dict)
    cxx_flags: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    config_settings: Mapping[str, str] = field(default_factory=dict)
    build_requires: tuple[str, ...] = ()
    conda_requires: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    build_overrides: Mapping[str, str] = field(default_factory=dict)  # by project: a requirement, or DROP
    overrides: Mapping[str, str] = field(default_factory=dict)
    needs: tuple[str, ...] | None = None  # None: they are read from the source
    patches: tuple[Patch, ...] = ()
    optional_patches: tuple[Patch, ...] = ()
    unity: int = 0
    debug: bool = False
    assume_gpu: bool = False
    torch_free_kernels: bool = False
    oldest_toolkit: bool = False
    shared_ptx: tuple[SharedPtx, ...] = ()
    checked_on: tuple[str, ...] = ()  # digests of the sources whose claims no build needs to check again
    network: bool = False
    probe: bool = True
    probe_exclude: tuple[str, ...] = ()
    computed_requires: tuple[str, ...] = ()  # they may hold VERSION
    stable_abi: bool | None = None  # None: it is found from the source and the wheel
    kernels: bool | None = None  # None: the wheel has GPU code if the source has CUDA files
    supported_gpus: str | None = None
    memory: int | None = None
    cpu_hours: float | None = None
    wheel_size: int | None = None
    authors_wheels: tuple[PrebuiltSource, ...] = ()
    prebuilt_torch: str | None = None
    prebuilt_any_cuda_minor: bool = False
    timeout: float | None = None
    smoke: str | None = None

    @cached_property
    def digest(self) -> str:
        """Returns a digest of the fields that affect the wheel.

        Fields at their defaults are left out, so that adding a field makes no published wheel stale.
        """
        defaults = Recipe("", Usage(""))
        names = {recipe_field.name for recipe_field in fields(self)} - _NO_SAY_IN_THE_WHEEL
        stated = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(defaults, name)}
        if self.usage.cpu_level:
            stated["cpu_level"] = self.usage.cpu_level
        return digest_of(stated)


def overridden(requirements: Iterable[str], overrides: Mapping[str, str]) -> list[str]:
    """Returns the requirements with the overrides applied. Raises InvalidRequirement for a malformed one.

    A replacement keeps the original's marker and extras, unless it has its own.
    """
    kept = []
    for text in requirements:
        original = Requirement(text)
        override = overrides.get(canonicalize_name(original.name))
        if override is None:
            kept.append(text)
        elif override != DROP:
            replacement = Requirement(override)
            replacement.marker = replacement.marker or original.marker
            if canonicalize_name(replacement.name) == canonicalize_name(original.name):
                replacement.extras = replacement.extras or original.extras
            kept.append(str(replacement))
    return kept
