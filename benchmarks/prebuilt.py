"""What our checks add to installing a wheel that someone else built."""

import shutil
import statistics
from pathlib import Path

from support.commands import REPOSITORY
from support.servers import serving_plainly

from benchmarks.builds import CONTEXT, held_to_one_target, pip_wheel, unpacked_sdist, users_environment
from benchmarks.measuring import WHEELYARD, measure

KEPT = REPOSITORY / ".nox/prebuilt"  # the wheel takes minutes to build
NAME = "causal_conv1d-1.7.0+cu13torch2.11cxx11abiTRUE-cp312-cp312-linux_x86_64.whl"
_RUNS = 3


def authors_wheel(scratch: Path) -> Path:
    """Builds causal-conv1d with plain pip, and renames it as its authors do."""
    if not (KEPT / NAME).exists():
        setup = unpacked_sdist("causal-conv1d", "1.7.0", scratch) / "setup.py"
        setup.write_text(held_to_one_target(setup.read_text()))
        pip_wheel(setup.parent, {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}, keep_in=scratch)
        KEPT.mkdir(parents=True, exist_ok=True)
        shutil.move(next(scratch.glob("*.whl")), KEPT / NAME)
    return KEPT / NAME


def causal_conv1d(scratch: Path) -> dict[str, bool]:
    authors_wheel(scratch)
    (KEPT / "index.html").write_text(f'<a href="{NAME}">{NAME}</a>')
    walls: dict[str, list[float]] = {"pip": [], "wheelyard": []}
    with serving_plainly(KEPT) as url:
        for name in list(walls) * _RUNS:
            with CONTEXT.cache.scratch() as root:
                python = users_environment(root / "env", "3.12", []).python
                ours = ["install", "causal-conv1d==1.7.0", "--python", python, "--gpu=H100", f"--prebuilt={url}/"]
                command = [python, "-m", "pip", "install", f"{url}/{NAME}"] if name == "pip" else [*WHEELYARD, *ours]
                run = measure(*command)
            print(f"  {name}: {run}")
            walls[name].append(run.wall)
    extra = statistics.median(walls["wheelyard"]) - statistics.median(walls["pip"])
    return {f"at most 15 seconds more than pip: {extra:.1f}": extra <= 15}
