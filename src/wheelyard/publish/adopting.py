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
    """Labels, checks and publishes the wheels. A wheel that is refused does not stop the others."""
    publication = Publication()
    projects = [name.project for path in wheels if (name := WheelName.find(path.name))]
    listing = publisher.require_readable((project, adoption.channel) for project in projects)
    listing = {group: keys for group, keys in listing.items() if group.project in projects}
    inventories = publisher.log.inventory_in(listing).by_project
    if adoption.run_imports:
        require_sandbox(adoption.context, adoption.report)
    for path in _without_rivals(wheels, adoption.builds, publication):
        with adoption.context.cache.scratch() as scratch:
            try:
                adopted, record = adoption.supply(path, inventories, scratch)
                adoption.report(Phase(path.name, "publishing"))
                publication.wheels.append((record, publisher.add_wheel(adopted, record)))
            except (CellError, MachineError) as error:
                publication.refusals.append(str(error))
            except ProgramError as error:
                verdict = "was not checked" if is_machines_fault(error) else "is refused"
                publication.refusals.append(f"{path.name} {verdict}: {blame(error)}")
    if publication.wheels:
        publisher.pages.update()
    publication.notes += publisher.notes_on(publication.in_store)
    return publication


def _without_rivals(wheels: Sequence[Path], builds: Sequence[TorchBuild], publication: Publication) -> Iterator[Path]:
    """Yields the wheels, but of several that would be published under the same name, only the one that pip would take.

    Our label replaces a wheel's own label and build tag, and only one file can ever have the name that results.
    """
    rivals_by_name: dict[object, list[tuple[BuildTag, Path]]] = defaultdict(list)
    for path in wheels:
        try:
            project, version, build_tag, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            yield path  # it will be refused
            continue
        label = f"{version.local or ''} {''.join(map(str, build_tag))}"
        if _is_for_another_torch(path, label, builds):
            yield path  # it will be refused too; a release's folder has wheels for every torch
        else:
            rivals_by_name[project, Version(version.public), tags].append((build_tag, path))
    for rivals in rivals_by_name.values():
        highest_tag, chosen = max(rivals, key=lambda rival: rival[0])
        others = [(tag, path) for tag, path in rivals if not filecmp.cmp(path, chosen, shallow=False)]
        chosen_version = WheelName.parse(chosen.name).version
        ambiguous = [
            path for tag, path in others if tag == highest_tag or WheelName.parse(path.name).version != chosen_version
        ]
        if ambiguous:
            publication.refusals.append(
                f"{chosen} and {ambiguous[0]} are refused: they differ, but would get one name; adopt one"
            )
            continue
        publication.notes += [f"{path.name} is left out for {chosen.name}, as pip would do" for _, path in others]
        yield chosen


def _is_for_another_torch(wheel: Path, label: str, builds: Sequence[TorchBuild]) -> bool:
    return any(
        any(label_contradictions(label, build, known_platforms().cudas_of(build.torch, build.arch)))
        for build in builds
        if wheel.name.endswith(f"_{build.arch}.whl")
    )
