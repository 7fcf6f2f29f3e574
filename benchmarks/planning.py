"""How long `plan` takes, start-up included, and what it estimates for the shipped matrix."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from support.commands import REPOSITORY
from support.wheels import add_object

from benchmarks.measuring import WHEELYARD, measure
from wheelyard.jobs.jobs import BuildJob, build_jobs_in
from wheelyard.model.axes import as_version
from wheelyard.plan.costs import ProjectCosts
from wheelyard.plan.plan_file import read_plan
from wheelyard.store.inventory import Inventory
from wheelyard.store.layout import objects_folder

_RUNS = 5
# Most of these versions are made up, so no index is asked about them.
_OFFLINE = "mirrors: {pypi: 'http://127.0.0.1:1'}"
_BUILT_PACKAGES = ("transformer-engine", "flash-attn", "causal-conv1d", "mamba-ssm")


def ten_thousand_cells(scratch: Path) -> dict[str, bool]:
    versions = ", ".join(f"2.{minor}.0" for minor in range(8, 17))
    axes = 'torch: ">=2.4,<=2.16"\npython: ">=3.10"\narch: [x86_64, aarch64]\n'
    (scratch / "large.yaml").write_text(
        f"{axes}{_OFFLINE}\npackages:\n" + "".join(f"  {p}: {{versions: [{versions}]}}\n" for p in _BUILT_PACKAGES)
    )
    (scratch / "one.yaml").write_text(
        f"{{torch: 2.11, cuda: 13.0, python: 3.12, {_OFFLINE}, packages: {{flash-attn: {{versions: 2.8.3}}}}}}"
    )

    def median(matrix: str, *options: str):
        runs = [measure(*WHEELYARD, "plan", "--matrix", scratch / matrix, *options, poll=0.02) for _ in range(_RUNS)]
        return sorted(runs, key=lambda run: run.wall)[_RUNS // 2]

    baseline, as_json, as_table = median("one.yaml"), median("large.yaml", "--json"), median("large.yaml")
    plan = json.loads(as_json.stdout)
    print(f"  one cell: {baseline}")
    print(f"  {len(plan['cells']):,} cells and {len(plan['skipped']):,} skips, as JSON: {as_json}")
    print(f"  the same, as a table: {as_table}")
    return {"10,000 cells in under a second": len(plan["cells"]) >= 10_000 and max(as_json.wall, as_table.wall) < 1}


def many_excludes(scratch: Path) -> dict[str, bool]:
    """50 packages of 10 versions, and 2,000 excludes that each name a package, version, torch and Python."""
    names, versions = [f"package{number}" for number in range(50)], [f"1.{minor}" for minor in range(10)]
    matrix = f'{_OFFLINE}\ntorch: ">=2.4,<=2.11"\npython: [3.10, 3.11, 3.12, 3.13]\npackages:\n'
    matrix += "".join(f"  {name}: {{versions: [{', '.join(versions)}], needs: []}}\n" for name in names)
    cells = product(names, versions, ["2.8", "2.9"], ["3.10", "3.11"])
    excludes = "".join("  - {{package: {}, version: {}, torch: {}, python: {}}}\n".format(*cell) for cell in cells)
    cpu = []
    for title, text in {"none": matrix, "2,000": f"{matrix}exclude:\n{excludes}"}.items():
        (scratch / "matrix.yaml").write_text(text)
        run = measure(*WHEELYARD, "plan", "--matrix", scratch / "matrix.yaml", poll=0.02)
        print(f"  {title}: {run}; {run.stdout.splitlines()[-1]}")
        cpu.append(run.cpu)
    return {f"at most twice the CPU time: {cpu[1] / cpu[0]:.2f}": cpu[1] <= 2 * cpu[0]}


def whole_matrix(scratch: Path) -> dict[str, bool]:
    """The estimates for the shipped matrix, and for its newest torch once the store has the others' kernels."""
    packages = [f"--package={name}" for name in _BUILT_PACKAGES]  # TensorRT-LLM is listed, and costs nothing
    command = [*WHEELYARD, "plan", "--json", "--matrix", REPOSITORY / "matrix.yaml", "--store", scratch, *packages]
    (scratch / "plan.json").write_text(measure(*command).stdout)
    print(f"  planning it again, as a table: {measure(*(word for word in command if word != '--json'))}")
    jobs = build_jobs_in(read_plan(scratch / "plan.json").jobs)
    hours = Counter[str]()
    for job in jobs:
        hours[job.package] += job.cpu_hours
    cells = sum(len(job.pythons) for job in jobs)
    print(f"  {cells:,} cells: {', '.join(f'{name} {total:.0f}' for name, total in hours.most_common())} CPU-hours")

    newest = max((job.channel.torch for job in jobs), key=as_version)
    compiled = {objects_folder(job, sees_torch=False) for job in jobs if job.channel.torch != newest}
    for job in jobs:
        if job.shared_hours and objects_folder(job, sees_torch=False) in compiled:
            add_object(scratch, job, cpu_seconds=job.recipe.cpu_hours * job.target_weight * 3600)
    added = json.loads(measure(*command, f"--torch={newest}").stdout)
    baseline = _hours_with_only_flash_attn_shared(jobs)
    share = hours.total() / baseline
    return {
        f"the matrix takes at most 60% of {baseline:.0f} CPU-hours: {hours.total():.0f}, {share:.0%}": share <= 0.6,
        f"the {len(added['cells'])} cells of torch {newest} add at most 2: {added['cpu_hours']}": added["cpu_hours"]
        <= 2,
    }


def _hours_with_only_flash_attn_shared(jobs: Sequence[BuildJob]) -> float:
    """By the same constants, with no objects shared between versions, and the other kernels compiled for each torch."""
    costs: dict[tuple[str, str], ProjectCosts] = {}
    hours = 0.0
    for job in jobs:
        shares = job.package == "flash-attn"
        recipe = job.recipe if shares else replace(job.recipe, torch_free_kernels=False, shared_ptx=())
        new = ProjectCosts(job.package, Inventory(()), None, shares, kernels_of=lambda job, version: None)
        of_version = costs.setdefault((job.package, job.version), new)
        hours += of_version.estimated(replace(job, recipe=recipe), math.inf, times_unfinished=0).cpu_hours
    return hours
