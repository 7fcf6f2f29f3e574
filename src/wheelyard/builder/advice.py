"""Suggests the recipe key that fixes a failed build, going by the error and by what setup.py reads."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from wheelyard.builder.known_breaks import breaks_in
from wheelyard.jobs.sources import BUILD_FROM_GIT
from wheelyard.model.errors import NETWORK_CLOSED, CellError, MachineError
from wheelyard.sources.facts import SourceFacts


class Stage(Enum):
    """The kind of work that a build was doing, which decides the advice if it fails."""

    INSTALLING = auto()
    COMPILING = auto()
    REPAIRING = auto()
    IMPORTING = auto()
    OTHER = auto()


# With no GPU present, packages build their CUDA code only if told to.
CUDA_SWITCHES = ("FORCE_CUDA", "USE_CUDA", "WITH_CUDA", "BUILD_WITH_CUDA", "CUDA_EXT")

_SWITCH = re.compile(r"FORCE|CUDA|GPU|BUILD|WITH|ENABLE|EXT|OPS")
_OWN_DOWNLOAD = "This build downloads something itself; where it cannot, take that step out with `patches:`"
_MOST_SWITCHES = 8
# Parts of the CUDA toolkit that neither our toolchain nor torch's NVIDIA wheels have, by their headers.
_TOOLKIT_PARTS = {
    "nvml": "cuda-nvml-dev",
    "cuda_profiler_api|cudaProfiler": "cuda-profiler-api",
    r"npp\w*": "libnpp-dev",
    "nvjpeg": "libnvjpeg-dev",
}
# These tables map a pattern in the error to its fix. The first pattern that matches counts.
_ANY_STAGE = {
    r"no usable wheels|building from source is disabled": (
        "A requirement has no wheel. If it needs no compiler, name it under `pure_sdists:`; "
        "otherwise add it to the matrix, and name it under `needs:`"
    ),
}
_LACKING_IN_TORCH = {
    r"No module named '?torch\.|cannot import name \S+ from '?torch\b|module '?torch\b\S* has no attribute": (
        "That is a part of torch which this release lacks; use `patches:`, another version, or exclude this cell"
    ),
}
_FIXES = {
    Stage.INSTALLING: {
        r"unsatisfiable|No solution found": "`build_overrides:` replaces or drops a build requirement",
    },
    Stage.COMPILING: {
        **_LACKING_IN_TORCH,
        r"No module named": "Add the package that has it under `build_requires:`",
        r"no known rule to make it|\.(cu|cpp|cc|txt|md|rst)'?: No such file|No such file or directory: '[^']*\.\w+'": (
            f"The source lacks that file; {BUILD_FROM_GIT}"
        ),
        **{
            rf" ({header})\.h: No such file": f"It is part of the CUDA toolkit; set `conda_requires: [{package}]`"
            for header, package in _TOOLKIT_PARTS.items()
        },
        r"\.\w*h\w*: No such file": (
            "Add the conda-forge package that has it under `conda_requires:`. "
            f"If it is the package's own, {BUILD_FROM_GIT}"
        ),
        r"cannot find -l|Could NOT find|Could not find a package|not found($|,| or)|No such file or directory: '": (
            "Add the conda-forge package that has it under `conda_requires:`"
        ),
        r"target specific option mismatch|without AVX\w* enabled": (
            "Its host code uses vector instructions; choose them with `cpu_level: x86-64-v3`"
        ),
        r"no GPU was detected": "The source fixes its GPU target as `native`; take that out with `patches:`",
        r":\d+: (fatal )?error|\(\d+\): error": (
            "The source does not compile with this torch and CUDA; fix it with `patches:`, or exclude this cell"
        ),
    },
    Stage.IMPORTING: {
        **_LACKING_IN_TORCH,
        r"unsatisfiable|No solution found": "`overrides:` replaces or drops a run-time requirement",
        r"No module named": "Add the package that has it under `requires:`, or choose the modules with `imports:`",
        r"no NVIDIA driver|No CUDA GPUs|CUDA driver": "Name modules that load with no GPU under `imports:`",
        r"^importing the wheel failed: (?!.*symbol)": (
            "If that is no package that users import, name those that are under `imports:`"
        ),
    },
}
# How wheels/checks.py refuses a wheel that lacks its compiled code.
_NOTHING_BUILT = re.compile(r"came out CPU-only|holds no compiled code")


@dataclass(frozen=True)
class SetupScript:
    """What can be told of a package's setup.py without running it."""

    switches: tuple[str, ...] = ()  # the variables that it reads, and that may decide what is built
    asks_for_gpu: bool = False
    names_cxx20: bool = False

    @classmethod
    def of(cls, facts: SourceFacts) -> "SetupScript":
        return cls(tuple(filter(_SWITCH.search, facts.variables)), facts.asks_for_gpu, facts.names_cxx20)

    @property
    def forcing_variables(self) -> dict[str, str]:
        """Returns the variables that force a build. Many packages copy a setup.py that otherwise downloads a wheel."""
        return {name: "TRUE" for name in self.switches if name.endswith("_FORCE_BUILD")}


def advice_for(failure: CellError | MachineError, stage: Stage, script: SetupScript) -> str | None:
    error = str(failure)
    if isinstance(failure, MachineError):
        is_own_download = stage is Stage.COMPILING and re.search(r"[Dd]ownload|clone|urlopen", error)
        return _OWN_DOWNLOAD if is_own_download else None
    if failure.cause == NETWORK_CLOSED:
        return None
    if stage is Stage.COMPILING and (known := breaks_in(error)):
        return f"{known[0].advice}; edit the source, or use `patches:`"
    for pattern, fix in (_ANY_STAGE | _FIXES.get(stage, {})).items():
        if re.search(pattern, error):
            return fix
    if stage is not Stage.COMPILING and not _NOTHING_BUILT.search(error):
        return None
    switches = [name for name in script.switches if name not in {*script.forcing_variables, *CUDA_SWITCHES}]
    return f"Its setup.py reads {', '.join(switches[:_MOST_SWITCHES])}, which `env:` can set" if switches else None
