"""Lists the conda environments that builds need, and pins their exact packages in conda-lock.json.

Without the lock, last month's objects would stop matching whenever conda-forge rebuilt a package, and no wheel could be
reproduced. The lock names no URL, so it holds for any mirror. `nox -s pins` updates it.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from wheelyard.jobs.targets import CONDA_SUBDIRS, LAUNCHER_PYTHON, CondaSpec, PinnedWheel
from wheelyard.model.axes import python_tag
from wheelyard.model.libraries import MANYLINUX_GLIBC, MANYLINUX_LIBSTDCXX
from wheelyard.model.platforms import Table, Toolkit
from wheelyard.model.platforms_file import read_table

LOCK_FILE = Path(__file__).with_name("conda-lock.json")


def target_environments(
    toolkit: Toolkit, arch: str, pythons: Iterable[str], conda_requires: Sequence[str] = ()
) -> dict[str, CondaSpec]:
    """Returns a target's conda environments by purpose, with their packages pinned where the lock has them."""
    subdir = CONDA_SUBDIRS[arch]
    compilers = [f"cuda-version {toolkit.version}.*", "cuda-nvcc", "cuda-cudart-dev", "cuda-driver-dev"]
    compilers += [f"gxx_{subdir} {toolkit.gcc}.*", f"sysroot_{subdir} {MANYLINUX_GLIBC}.*"]
    tools = ["make", "ninja"]
    environments = {
        "toolchain": CondaSpec(f"cuda{toolkit.version}", (*compilers, *tools, *conda_requires), subdir),
        "libstdcxx": CondaSpec("libstdcxx", (f"libstdcxx-ng {MANYLINUX_LIBSTDCXX}.*",), subdir),
        "driver-stubs": CondaSpec("driver-stubs", ("cuda-driver-dev", "cuda-nvml-dev"), subdir),
    }
    for python in dict.fromkeys([*pythons, LAUNCHER_PYTHON]):
        minor = python.removesuffix("t")
        specs = (f"python {minor}.*", f"python_abi {minor}.* *_{python_tag(python)}")
        environments[f"python{python}"] = CondaSpec(f"python{python}", specs, subdir)
    return {purpose: _locked(spec) for purpose, spec in environments.items()}


@cache
def assembler_for(toolkit: Toolkit, arch: str) -> PinnedWheel | None:
    """Returns the wheel of a fixed ptxas, if the toolkit's own is known to miscompile and that one can replace it."""
    fixed = read_table()["assembler"]
    if toolkit.version not in fixed["toolkits"].split():
        return None
    return PinnedWheel(fixed["project"], fixed["version"], fixed["sha256"][arch])


def preferred_packages(spec: CondaSpec) -> Mapping[str, str]:
    """Returns the locked packages that a solver should keep, if it can, when a recipe adds to a toolchain."""
    locked = _read_lock().get((spec.subdir, spec.name))
    return locked.packages if locked else {}


def lockable_environments(table: Table) -> list[CondaSpec]:
    """Returns every environment that the table's builds need, unsolved."""
    builds = [build for build in table.builds.values() if not table.toolkit(build.cuda).unavailable]
    found = {
        (spec.subdir, spec.name): replace(spec, packages={})
        for build in builds
        for spec in target_environments(table.toolkit(build.cuda), build.arch, build.pythons).values()
    }
    return [found[key] for key in sorted(found)]


def write_lock(solved: Iterable[CondaSpec]) -> None:
    """Writes the solved environments to the lock. Any other environment keeps its entry."""
    locked = _read_lock() | {(spec.subdir, spec.name): spec for spec in solved}
    specs = [locked[key] for key in sorted(locked)]
    document = {
        "environments": [vars(spec) | {"packages": sorted(spec.packages)} for spec in specs],
        "sha256": dict(sorted(pair for spec in specs for pair in spec.packages.items())),
    }
    LOCK_FILE.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def _locked(spec: CondaSpec) -> CondaSpec:
    locked = _read_lock().get((spec.subdir, spec.name))
    return locked if locked and locked.specs == spec.specs else spec


@cache
def _read_lock() -> dict[tuple[str, str], CondaSpec]:
    document = json.loads(LOCK_FILE.read_bytes())
    locked = {}
    for entry in document["environments"]:
        packages = {name: document["sha256"][name] for name in entry["packages"]}
        spec = CondaSpec(entry["name"], tuple(entry["specs"]), entry["subdir"], packages)
        locked[spec.subdir, spec.name] = spec
    return locked
