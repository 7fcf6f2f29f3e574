"""`wheelyard adopt`: publishes wheels that were built elsewhere."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from wheelyard.diagnose.blame import blame, is_machines_fault
from wheelyard.environments.sandbox import require_sandbox
from wheelyard.model.errors import CellError, MachineError, ProgramError
from wheelyard.model.labels import label_contradictions
from wheelyard.model.platforms import TorchBuild, known_platforms
from wheelyard.model.reports import Phase
from wheelyard.model.wheel_names import WheelName
from wheelyard.publish.publisher import Publication, Publisher
from wheelyard.supply.adopted import Adoption


def adopt(wheels: Sequence[Path], adoption: Adoption, publisher: Publisher) -> Publication:
    """A wheel that is refused does not stop the others."""
    publication, context, report = Publication(), adoption.context, adoption.report
    projects = [name.project for path in wheels if (name := WheelName.find(path.name))]
    listing = publisher.require_readable((project, adoption.channel) for project in projects)
    theirs = {group: keys for group, keys in listing.items() if group.project in projects}
    inventories = publisher.log.inventory_in(theirs).by_project
    if adoption.run_imports:
        require_sandbox(context, report)
    for path in _one_for_each_name(wheels, adoption.builds, publication):
        with context.cache.scratch() as scratch:
            try:
                adopted, record = adoption.supply(path, inventories, scratch)
            except (CellError, MachineError) as error:
                publication.refusals.append(str(error))
            except ProgramError as error:
                verdict = "was not checked" if is_machines_fault(error) else "is refused"
                publication.refusals.append(f"{path.name} {verdict}: {blame(error)}")
            else:
                report(Phase(path.name, "publishing"))
                publication.wheels.append((record, publisher.add_wheel(adopted, record)))
    if publication.wheels:
        publisher.pages.update()
    publication.notes += publisher.notes_on(publication.in_store)
    return publication


def _one_for_each_name(
    wheels: Sequence[Path], builds: Sequence[TorchBuild], publication: Publication
) -> Iterator[Path]:
    """Labels and build tags give way to ours, so several files may get one name, which only one can have for good."""
    rivals: dict[object, list[tuple[BuildTag, Path]]] = defaultdict(list)
    for path in wheels:
        try:
            name, version, build_tag, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            yield path  # to be refused
            continue
        label, table = f"{version.local or ''} {''.join(map(str, build_tag))}", known_platforms()
        fitting = (one for one in builds if path.name.endswith(f"_{one.arch}.whl"))
        if any(any(label_contradictions(label, one, table.cudas_of(one.torch, one.arch))) for one in fitting):
            yield path  # the same: a release's folder has wheels for every torch
        else:
            rivals[name, Version(version.public), tags].append((build_tag, path))
    for group in rivals.values():
        highest, chosen = max(group, key=lambda pair: pair[0])
        others = [(build_tag, path) for build_tag, path in group if not filecmp.cmp(path, chosen, shallow=False)]
        label = WheelName.parse(chosen.name).version
        if unclear := [path for tag, path in others if tag == highest or WheelName.parse(path.name).version != label]:
            publication.refusals.append(
                f"{chosen} and {unclear[0]} are refused: they differ, but would get one name; adopt one"
            )
            continue
        publication.notes += [f"{path.name} is left out for {chosen.name}, as pip would do" for _, path in others]
        yield chosen
