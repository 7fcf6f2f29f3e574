"""Merges the compiler caches that shards filled. One that is missing or damaged costs only time."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from wheelyard.system.cache import Cache
from wheelyard.system.files import written_aside

_PARTS = ("ccache", "memory")
_LAYOUTS = ("{part}", "objects/{part}", "*/{part}", "*/objects/{part}")


def merge_caches(folders: Iterable[Path], cache: Cache) -> int:
    """Each folder is a cache, its compiler cache, or holds several of those. Returns how many caches were found."""
    found = 0
    for part in _PARTS:
        for source in (
            one for folder in folders for layout in _LAYOUTS for one in folder.glob(layout.format(part=part))
        ):
            found += part == _PARTS[0]
            for path in (Path(top, name) for top, _, names in os.walk(source) for name in names):
                target = cache.objects / part / path.relative_to(source)
                if path.is_file() and not path.is_symlink() and path.name != "stats":
                    with written_aside(target) as partial:
                        shutil.copyfile(path, partial)
    return found
