"""An --index that is no store. What it lists comes from there alone, and never from a namesake on PyPI."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from wheelyard.installer.inspection import Environment
from wheelyard.installer.requirement_files import Line
from wheelyard.jobs.prebuilt import source_at
from wheelyard.model.cells import python_allowed
from wheelyard.model.wheel_names import tags_serve
from wheelyard.sources.indexes import IndexFile
from wheelyard.sources.prebuilt_listings import Listings


@dataclass(frozen=True)
class PlainIndex:
    url: str
    wheels: Mapping[str, Sequence[IndexFile]]  # of the requested projects that it lists

    @classmethod
    def listing(cls, url: str, lines: Sequence[Line]) -> "PlainIndex":
        listings = Listings()
        names = (line.name for line in lines if line.name and not line.location and line.name != "torch")
        wheels = {name: listings.wheels_at(source_at(url), url, name) for name in names}
        return cls(url, {name: files for name, files in wheels.items() if files})

    def pinned(self, line: Line, environment: Environment) -> Line:
        """Gives a line the URL of its wheel, if that is an ordinary one that needs none of our checks."""
        files = self.wheels.get(str(line.name), ())
        if not line.requirement or any(file.version.local or file.wheel_name.built_for for file in files):
            return line
        fitting = {
            file.version: file
            for file in files
            if not file.yanked and python_allowed(file.requires_python, environment.python)
            if tags_serve(file.wheel_name.tags, environment.python, environment.arch)
        }
        version = max(line.requirement.specifier.filter(fitting), default=None)
        file = fitting[version] if version else None
        if not file or "-linux_" in file.filename:  # PyPI takes no such wheel, as it is for one machine's libraries
            return line
        return replace(line, location=f"{file.url}#sha256={file.sha256}" if file.sha256 else file.url)
