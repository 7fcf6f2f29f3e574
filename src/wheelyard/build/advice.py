"""What a recipe must supply, going by how its build failed."""

import re

from wheelyard.build.setup_scripts import CUDA_SWITCHES, SetupScript
from wheelyard.model.errors import CellError, MachineError

_FROM_GIT = "build from its repository with `source: {git: URL, ref: TAG}`"
_OWN_DOWNLOAD = "This build downloads something itself; where it cannot, take that step out with `patches:`"
_MOST_SWITCHES = 8

# For each phase, by its first word: a phrase of the error, and its mend. The first that is found counts.
_ANY_PHASE = {
    r"no usable wheels|building from source is disabled": (
        "A requirement has no wheel. If it needs no compiler, name it under `pure_sdists:`; "
        "else add it to the matrix, and build it first"
    ),
}
_MENDS = {
    "compiling": {
        r"No module named": "Add the package that has it under `build_requires:`",
        r"no known rule to make it|\.(cu|cpp|cc|txt|md|rst)'?: No such file|No such file or directory: '[^']*\.\w+'": (
            f"The source lacks that file; {_FROM_GIT}"
        ),
        r"\.\w*h\w*: No such file": (
            f"Add the conda-forge package that has it under `conda_requires:`. If it is the package's own, {_FROM_GIT}"
        ),
        r"cannot find -l|Could NOT find|Could not find a package|not found($|,| or)|No such file or directory: '": (
            "Add the conda-forge package that has it under `conda_requires:`"
        ),
        r"no GPU was detected": "The source fixes its GPU target as `native`; take that out with `patches:`",
        r":\d+: (fatal )?error|\(\d+\): error": (
            "The source does not compile with this torch and CUDA; mend it with `patches:`, or exclude this cell"
        ),
    },
    "importing": {
        r"No module named": "Add the package that has it under `requires:`, or choose the modules with `imports:`",
        r"no NVIDIA driver|No CUDA GPUs|CUDA driver": "Name modules that load with no GPU under `imports:`",
    },
}
_NOTHING_BUILT = re.compile(r"ran no compiler|came out CPU-only|holds no compiled code")


def advice_for(failure: CellError | MachineError, phase: str, script: SetupScript) -> str | None:
    error = str(failure)
    if isinstance(failure, MachineError):
        return _OWN_DOWNLOAD if phase == "compiling" and re.search(r"[Dd]ownload|clone|urlopen", error) else None
    mends = _ANY_PHASE | _MENDS.get(phase.split()[0], {})
    if mend := next((mend for phrase, mend in mends.items() if re.search(phrase, error)), None):
        return mend
    if phase != "compiling" and not _NOTHING_BUILT.search(error):
        return None
    switches = [name for name in script.switches if name not in {*script.forcing_variables, *CUDA_SWITCHES}]
    habits = [f"reads {', '.join(switches[:_MOST_SWITCHES])}, which `env:` can set"] * bool(switches)
    habits += ["asks torch for a GPU, which `assume_gpu: true` answers"] * script.asks_for_gpu
    return f"Its setup.py {'; it '.join(habits)}" if habits else None
