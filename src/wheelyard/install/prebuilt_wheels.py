"""The supplier that gives `install` a wheel from the package's authors or from a public index."""

from collections.abc import Sequence, Set
from dataclasses import replace

from packaging.version import Version

from wheelyard.config.recipe_book import RecipeBook
from wheelyard.diagnose.blame import blame, is_machines_fault
from wheelyard.install.local_builds import describe_duration
from wheelyard.install.prebuilt_search import PrebuiltChoice, PrebuiltSearch
from wheelyard.install.prebuilt_trials import PrebuiltTrial
from wheelyard.installer.machine import Machine
from wheelyard.installer.requests import COMMAND_LINE
from wheelyard.installer.supplier import Candidate, Request, Supplier
from wheelyard.jobs.prebuilt import PrebuiltWheel
from wheelyard.model.errors import CellError, MachineError, ProgramError
from wheelyard.model.reports import Notice, Phase, Question, Reporter
from wheelyard.sources.prebuilt import WantedWheel
from wheelyard.system.resources import limits_of


class PrebuiltWheels(Supplier):
    def __init__(
        self, choice: PrebuiltChoice, trial: PrebuiltTrial, book: RecipeBook, may_build: bool, report: Reporter
    ) -> None:
        self._choice = choice
        self._trial = trial
        self._book = book
        self._may_build = may_build
        self._report = report
        self._search = PrebuiltSearch(choice, book, trial.environment.glibc, trial.context)
        self._offers: dict[str, Candidate | str | None] = {}  # by the whole request and the CUDA
        self._agreed: dict[str, bool] = {}
        self._noted: set[str] = set()

    def offer(self, requests: Sequence[Request], machine: Machine, supplied: Set[str]) -> dict[str, Candidate | str]:
        """Downloads and checks the wheels already, because the next supplier is asked if they fail."""
        offers = {}
        for request in filter(self._is_for_a_release, requests):
            key = repr([request, machine.cuda])
            if key not in self._offers:
                self._offers[key] = self._offer_for(request, machine, supplied)
            if offer := self._offers[key]:
                offers[request.project] = offer
        return offers

    def _is_for_a_release(self, request: Request) -> bool:
        """Returns whether someone else's build could be what the user means."""
        has_own_build = request.source_identity or request.config_settings or request.variables
        return not (
            has_own_build or self._book.is_users_own(request.project) or self._book.rules_for(request.project).source
        )

    def _offer_for(self, request: Request, machine: Machine, supplied: Set[str]) -> Candidate | str | None:
        self._report(Phase(request.project, "looking for a prebuilt wheel"))
        found = list(self._search.wheels(request, machine))
        for note in self._search.finder.notes:
            self._note(note)
        declined: list[str] = []  # how to get each wheel that the user has not agreed to
        for wanted, wheel in found:
            if request.hashes and wheel.sha256 not in request.hashes:
                continue
            if offer := self._offer_of_older(request, wanted, wheel, machine) or self._offer_of_third_party(wheel):
                declined.append(offer)
            elif candidate := self._tried(wheel, wanted, request, machine, supplied):
                return candidate
        if declined and self._may_build:
            self._note(declined[0])
        return f"nothing was changed, as {declined[0]}" if declined and not self._may_build else None

    def _offer_of_older(
        self, request: Request, wanted: WantedWheel, wheel: PrebuiltWheel, machine: Machine
    ) -> str | None:
        """Returns how to get a wheel that is older than the newest release, unless the user takes it now."""
        name, version = request.requirement.name, wanted.cell.version
        newest = self._search.newest_sdist(request)
        if not newest or Version(version) >= newest:
            return None
        older = f"only the older {name} {version} has a wheel, from {wheel.owner}"
        cost = self._cost_of_building(request, str(newest), wanted, machine)
        if not self._may_build:
            if request.origin != COMMAND_LINE:  # any version that the file allows will do, as for pip
                self._note(f"{older}, so that is tried. {cost}")
                return None
            if self._agrees(f"{older}. {cost}. Take the older one?", key=name):
                return None
        option = f" --prebuilt {wheel.source}" if wheel.source in self._choice.on_request else ""
        return f"{older}. To take it, ask for {name}=={version}{option}. {cost}"

    def _offer_of_third_party(self, wheel: PrebuiltWheel) -> str | None:
        """Returns how to get a third party's wheel, unless the user allows their binaries."""
        has_wheel = f"{wheel.owner}, who did not write it, has {wheel.filename}"
        if wheel.source not in self._choice.on_request or self._agrees(f"{has_wheel}. Run it?", key=wheel.source):
            return None
        return f"{has_wheel}. To run their binaries, add --prebuilt {wheel.source}"

    def _agrees(self, text: str, key: str) -> bool:
        """Asks the user once for each key."""
        if key not in self._agreed:
            question = Question(text)
            self._report(question)
            self._agreed[key] = question.is_agreed
        return self._agreed[key]

    def _tried(
        self, wheel: PrebuiltWheel, wanted: WantedWheel, request: Request, machine: Machine, supplied: Set[str]
    ) -> Candidate | None:
        try:
            candidate = self._trial.run(wheel, wanted, machine, {*supplied, *self._book.names})
        except (CellError, MachineError) as error:
            reason = str(error)
        except ProgramError as error:
            if is_machines_fault(error):
                raise
            reason = str(blame(error))
        else:
            return replace(candidate, extras=frozenset(request.requirement.extras))
        self._note(f"the wheel from {wheel.owner} is passed over: {reason}")
        return None

    def _cost_of_building(self, request: Request, version: str, wanted: WantedWheel, machine: Machine) -> str:
        recipe = self._book.rules_for(request.project).recipe_for(replace(wanted.cell, version=version).axes)
        if not recipe.cpu_hours:
            return f"The newest, {version}, needs compiling"
        hours = recipe.cpu_hours * max(1, len(machine.capabilities))
        return f"Building the newest, {version}, takes about {describe_duration(hours, recipe, limits_of(None, None))}"

    def _note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self._report(Notice(text))
