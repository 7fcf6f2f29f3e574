"""What the home page's picker reads: one document for every project, and one for each."""

import json
from collections import defaultdict
from typing import Any

from wheelyard.jobs.targets import CONDA_SUBDIRS
from wheelyard.model.axes import python_order
from wheelyard.model.channels import NoTorch
from wheelyard.model.platforms import known_platforms
from wheelyard.site.coverage import CellStatus, Coverage, Row
from wheelyard.site.picker_texts import SITE_NOTES, site_blanks, site_texts


def picker_data(coverage: Coverage) -> dict[str, Any]:
    """Returns a project's coverage in the compact form that wheels.js reads.

    A row is [version, torch, CUDA, arch, an index into `pythons`, an index into `outcomes`]. Rows share those two
    lists, as most have the same Pythons and the same outcome.
    """
    rows = []
    outcomes: list[dict[str, Any]] = []
    outcome_indexes: dict[tuple[object, ...], int] = {}
    python_indexes: dict[tuple[str, ...], int] = {}
    for row, statuses in coverage.items():
        pythons_by_outcome = defaultdict(list)
        for python in sorted(statuses, key=python_order):
            key = _outcome_key(row, statuses[python])
            if key not in outcome_indexes:
                outcome_indexes[key] = len(outcomes)
                outcomes.append(_outcome(row, statuses[python]))
            pythons_by_outcome[outcome_indexes[key]].append(python)
        for outcome_index, pythons in pythons_by_outcome.items():
            python_index = python_indexes.setdefault(tuple(pythons), len(python_indexes))
            rows.append([row.version, row.channel.torch, row.channel.cuda, row.arch, python_index, outcome_index])
    return {"rows": rows, "pythons": list(python_indexes), "outcomes": outcomes}


def _outcome_key(row: Row, status: CellStatus) -> tuple[object, ...]:
    """Returns a value that is equal for the cells of a project that the picker shows alike."""
    if wheel := status.wheel:
        build = wheel.wheel_name.label.replace(row.channel.label, "@")
        needs = tuple((name.project, name.public_version) for name in wheel.built_with.values())
        return wheel.gpu_code, repr(wheel.usage), build, wheel.has_bare_version, needs
    return status.state, status.reason, status.anchor


def _outcome(row: Row, status: CellStatus) -> dict[str, Any]:
    if wheel := status.wheel:
        return {
            "state": "built",
            "gpus": [gpu for gpu in known_platforms().gpu_names if wheel.gpu_code.runs_on(gpu)],
            "needs": [[name.project, name.public_version] for name in wheel.built_with.values()],
            "blanks": site_blanks(wheel),
        }
    details = f"{row.channel.name}.html#{status.anchor}" if status.anchor else None
    return {"state": status.state, "reason": status.reason, "details": details}


def picker_settings() -> bytes:
    """Returns what the picker needs for every project: the commands with their blanks, and which torches exist."""
    table = known_platforms()
    builds = [
        [build.torch, build.cuda, build.arch, build.on_pypi, " ".join(build.pythons)] for build in table.builds.values()
    ]
    document = {
        "texts": {
            "onPypi": site_texts(on_pypi=True),
            "offPypi": site_texts(on_pypi=False),
            "noTorch": site_texts(on_pypi=True, runtime=NoTorch()),
        },
        "notes": SITE_NOTES,
        "builds": builds,
        "condaSubdirs": CONDA_SUBDIRS,
        "gpuNames": table.gpu_names,
        "unsupportedGpus": {
            cuda: [gpu for gpu in table.gpu_names if not toolkit.runs_on(gpu)]
            for cuda, toolkit in table.toolkits.items()
        },
        "unavailableCudas": {
            cuda: toolkit.unavailable for cuda, toolkit in table.toolkits.items() if toolkit.unavailable
        },
    }
    return json.dumps(document, separators=(",", ":")).encode()
