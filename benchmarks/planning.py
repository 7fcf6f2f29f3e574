"""How long `plan` takes, start-up included."""

import json
from pathlib import Path

from benchmarks.measuring import WHEELYARD, measure

_RUNS = 5


def ten_thousand_cells(scratch: Path) -> dict[str, bool]:
    versions = ", ".join(f"2.{minor}.0" for minor in range(8, 17))
    packages = ("transformer-engine", "flash-attn", "causal-conv1d", "mamba-ssm")
    axes = 'torch: ">=2.4,<=2.16"\npython: ">=3.10"\narch: [x86_64, aarch64]\n'
    (scratch / "large.yaml").write_text(
        axes + "packages:\n" + "".join(f"  {p}: {{versions: [{versions}]}}\n" for p in packages)
    )
    (scratch / "one.yaml").write_text(
        "{torch: 2.11, cuda: 13.0, python: 3.12, packages: {flash-attn: {versions: 2.8.3}}}"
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
