"""Finds the wheel that would have spared the user the failure in a log."""

from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.client.catalog import Candidate, Catalog
from wheelyard.client.choosing import Request, misfits, newness
from wheelyard.client.machine import Machine
from wheelyard.diagnose.explaining import Explanation


@dataclass(frozen=True)
class Suggestion:
    package: str | None  # None: the log names none that the index has
    candidate: Candidate | None = None


def suggest(log: Explanation, catalog: Catalog) -> Suggestion:
    names = map(canonicalize_name, log.packages)
    package = next((known for name in names for known in catalog.projects if f"{name}-".startswith(f"{known}-")), None)
    if not package:
        return Suggestion(None)
    request = Request(Requirement(package), catalog.candidates(catalog.projects[package]))

    def machine(candidate: Candidate) -> Machine:
        return Machine(log.python or candidate.cell.python, log.arch or "x86_64", log.torch, log.cuda, (), None)

    fitting = [candidate for candidate in request.candidates if not misfits(candidate, request, machine(candidate))]
    return Suggestion(package, max(fitting, key=newness, default=None))
