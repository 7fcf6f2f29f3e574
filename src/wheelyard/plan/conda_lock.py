"""What we ask of conda-forge, and the exact packages that conda-lock.json holds for each request.

Without the lock, last month's objects would stop matching whenever conda-forge rebuilt a package, and no wheel could be
repeated. The lock names no URL, so it holds for any mirror. `nox -s pins` moves it.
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
    """By what each is for, and locked where the lock has it."""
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
    """For a toolkit whose own ptxas is known to miscompile, if a fixed one can serve it."""
    fixed = read_table()["assembler"]
    if toolkit.version not in fixed["toolkits"].split():
        return None
    return PinnedWheel(fixed["project"], fixed["version"], fixed["sha256"][arch])


def preferred_packages(spec: CondaSpec) -> Mapping[str, str]:
    """For a toolchain with a recipe's additions: the locked toolchain, which a solver should keep if it can."""
    locked = _read_lock().get((spec.subdir, spec.name))
    return locked.packages if locked else {}


def lockable_environments(table: Table) -> list[CondaSpec]:
    """All that the table's builds need, unsolved."""
    builds = [build for build in table.builds.values() if not table.toolkit(build.cuda).unavailable]
    found = {
        (spec.subdir, spec.name): replace(spec, packages={})
        for build in builds
        for spec in target_environments(table.toolkit(build.cuda), build.arch, build.pythons).values()
    }
    return [found[key] for key in sorted(found)]


def write_lock(solved: Iterable[CondaSpec]) -> None:
    """An environment that is not among `solved` keeps its entry."""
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
    specs = [
        CondaSpec(
            one["name"],
            tuple(one["specs"]),
            one["subdir"],
            {name: document["sha256"][name] for name in one["packages"]},
        )
        for one in document["environments"]
    ]
    return {(spec.subdir, spec.name): spec for spec in specs}
