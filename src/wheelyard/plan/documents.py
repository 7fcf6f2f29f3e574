"""The plan as JSON: for programs to read, and all that a builder needs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from wheelyard.model import SCHEMA
from wheelyard.model.axes import AXIS_PARSERS
from wheelyard.model.digests import digest_of
from wheelyard.model.documents import describe_invalid
from wheelyard.model.errors import InputError
from wheelyard.model.plans import Job, Plan
from wheelyard.model.sources import Mirrors, without_credentials


def plan_to_json(plan: Plan) -> str:
    """Jobs share their recipes by name. URLs lose their credentials: a plan is passed around."""
    recipes = {id(job.recipe): job.recipe for job in plan.jobs}
    plain = {key: asdict(recipe) for key, recipe in recipes.items()}
    names = {key: f"{recipe['distribution']}-{digest_of(recipe)[:8]}" for key, recipe in plain.items()}
    document = {
        "schema": SCHEMA,
        "cells": [vars(one.cell) | {"state": one.state, "reason": one.reason} for one in plan.cells],
        "skipped": [vars(skip.cell) | {"reason": skip.reason} for skip in plan.skipped],
        "jobs": [_job_to_data(job, names[id(job.recipe)]) for job in plan.jobs],
        "recipes": {names[key]: recipe for key, recipe in plain.items()},
        "cpu_hours": round(sum(job.cpu_hours for job in plan.jobs), 2),
        "notes": plan.notes,
        "unreachable": plan.unreachable,
        "mirrors": {name: url and without_credentials(url) for name, url in vars(plan.mirrors).items()},
    }
    return json.dumps(document, default=vars)


def read_plan(path: Path, job_ids: tuple[str, ...] = ()) -> Plan:
    """What a builder or publisher needs of a saved plan: the jobs with these ids, or all of them, and no cells."""
    try:
        document = json.loads(path.read_bytes())
        if document["schema"] != SCHEMA:
            raise InputError(f"{path}: was written by a newer wheelyard; upgrade this one")
        entries = {entry["id"]: entry for entry in document["jobs"]}
        if unknown := [name for name in job_ids if name not in entries]:
            raise InputError(*(f"{path}: has no job {name}; the ids are under `jobs`" for name in unknown))
        chosen = [
            entries[name] | {"recipe": document["recipes"][entries[name]["recipe"]]} for name in job_ids or entries
        ]
        jobs = TypeAdapter(list[Job]).validate_python(chosen)
        for job in jobs:
            _require_plain(job)
        mirrors = TypeAdapter(Mirrors).validate_python(document["mirrors"])
        return Plan((), (), tuple(jobs), (), mirrors, tuple(map(str, document["unreachable"])))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise InputError(f"{path}: is not a plan: {describe_invalid(error)}") from None
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path}: is not a plan; write one with `wheelyard plan --json`") from None


def _job_to_data(job: Job, recipe_name: str) -> dict[str, Any]:
    fields = {name: getattr(job, name) for name in Job.__dataclass_fields__}
    source = {name: without_credentials(value) if name == "url" else value for name, value in vars(job.source).items()}
    return {"id": job.id} | fields | {"source": source, "recipe": recipe_name}


def _require_plain(job: Job) -> None:
    """These values become file names and keys."""
    if not job.pythons:
        raise ValueError(job)
    for cell in job.cells:
        if any(AXIS_PARSERS[axis](value) != value for axis, value in vars(cell).items()):
            raise ValueError(cell)
