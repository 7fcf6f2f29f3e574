"""Finds files that were cut short or lost in the cache. It goes by size, as hashing would read gigabytes each time."""

import csv
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

_SKIPPED_SUFFIX = ".pyc"  # Python writes these again as it sees fit


def sizes_under(root: Path) -> dict[str, int]:
    paths = (f"{top}/{name}" for top, _, names in os.walk(root) for name in names if not name.endswith(_SKIPPED_SUFFIX))
    return {path.removeprefix(f"{root}/"): _size(path) for path in paths}


def resized_files(root: Path, sizes: Mapping[str, int]) -> list[str]:
    return [name for name, size in sizes.items() if _size(f"{root}/{name}") != size]


def _size(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except OSError:
        return -1


def damaged_distributions(site_packages: Path) -> list[str]:
    """Returns the names of the distributions that have a missing file, or a file of the wrong size.

    Some distributions overwrite each other's files, so a size is right if any RECORD states it.
    """
    claims: dict[str, dict[str, int]] = defaultdict(dict)  # by file: the size that each distribution records
    for distribution, name, size in _recorded_files(site_packages):
        claims[name][distribution] = size
    damaged: set[str] = set()
    for name, sizes in claims.items():
        if _size(f"{site_packages}/{name}") not in sizes.values():
            damaged.update(sizes.keys())
    return sorted(damaged)


def _recorded_files(site_packages: Path) -> Iterator[tuple[str, str, int]]:
    """Yields the distribution, name and size of each file that a RECORD lists."""
    for record in site_packages.glob("*.dist-info/RECORD"):
        distribution = record.parent.name.partition("-")[0]
        # Not installer's parser, which stops at the torn line that a damaged RECORD ends in.
        for row in csv.reader(record.read_text("utf-8", "replace").splitlines()):
            if len(row) != 3:
                continue
            name, _, size = row
            if size.isdigit() and not name.endswith(("/", _SKIPPED_SUFFIX)):
                yield distribution, name, int(size)
