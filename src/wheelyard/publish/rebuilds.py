"""Finds the rebuilds that installers would not treat as their publisher expects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from wheelyard.jobs.records import WheelRecord
from wheelyard.model.reports import Finding


def partial_rebuilds(live: Iterable[WheelRecord]) -> Iterator[Finding]:
    """Finds the rebuilds that lack a Python. A lock file holds one label of a version, so that Python gets no wheel."""
    versions = defaultdict(list)
    for wheel in live:
        if not wheel.is_vendors and "+" in wheel.filename:
            versions[wheel.project, wheel.cell.version, wheel.channel].append(wheel)
    for (project, version, channel), wheels in versions.items():
        number = max(wheel.inputs.build_number for wheel in wheels)
        newest = [wheel for wheel in wheels if wheel.inputs.build_number == number]
        older = (wheel.cell for wheel in wheels if wheel.inputs.build_number < number)
        lacking = (cell for cell in older if not any(wheel.wheel_name.serves(cell) for wheel in newest))
        if left_out := sorted({f"Python {cell.python} on {cell.arch}" for cell in lacking}):
            yield Finding(
                f"{project} {version} in {channel.path}",
                f"build {number} lacks {', '.join(left_out)}, which a uv lock for several Pythons will leave out",
                "`wheelyard release` builds that too, if the matrix has it",
            )


def outranked_rebuilds(live: Iterable[WheelRecord]) -> Iterator[Finding]:
    """Finds the wheels that installers prefer to their own rebuilds.

    Installers compare labels as text, so a label that names an older torch, or none, sorts below an earlier build's.
    """
    alike = defaultdict(list)
    for wheel in live:
        if not wheel.is_vendors:
            alike[wheel.project, wheel.cell.version, wheel.cell.channel.cuda, wheel.cell.arch].append(wheel)
    for wheels in alike.values():
        rebuilds = [wheel for wheel in wheels if wheel.inputs.build_number > 1]
        for new in rebuilds:
            for old in wheels:
                is_replaced = old.inputs.build_number < new.inputs.build_number and new.wheel_name.serves(old.cell)
                if is_replaced and old.channel.offers(new.channel) and old.wheel_name.rank > new.wheel_name.rank:
                    yield Finding(
                        f"{old.filename} in {old.channel.path}", f"pip takes it in place of {new.filename}", "yank it"
                    )
