"""What the check at import costs."""

import statistics
from pathlib import Path

from support.builds import python_prefix
from support.commands import run
from support.wheels import cell_with, write_wheel

from benchmarks.builds import CONTEXT
from wheelyard.environments.venvs import Venv
from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WheelIdentity
from wheelyard.sources.indexes import pypi_url
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.self_checks import self_check_members

_TIMED = (
    "import time; a = time.perf_counter(); import torch; b = time.perf_counter(); import demo; "
    "print(b - a, time.perf_counter() - b)"
)


def self_check(scratch: Path) -> dict[str, bool]:
    """The dearest kind of check, for one build of torch and a CPU level, beside the import of torch itself."""
    cell = cell_with(environment="lab", torch_id="0123456789")
    identity = WheelIdentity.of("demo", "1.0", cell.channel, 1, label=True)
    with CONTEXT.cache.scratch() as folder:
        venv = Venv.create(folder / "env", python_prefix("3.12", CONTEXT) / "bin/python", CONTEXT)
        venv.install("installing torch", ["torch==2.11.0"], [pypi_url(CONTEXT.mirrors)], CONTEXT)
        (venv.site_packages / "demo").mkdir()
        with open_wheel(write_wheel(scratch, "demo-1.0-py3-none-any.whl", {"demo/__init__.py": ""})) as wheel:
            usage = Usage("demo", cpu_level="x86-64-v2")
            members = self_check_members(wheel, [], cell, identity, usage, venv.site_packages / "torch")
        for name, content in members.items():
            (venv.site_packages / name).write_bytes(content)
        runs = [run(venv.python, "-c", _TIMED).ok().stdout.split() for _ in range(6)][1:]  # the first writes bytecode
    torch, check = (statistics.median(map(float, times)) for times in zip(*runs, strict=True))
    print(f"  import torch: {torch * 1000:.0f} ms; then a package with the check: {check * 1000:.1f} ms")
    return {f"under 1% of torch's import: {check / torch:.2%}": check < torch / 100}
