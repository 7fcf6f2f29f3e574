"""Writes and reads a plan as JSON, which is for programs to read and holds all that a builder needs."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from wheelyard import __version__
from wheelyard.jobs.jobs import BuildJob, Job, Need, VendorJob
from wheelyard.jobs.plans import Plan, edges_among, with_only
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.records import describe_invalid
from wheelyard.jobs.sources import BuildSource, GitSource, WheelsSource
from wheelyard.jobs.targets import CondaSpec, Target
from wheelyard.jobs.wanted import Wanted
from wheelyard.model.axes import AXIS_PARSERS
from wheelyard.model.channels import Channel
from wheelyard.model.errors import InputError
from wheelyard.model.text import digest_of
from wheelyard.model.urls import MASK, Mirrors, masked, without_credentials
from wheelyard.plan.package_jobs import PlanOptions
from wheelyard.store.layout import folder_of_versions

PLAN_SCHEMA = 2
_PLAIN_NAME = re.compile(r"\w[\w.+!-]*")


class _Shared:
    """Collects the values that many jobs share, so that each job can name them instead of repeating them."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._names: dict[int, tuple[str, object]] = {}  # the value is held so that its id stays its own

    def name_of(self, value: object, stem: str, to_data: Callable[[Any], Any] = asdict) -> str:
        if id(value) not in self._names:
            data = to_data(value)
            name = f"{stem}-{digest_of(data)[:8]}"
            self.values[name] = data
            self._names[id(value)] = name, value
        name, _ = self._names[id(value)]
        return name


def plan_to_json(plan: Plan) -> str:
    """Returns the plan as JSON. Its URLs lose whatever may be a secret, because a plan is passed around."""
    recipes, targets, environments = _Shared(), _Shared(), _Shared()
    edges = edges_among(plan.jobs)

    def target_to_data(target: Target) -> dict[str, Any]:
        specs = target.environments.items()
        return vars(target) | {
            "channel": target.channel.axes,
            "environments": {purpose: environments.name_of(spec, spec.name, vars) for purpose, spec in specs},
        }

    def job_to_data(job: Job) -> dict[str, Any]:
        data = {"id": job.id} | {field.name: getattr(job, field.name) for field in fields(job)}
        del data["channel"]
        data |= job.channel.axes
        data["source"] = _without_secrets(job.source)
        data |= {"recipe": recipes.name_of(job.recipe, job.recipe.distribution), "needs": edges[job.id]}
        if isinstance(job, VendorJob):
            return data
        target = targets.name_of(job.target, f"{job.channel.name}-{job.arch}", target_to_data)
        data["prebuilt"] = [
            wheel if wheel.public_url(plan.mirrors) == wheel.url else replace(wheel, url=MASK) for wheel in job.prebuilt
        ]
        return data | {"target": target, "needed_wheels": list(map(_without_secret_links, job.needs))}

    document = {
        "schema": PLAN_SCHEMA,
        "wheelyard": __version__,
        "cells": [
            planned.cell.to_data() | {"state": planned.state, "reason": planned.reason, "prebuilt": planned.prebuilt}
            for planned in plan.cells
        ],
        "skipped": [skip.cell.to_data() | {"reason": skip.reason} for skip in plan.skipped],
        "jobs": list(map(job_to_data, plan.jobs)),
        "recipes": recipes.values,
        "targets": targets.values,
        "conda_environments": environments.values,
        "cpu_hours": plan.cpu_hours,
        "cpu_hours_saved": plan.hours_saved,
        "gigabytes": plan.gigabytes,
        "wanted": TypeAdapter(Wanted | None).dump_python(plan.find_wanted(), mode="json"),
        "notes": plan.notes,
        "unreachable": plan.unreachable,
        "mirrors": {name: masked(url) if url else url for name, url in vars(plan.mirrors).items()},
        "matrix": str(plan.matrix),
        "with_needs": plan.with_needs,
    }
    return json.dumps(document, default=vars)


def _without_secrets(source: BuildSource | WheelsSource) -> BuildSource | WheelsSource:
    if isinstance(source, WheelsSource) and source.copy:  # the pages show a linked vendor's URLs to everyone
        files = tuple(replace(file, url=masked(file.url)) for file in source.files)
        return replace(source, url=masked(source.url), files=files)
    return replace(source, url=without_credentials(source.url)) if isinstance(source, GitSource) else source


def _without_secret_links(need: Need) -> dict[str, object]:
    links = [
        {"filename": link.filename, "sha256": link.sha256, "url": None if link.is_secret else link.url}
        for link in need.wheels
    ]
    return vars(need) | {"channel": need.channel.axes, "wheels": links}


def read_plan(path: Path) -> Plan:
    """Reads what a builder or publisher needs of a saved plan: its jobs, without its cells."""
    try:
        document = json.loads(path.read_bytes())
        if (document["schema"], document.get("wheelyard")) != (PLAN_SCHEMA, __version__):
            raise InputError(f"{path}: was written by another version of wheelyard; plan again with this one")
        mirrors = TypeAdapter(Mirrors).validate_python(document["mirrors"])
        wanted: Wanted | None = TypeAdapter(Wanted | None).validate_python(document["wanted"])
        return Plan(
            cells=(),
            skipped=(),
            jobs=tuple(_jobs_in(document)),
            notes=(),
            mirrors=mirrors,
            unreachable=tuple(map(str, document["unreachable"])),
            matrix=Path(document["matrix"]),
            with_needs=bool(document["with_needs"]),
            find_wanted=lambda: wanted,
        )
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise InputError(f"{path}: is not a plan: {describe_invalid(error)}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path}: is not a plan; write one with `wheelyard plan --json`") from None


def jobs_named(plan: Plan, ids: Sequence[str], path: Path) -> list[Job]:
    """Returns the plan's jobs with these ids, or all its jobs if there are no ids."""
    if unknown := set(ids) - {job.id for job in plan.jobs}:
        raise InputError(*(f"{path}: has no job {job_id}; the ids are under `jobs`" for job_id in sorted(unknown)))
    return [job for job in plan.jobs if not ids or job.id in ids]


def narrowed(jobs: Sequence[Job], plan: Plan, options: PlanOptions) -> list[Job]:
    """Cuts a saved plan's jobs down to the selected cells and, with `with_needs`, the cells that those need."""
    if options.gpus or options.retry_failed or options.rebuild or options.max_jobs:
        raise InputError("a saved plan is fixed; give --gpus, --retry-failed, --rebuild and --max-jobs to `plan`")
    selection = options.selection
    selected = {cell for job in jobs for cell in job.cells if selection.admits(cell.axes)}
    if selection.choices and not selected:
        raise InputError("the selectors match no cell of the saved plan")
    if unmatched := selection.unmatched_in([cell.axes for cell in selected]):
        raise InputError(*(f"{selector} matches no cell of the saved plan" for selector in unmatched))
    chosen = with_only(plan.jobs, selected, with_needs=options.with_needs or plan.with_needs)
    builder = options.builder
    return [replace(job, builder=builder) if builder and isinstance(job, BuildJob) else job for job in chosen]


def matrix_folder_of(plan: Plan, plan_file: Path) -> Path:
    """Returns the folder that a saved plan's relative sources start from, which is that of its matrix.

    The matrix is looked for in the working directory, then beside the plan, then where it was when the plan was made.
    """
    here = Path(plan.matrix.name) if plan.matrix.is_absolute() else plan.matrix
    candidates = [here, plan_file.with_name(plan.matrix.name), plan.matrix]
    return next(filter(Path.is_file, candidates), plan_file).resolve().parent


def _jobs_in(document: dict[str, Any]) -> Iterator[Job]:
    recipes = TypeAdapter(dict[str, Recipe]).validate_python(document["recipes"])
    specs = TypeAdapter(dict[str, CondaSpec]).validate_python(document["conda_environments"])
    target_entries = {}
    for name, entry in document["targets"].items():
        environments = {purpose: specs[spec_name] for purpose, spec_name in entry["environments"].items()}
        target_entries[name] = entry | {"environments": environments}
    targets = TypeAdapter(dict[str, Target]).validate_python(target_entries)
    for spec in specs.values():
        _require_plain_names([spec.name, *(part for package in spec.packages for part in package.split("/"))])
    vendor_jobs, build_jobs = TypeAdapter(VendorJob), TypeAdapter(BuildJob)
    for entry in document["jobs"]:
        recipe = recipes[entry["recipe"]]
        data = entry | {"channel": _channel_of(entry), "recipe": recipe, "needs": ()}
        if entry["source"]["kind"] == "wheels":
            yield vendor_jobs.validate_python(data)
            continue
        job = build_jobs.validate_python(data | {"target": targets[entry["target"]], "needs": entry["needed_wheels"]})
        filenames = [wheel.filename for need in job.needs for wheel in need.wheels]
        filenames += [wheel.filename for wheel in job.prebuilt]
        _require_plain_names([recipe.distribution, job.object_set, *filenames])
        for folder in job.borrows_from:
            parent, _, name = folder.removesuffix("/").rpartition("/")
            if f"{parent}/" not in {folder_of_versions(job, sees_torch) for sees_torch in (False, True)}:
                raise ValueError(folder)
            _require_plain_names([name])
        yield job


def _require_plain_names(names: Sequence[str]) -> None:
    """Refuses names that are not safe as parts of a path."""
    if not all(map(_PLAIN_NAME.fullmatch, names)):
        raise ValueError(names)


def _channel_of(entry: dict[str, Any]) -> Channel:
    """Returns a job's channel. Its axes become file names and keys, so any that is not normalised is refused."""
    for axis, parse in AXIS_PARSERS.items():
        values = entry["pythons"] if axis == "python" else [entry[axis]]
        is_blank = axis == "environment" and values == [""]
        if not is_blank and (not values or any(parse(value) != value for value in values)):
            raise ValueError(entry)
    if not re.fullmatch("[0-9a-f]*", entry["torch_id"]):
        raise ValueError(entry)
    return Channel.from_axes(entry)
