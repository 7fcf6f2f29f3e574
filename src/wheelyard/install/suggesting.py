"""Finds the wheel that would have spared the user the failure in a log."""

from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.diagnose.explaining import Explanation
from wheelyard.installer.catalog import Catalog
from wheelyard.installer.choosing import misfits, newness
from wheelyard.installer.machine import Machine
from wheelyard.installer.supplier import Candidate


@dataclass(frozen=True)
class Suggestion:
    package: str | None  # None: the log names none that the index has
    candidate: Candidate | None = None


def suggest(log: Explanation, catalog: Catalog) -> Suggestion:
    names = map(canonicalize_name, log.packages)
    package = next((known for name in names for known in catalog.projects if f"{name}-".startswith(f"{known}-")), None)
    if not package:
        return Suggestion(None)

    def fits(candidate: Candidate) -> bool:
        machine = Machine(log.python or candidate.cell.python, log.arch or "x86_64", log.torch, log.cuda, (), None)
        return not misfits(candidate, Requirement(package), machine)

    fitting = filter(fits, catalog.candidates(catalog.projects[package]))
    return Suggestion(package, max(fitting, key=newness, default=None))
