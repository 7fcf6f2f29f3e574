"""Targets. A target is everything that a build depends on, apart from the package itself.

`plan` resolves it from the platform table and the lock. The builders only carry it out.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from wheelyard.jobs.records import StoredChannel

CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# In a container, the launcher cannot run under the Python that runs wheelyard.
LAUNCHER_PYTHON = "3.12"


@dataclass(frozen=True)
class CondaSpec:
    """A conda-forge environment: the specs that are asked for, and the exact packages that they resolve to."""

    name: str
    specs: tuple[str, ...]
    subdir: str
    packages: Mapping[str, str] = field(default_factory=dict)  # SUBDIR/FILENAME to sha256; empty until it is solved


def name_version_build(package: str) -> tuple[str, str, str]:
    """Splits a conda package's SUBDIR/FILENAME into its name, version and build string."""
    stem = package.partition("/")[2].removesuffix(".conda").removesuffix(".tar.bz2")
    name, version, build = stem.rsplit("-", 2)
    return name, version, build


@dataclass(frozen=True)
class TorchSource:
    """Where torch comes from. environments/torches.py installs each kind."""

    kind: str
    location: str | None = None  # an index's URL, or an environment's Python
    # Oldest first. A wheel is built against the first that its Python has, and imported against the last, which makes
    # it safe for all between. Empty for a torch that we know nothing of: then any release counts.
    releases: tuple[str, ...] = ()

    @property
    def downloads(self) -> int:
        """Returns how many torches one cell may have to download: one to build against, and one to import against."""
        if self.kind not in {"pypi", "pytorch-index"}:
            return 0
        return 1 if len(self.releases) == 1 else 2


@dataclass(frozen=True)
class PinnedWheel:
    project: str
    version: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Target:
    channel: StoredChannel
    arch: str
    torch: TorchSource
    cxx_standard: int
    cxx11_abi: bool
    toolkit: str  # the version of CUDA that compiles
    toolchain_id: str  # changes with the lock, but not with the solve of an environment that the lock lacks
    assembler: PinnedWheel | None = None  # the wheel whose ptxas takes the place of the toolkit's own
    # The NVIDIA wheels with the headers that torch's headers include, for a torch that does not bring them.
    build_requires: tuple[str, ...] = ()
    environments: Mapping[str, CondaSpec]  # by purpose

    @property
    def toolchain(self) -> CondaSpec:
        return self.environments["toolchain"]

    @property
    def libstdcxx(self) -> CondaSpec:
        """Returns the environment with the oldest libstdc++ that manylinux allows, which wheels link against."""
        return self.environments["libstdcxx"]

    @property
    def driver_stubs(self) -> CondaSpec:
        return self.environments["driver-stubs"]

    def python(self, version: str) -> CondaSpec:
        return self.environments[f"python{version}"]
