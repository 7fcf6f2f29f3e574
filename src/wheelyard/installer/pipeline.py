"""The install pipeline: sort the requirements, choose the wheels, resolve, get the wheels, and only then install.

`wheelyard install` and install.py both run it. They differ in their suppliers, and in what they can tell of a package
that the store lacks.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.installer.catalog import Catalog
from wheelyard.installer.choosing import StoreSupplier, channel_order, misfits
from wheelyard.installer.commands import before_import
from wheelyard.installer.imports import RunImport, import_directly, require_import
from wheelyard.installer.inspection import Environment, read_environment
from wheelyard.installer.machine import environment_for, extra_torches_in, machine_of, with_coming_torch
from wheelyard.installer.requests import COMMAND_LINE, Requests, Sorter
from wheelyard.installer.requirement_files import RequirementSet
from wheelyard.installer.rollback import Rollback
from wheelyard.installer.steps import OTHERS, Others, Steps
from wheelyard.installer.supplier import Candidate, Supplier
from wheelyard.model.channels import Channel
from wheelyard.model.errors import InputError, NoFitError, ProgramError, WheelyardError
from wheelyard.model.reports import Event, Notice, Phase, Reporter
from wheelyard.model.text import counted

_LINES_SHOWN = 30


@dataclass(frozen=True)
class InstallOptions:
    python: str | None
    stated: Mapping[str, str]  # any of torch, cuda, gpu, python and arch
    dry_run: bool
    find_uv: Callable[[], str]  # for an environment with no pip
    run_import: RunImport = import_directly


@dataclass(frozen=True)
class Sources:
    """The places that one environment's wheels may come from."""

    catalog: Catalog | None
    sorter: Sorter | None = None
    fallbacks: Sequence[Supplier] = ()  # tried in order, after the store
    advice: str = ""  # for a package that none of them has


@dataclass(frozen=True)
class InstallResult:
    wheels: Sequence[Candidate]
    others: Sequence[str]  # the requirements that were left to the installer
    installer: str
    commands: Sequence[str]
    costs: Sequence[str]
    is_installed: bool

    @property
    def before_import(self) -> list[str]:
        return list(dict.fromkeys(line for wheel in self.wheels for line in before_import(wheel.usage)))

    def lines(self) -> list[str]:
        if self.is_installed:
            lines = [f"Installed and imported {wheel.description}" for wheel in self.wheels]
            if self.others:
                lines.append(f"{self.installer} took care of {counted(len(self.others), 'other requirement')}")
        else:
            lines = [*self.costs, *(f"Would install {wheel.description}" for wheel in self.wheels)]
            lines += [f"  {command}" for command in self.commands]
            if self.others:
                holder = f"{OTHERS} would hold" if self.commands else f"{self.installer} would install"
                lines.append(f"{holder}: {', '.join(self.others)}")
        return [*lines, *(f"  {line}" for line in self.before_import)]

    def data(self) -> dict[str, Any]:
        return {
            "channel": self.wheels[0].cell.channel.path if self.wheels else None,
            "wheels": [wheel.filename for wheel in self.wheels],
            "built": [wheel.filename for wheel in self.wheels if wheel.is_local],
            "prebuilt": [
                {"filename": wheel.filename, **vars(wheel.provenance)} for wheel in self.wheels if wheel.provenance
            ],
            "others": list(self.others),
            "installed": self.is_installed,
            "commands": list(self.commands),
            "before_import": self.before_import,
        }


def install(
    found: RequirementSet, sources_for: Callable[[Environment], Sources], options: InstallOptions, report: Reporter
) -> InstallResult:
    """Installs the requirements, or raises WheelyardError with the environment as it was.

    No message shows a secret from the requirements files.
    """

    def report_safely(event: Event) -> None:
        if isinstance(event, Notice):
            event = Notice(found.without_secrets(event.text))
        report(event)

    try:
        return _Install(found, sources_for, options, report_safely).run()
    except ProgramError as error:
        output = found.without_secrets(error.output)
        for line in output.splitlines()[-_LINES_SHOWN:]:
            if line.strip():
                report(Notice(line))
        raise ProgramError(error.task, output, error.blameless) from None
    except InputError as error:
        raise InputError(*map(found.without_secrets, error.problems)) from None
    except WheelyardError as error:
        raise WheelyardError(found.without_secrets(str(error))) from None


class _Install:
    def __init__(
        self,
        requirements: RequirementSet,
        sources_for: Callable[[Environment], Sources],
        options: InstallOptions,
        report: Reporter,
    ) -> None:
        self._options = options
        self._report = report
        here = self._examine_environment()
        self._machine = machine_of(here, options.stated, options.dry_run)
        self._environment = environment_for(self._machine, here)
        self._is_here = self._environment is here
        self._sources = sources_for(here)
        self._suppliers = list(self._sources.fallbacks)
        self._store_projects: Mapping[str, str] = {}
        if catalog := self._sources.catalog:
            self._suppliers.insert(0, StoreSupplier(catalog))
            self._store_projects = catalog.projects
        self._requests = Requests(
            requirements, self._store_projects, self._sources.sorter, self._environment, self._machine, report
        )

    def run(self) -> InstallResult:
        self._settle_torch()
        wheels, changes = self._choose_and_resolve()
        costs = [line for supplier in self._suppliers for line in supplier.costs(wheels)]
        if not self._options.dry_run:
            for line in costs:
                self._report(Notice(line))
            for supplier in self._suppliers:
                wheels = supplier.obtain(wheels)
            if any(wheel.is_local for wheel in wheels):  # it may require more than its source showed
                changes = self._steps().resolve(wheels)
            self._change_environment(wheels, changes)
        others = self._requests.others.requirements
        # No command can install a wheel that is still to be built.
        commands = self._steps().commands(wheels) if all(wheel.sha256 for wheel in wheels) else []
        return InstallResult(
            wheels=wheels,
            others=[others.without_secrets(str(replace(line, options=""))) for line in others.lines],
            installer="pip" if self._environment.pip_version else "uv",
            commands=[others.without_secrets(shlex.join(command)) for command in commands],
            costs=costs,
            is_installed=not self._options.dry_run,
        )

    def _examine_environment(self) -> Environment:
        options = self._options
        environment = read_environment(options.python)
        rollback = Rollback(environment)
        if projects := ", ".join(rollback.unfinished_projects()):
            self._report(Notice(f"an install of {projects} has not ended. A real run first puts back what it replaced"))
            if not options.dry_run:
                with rollback.locked():
                    rollback.restore()
                environment = read_environment(options.python)
        if torches := extra_torches_in(environment):
            if not (torches.harmless or options.dry_run):
                raise NoFitError(f"{torches.problem}. Nothing was changed; {torches.fix}")
            self._report(Notice(torches.problem))
        return environment

    def _steps(self) -> Steps:
        return Steps(self._environment, self._requests.others, self._options.find_uv)

    def _settle_torch(self) -> None:
        """Adopts the torch that the requirements would bring, if there is none yet, so that the wheels fit it."""
        if not self._requests.others.has_torch or not self._is_here or self._machine.channel:
            return
        if version := self._steps().resolve_torch():
            self._machine = with_coming_torch(self._machine, version)

    def _choose_and_resolve(self) -> tuple[list[Candidate], dict[str, str]]:
        """Returns the wheels, and the version of each project that installing them would change."""
        while True:
            wheels = self._choose()
            added = [self._requests.add_requirements_of(wheel) for wheel in wheels]
            if any(added):
                continue
            if not self._is_here:
                return wheels, {}
            self._report(Phase("the requirements", "resolving"))
            self._require_extras(wheels)
            changes = self._steps().resolve(wheels)
            if not self._claim_store_projects(changes):
                return wheels, changes

    def _require_extras(self, wheels: Sequence[Candidate]) -> None:
        """Refuses an extra of a meta package that needs a part which has no wheel, and which we do not supply."""
        options_only = Others(replace(self._requests.others.requirements, lines=[]))
        steps = Steps(self._environment, options_only, self._options.find_uv)
        plain = [replace(wheel, extras=frozenset()) for wheel in wheels]
        for place, wheel in enumerate(wheels):
            usual = Requirement(wheel.usage.install)
            for extra in sorted(wheel.extras - usual.extras) if canonicalize_name(usual.name) != wheel.project else ():
                try:
                    steps.resolve([*plain[:place], replace(wheel, extras=frozenset([extra])), *plain[place + 1 :]])
                except ProgramError:
                    steps.resolve(plain)  # raises if the extra is not to blame
                    raise NoFitError(
                        f"the extra [{extra}] of {usual.name} cannot be installed, as what it requires has no wheels "
                        f"that fit. Only {usual} is supplied here, so nothing was changed"
                    ) from None

    def _claim_store_projects(self, changes: Mapping[str, str]) -> bool:
        """Requests the store's projects that other packages require, so that no index's namesake is installed.

        Returns whether any request was added.
        """
        catalog = self._sources.catalog
        if not catalog:
            return False
        decided = {*self._requests.by_project, *(line.name for line in self._requests.others.requirements.lines)}
        unclaimed = sorted((changes.keys() & set(catalog.projects.values())) - decided)
        for project in unclaimed:
            # The resolver's choice shows how new a version the others allow.
            version = changes[project].partition("+")[0] or "0"
            limit = Requirement(f"{project}<={version}")
            is_possible = any(not misfits(wheel, limit, self._machine) for wheel in catalog.candidates(project))
            self._requests.add_project(limit if is_possible else Requirement(project))
        return any(project in self._requests.by_project for project in unclaimed)

    def _choose(self) -> list[Candidate]:
        """Asks each supplier for what those before it lack. Returns the wheels, with those for a torch first."""
        machine = self._machine
        unserved = dict(self._requests.by_project)
        supplied = {*unserved, *self._store_projects}
        wheels = []
        reasons = {}
        for supplier in self._suppliers:
            for project, offer in supplier.offer(list(unserved.values()), machine, supplied).items():
                if isinstance(offer, str):
                    reasons[project] = offer
                else:
                    wheels.append(offer)
                    del unserved[project]
            wheels.sort(key=lambda wheel: channel_order(wheel.cell.channel), reverse=True)
            if wheels and not machine.cuda:  # the next supplier's wheels must work beside these
                machine = replace(machine, cuda=wheels[0].cell.channel.cuda)
        if unserved:
            project, request = next(iter(unserved.items()))
            reason = reasons.get(
                project, f"{project} needs compiling, and no prebuilt wheel fits, so nothing was changed"
            )
            prefix = "" if request.origin == COMMAND_LINE else f"{request.origin}: "
            raise NoFitError(f"{prefix}{reason}{self._sources.advice}")
        if wheels and wheels[0].cell.channel.runtime.has_torch and not machine.torch:
            raise NoFitError(_advice_without_torch(wheels[0].cell.channel, self._environment, machine.driver))
        return wheels

    def _change_environment(self, wheels: Sequence[Candidate], changes: Mapping[str, str]) -> None:
        before = self._environment
        rollback = Rollback(before)
        names = ", ".join(wheel.cell.package for wheel in wheels) or "the requirements"
        versions = {**changes, **{wheel.project: wheel.wheel_name.version for wheel in wheels}}
        with rollback.locked() as lock:
            rollback.restore()  # another run may have been killed while this one worked
            with rollback.guarding(versions), ExitStack() as stack:
                for supplier in self._suppliers:
                    stack.enter_context(supplier.installing())
                self._report(Phase(names, "installing"))
                self._steps().install(wheels, lock)
                after = read_environment(before.interpreter, imports_torch="torch" in changes)
                if wheels and after.torch and self._machine.cuda not in {None, after.torch.cuda}:
                    raise NoFitError(
                        f"the torch that came is not for CUDA {self._machine.cuda}, so it was taken out again"
                    )
                after = replace(after, torch=after.torch or before.torch)
                for wheel in wheels:
                    self._report(Phase(names, f"importing {wheel.cell.package}"))
                    require_import(wheel, after, self._options.run_import, self._report)


def _advice_without_torch(channel: Channel, environment: Environment, driver: str | None) -> str:
    on_driver = f"driver {driver} can run it" if driver else "no driver was found, so check that yours can run it"
    return (
        f"{environment.interpreter} has no torch, so nothing was changed. Torch {channel.torch} with CUDA "
        f"{channel.cuda} has these wheels, and {on_driver}. To install both, add: "
        f"--torch {channel.torch} --cuda {channel.cuda}"
    )
