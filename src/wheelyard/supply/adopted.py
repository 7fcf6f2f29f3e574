"""Supplies a cell with a wheel that was built elsewhere, under our label."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from wheelyard import __version__
from wheelyard.binaries.torch_use import code_contradictions
from wheelyard.config.recipe_book import RecipeRules
from wheelyard.environments.venvs import LocalWheels
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.records import ADOPTED, Inputs, WheelRecord
from wheelyard.model.axes import ARCHS, as_version, parse_python
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.model.errors import InputError
from wheelyard.model.labels import label_contradictions
from wheelyard.model.platforms import Table, TorchBuild, known_platforms
from wheelyard.model.reports import Phase, Reporter
from wheelyard.model.wheel_names import WheelIdentity, WheelName, tags_serve
from wheelyard.plan.discovery import discover
from wheelyard.plan.resolution import target_of
from wheelyard.store.inventory import Inventory
from wheelyard.system.files import require_disk, sha256_of
from wheelyard.system.processes import Context
from wheelyard.wheels.archive import Binary, Wheel, open_wheel
from wheelyard.wheels.checks import require_compiled_code, require_known_libraries, require_same_pythons
from wheelyard.wheels.prebuilt_checks import recipe_of
from wheelyard.wheels.recording import Check, SuppliedWheel, check_and_record, contents_check, import_check
from wheelyard.wheels.repair import relabel, with_rpaths
from wheelyard.wheels.self_checks import self_check_members


def torch_builds_of(channel: Channel, wheels: Sequence[Path], context: Context) -> list[TorchBuild]:
    """Returns the channel's torch build for each CPU arch. Asks the indexes only if our table may be too old."""
    table = known_platforms()
    unreachable = ""
    if _may_be_new(channel, wheels, table):
        discovered = discover(context)
        table = discovered.table
        unreachable = "".join(f"; {problem}" for problem in discovered.unreachable)
    if builds := [build for build in table.builds.values() if build.channel == channel]:
        return builds
    others = ", ".join(table.cudas_of(channel.torch, "x86_64"))
    only = f", only for {others}" if others else ""
    raise InputError(f"there is no torch {channel.torch} for CUDA {channel.cuda}{only}{unreachable}")


def _may_be_new(channel: Channel, wheels: Sequence[Path], table: Table) -> bool:
    pythons = [parse_python(tag) for wheel in wheels for tag in re.findall(r"-(cp3\d\d)-", wheel.name)]
    is_known = any(channel.cuda in table.cudas_of(channel.torch, arch) for arch in ARCHS)
    return (
        (not is_known and as_version(channel.torch) >= as_version(table.torches[-1]))
        or as_version(channel.cuda) > as_version(table.cudas[-1])
        or any(as_version(python) > as_version(table.pythons[-1]) for python in pythons)
    )


def _require_fits(wheel: Wheel, binaries: Sequence[Binary], build: TorchBuild, torchs_cudas: Sequence[str]) -> None:
    """Refuses a wheel whose label or code names another torch or CUDA than the channel's."""
    labels = [wheel.name.label, wheel.metadata.get("version", "").partition("+")[2], wheel.name.build_tag or ""]
    contradictions = [
        *label_contradictions(" ".join(labels), build, torchs_cudas),
        *code_contradictions({binary.member: binary.elf for binary in binaries}, build),
    ]
    if contradictions:
        abi = "the C++11 ABI" if build.cxx11_abi else "the old C++ ABI"
        raise wheel.refuse(
            f"{contradictions[0]}, but the channel has CUDA {build.cuda}, torch {build.torch} and {abi}. "
            "If it was built against a release of torch, name that one with --cuda and --torch"
        )


@dataclass(frozen=True)
class Adoption:
    builds: Sequence[TorchBuild]  # of one channel
    build_number: int | None  # None: each wheel joins the build that its version has in the channel
    run_imports: bool
    rules_for: Callable[[str], RecipeRules]
    find_links: Sequence[str]  # pages with the channel's wheels, which an adopted one may require
    context: Context
    report: Reporter

    @property
    def channel(self) -> Channel:
        return self.builds[0].channel

    def supply(self, path: Path, inventories: Mapping[str, Inventory], scratch: Path) -> tuple[Path, WheelRecord]:
        """Returns the relabelled wheel, in `scratch`, and its record. `inventories` are by project."""
        self.report(Phase(path.name, "labelling"))
        with open_wheel(path) as wheel:
            unpacked_size = sum(member.file_size for member in wheel.members)
            require_disk(scratch, path.stat().st_size + 2 * unpacked_size, f"adopting {path.name}")
            build, cell, recipe = self._identify(wheel)
            inventory = inventories.get(recipe.distribution) or Inventory(())
            number = self.build_number or inventory.present_build(cell.version, cell.channel)
            identity = WheelIdentity.of(recipe.distribution, cell.version, self.channel, number, recipe.label)
            wheel.require_true_record()  # relabelling writes a new one, which would hide the damage
            binaries = wheel.binaries(scratch / "original")
            require_compiled_code(wheel, binaries, cell.arch)
            _require_fits(wheel, binaries, build, known_platforms().cudas_of(build.torch, build.arch))
            require_same_pythons(wheel, binaries)
            patched = with_rpaths(binaries, {}, self.context)
            check = self_check_members(wheel, binaries, cell, identity, recipe.usage, torch=None)
            adopted = relabel(wheel, scratch, identity, cell, recipe, {**patched, **check})
        self.report(Phase(path.name, "checking"))
        supplied = SuppliedWheel(
            file=adopted,
            cell=cell,
            inputs=Inputs(ADOPTED, "", (), number),
            usage=recipe.usage,
            source={"adopted": path.name, "sha256": sha256_of(path)},
            checks=[contents_check(cell, identity), self._libraries_check(path, cell, recipe)],
            passed=["channel"],
            toolchain={"wheelyard": __version__},
        )
        return adopted, check_and_record(supplied, self.context.cache)

    def _libraries_check(self, path: Path, cell: Cell, recipe: Recipe) -> Check:
        if not self.run_imports:
            return Check((), require_known_libraries)
        return import_check(
            [cell],
            target_of(cell, self.context),
            recipe.usage,
            LocalWheels(find_links=self.find_links),
            self.context.for_recipe(recipe),
            lambda phase: self.report(Phase(path.name, phase)),
        )

    def _identify(self, wheel: Wheel) -> tuple[TorchBuild, Cell, Recipe]:
        """Returns the torch build, the cell and the recipe that a wheel belongs to.

        The version is the file name's, without its label: upstream's METADATA often has no label, or another.
        """
        channel = self.channel
        name = WheelName.parse(wheel.path.name)
        stated = canonicalize_name(wheel.metadata.get("name", ""))
        rules = self.rules_for(name.project)
        if name.project == "torch":
            raise wheel.refuse("it is torch itself")
        if stated != name.project or rules.distribution != name.project:
            raise wheel.refuse(f"it is {stated}, not {rules.distribution}")
        for build in self.builds:
            if pythons := [python for python in build.pythons if tags_serve(name.tags, python, build.arch)]:
                version = parse_wheel_filename(wheel.path.name)[1].public
                cell = Cell(rules.package, version, channel, pythons[0], build.arch)
                return build, cell, recipe_of(wheel, rules.recipe_for(cell.axes))
        raise wheel.refuse(f"torch {channel.torch} with CUDA {channel.cuda} has no Linux build for {name.tags}")
