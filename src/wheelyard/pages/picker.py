"""What the home page's picker knows of one project. It is fetched only when that project is picked."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from wheelyard.model.axes import as_version, python_order
from wheelyard.model.records import Record
from wheelyard.model.wheel_names import tags_of, tags_serve
from wheelyard.pages.snippets import snippets
from wheelyard.platforms.table import known_platforms
from wheelyard.store.listings import listings_of


def picker_json(project: str, records: Sequence[Record], digest: str) -> bytes:
    """A row is version, torch, CUDA, arch, whether PyPI has that torch, and its places in the three shared lists."""
    table = known_platforms()
    newest_builds = sorted(
        (one.wheel for one in listings_of(records) if one.yanked is None), key=lambda one: one.inputs.build_number
    )
    by_cell = {}
    for wheel in newest_builds:
        cell, tags = wheel.cell, tags_of(wheel.filename)
        others = table.build(cell.torch, cell.cuda, cell.arch).pythons if "-abi3-" in tags or "-none-" in tags else ()
        for python in {cell.python, *(one for one in others if tags_serve(tags, one, cell.arch))}:
            by_cell[cell.version, cell.torch, cell.cuda, cell.arch, python] = wheel

    usages: dict[str, tuple[int, Any]] = {}
    codes: dict[Any, int] = {}
    groups: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    for (*axes, python), wheel in by_cell.items():
        usage = usages.setdefault(repr(wheel.usage), (len(usages), wheel.usage))[0]
        groups[*axes, usage, codes.setdefault((wheel.gpu_code, wheel.cell.cuda), len(codes))].append(python)

    pythons: dict[tuple[str, ...], int] = {}
    rows = []
    for key in sorted(groups, key=lambda key: [*map(as_version, key[:3]), key[3]], reverse=True):
        version, torch, cuda, arch, usage, code = key
        served = pythons.setdefault(tuple(sorted(groups[key], key=python_order)), len(pythons))
        rows.append([version, torch, cuda, arch, int(table.build(torch, cuda, arch).on_pypi), served, code, usage])
    document = {
        "records": digest,
        "rows": rows,
        "pythons": list(pythons),
        "gpus": [
            [one for one in table.gpu_names if code.runs_on(one) and table.toolkit(cuda).runs_on(one)]
            for code, cuda in codes
        ],
        "snippets": [snippets(project, usage) for _, usage in usages.values()],
    }
    return json.dumps(document, separators=(",", ":")).encode()
